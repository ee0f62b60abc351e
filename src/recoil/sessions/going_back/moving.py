"""Moving a session to another state: its memory, and its files if asked, or else nothing at all."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field, replace

from recoil.base.tool_calls import tally
from recoil.errors import RecoilError
from recoil.file_undo.restore.plan import Plan
from recoil.file_undo.steps import Position
from recoil.model.events import Actor, StateMoved
from recoil.model.notices import Notice
from recoil.model.notices import undo as notices
from recoil.model.results import FileOutcome
from recoil.sessions.context import SessionContext
from recoil.sessions.going_back.bookmarks import Bookmark
from recoil.sessions.going_back.destinations import Destination
from recoil.sessions.going_back.file_moves import FileMove, name_staying_files
from recoil.sessions.going_back.reverting import check_plan
from recoil.sessions.memory.checkpoints import Checkpoint, State
from recoil.sessions.memory.timeline import Move

_NAMED_TOOLS = 30


@dataclass
class Moved:
    """What there is to say of a move, or of a plan for one."""

    notices: list[Notice] = field(default_factory=list)
    files: FileOutcome | None = None


async def preview(session: SessionContext, destination: Destination) -> Moved:
    """What a move would do to files. This refuses as the move would, and changes nothing."""
    if (files := _file_move(session, destination)) is None:
        return Moved()
    return Moved(files=session.services.workspace.history.reader.outcome(await files.make_plan()))


async def move(
    session: SessionContext,
    destination: Destination,
    actor: Actor,
    fingerprint: str | None = None,
    *,
    files: FileMove | None = None,
    before_arrival: Callable[[], Awaitable[None]] | None = None,
) -> Moved:
    """Go to `destination`, and keep the state that is left for a redo.

    The target is woken and the files are prepared while the present kernel still runs, so a refusal
    up to then changes nothing. With `fingerprint`, only that very plan for files is carried out.
    An adoption brings its own `files`, and work to do just before the target runs.
    """
    timeline, target = session.timeline, destination.checkpoint.share()
    files, left, moved = files or _file_move(session, destination), None, Moved()
    try:
        left = await _checkpoint_of_present(session, moved)
        lasting = _name_lasting_calls(timeline.state, target.state)
        async with timeline.moving_to(target) as memory:
            if files:
                check_plan(await files.make_plan(), fingerprint)
                left_at = await _with_files(session, destination, memory, files, moved)
            else:
                async with session.runner.recorder.flushing():
                    await memory.end_present(finish_files=True)
                left_at = session.step_owner.mark()
            if before_arrival:
                await before_arrival()
            await memory.arrive()
        timeline.checkpoints.keep_for_redo(left)
        left = None
    finally:
        target.drop()
        if left:
            left.drop()
    session.bookmarks.redo = Bookmark(left_at) if files else None
    session.log.append(StateMoved(destination.cause, timeline.state.latest_cell), actor)
    if destination.bookmark and destination.cause not in ("redo", "adopt"):
        since, name = destination.bookmark.position, destination.name
        moved.notices += await name_staying_files(session, since, name, has_files_moved=bool(files))
    moved.notices += lasting
    return moved


async def _with_files(
    session: SessionContext, destination: Destination, memory: Move, files: FileMove, moved: Moved
) -> Position:
    """Prepare the files, end the present, and swap them. Returns the position that was left."""
    assert destination.bookmark
    try:
        await files.prepare()
        if destination.cause != "replace":
            moved.notices += await _stop_later_jobs(session, destination.bookmark.position)
        await memory.end_present(
            finish_files=False
        )  # It must write nothing more, not even on closing.
        left_at = await files.commit()
    except BaseException:
        await files.discard()
        raise
    moved.notices += files.notices()
    moved.files = session.services.workspace.history.reader.outcome(files.plan)
    _note_shortcut(session, destination, files.plan)
    return left_at


def _file_move(session: SessionContext, destination: Destination) -> FileMove | None:
    if destination.bookmark and destination.with_files:
        return FileMove(session, destination.bookmark, only_cells=destination.cause == "replace")
    return None


async def _checkpoint_of_present(session: SessionContext, moved: Moved) -> Checkpoint | None:
    """A checkpoint for the redo. A session that cannot be copied must still be able to go back."""
    timeline = session.timeline
    try:
        return await timeline.freeze()
    except RecoilError as error:
        if earlier := timeline.checkpoints.of(timeline.state):
            return earlier.share()
        moved.notices.append(notices.no_redo(cause=error.cause))
        return None


async def _stop_later_jobs(session: SessionContext, since: Position) -> list[Notice]:
    """Stop the session's jobs that began after `since`, and would go on writing to its files."""
    later = {name: job for name, job in session.running_jobs.items() if job.began_at >= since}
    await asyncio.gather(*(job.stop() for job in later.values()))
    return [notices.jobs_stopped(names=list(later))] if later else []


def _note_shortcut(session: SessionContext, destination: Destination, plan: Plan) -> None:
    if destination.name and destination.bookmark and not plan.left:
        shortcut = session.step_owner.mark()
        session.bookmarks.named[destination.name] = replace(destination.bookmark, shortcut=shortcut)


def _name_lasting_calls(present: State, target: State) -> list[Notice]:
    """A notice of the tool calls made since `target`, if there were any."""
    kept = set(target.lineage())
    left = [state for state in present.lineage() if state not in kept]
    calls = [call for state in reversed(left) for call in state.calls if call.sent]
    return [notices.lasting_calls(tally=tally(calls, _NAMED_TOOLS))] if calls else []
