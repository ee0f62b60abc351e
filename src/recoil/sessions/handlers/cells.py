"""Running cells, and reading what they ran and showed."""

import asyncio
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from recoil.errors import RecoilError
from recoil.model import commands
from recoil.model.command_result import CommandResult
from recoil.model.notices import sessions as session_notices
from recoil.model.notices import workspace as workspace_notices
from recoil.model.results import Entry, Status
from recoil.model.validation import MAX_CODE_CHARS
from recoil.sessions.cells.queue import QueueCommand
from recoil.sessions.context import SessionContext
from recoil.sessions.handlers.lifecycle import describe
from recoil.sessions.handlers.table import current_progress, handles
from recoil.workspace.files import Files


@handles(commands.Run)
async def run(session: SessionContext, command: commands.Run) -> CommandResult:
    await session.wait_for_added_cells()
    if (replay := session.unreported_replay) and command.actor == "agent":
        session.unreported_replay = None
        for notice in replay.outcome.notices:  # The agent may not know that it has stopped.
            session.runner.pending.notice(notice)
    return await session.queue.first_report(session.submit(command), current_progress.get())


@handles(commands.Reload)
async def reload(session: SessionContext, command: commands.Reload) -> CommandResult:
    return await run(session, commands.Run("%autoreload", command.wait, actor=command.actor))


@handles(commands.Poll)
async def poll(session: SessionContext, command: commands.Poll) -> CommandResult:
    runner, queue, replay = session.runner, session.queue, session.unreported_replay
    if replay and command.actor == "agent" and replay.includes(command.cell):
        return await replay.poll(command, current_progress.get())
    is_plain = command.cell is None and command.stdin is None and command.actor == "agent"
    is_idle = not (runner.turn.locked() or queue.has_unreported)
    if not (is_plain and is_idle) or runner.pending.is_empty:
        return await queue.carry_out(command, current_progress.get())
    # Threads and child processes have printed since the last cell. An empty cell reports that.
    cell = queue.add(commands.Run(""))
    runner.hand_pending_to(cell)
    runner.finish(cell, Status.OK)
    return await queue.first_report(cell, None)


@handles(commands.Interrupt)
@handles(commands.ReadOutput)
async def ask_queue(session: SessionContext, command: QueueCommand) -> CommandResult:
    return await session.queue.carry_out(command, None)


@handles(commands.ReadHistory)
async def read_history(session: SessionContext, command: commands.ReadHistory) -> list[Entry]:
    entries = await session.queue.archive.history(
        list(session.timeline.state.cells())[::-1],
        with_output=command.with_output,
        with_resumed=command.with_resumed,
    )
    mask = session.services.masker.mask
    return [replace(entry, code=mask(entry.code)) for entry in entries]


@handles(commands.Export)
async def export(session: SessionContext, command: commands.Export) -> CommandResult:
    from recoil.sessions.export import LoggedSession, render
    from recoil.sessions.export.dependencies import ImportSources

    target = session.services.access.resolve(session.timeline.project / command.path, write=True)
    entries = await read_history(session, commands.ReadHistory(with_output=True, with_resumed=True))
    version = session.timeline.origin.version if session.timeline.origin else "3"
    session.log.flush()
    python = (await describe(session, commands.Describe())).python or ""
    logged = LoggedSession(session.log.path, session.name, python, session.services.masker.mask)
    files, origin = session.services.workspace.files, session.timeline.origin
    prepared = origin.prepared if origin else await session.timeline.find_environment()
    folders = (prepared.launch.cwd, *prepared.launch.import_paths)
    sources = ImportSources(prepared.environment, folders, partial(_read_module, files))
    content = await asyncio.to_thread(render, entries, target, version, logged, sources)
    written = await asyncio.to_thread(files.write_bytes, target, content, session.step_owner)
    exported = session_notices.exported(count=len(entries), path=str(target))
    # The file history names what was overwritten, unless it is off or does not cover the path.
    replaced = [workspace_notices.replaced_file()] if written.replaced else []
    return session.queue.say(exported, *(written.notices or replaced))


def _read_module(files: Files, path: Path) -> str | None:
    with suppress(RecoilError), files.open(path) as file:
        return file.read(MAX_CODE_CHARS).decode("utf-8-sig", errors="replace")
    return None
