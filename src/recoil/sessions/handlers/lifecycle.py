"""Starting, describing, restarting and closing a session."""

import asyncio

from recoil.model import commands, events
from recoil.model.command_result import CommandResult
from recoil.model.notices import sessions as session_notices
from recoil.model.results import SessionInfo
from recoil.sessions.context import SessionContext
from recoil.sessions.going_back.replay import Replay
from recoil.sessions.going_back.reruns import ReplayPlan, Rerun
from recoil.sessions.handlers.table import current_progress, handles


@handles(commands.Start, between_cells=True)
async def start(session: SessionContext, _: commands.Start) -> None:
    await session.runner.ready()


@handles(commands.Describe)
async def describe(session: SessionContext, _: commands.Describe) -> SessionInfo:
    timeline, current = session.timeline, session.queue.current
    origin, kernel = timeline.origin, timeline.kernel
    return SessionInfo(
        session.name,
        current.status.value if current else "idle",
        session.queue.archive.last_number,
        str(timeline.project),
        str(origin.prepared.launch.python) if origin else None,
        origin.version if origin else None,
        tuple(timeline.checkpoints.named),
        log=str(session.log.path),
        memory=session.services.monitor.last_size(kernel.process) if kernel else None,
        parent=session.parent,
        own_files=session.services.fork_files is not None,
    )


@handles(commands.TakeNotices)
async def take_notices(session: SessionContext, command: commands.TakeNotices) -> CommandResult:
    return session.queue.say() if session.runner.running else session.done(command)


@handles(commands.Restart)
async def restart(session: SessionContext, command: commands.Restart) -> CommandResult:
    archive = session.queue.archive
    reruns = [Rerun(number, archive.command(number)) for number in command.replay]
    await session.runner.halt()

    async def start_over() -> ReplayPlan:
        async with session.runner.recorder.flushing():
            await session.timeline.start_over()
        session.log_move("restart", command)
        origin = (await session.runner.ready()).origin
        python = str(origin.prepared.launch.python)
        said = session_notices.restarted(version=origin.version, python=python)
        return ReplayPlan([*reruns], [said])

    replay = Replay(session, command)
    return await replay.start(start_over, command.wait, current_progress.get())


@handles(commands.Close)
async def close(session: SessionContext, command: commands.Close) -> None:
    session.closed = True
    await session.runner.halt()
    async with session.runner.turn, session.runner.recorder.flushing():
        await session.timeline.close()
    await session.runner.recorder.close_soon()
    if session.bookmarks.named:
        session.services.workspace.history.unpin(session.step_owner)
    if files := session.services.fork_files:
        await asyncio.gather(*(job.stop() for job in list(session.running_jobs.values())))
        await files.leave()
    session.log.append(events.SessionClosed(), command.actor)
    session.log.flush()
