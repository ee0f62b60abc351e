"""The routes that step in. Where one destroys or grants something, GET says what POST will do."""

import asyncio
import itertools

from starlette.responses import JSONResponse, Response

from recoil.errors import ErrorCode, RecoilError
from recoil.file_undo.history import revert_step
from recoil.html.entries import CellView, cells_in_memory
from recoil.model.commands import Describe, Fork, Interrupt, Poll, Run, Undo
from recoil.model.notices import sessions as session_notices
from recoil.render.notices import word, word_all
from recoil.sandbox import consent
from recoil.web.page_request import PageRequest

# Leaves room for a suffix, within the longest name of a session.
_FORK_STEM_CHARS = 50


async def run(page: PageRequest) -> Response:
    command = Run(page.text("code"), wait=0, actor="user")
    if not page.text("fork"):
        await page.send(command)
        return JSONResponse({})
    page.listing.expire()
    taken = {each.name for each in (await page.listing.all()).values() if each.is_live}
    names = (f"{page.chosen.name[:_FORK_STEM_CHARS]}-fork-{n}" for n in itertools.count(1))
    name = next(name for name in names if name not in taken)
    await page.send(Fork(name, actor="user"))
    await page.send(command, name)
    fork = await page.listing.wait_for(str((await page.send(Describe(), name)).log))
    return JSONResponse({"open": page.url("", log=fork.id)})


async def interrupt(page: PageRequest) -> Response:
    await page.send(Interrupt(_cell(page), actor="user"), page.text("job"))
    return JSONResponse({})


async def answer(page: PageRequest) -> Response:
    command = Poll(_cell(page), wait=0, stdin=page.text("text"), actor="user")
    await page.send(command, page.text("job"))
    return JSONResponse({})


async def confirm_back(page: PageRequest) -> Response:
    cell = int(page.number("cell"))

    def later_cells() -> list[CellView]:
        memory = cells_in_memory(page.chosen.log)
        return list(itertools.takewhile(lambda each: each.number != cell, memory))

    undone = await asyncio.to_thread(later_cells)
    if not (undone and undone[-1].end and undone[-1].end.after == cell):
        raise RecoilError(
            ErrorCode.INVALID_ARGUMENT,
            f"No cell in memory follows cell {cell}.",
            "Choose an earlier one that has not been undone.",
        )
    steps = {"steps": len(undone), "latest": undone[0].number}
    await page.send(Undo(len(undone), from_cell=undone[0].number, dry_run=True))
    ids = [each for view in reversed(undone) for each in view.changes]
    return await page.html(
        "back.html",
        action=page.url("back", **steps),
        cell=cell,
        undone=[each.number for each in undone],
        changes=await asyncio.to_thread(page.changes, ids) if ids else [],
    )


async def back(page: PageRequest) -> Response:
    steps, latest = int(page.number("steps")), int(page.number("latest"))
    command = Undo(steps, from_cell=latest, files=bool(page.text("files")), actor="user")
    return JSONResponse({"message": "\n".join(word_all((await page.send(command)).notices))})


async def confirm_revert(page: PageRequest) -> Response:
    path = page.text("path")
    return await page.html(
        "revert.html",
        action=page.url("revert", ids=page.text("ids"), path=path),
        changes=await asyncio.to_thread(page.changes, page.ids, path or None),
    )


async def revert(page: PageRequest) -> Response:
    def carry_out() -> str:
        selection, history = page.select(page.ids), page.files
        plan = history.plan(selection, [*filter(None, [page.text("path")])])
        history.carry_out(plan, revert_step(selection.steps))
        return word(history.describe(plan))

    said = await asyncio.to_thread(carry_out)
    await page.announce(session_notices.user_reverted(said=said))
    return JSONResponse({"message": said})


async def confirm_allow(page: PageRequest) -> Response:
    grant = {"kind": page.text("kind"), "value": page.text("value")}
    return await page.html("allow.html", action=page.url("allow", **grant), **grant)


async def allow(page: PageRequest) -> Response:
    session, grant = page.chosen, (page.text("kind"), page.text("value"))
    said = await asyncio.to_thread(
        consent.allow, session.paths, session.history.project, *grant, via="page"
    )
    await page.announce(session_notices.user_widened(said=said))
    return JSONResponse({"message": said, "allowed": True})


def _cell(page: PageRequest) -> int | None:
    return None if page.text("job") else int(page.number("cell"))
