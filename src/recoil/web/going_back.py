"""The routes that take things back: revert, undo, redo, editing a cell, and adopting a fork.

Each has two steps. A `confirm_` route makes the plan, and shows it in a dialog that carries the
plan's fingerprint. The dialog's own route is then refused unless its plan is still that one.
"""

import asyncio
from dataclasses import replace
from itertools import takewhile
from urllib.parse import unquote

from starlette.responses import JSONResponse, Response

from recoil.audit import AuditLog
from recoil.audit.calls import AuditedCall
from recoil.base.text import counted
from recoil.daemon.control import RuntimeInfo
from recoil.errors import ErrorCode, RecoilError
from recoil.file_undo.history import open_history, revert_step
from recoil.file_undo.steps import Selection, Step
from recoil.forks.adoption import HARMLESS, adopt_files, plan_adoption
from recoil.forks.stored import StoredFork
from recoil.html.entries import CellView, cells_in_memory, newest_first, read_entries
from recoil.masking import Masker
from recoil.model import commands, events
from recoil.model.notices import sessions as session_notices
from recoil.model.results import FileOutcome
from recoil.render.notices import word
from recoil.sessions.going_back.reverting import check_plan
from recoil.web.change_views import choose, chosen_fork
from recoil.web.listing import SessionRow
from recoil.web.page_request import PageRequest, send

_MASK = "[masked:"


# Reverting files


async def confirm_revert(page: PageRequest) -> Response:
    """`picks` limits the revert to some rows. Each is a kind, a colon and a quoted path."""
    await asyncio.to_thread(page.record_open_steps)
    command, steps = await asyncio.to_thread(_revert_command, page)
    outcome = await _revert(page, replace(command, dry_run=True), steps)
    later = [each for each in page.files.steps() if each.is_listed and each.id > steps[-1].id]
    is_blocked = any(each.reason == "edited" for each in outcome.left)
    return await page.fragment(
        "revert.html",
        action=page.url("revert", plan=outcome.plan),
        fields={"ids": ",".join(command.step_ids), **page.given("picks", "q")},
        outcome=outcome,
        steps=steps,
        later=later if is_blocked and page.text("ids") else [],
    )


async def revert(page: PageRequest) -> Response:
    command, steps = await asyncio.to_thread(_revert_command, page)
    outcome = await _revert(page, replace(command, plan=page.text("plan")), steps)
    return JSONResponse({"message": _summary(outcome)})


def _revert_command(page: PageRequest) -> tuple[commands.Revert, list[Step]]:
    choice = choose(page)
    picks = [pick.partition(":") for pick in page.text("picks").split(",") if pick]
    picked = [(kind, unquote(path, errors="surrogateescape")) for kind, _, path in picks]
    paths = choice.changes.paths_for(picked, page.text("q")) if picked else []
    if not choice.steps or (picked and not paths):
        cause = "Those changes are no longer on record, or have been taken back."
        raise RecoilError(ErrorCode.FILE_ERROR, cause, "Reload the page.")
    ids = tuple(step.id for step in choice.steps)
    return commands.Revert(step_ids=ids, paths=tuple(paths), actor="user"), choice.steps


async def _revert(page: PageRequest, command: commands.Revert, steps: list[Step]) -> FileOutcome:
    """Revert through a live runtime if there is one, since its sessions may have the files open."""
    told: list[RuntimeInfo] = []
    if page.session and page.session.workspace:
        return (await page.send(command)).files or FileOutcome()
    runtimes = (await page.state.sessions.renewed()).runtimes_of(page.project)
    ran_them = [each for step in steps for each in runtimes if each.id == step.runtime]
    if runtime := next(iter(ran_them + runtimes), None):
        result = await send(runtime, None, command)
        outcome, told = result.files or FileOutcome(), [runtime] if result.session else []
        said = "\n".join(map(word, result.notices))
    else:
        outcome, said = await asyncio.to_thread(_revert_without_server, page, command, steps)
    if not command.dry_run:
        await page.announce(session_notices.user_reverted(said=said), except_for=told)
    return outcome


def _revert_without_server(
    page: PageRequest, command: commands.Revert, steps: list[Step]
) -> tuple[FileOutcome, str]:
    history = page.open_history()
    plan = history.plan(Selection(steps, is_explicit=True), command.paths)
    if not command.dry_run:
        with _audited(page, "revert"):
            check_plan(plan, command.plan)
            history.carry_out(plan, revert_step(steps))
    return history.outcome(plan), word(history.describe(plan))


# Undoing, redoing and editing cells


async def confirm_undo(page: PageRequest) -> Response:
    state, cells = await asyncio.to_thread(_state_and_cells_from, page)
    command, outcome, obstacle = commands.Undo(cell=cells[0].number, dry_run=True), None, ""
    try:
        outcome = (await page.send(replace(command, files=True))).files
    except RecoilError as error:
        await page.send(command)  # If memory cannot go back either, that is the refusal to show.
        obstacle = error.cause.removeprefix("Nothing was changed: ")
    return await page.fragment(
        "undo.html",
        action=page.url("undo", cell=cells[0].number, state=state, plan=outcome and outcome.plan),
        cells=cells,
        outcome=outcome,
        obstacle=obstacle[:1].upper() + obstacle[1:],
    )


async def undo(page: PageRequest) -> Response:
    await _require_state(page, page.chosen)
    latest = await asyncio.to_thread(lambda: next(cells_in_memory(page.chosen.log), None))
    command = commands.Undo(
        cell=int(page.number("cell")),
        files=bool(page.text("files")),
        from_cell=latest.number if latest else 0,
        plan=page.text("plan"),
        actor="user",
    )
    return JSONResponse({"message": _summary((await page.send(command)).files)})


async def confirm_redo(page: PageRequest) -> Response:
    state = await asyncio.to_thread(_state_of, page.chosen)
    outcome = (await page.send(commands.Redo(dry_run=True))).files
    action = page.url("redo", state=state, plan=outcome and outcome.plan)
    return await page.fragment("redo.html", action=action, outcome=outcome)


async def redo(page: PageRequest) -> Response:
    await _require_state(page, page.chosen)
    result = await page.send(commands.Redo(plan=page.text("plan"), actor="user"))
    return JSONResponse({"message": _summary(result.files)})


async def confirm_edit(page: PageRequest) -> Response:
    state, cells = await asyncio.to_thread(_state_and_cells_from, page)
    cell = cells[0]
    outcome = (await page.send(commands.Replace("", cell=cell.number, dry_run=True))).files
    action = page.url("edit", cell=cell.number, state=state, plan=outcome and outcome.plan)
    return await page.fragment("edit.html", action=action, cells=cells, outcome=outcome)


async def edit(page: PageRequest) -> Response:
    await _require_state(page, page.chosen)
    if _MASK in (code := page.text("code")):
        cause = "This code has a masked secret in it, which would be run as the mask's own text."
        raise RecoilError(ErrorCode.INVALID_ARGUMENT, cause, "Read the secret from os.environ.")
    cell, plan = int(page.number("cell")), page.text("plan")
    await page.send(commands.Replace(code, cell=cell, wait=0, plan=plan, actor="user"))
    return JSONResponse({})


def _state_and_cells_from(page: PageRequest) -> tuple[str, list[CellView]]:
    """The session's state, and the cell that the request names with those in memory after it."""
    state, number = _state_of(page.chosen), page.number("cell")
    cells = (each for each in read_entries(page.chosen.log) if isinstance(each, CellView))
    later = takewhile(lambda each: each.number >= number, cells)
    found = [each for each in later if each.in_memory or each.number == number][::-1]
    if not found or found[0].number != number or found[0].dropped_by:
        cause = f"Cell {number:.0f} has not led to the present state."
        raise RecoilError(ErrorCode.INVALID_ARGUMENT, cause, "Choose one that has not been undone.")
    return state, found


def _state_of(*sessions: SessionRow) -> str:
    """A text that differs once any of the sessions has been sent a cell, or has gone back."""
    kinds = (events.CellQueued, events.StateMoved, events.SessionOpened)
    found = ((r for r in newest_first(s.log) if isinstance(r.event, kinds)) for s in sessions)
    return "-".join(str(record.time) for records in found if (record := next(records, None)))


async def _require_state(page: PageRequest, *sessions: SessionRow) -> None:
    if await asyncio.to_thread(_state_of, *sessions) != page.text("state"):
        cause = "The session has moved on meanwhile, so nothing was done."
        raise RecoilError(ErrorCode.SESSION_ERROR, cause, "Look at the new plan first.")


# Adopting a fork


async def confirm_adopt(page: PageRequest) -> Response:
    """A fork's memory comes along only if it and the session are live, and no file conflicts."""
    fork, session = chosen_fork(page), page.chosen
    state = await asyncio.to_thread(_state_of, session, fork)
    with_memory = fork.takes_commands and session.takes_commands
    outcome = await _adopt(page, with_memory=with_memory, dry_run=True)
    if has_conflicts := any(each.reason not in HARMLESS for each in outcome.left):
        with_memory = False
        outcome = await _adopt(page, with_memory=False, dry_run=True)
    return await page.fragment(
        "adopt.html",
        action=page.url(
            "adopt", fork=fork.id, state=state, plan=outcome.plan, memory=with_memory or None
        ),
        fork=fork,
        outcome=outcome,
        with_memory=with_memory,
        has_conflicts=has_conflicts,
    )


async def adopt(page: PageRequest) -> Response:
    await _require_state(page, page.chosen, chosen_fork(page))
    await _adopt(page, with_memory=bool(page.text("memory")), dry_run=False)
    await page.state.sessions.renewed()
    if page.chosen.takes_commands:
        return JSONResponse({"open": page.url("")})
    return JSONResponse({"open": page.url("changes", project=page.project.id)})


async def _adopt(page: PageRequest, *, with_memory: bool, dry_run: bool) -> FileOutcome:
    fork, plan = chosen_fork(page), None if dry_run else page.text("plan")
    if not (with_memory or fork.own_files):
        cause = f"The fork {fork.name!r} has no files of its own that are kept."
        raise RecoilError(ErrorCode.SESSION_ERROR, cause, "")
    name = fork.own_files.id if fork.own_files and not fork.is_live else fork.name
    # The root as the path takes every file that can be taken, and no memory.
    path = None if with_memory else "/"
    command = commands.Adopt(name, path, dry_run=dry_run, plan=plan, actor="user")
    if page.chosen.takes_commands or not fork.own_files:
        return (await page.send(command)).files or FileOutcome()
    outcome = await asyncio.to_thread(_adopt_without_server, page, command, fork.own_files)
    if not dry_run:
        said = session_notices.user_acted(session=fork.name, action="adopted the files of", said=[])
        await page.announce(said)
    return outcome


def _adopt_without_server(
    page: PageRequest, command: commands.Adopt, fork: StoredFork
) -> FileOutcome:
    history = open_history(page.project.paths, page.project.folder)
    adoption = plan_adoption(fork, history)
    if not command.dry_run:
        with _audited(page, "adopt"):
            check_plan(adoption.plan, command.plan)
            adopt_files(adoption, history)
    return history.outcome(adoption.plan)


def _audited(page: PageRequest, action: str) -> AuditedCall:
    audit = AuditLog(page.project.paths.audit, Masker())
    return AuditedCall(audit, "session", action=action, owner=page.project.owner, via="page")


def _summary(outcome: FileOutcome | None) -> str:
    files = outcome or FileOutcome()
    counts = {
        "Restored": len(files.restored),
        "Removed": len(files.removed),
        "Left": len(files.left),
    }
    return " ".join(f"{verb} {counted(count, 'path')}." for verb, count in counts.items() if count)
