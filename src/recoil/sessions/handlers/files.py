"""Listing and reverting what a session's steps did to files."""

import asyncio
from dataclasses import replace

from recoil.model import commands
from recoil.model.command_result import CommandResult
from recoil.sessions.context import SessionContext
from recoil.sessions.going_back.reverting import FileCommand, LiveSession, ReleaseFiles
from recoil.sessions.handlers.table import handles


@handles(commands.ListChanges)
async def list_changes(session: SessionContext, command: commands.ListChanges) -> CommandResult:
    files = session.services.fork_files
    if files and not command.chooses_steps:
        from recoil.sessions.forks.reviewing import review

        details = files.live.stored, session.name, command
        return await asyncio.to_thread(review, session.services, *details)
    return await _carry_out(session, command, None)


@handles(commands.Revert)
async def revert(session: SessionContext, command: commands.Revert) -> CommandResult:
    """A running cell keeps its handles, so the files that it has open are left."""
    if session.runner.running:
        return await _carry_out(session, command, None)

    async def in_turn() -> CommandResult:
        kernel = session.timeline.kernel
        release = kernel.release_files if kernel and kernel.alive else None
        return await _carry_out(session, command, release)

    return await session.between_cells(in_turn)


async def _carry_out(
    session: SessionContext,
    command: commands.ListChanges | commands.Revert,
    release_files: ReleaseFiles | None,
) -> CommandResult:
    owner, bookmark = session.step_owner, session.bookmarks.named.get(command.name or "")
    live = LiveSession(
        owner, session.runner.recorder, bookmark.position if bookmark else None, release_files
    )
    action = FileCommand(session.services, command, session.name, [owner.id], live)
    result = await action.carry_out(await action.select())
    if isinstance(command, commands.Revert) and not command.dry_run:
        return replace(session.done(command, *result.notices), files=result.files)
    return result
