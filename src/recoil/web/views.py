"""The routes that show a session: its timeline, its variables and its exports."""

import asyncio
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

from starlette.responses import JSONResponse, Response

from recoil.errors import ErrorCode, RecoilError
from recoil.event_log.reading import as_entry
from recoil.html import documents
from recoil.html.entries import cells_in_memory
from recoil.html.standalone import render_report
from recoil.model.commands import Inspect
from recoil.web import change_views
from recoil.web.listing import SessionRow
from recoil.web.page_request import PageRequest
from recoil.web.timeline import Cursor, Search, Shown, Timeline, Window


async def session_page(page: PageRequest) -> Response:
    """Without a session's name: the latest session, or else the first project's changes."""
    if page.session is None:
        listed = [each for group in page.listing.groups() for each in group.recent]
        if listed:
            page.arguments["log"] = max(listed, key=lambda each: (each.is_live, each.updated)).id
        elif page.listing.projects:
            page.arguments["project"] = next(iter(page.listing.projects))
            return await change_views.changes_page(page)
        else:
            return await page.document("welcome.html", cursor={})
    await asyncio.to_thread(page.record_open_steps)
    cursor, seen = _versions(page), page.state.reader.seen(page.chosen.id)
    timeline = await _timeline(page)
    window = await asyncio.to_thread(_first_window, timeline, page.text("at"), seen)
    cursor |= asdict(Cursor().after(window.entries))
    return await page.document(
        "session.html", timeline=timeline, window=window, cursor=cursor, seen=seen
    )


def _first_window(timeline: Timeline, linked: str, seen: float) -> Window:
    if linked:
        return timeline.around(lambda entry: entry.id == linked)
    if seen and not timeline.search:
        return timeline.around(lambda entry: entry.time <= seen)
    return timeline.latest()


async def earlier_entries(page: PageRequest) -> Response:
    timeline = await _timeline(page)
    window = await asyncio.to_thread(timeline.latest, page.text("before"))
    return await page.fragment("entries.html", timeline=timeline, window=window)


async def updates(page: PageRequest) -> Response:
    """What has changed since the cursor in the arguments, and the cursor for the next request."""
    view = page.text("view")
    if not (page.session or page.text("project")):
        return JSONResponse({"reload": bool(page.listing.projects)})
    cursor: dict[str, Any] = {"listed": page.listing.read_at}
    reply: dict[str, Any] = {"cursor": cursor}
    if page.text("listed") != str(page.listing.read_at):
        reply["regions"] = {"listing": await page.render("listing.html", view=view)}
        if view == "session":
            reply["regions"]["heading"] = await page.render("heading.html")
    if view != "session":
        reply["stale"] = page.text("version") != await asyncio.to_thread(change_views.version, page)
        return JSONResponse(reply)
    if page.text("seen"):
        await asyncio.to_thread(page.state.reader.note_seen, page.chosen.id, page.number("seen"))
    versions = _versions(page)
    reply["reload"] = page.text("mode") != versions.pop("mode")
    if page.text("more") or any(page.text(name) != each for name, each in versions.items()):
        reply |= await _news(page, cursor, has_old_files=page.text("files") != versions["files"])
        cursor |= versions
    return JSONResponse(reply)


async def _news(
    page: PageRequest, cursor: dict[str, Any], *, has_old_files: bool
) -> dict[str, Any]:
    """The entries to add or redraw. `cursor` is moved past them."""
    timeline, had = await _timeline(page), Cursor(page.number("since"), page.number("floor"))
    ends = page.number("oldest"), page.number("newest")
    shown = Shown(*ends, page.text("wants"), bool(page.text("more")), has_old_files)
    window, has = await asyncio.to_thread(timeline.news, had, shown)
    cursor |= asdict(has)
    # Variables change only when a cell ends or the session goes back, not with each line printed.
    if settled := [each.updated for each in window.entries if getattr(each, "end", True)]:
        cursor["settled"] = max(*settled, page.number("settled"))
    if not page.text("wants") or timeline.search:
        cursor["settled"] = has.since
    html = await page.render("entries.html", timeline=timeline, window=window)
    return {"entries": html, "replaces": window.has_earlier}


async def _timeline(page: PageRequest) -> Timeline:
    search, forks = (
        Search(page.text("q").strip(), page.text("only")),
        page.listing.forks_of(page.chosen),
    )
    return await asyncio.to_thread(Timeline, page.chosen, page.files, forks, search)


def _versions(page: PageRequest) -> dict[str, Any]:
    """Texts that differ whenever the session's logs, files, forks or controls do."""
    session, total = page.chosen, 0
    for log in (session.log, session.history.jobs):
        with suppress(OSError):
            total += log.stat().st_size
    return {
        "version": str(total),
        "files": f"{page.files.version()}-{len(page.listing.forks_of(session))}",
        "mode": "full" if session.takes_commands else "live" if session.is_live else "past",
    }


async def variables(page: PageRequest) -> Response:
    try:
        answer = await page.send(Inspect())
    except RecoilError as error:
        answer = {"problem": str(error)}
    return await page.fragment("variables.html", **answer)


async def variable(page: PageRequest) -> Response:
    """A variable in detail. For a table, `row` is the first row to show, from 1."""
    name, offset = page.text("name"), max(int(page.number("row")) - 1, 0)
    answer = await page.send(Inspect(name, offset))
    if offset and "shape" in answer and offset >= answer["shape"][0]:
        offset = max(answer["shape"][0] - answer["step"], 0)
        answer = await page.send(Inspect(name, offset))
    return await page.fragment("variable.html", **{**answer, "name": name, "offset": offset})


async def plotly(page: PageRequest) -> Response:
    kernel = page.chosen.kernel
    script = await asyncio.to_thread(documents.plotly_script, kernel.python if kernel else None)
    return Response(script, media_type="text/plain")


async def export(page: PageRequest) -> Response:
    content = await asyncio.to_thread(_export, page.chosen, page.text("suffix"))
    return Response(content, media_type="application/octet-stream")


def _export(session: SessionRow, suffix: str) -> bytes:
    if next(cells_in_memory(session.log), None) is None:
        raise RecoilError(
            ErrorCode.SESSION_ERROR,
            "There is nothing to export: no cell has led to this session's present state.",
            "Jobs, undone cells and cells before a restart are not exported.",
        )
    python, version = (
        (session.kernel.python, session.kernel.version) if session.kernel else ("", "")
    )
    if suffix == "html":
        return render_report(session.log, session.name, python, version)
    from recoil.sessions.export import render

    cells = [as_entry(cell.log) for cell in cells_in_memory(session.log)]
    return render(cells[::-1], Path(f"session.{suffix}"), version or "3")
