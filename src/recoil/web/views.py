"""The routes that only look."""

import asyncio
from dataclasses import asdict
from pathlib import Path
from typing import Any

from starlette.responses import HTMLResponse, JSONResponse, Response

from recoil.daemon import control
from recoil.errors import RecoilError
from recoil.history.reading import as_entry
from recoil.model.commands import Inspect
from recoil.report import documents
from recoil.report.standalone import render_report
from recoil.report.timeline import cells_in_memory
from recoil.web import window
from recoil.web.listing import Listed, by_project
from recoil.web.visit import SCRIPT, Visit
from recoil.web.window import Cursor, Search


async def page(visit: Visit) -> Response:
    sessions = await visit.listing.all()
    context: dict[str, Any] = {"projects": by_project(sessions), "script": SCRIPT, "cursor": {}}
    if visit.session is None and sessions:
        shown_first = (each for recent, _ in context["projects"].values() for each in recent)
        visit.session = max(shown_first, key=lambda each: (each.is_live, each.updated))
    if session := visit.session:
        search, version = Search(visit.text("q"), visit.text("only")), window.version(session)
        if visit.text("at"):
            shown = await asyncio.to_thread(window.around, session, visit.text("at"))
        else:
            shown = await asyncio.to_thread(window.page, session, search)
        cursor: dict[str, Any] = asdict(Cursor().after(shown.entries)) if shown.is_latest else {}
        cursor |= {"version": version, "mode": _mode(session)}
        context |= {"search": search, "window": shown, "cursor": cursor}
    policy = documents.policy(SCRIPT, connect="'self'") + "; frame-ancestors 'none'"
    html = await visit.render("page.html", **context)
    return HTMLResponse(html, headers={"Content-Security-Policy": policy})


async def entries(visit: Visit) -> Response:
    search = Search(visit.text("q"), visit.text("only"))
    shown = await asyncio.to_thread(window.page, visit.chosen, search, visit.text("before"))
    return await visit.html("entries.html", window=shown, search=search)


async def updates(visit: Visit) -> Response:
    """What differs from the cursor in the arguments, and the parts of it that have moved on."""
    sessions, session = await visit.listing.all(), visit.session
    if session is None:
        return JSONResponse({"reload": bool(sessions)})
    cursor: dict[str, Any] = {"version": window.version(session), "listed": visit.listing.read_at}
    reply = {"cursor": cursor, "reload": visit.text("mode") != _mode(session)}
    if visit.text("listed") != str(cursor["listed"]):
        reply["regions"] = {
            "listing": await visit.render("listing.html", projects=by_project(sessions)),
            "heading": await visit.render("heading.html"),
        }
    if visit.text("since") and visit.text("version") != cursor["version"]:
        had = Cursor(visit.number("since"), visit.number("floor"))
        shown, has = await asyncio.to_thread(window.news, session, had, visit.number("oldest"))
        cursor |= asdict(has)
        if settled := [each.updated for each in shown.entries if getattr(each, "end", True)]:
            cursor["settled"] = max(settled)
        reply["entries"] = await visit.render("entries.html", window=shown, search=Search())
        reply["replaces"] = shown.has_earlier
    return JSONResponse(reply)


async def variables(visit: Visit) -> Response:
    try:
        answer = await visit.send(Inspect())
    except RecoilError as error:
        answer = {"problem": str(error)}
    return await visit.html("variables.html", **answer)


async def variable(visit: Visit) -> Response:
    name, offset = visit.text("name"), int(visit.number("offset"))
    answer = await visit.send(Inspect(name, offset))
    return await visit.html("variable.html", **{**answer, "name": name, "offset": offset})


async def diff(visit: Visit) -> Response:
    text = await asyncio.to_thread(visit.files.diff, visit.ids, visit.text("path"))
    if runtime := visit.chosen.runtime:
        text = await control.mask(runtime, text)
    lines = text.removesuffix("\n").split("\n")
    # The row above it names the file.
    return await visit.html("diff.html", lines=lines[2:] if text.startswith("--- ") else lines)


async def plotly(visit: Visit) -> Response:
    kernel = visit.chosen.kernel
    script = await asyncio.to_thread(documents.plotly_script, kernel.python if kernel else None)
    return Response(script, media_type="text/plain")


async def export(visit: Visit) -> Response:
    content = await asyncio.to_thread(_export, visit.chosen, visit.text("suffix"))
    return Response(content, media_type="application/octet-stream")


def _export(session: Listed, suffix: str) -> bytes:
    python, version = (
        (session.kernel.python, session.kernel.version) if session.kernel else ("", "")
    )
    if suffix == "html":
        return render_report(session.log, session.name, python, version)
    from recoil.sessions.export import render

    cells = [as_entry(cell.log) for cell in cells_in_memory(session.log)]
    return render(cells[::-1], Path(f"session.{suffix}"), version or "3")


def _mode(session: Listed) -> str:
    """What decides which controls the page has."""
    return "full" if session.inspectable else "live" if session.is_live else "past"
