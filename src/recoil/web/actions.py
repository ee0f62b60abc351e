"""The routes that step in. Where one destroys or grants something, GET says what POST will do."""

import asyncio
import itertools

from starlette.responses import JSONResponse, Response

from recoil.errors import ErrorCode, RecoilError
from recoil.model.commands import Describe, Fork, Interrupt, Poll, Run, Undo
from recoil.model.notices import notice
from recoil.render.notices import word, word_all
from recoil.report.timeline import CellView, cells_in_memory
from recoil.sandbox import consent
from recoil.web.visit import Visit

# Leaves room for a suffix, within the longest name of a session.
_FORK_STEM_CHARS = 50


async def run(visit: Visit) -> Response:
    command = Run(visit.text("code"), wait=0, actor="user")
    if not visit.text("fork"):
        await visit.send(command)
        return JSONResponse({})
    visit.listing.expire()
    taken = {each.name for each in (await visit.listing.all()).values() if each.is_live}
    names = (f"{visit.chosen.name[:_FORK_STEM_CHARS]}-fork-{n}" for n in itertools.count(1))
    name = next(name for name in names if name not in taken)
    await visit.send(Fork(name, actor="user"))
    await visit.send(command, name)
    fork = await visit.listing.wait_for(str((await visit.send(Describe(), name)).log))
    return JSONResponse({"open": visit.url("", log=fork.id)})


async def interrupt(visit: Visit) -> Response:
    await visit.send(Interrupt(_cell(visit), actor="user"), visit.text("job"))
    return JSONResponse({})


async def answer(visit: Visit) -> Response:
    command = Poll(_cell(visit), wait=0, stdin=visit.text("text"), actor="user")
    await visit.send(command, visit.text("job"))
    return JSONResponse({})


async def confirm_back(visit: Visit) -> Response:
    cell = int(visit.number("cell"))

    def later_cells() -> list[CellView]:
        memory = cells_in_memory(visit.chosen.log)
        return list(itertools.takewhile(lambda each: each.number != cell, memory))

    undone = await asyncio.to_thread(later_cells)
    if not (undone and undone[-1].end and undone[-1].end.after == cell):
        raise RecoilError(
            ErrorCode.INVALID_ARGUMENT,
            f"No cell in memory follows cell {cell}.",
            "Choose an earlier one that has not been undone.",
        )
    steps = {"steps": len(undone), "latest": undone[0].number}
    await visit.send(Undo(len(undone), from_cell=undone[0].number, dry_run=True))
    ids = [each for view in reversed(undone) for each in view.changes]
    return await visit.html(
        "back.html",
        action=visit.url("back", **steps),
        cell=cell,
        undone=[each.number for each in undone],
        changes=await asyncio.to_thread(visit.files.changes, ids) if ids else [],
    )


async def back(visit: Visit) -> Response:
    steps, latest = int(visit.number("steps")), int(visit.number("latest"))
    command = Undo(steps, from_cell=latest, files=bool(visit.text("files")), actor="user")
    return JSONResponse({"message": "\n".join(word_all((await visit.send(command)).notices))})


async def confirm_revert(visit: Visit) -> Response:
    path = visit.text("path")
    return await visit.html(
        "revert.html",
        action=visit.url("revert", ids=visit.text("ids"), path=path),
        changes=await asyncio.to_thread(visit.files.changes, visit.ids, path or None),
    )


async def revert(visit: Visit) -> Response:
    ids = await asyncio.to_thread(visit.files.with_repeats, visit.ids)
    said = word(await asyncio.to_thread(visit.files.revert, ids, visit.text("path") or None))
    await visit.announce(notice("user_reverted", said=said))
    return JSONResponse({"message": said})


async def confirm_allow(visit: Visit) -> Response:
    grant = {"kind": visit.text("kind"), "value": visit.text("value")}
    return await visit.html("allow.html", action=visit.url("allow", **grant), **grant)


async def allow(visit: Visit) -> Response:
    session, grant = visit.chosen, (visit.text("kind"), visit.text("value"))
    said = await asyncio.to_thread(
        consent.allow, session.paths, session.history.project, *grant, via="page"
    )
    await visit.announce(notice("user_widened", said=said))
    return JSONResponse({"message": said, "allowed": True})


def _cell(visit: Visit) -> int | None:
    return None if visit.text("job") else int(visit.number("cell"))
