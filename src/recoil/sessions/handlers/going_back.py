"""Naming checkpoints, and going to other states."""

from dataclasses import replace

from recoil.errors import ErrorCode, RecoilError
from recoil.model import commands
from recoil.model.command_result import CommandResult
from recoil.model.notices import Notice
from recoil.model.notices import replay as replay_notices
from recoil.model.notices import undo as notices
from recoil.sessions.context import SessionContext
from recoil.sessions.going_back import destinations
from recoil.sessions.going_back.bookmarks import Bookmark
from recoil.sessions.going_back.destinations import Destination
from recoil.sessions.going_back.moving import move, preview
from recoil.sessions.going_back.replacing import plan_replacement
from recoil.sessions.going_back.replay import Replay
from recoil.sessions.going_back.reruns import ReplayPlan
from recoil.sessions.handlers.table import current_progress, handles


@handles(commands.Undo, between_cells=True)
async def undo(session: SessionContext, command: commands.Undo) -> CommandResult:
    await session.runner.ready()
    present = session.timeline.state
    if command.from_cell not in (None, present.latest_cell or 0):
        raise RecoilError(
            ErrorCode.SESSION_ERROR,
            "The session has moved on meanwhile, so nothing was undone.",
            "Look at it again first.",
        )
    if command.cell:
        destination = destinations.before_cell(session, command.cell, with_files=command.files)
        steps = sum(cell >= command.cell for cell in present.cells())
    else:
        steps = command.steps
        destination = destinations.before_last_cells(session, steps, with_files=command.files)
    state = destination.checkpoint.state.describe()
    said = notices.undone(steps=steps, state=state, files=command.files)
    return await _go(session, destination, command, said)


@handles(commands.Redo, between_cells=True)
async def redo(session: SessionContext, command: commands.Redo) -> CommandResult:
    destination = destinations.last_left(session)
    said = notices.redone(state=destination.checkpoint.state.describe())
    return await _go(session, destination, command, said)


@handles(commands.Restore, between_cells=True)
async def restore(session: SessionContext, command: commands.Restore) -> CommandResult:
    destination = destinations.named(session, command.name, with_files=command.files)
    state = destination.checkpoint.state.describe()
    said = notices.restored(name=command.name, state=state, files=command.files)
    return await _go(session, destination, command, said)


@handles(commands.Replace)
async def replace_cell(session: SessionContext, command: commands.Replace) -> CommandResult:
    async def show_plan() -> CommandResult:
        if destination := plan_replacement(session, command).destination:
            return CommandResult(files=(await preview(session, destination)).files)
        return CommandResult()

    async def go_back() -> ReplayPlan:
        await session.runner.ready()
        replacement = plan_replacement(session, command)
        plan = ReplayPlan(replacement.steps, shows_only_changes=True)
        if replacement.destination:
            moved = await move(session, replacement.destination, command.actor, command.plan)
            said = replay_notices.went_back(cell=command.cell, failed=replacement.failed)
            plan.notices, plan.files = [said, *moved.notices], moved.files
        if replacement.goes_on:
            session.stopped_replay = None
        return plan

    if command.dry_run:
        return await session.between_cells(show_plan)
    replay = Replay(session, command)
    return await replay.start(go_back, command.wait, current_progress.get())


@handles(commands.NameCheckpoint, between_cells=True)
async def name_checkpoint(
    session: SessionContext, command: commands.NameCheckpoint
) -> CommandResult:
    name, checkpoints, owner = command.name, session.timeline.checkpoints, session.step_owner
    checkpoints.check_room_for(name)
    checkpoint = await session.timeline.freeze()
    checkpoints.name(name, checkpoint)
    session.bookmarks.named[name] = Bookmark(owner.mark())
    await session.runner.recorder.cut_soon()
    session.services.workspace.history.pin(owner, name, owner.position)
    state = checkpoint.state.describe()
    return session.done(command, notices.checkpoint_kept(name=name, state=state))


async def _go(
    session: SessionContext,
    destination: Destination,
    command: commands.Undo | commands.Redo | commands.Restore,
    said: Notice,
) -> CommandResult:
    if command.dry_run:
        return CommandResult(files=(await preview(session, destination)).files)
    moved = await move(session, destination, command.actor, command.plan)
    return replace(session.done(command, said, *moved.notices), files=moved.files)
