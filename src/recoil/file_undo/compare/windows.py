"""Windows: the stretches of time in which changes may be a step's, and who gets each change.

Any process that compares must know all open windows, so each has a file of JSON lines in the
history's `windows/` folder: first the window itself, then a line for each claim.
"""

import json
import os
import time
import unicodedata
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from enum import IntEnum
from pathlib import Path
from typing import TYPE_CHECKING

from recoil.file_undo.compare.differences import Difference
from recoil.file_undo.compare.listing import Coverage
from recoil.file_undo.disk import name_of, parent_of
from recoil.file_undo.record.calls import Intent
from recoil.file_undo.steps import Entry, Step, new_id, unique_time
from recoil.file_undo.store.folder import HistoryFolder
from recoil.file_undo.store.journal import HEARTBEAT_SECONDS, as_step
from recoil.file_undo.versions import is_folder
from recoil.kernel import database_files

if TYPE_CHECKING:
    from recoil.file_undo.compare.programs import Programs

# Code dies with its server, which last touched the window's file one heartbeat before at most.
_LAST_WRITE_NANOSECONDS = int(2 * HEARTBEAT_SECONDS * 1e9)
# Later in a cell, a change that nothing announced is as likely to be the user's.
_CERTAIN_NANOSECONDS = 500_000_000
# A client whose call has not ended by then has probably been killed.
_LONGEST_CALL_NANOSECONDS = 3600 * 1_000_000_000


class Reach(IntEnum):
    """Which changes a window takes, besides those to the paths that it has claimed."""

    # None: the step reports every change itself.
    CLAIMED = 0
    # Those whose times lie in the window. No comparison marks its start or its end.
    TIMED = 1
    # All that a comparison finds while the window is open.
    ALL = 2
    # Those that the programs which earlier cells left running may have made.
    PROGRAMS = 3


class Right(IntEnum):
    """How good a window's right to a change is."""

    NONE = 0
    BY_PROGRAM = 1
    # An idle kernel has the file open.
    BY_OPEN_FILE = 2
    BY_TIME = 3
    BY_REACH = 4
    # The step's command names the path.
    BY_MENTION = 5
    BY_CLAIM = 6


@dataclass(eq=False)
class Window:
    """A stretch of time in which changes may be a step's."""

    step: Step
    coverage: Coverage
    reach: Reach
    # The processes whose open files are the step's own, though they are older than the window.
    pids: Sequence[int] = ()
    began: int = field(default_factory=unique_time)
    ended: int | None = None
    # For `Reach.TIMED`: by how much the time of a change in the window can lie before `began`.
    lag: int = 0
    # Whether its server has died, so that nobody will close it.
    is_orphaned: bool = False
    # The paths that the step has said it will change, by `claim_key`, with the most that it may do.
    claims: dict[str, Intent] = field(default_factory=dict)
    file: Path | None = None
    # Whether its step has ended, and the window is for the files that stay open.
    is_between_steps: bool = False
    # Whether its kernel is between cells with no other thread, and so can hardly write anything.
    is_idle: bool = False
    # For `Reach.PROGRAMS`. Only the process that opened the window has this evidence.
    programs: "Programs | None" = None

    @property
    def name(self) -> str:
        return self.file.name if self.file else ""

    @property
    def is_stale(self) -> bool:
        """Whether this is a client's call that has been open for too long to be still running."""
        return self.step.kind == "tool" and time.time_ns() > self.began + _LONGEST_CALL_NANOSECONDS

    def publish(self, folder: HistoryFolder, name: str = "") -> None:
        """Write the window's file. Raises OSError."""
        fields = {
            "step": vars(self.step),
            "coverage": (self.coverage.roots, self.coverage.hidden),
            "reach": self.reach,
            "pids": self.pids,
            "began": self.began,
            "lag": self.lag,
            "is_between_steps": self.is_between_steps,
            "is_idle": self.is_idle,
        }
        folder.create()
        folder.windows.mkdir(mode=0o700, exist_ok=True)
        self.file = folder.windows / f"{name or new_id()}.{os.getpid()}"
        self._write([fields, *self.claims.items()], os.O_CREAT | os.O_TRUNC)

    def claim(self, path: str, intent: Intent) -> None:
        key = claim_key(path)
        earlier = self.claims.get(key)
        # A rename counts for most, since it claims all that lies in a folder too.
        if earlier is not Intent.MOVE and (
            earlier is None or intent is Intent.MOVE or intent > earlier
        ):
            self.claims[key] = intent
            with suppress(OSError):  # Only other processes need the file.
                self._write([(key, intent)])

    def touch(self) -> None:
        with suppress(OSError):
            if self.file:
                os.utime(self.file)

    def remove(self) -> None:
        with suppress(OSError):
            if self.file:
                self.file.unlink()

    def claim_on(self, path: str) -> Intent | None:
        """What the step has said it may do to the path, or to the database that it belongs to."""
        if not self.claims:
            return None
        key = claim_key(path)
        if (
            intent := self.claims.get(key, self.claims.get(database_files.database_of(key)))
        ) is None:
            while (key := parent_of(key)) and self.claims.get(key) is not Intent.MOVE:
                pass
            return Intent.MOVE if key else None
        return intent

    def right_to(self, change: Difference, *, is_ending: bool) -> Right:
        entry = change.entry
        if not self.coverage.includes(entry.path) or (self.is_stale and not is_ending):
            return Right.NONE
        is_later = self.ended is not None and change.changed_at > self.ended
        is_in_time = change.changed_at >= self.began - self.lag and not is_later
        # A deletion has only its folder's time, which any later change there has replaced.
        if is_later and entry.after:
            return Right.NONE
        if self.claim_on(entry.path) is not None:
            return Right.BY_OPEN_FILE if self.is_idle else Right.BY_CLAIM
        if self.reach is Reach.TIMED:
            return Right.BY_TIME if is_in_time else Right.NONE
        if self.reach is Reach.PROGRAMS:
            is_ruled_out = self.programs and not self.programs.may_have_made(change)
            return Right.NONE if is_ruled_out else Right.BY_PROGRAM
        if self.reach is Reach.CLAIMED:
            return Right.NONE
        return Right.BY_MENTION if self.mentions(entry) else Right.BY_REACH

    def mentions(self, entry: Entry) -> bool:
        """Whether the step's command has the name of the path, or of a folder that it lies in."""
        if not self.step.title:
            return False
        root = next((each for each in self.coverage.roots if entry.path.startswith(each)), "")
        names = entry.path[len(root) :].split("/")[1:] or [name_of(entry.path)]
        return any(_has_word(self.step.title, name) for name in names)

    def _write(self, lines: Iterable[object], flags: int = os.O_APPEND) -> None:
        if self.file:
            with open(os.open(self.file, os.O_WRONLY | flags, 0o600), "w") as file:
                file.write("".join(json.dumps(line) + "\n" for line in lines))


def claim_key(path: str) -> str:
    """The path without case, since on a Mac code may spell it in any way."""
    return path.lower() if path.isascii() else unicodedata.normalize("NFD", path).casefold()


def read_windows(folder: HistoryFolder, known: Iterable[Window] = ()) -> list[Window]:
    """The windows that have a file, without those in `known`."""
    own = {each.file for each in known}
    files = [path for path in folder.window_files() if path not in own]
    live = folder.live_runtimes() if files else set()
    return [window for path in files if (window := _read_window(path, live))]


def assign(
    changes: Iterable[Difference], windows: Sequence[Window], ending: Window | None
) -> dict[Window, list[Difference]]:
    """Give each change to the window with the best right to it, if any has one.

    Among equals, a client's call comes before a cell or a job, which may run for hours. Then comes
    a step that is running, then the window that is `ending`, and then the latest.
    """
    order = sorted(
        windows,
        key=lambda w: (w.step.kind == "tool", not w.is_between_steps, w is ending, w.began),
        reverse=True,
    )
    following = [each for each in windows if ending and _follows(each, ending)]
    assigned: dict[Window, list[Difference]] = {}
    for change in changes if windows else ():
        # The windows that follow `ending` in its session claim its open files too, from now on.
        is_endings = ending and ending.claim_on(change.entry.path) is not None
        rights = [
            Right.NONE
            if is_endings and each in following
            else each.right_to(change, is_ending=each is ending)
            for each in order
        ]
        if (best := max(rights)) is not Right.NONE:
            window = order[rights.index(best)]
            _adapt(change, window, best)
            assigned.setdefault(window, []).append(change)
    return assigned


def _follows(later: Window, earlier: Window) -> bool:
    is_of_one_session = later.step.owner == earlier.step.owner
    are_cells = later.step.kind == earlier.step.kind == "cell"
    return is_of_one_session and are_cells and later.began > earlier.began and bool(later.claims)


def _adapt(change: Difference, window: Window, right: Right) -> None:
    entry, before, after = change.entry, change.entry.before, change.entry.after
    entry.step, entry.position = window.step.id, window.step.position
    if right is Right.BY_TIME:
        age = change.changed_at - window.began
        is_late = age > _CERTAIN_NANOSECONDS and bool(after) and not is_folder(after)
        entry.is_shared = is_late or age < 0
    if right is Right.BY_PROGRAM:
        entry.is_shared = True  # Until `foreign.credit_programs` finds evidence.
    is_append = entry.is_lost and window.claim_on(entry.path) is Intent.APPEND
    if (
        is_append
        and before
        and after
        and before.file_id == after.file_id
        and before.size < after.size
    ):
        entry.is_lost, entry.is_in_place, entry.is_appended = False, True, True


def _has_word(text: str, word: str) -> bool:
    start = -1
    while (start := text.find(word, start + 1)) >= 0:
        neighbours = text[start - 1 : start] + text[start + len(word) :][:1]
        if not any(each.isalnum() or each in "._-" for each in neighbours):
            return True
    return False


def _read_window(path: Path, live_runtimes: set[str]) -> Window | None:
    """None if the file has gone, or has no first line yet."""
    try:
        heartbeat, (first, *claims) = path.stat().st_mtime_ns, path.read_bytes().split(b"\n")[:-1]
        fields = json.loads(first)
        step, coverage = as_step(fields["step"]), Coverage(*fields["coverage"])
        window = Window(step, coverage, Reach(fields["reach"]), fields["pids"], fields["began"])
        window.lag, window.is_idle = fields["lag"], fields["is_idle"]
        window.is_between_steps = fields["is_between_steps"]
        window.claims = {key: Intent(intent) for key, intent in map(json.loads, claims)}
    except (OSError, ValueError, LookupError, TypeError):
        with suppress(OSError):
            if path.stat().st_mtime < time.time() - 60:
                path.unlink()
        return None
    window.file = path
    if step.runtime and step.runtime not in live_runtimes:
        window.is_orphaned, window.ended = True, heartbeat + _LAST_WRITE_NANOSECONDS
    return window
