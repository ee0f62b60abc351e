"""Steps, their places in a session's timeline, and the entries that say what they changed."""

import secrets
import threading
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from recoil.file_undo.versions import UNKNOWN, Version, may_differ

# An "edit" is a write by the server itself, such as a `files` call. A "move" is the part that
# files have in an undo, a restore, a redo or a replace. A "tool" is one of the client's own.
StepKind = Literal["cell", "job", "edit", "revert", "move", "tool"]

_last_time = 0
_time_lock = threading.Lock()


def unique_time() -> int:
    """The time in nanoseconds. In one process it never repeats, and never runs backwards."""
    global _last_time
    with _time_lock:
        _last_time = max(_last_time + 1000, time.time_ns())
        return _last_time


def new_id() -> str:
    """The time in microseconds, in hex, so that ids sort by age."""
    return f"{unique_time() // 1000:x}"


def time_of(step_id: str) -> float:
    """When an id from `new_id` was made, in seconds since the epoch."""
    return int(step_id, 16) / 1e6


class Position(NamedTuple):
    """A place in a session's timeline. Later places compare as greater."""

    # The last cell that had begun.
    cell: int = 0
    # How many checkpoints had been named, and moves made, since that cell began.
    mark: int = 0


START = Position()


@dataclass
class StepOwner:
    """A session, as the owner of steps: its cells, jobs, `files` calls and reverts."""

    session: str
    # Tells the session from earlier ones of the same name.
    id: str = field(default_factory=lambda: secrets.token_hex(8))
    position: Position = START
    # For a fork: each ancestor's id, and the position at which the fork's line left that ancestor.
    ancestors: tuple[tuple[str, Position], ...] = ()

    def mark(self) -> Position:
        """Start a new position, which all later changes are at or after."""
        self.position = Position(self.position.cell, self.position.mark + 1)
        return self.position

    def fork(self, session: str) -> "StepOwner":
        ancestors = (*self.ancestors, (self.id, self.position))
        return StepOwner(session, position=self.position, ancestors=ancestors)


@dataclass(frozen=True)
class Step:
    """A cell, a job, an edit or a way back, as the author of changes to files."""

    id: str
    kind: StepKind
    # The session's name and its `StepOwner.id`. A step of no session has None and "".
    session: str | None = None
    owner: str = ""
    # The name of the folder of event logs of the runtime that ran it.
    runtime: str = ""
    # A step that outlasts a position has entries at several. This is the latest.
    position: Position = START
    cell: int | None = None
    # The name by which a reply refers to a job or an edit, such as "script-3".
    name: str | None = None
    # What ran, in one line, for a step that no event log describes.
    title: str = ""
    # For a client's own tool: the prompt that caused it, in one line, and an id from `new_id` that
    # the steps of that prompt share. Both are empty if the client reported no prompt.
    prompt: str = ""
    prompt_id: str = ""
    # For a revert or a move: the steps that it takes back.
    reverts: Sequence[str] = ()
    # Also for those: whether only some paths were asked for, the first paths that were left, each
    # with its reason, and how many were left in all.
    is_partial: bool = False
    left: Sequence[Sequence[str]] = ()
    left_count: int = 0
    # The index sets the rest. A step is listed if it changed anything that a user would look for.
    is_listed: bool = True
    # False if entries were dropped for room or for their age.
    is_whole: bool = True
    # True while it runs, and for ever if its process was killed.
    is_unfinished: bool = False

    @property
    def time(self) -> float:
        """When it began, in seconds since the epoch."""
        return time_of(self.id)


@dataclass(slots=True)
class Entry:
    """One step's change to one path, from one version to another."""

    # When the path was first touched, from `unique_time`. It orders entries, and identifies one.
    time: int
    path: str
    before: Version | None
    after: Version | None = UNKNOWN
    step: str = ""
    position: Position = START
    # For a renamed folder: its new path. What the folder holds has no entries for that.
    moved_to: str | None = None
    # For an entry of a revert or a move: the time of the entry whose `before` was put back.
    restores: int | None = None
    # The old contents were not copied, since the file still starts with them.
    is_in_place: bool = False
    # The old contents could not be kept.
    is_lost: bool = False
    # The file only grew at its end.
    is_appended: bool = False
    # Another program had the file open for writing, so the change may be that program's.
    is_shared: bool = False
    # The path lies in the temporary folder or the private home.
    is_temporary: bool = False
    # The change is a side effect of reading, such as Git's refresh of its index.
    is_incidental: bool = False
    # The path is a log or an index beside a database.
    is_database_log: bool = False
    # A large file was opened for update, so its copy is worth keeping even if nothing changes.
    is_baseline: bool = False
    # The path may still be changing.
    is_pending: bool = False

    @property
    def is_change(self) -> bool:
        before, after = self.before, self.after
        if self.moved_to:
            return after is not None
        if before and after and before.stamp != after.stamp:
            return True  # Even with the same contents, since the planner follows inodes and times.
        if before and after and self.is_in_place:
            return may_differ(before._replace(touched=after.touched), after)
        return may_differ(before, after)


@dataclass(frozen=True)
class Selection:
    """The changes to list or take back: those that `steps` made at or after `since`."""

    steps: Sequence[Step]
    since: Position = START
    # True if the caller has named these steps. Otherwise a revert among them stays in force,
    # unless the step that it took back is selected too.
    is_explicit: bool = False
    # Whether earlier moves stay in force in the same way.
    keeps_moves: bool = False
    # Whether the temporary folder and the private home are included.
    with_temporary: bool = False
