"""Naming checkpoints, and going back to earlier states."""

from typing import Literal

from recoil.errors import ErrorCode, RecoilError
from recoil.model import commands
from recoil.model.command_result import CommandResult
from recoil.model.notices import Notice
from recoil.model.notices import undo as undo_notices
from recoil.sessions.context import SessionContext
from recoil.sessions.file_actions import go_back, require_history
from recoil.sessions.handlers.table import handles
from recoil.sessions.memory.checkpoints import Checkpoint
from recoil.sessions.memory.undo import checkpoint_before, name_lasting_calls, named_checkpoint


@handles(commands.Undo, between_cells=True)
async def undo(session: SessionContext, command: commands.Undo) -> CommandResult:
    await session.runner.ready()
    kept = session.services.settings.checkpoints
    if command.from_cell not in (None, session.timeline.state.latest_cell or 0):
        raise RecoilError(
            ErrorCode.SESSION_ERROR,
            "The session has moved on meanwhile, so nothing was undone.",
            "Look at it again first.",
        )
    checkpoint = checkpoint_before(session.timeline, command.steps, kept)
    if command.dry_run:
        return CommandResult()
    state = checkpoint.state.describe()
    said = undo_notices.undone(steps=command.steps, state=state, files=command.files)
    return await _go_to(session, checkpoint, command, "undo", said)


@handles(commands.NameCheckpoint, between_cells=True)
async def name_checkpoint(
    session: SessionContext, command: commands.NameCheckpoint
) -> CommandResult:
    name, checkpoints = command.name, session.timeline.checkpoints
    checkpoints.check_room_for(name)
    checkpoint = await session.timeline.freeze()
    checkpoints.name(name, checkpoint)
    session.runner.writer.mark(name)
    state = checkpoint.state.describe()
    return session.done(command, undo_notices.checkpoint_kept(name=name, state=state))


@handles(commands.Restore, between_cells=True)
async def restore(session: SessionContext, command: commands.Restore) -> CommandResult:
    checkpoint = named_checkpoint(session.timeline, session.name, command.name)
    state = checkpoint.state.describe()
    said = undo_notices.restored(name=command.name, state=state, files=command.files)
    return await _go_to(session, checkpoint, command, "restore", said)


async def _go_to(
    session: SessionContext,
    checkpoint: Checkpoint,
    command: commands.Undo | commands.Restore,
    cause: Literal["undo", "restore"],
    said: Notice,
) -> CommandResult:
    lasting = name_lasting_calls(session.timeline.state, checkpoint.state)
    watch, writer = session.services.workspace.file_watch, session.runner.writer
    if command.files:
        require_history(watch)
    states, name = (session.timeline.state, checkpoint.state), said.fields.get("name")
    async with session.timeline.moving_to(checkpoint) as move:
        if command.files:  # The kernel must write nothing more, not even on closing.
            await move.end_present(finish_files=False)
        for each in await go_back(watch, writer, *states, name, command.files):
            session.runner.pending.notice(each)
        async with writer.flushing():
            if not command.files:
                await move.end_present(finish_files=True)
            await move.arrive()
    session.log_move(cause, command)
    return session.done(command, said, *lasting)
