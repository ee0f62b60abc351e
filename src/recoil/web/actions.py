"""The routes that run or stop a cell, answer its prompt, or widen the sandbox."""

import asyncio
import itertools

from starlette.responses import JSONResponse, Response

from recoil.errors import ErrorCode, RecoilError
from recoil.html.entries import CellView, read_entries
from recoil.model.commands import Describe, Fork, Interrupt, Poll, Run
from recoil.model.notices import sessions as session_notices
from recoil.sandbox import consent
from recoil.web.page_request import PageRequest

# Leaves room for a suffix, within the longest name of a session.
_FORK_STEM_CHARS = 50


async def run(page: PageRequest) -> Response:
    command = Run(page.text("code"), wait=0, actor="user")
    if not page.text("in_fork"):
        await page.send(command)
        return JSONResponse({})
    listing = await page.state.sessions.renewed()
    taken = {each.name for each in listing.sessions.values() if each.history == page.chosen.history}
    names = (f"{page.chosen.name[:_FORK_STEM_CHARS]}-fork-{n}" for n in itertools.count(1))
    name = next(name for name in names if name not in taken)
    await page.send(Fork(name, actor="user"))
    await page.send(command, name)
    log = str((await page.send(Describe(), name)).log)
    await page.state.sessions.renewed()
    return JSONResponse({"open": page.url("", log=(await page.state.sessions.wait_for(log)).id)})


async def interrupt(page: PageRequest) -> Response:
    await page.send(Interrupt(_cell_in_command(page), actor="user"), page.text("job"))
    return JSONResponse({})


async def answer(page: PageRequest) -> Response:
    """Answer the prompt with the number `prompt`, once. An answer never reaches a later prompt."""
    cell, number = await asyncio.to_thread(_find_cell, page), int(page.number("prompt"))
    answers = page.state.reader.answers
    is_waiting = cell and cell.status == "input" and len(cell.prompts) == number
    if not (cell and is_waiting) or (page.key_of(cell), number) in answers:
        cause = "That prompt has been answered already, so this answer was not sent."
        raise RecoilError(ErrorCode.INVALID_ARGUMENT, cause, "")
    key, text = (page.key_of(cell), number), page.text("text")
    answers[key] = "••••••" if cell.prompts[-1].is_secret else text
    try:
        command = Poll(_cell_in_command(page), wait=0, stdin=text, actor="user")
        await page.send(command, page.text("job"))
    except RecoilError:
        answers.pop(key, None)
        raise
    return JSONResponse({})


async def confirm_allow(page: PageRequest) -> Response:
    grant = {"kind": page.text("kind"), "value": page.text("value")}
    return await page.fragment("allow.html", action=page.url("allow", **grant), **grant)


async def allow(page: PageRequest) -> Response:
    project, grant = page.project, (page.text("kind"), page.text("value"))
    said = await asyncio.to_thread(consent.allow, project.paths, project.folder, *grant, via="page")
    await page.announce(session_notices.user_widened(said=said))
    return JSONResponse({"message": said, "allowed": True})


def _cell_in_command(page: PageRequest) -> int | None:
    return None if page.text("job") else int(page.number("cell"))


def _find_cell(page: PageRequest) -> CellView | None:
    log = page.chosen.history.jobs if page.text("job") else page.chosen.log
    cells = (each for each in read_entries(log) if isinstance(each, CellView))
    return next((each for each in cells if each.number == page.number("cell")), None)
