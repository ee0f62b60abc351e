"""Where an undo, a restore or a redo leads, or why it cannot."""

import math
from dataclasses import dataclass
from typing import Literal

from recoil.errors import ErrorCode, RecoilError
from recoil.file_undo.steps import Position
from recoil.sessions.context import SessionContext
from recoil.sessions.going_back.bookmarks import Bookmark
from recoil.sessions.memory.checkpoints import Checkpoint, State

_LISTED_CELLS = 20


@dataclass(frozen=True)
class Destination:
    """A state to go to: a checkpoint for the memory, and a bookmark for the files."""

    cause: Literal["undo", "restore", "redo", "replace", "adopt"]
    checkpoint: Checkpoint
    # None for a redo of a move that left the files alone.
    bookmark: Bookmark | None
    with_files: bool
    # The name of the checkpoint, for a restore.
    name: str | None = None


def before_last_cells(session: SessionContext, steps: int, *, with_files: bool) -> Destination:
    """The moment before the last `steps` cells that are in memory."""
    reachable = _reachable(session)
    cells = list(session.timeline.state.cells())
    if steps <= len(cells) and cells[steps - 1] in reachable:
        return _before(cells[steps - 1], reachable[cells[steps - 1]], with_files)
    counts = [count for count, cell in enumerate(cells, 1) if cell in reachable]
    if not counts:
        next_step = "It can go back 0 steps; use restore or restart instead."
        raise RecoilError(
            ErrorCode.SESSION_ERROR, f"Cannot undo {steps}: {_why_none(session)}.", next_step
        )
    if counts[-1] == len(counts):
        most = f"at most {counts[-1]}"
    else:
        most = ", ".join(
            map(str, sorted(sorted(counts, key=lambda n: abs(n - steps))[:_LISTED_CELLS]))
        )
    next_step = f"It can go back {most} {'steps' if counts[-1] > 1 else 'step'}."
    raise RecoilError(
        ErrorCode.SESSION_ERROR, f"Cannot undo {steps}: that state is not kept.", next_step
    )


def before_cell(session: SessionContext, cell: int, *, with_files: bool) -> Destination:
    """The moment before `cell` began. A refusal names the nearest cells that can be reached."""
    require_in_history(session, cell)
    reachable = _reachable(session)
    if cell in reachable:
        return _before(cell, reachable[cell], with_files)
    earlier = max((each for each in reachable if each < cell), default=None)
    later = min((each for each in reachable if each > cell), default=None)
    if nearest := " or ".join(f"cell {each}" for each in (earlier, later) if each):
        reason, next_step = "that state is no longer kept", f"The nearest is before {nearest}."
    else:
        reason, next_step = _why_none(session), "Use restore or restart instead."
    raise RecoilError(
        ErrorCode.SESSION_ERROR, f"Cannot go back to before cell {cell}: {reason}.", next_step
    )


def nearest_before(session: SessionContext, cell: int) -> Destination:
    """The latest beginning of a cell up to `cell` that can be reached, with files."""
    require_in_history(session, cell)
    reachable = _reachable(session)
    if (first := max((each for each in reachable if each <= cell), default=None)) is None:
        raise RecoilError(
            ErrorCode.SESSION_ERROR,
            f"Cannot go back to before cell {cell}: {_why_none(session)}.",
            "Use restart with replay instead.",
        )
    has_history = session.services.workspace.history.enabled
    return Destination("replace", reachable[first], Bookmark(Position(first)), has_history)


def named(session: SessionContext, name: str, *, with_files: bool) -> Destination:
    session.timeline.require_fork()
    checkpoints = session.timeline.checkpoints.named
    if name not in checkpoints:
        raise RecoilError(
            ErrorCode.SESSION_ERROR,
            f"Session {session.name!r} has no checkpoint {name[:80]!r}.",
            f"It has: {', '.join(checkpoints)}." if checkpoints else "Make one with checkpoint.",
        )
    return Destination(
        "restore", checkpoints[name], session.bookmarks.named[name], with_files, name
    )


def last_left(session: SessionContext) -> Destination:
    """The state that the last move left, with its files if that move took them back."""
    session.timeline.require_fork()
    if (checkpoint := session.timeline.checkpoints.redo) is None:
        raise RecoilError(
            ErrorCode.SESSION_ERROR,
            f"Session {session.name!r} has nothing to redo.",
            "A redo returns to what the last undo, restore, replace or adopt left.",
        )
    bookmark = session.bookmarks.redo
    return Destination("redo", checkpoint, bookmark, with_files=bookmark is not None)


def present_number(session: SessionContext, cell: int) -> int:
    """The cell of the present history that has taken the place of `cell`, or else `cell`."""
    archive, history = session.queue.archive, _states_before(session)
    if cell in history:
        return cell
    return next((each for each in history if archive.stands_for(each, cell)), cell)


def require_in_history(session: SessionContext, cell: int) -> None:
    """Refuse a cell that is no part of what has led to the present state."""
    session.queue.archive.status(cell)
    if (present := present_number(session, cell)) != cell:
        raise RecoilError(
            ErrorCode.SESSION_ERROR,
            f"Cell {cell} has been run again as cell {present}.",
            "Give that number, or use redo to return to the earlier run.",
        )
    if cell not in _states_before(session):
        raise RecoilError(
            ErrorCode.SESSION_ERROR,
            f"Cell {cell} has not led to the present state: it never ran, or was undone.",
            "The history action lists the cells that have; redo returns to undone ones.",
        )


def state_before(session: SessionContext, cell: int) -> State:
    return _states_before(session)[cell]


def _before(cell: int, checkpoint: Checkpoint, with_files: bool) -> Destination:
    return Destination("undo", checkpoint, Bookmark(Position(cell)), with_files)


def _states_before(session: SessionContext) -> dict[int, State]:
    """The state before each cell of the present history, newest first. Crashed cells count too."""
    before: dict[int, State] = {}
    for state in session.timeline.state.lineage():
        before |= dict.fromkeys(session.runner.crashed_after.get(state, ()), state)
        if state.cell and state.parent:
            before[state.cell] = state.parent
    return before


def _reachable(session: SessionContext) -> dict[int, Checkpoint]:
    """The checkpoint from before each cell, where one is kept."""
    timeline, kept = session.timeline, session.services.settings.checkpoints
    timeline.require_fork()
    by_state = {each.state: each for each in timeline.checkpoints.along(timeline.state)}
    # With a count, the oldest copy lingers until the newest has arrived, but that must not show.
    cells = list(timeline.state.cells())
    oldest = cells[kept] if kept is not None and kept < len(cells) else -math.inf
    protected = timeline.checkpoints.named.values()
    return {
        cell: by_state[state]
        for cell, state in _states_before(session).items()
        if state in by_state and (cell > oldest or by_state[state] in protected)
    }


def _why_none(session: SessionContext) -> str:
    return "no earlier state is kept" if session.timeline.automatic else "checkpoints are off"
