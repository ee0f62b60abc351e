"""The routes that only look."""

import asyncio
from dataclasses import asdict
from pathlib import Path
from typing import Any

from starlette.responses import HTMLResponse, JSONResponse, Response

from recoil.daemon import control
from recoil.errors import RecoilError
from recoil.event_log.reading import as_entry
from recoil.html import documents
from recoil.html.entries import cells_in_memory
from recoil.html.standalone import render_report
from recoil.model.commands import Inspect
from recoil.web import window
from recoil.web.listing import SessionRow, by_project
from recoil.web.page_request import SCRIPT, PageRequest
from recoil.web.window import Cursor, Search


async def session_page(page: PageRequest) -> Response:
    sessions = await page.listing.all()
    context: dict[str, Any] = {"projects": by_project(sessions), "script": SCRIPT, "cursor": {}}
    if page.session is None and sessions:
        shown_first = (each for recent, _ in context["projects"].values() for each in recent)
        page.session = max(shown_first, key=lambda each: (each.is_live, each.updated))
    if session := page.session:
        search, version = Search(page.text("q"), page.text("only")), window.version(session)
        if page.text("at"):
            shown = await asyncio.to_thread(window.around, session, page.text("at"))
        else:
            shown = await asyncio.to_thread(window.page, session, search)
        cursor: dict[str, Any] = asdict(Cursor().after(shown.entries)) if shown.is_latest else {}
        cursor |= {"version": version, "mode": _mode(session)}
        context |= {"search": search, "window": shown, "cursor": cursor}
    policy = documents.policy(SCRIPT, connect="'self'") + "; frame-ancestors 'none'"
    html = await page.render("page.html", **context)
    return HTMLResponse(html, headers={"Content-Security-Policy": policy})


async def entries(page: PageRequest) -> Response:
    search = Search(page.text("q"), page.text("only"))
    shown = await asyncio.to_thread(window.page, page.chosen, search, page.text("before"))
    return await page.html("entries.html", window=shown, search=search)


async def updates(page: PageRequest) -> Response:
    """What differs from the cursor in the arguments, and the parts of it that have moved on."""
    sessions, session = await page.listing.all(), page.session
    if session is None:
        return JSONResponse({"reload": bool(sessions)})
    cursor: dict[str, Any] = {"version": window.version(session), "listed": page.listing.read_at}
    reply = {"cursor": cursor, "reload": page.text("mode") != _mode(session)}
    if page.text("listed") != str(cursor["listed"]):
        reply["regions"] = {
            "listing": await page.render("listing.html", projects=by_project(sessions)),
            "heading": await page.render("heading.html"),
        }
    if page.text("since") and page.text("version") != cursor["version"]:
        had = Cursor(page.number("since"), page.number("floor"))
        shown, has = await asyncio.to_thread(window.news, session, had, page.number("oldest"))
        cursor |= asdict(has)
        if settled := [each.updated for each in shown.entries if getattr(each, "end", True)]:
            cursor["settled"] = max(settled)
        reply["entries"] = await page.render("entries.html", window=shown, search=Search())
        reply["replaces"] = shown.has_earlier
    return JSONResponse(reply)


async def variables(page: PageRequest) -> Response:
    try:
        answer = await page.send(Inspect())
    except RecoilError as error:
        answer = {"problem": str(error)}
    return await page.html("variables.html", **answer)


async def variable(page: PageRequest) -> Response:
    name, offset = page.text("name"), int(page.number("offset"))
    answer = await page.send(Inspect(name, offset))
    return await page.html("variable.html", **{**answer, "name": name, "offset": offset})


async def diff(page: PageRequest) -> Response:
    text = await asyncio.to_thread(
        lambda: page.files.diff(page.select(page.ids), page.text("path"))
    )
    if runtime := page.chosen.runtime:
        text = await control.mask(runtime, text)
    lines = text.removesuffix("\n").split("\n")
    # The row above it names the file.
    return await page.html("diff.html", lines=lines[2:] if text.startswith("--- ") else lines)


async def plotly(page: PageRequest) -> Response:
    kernel = page.chosen.kernel
    script = await asyncio.to_thread(documents.plotly_script, kernel.python if kernel else None)
    return Response(script, media_type="text/plain")


async def export(page: PageRequest) -> Response:
    content = await asyncio.to_thread(_export, page.chosen, page.text("suffix"))
    return Response(content, media_type="application/octet-stream")


def _export(session: SessionRow, suffix: str) -> bytes:
    python, version = (
        (session.kernel.python, session.kernel.version) if session.kernel else ("", "")
    )
    if suffix == "html":
        return render_report(session.log, session.name, python, version)
    from recoil.sessions.export import render

    cells = [as_entry(cell.log) for cell in cells_in_memory(session.log)]
    return render(cells[::-1], Path(f"session.{suffix}"), version or "3")


def _mode(session: SessionRow) -> str:
    """What decides which controls the page has."""
    return "full" if session.inspectable else "live" if session.is_live else "past"
