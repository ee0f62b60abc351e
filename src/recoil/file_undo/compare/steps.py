"""Recording one session's cells, or one job, by comparison.

The kernel's audit hook says what is about to happen, and that decides how much must be compared:

- Python's own calls name their paths. Only changes to those are the step's, so the user can edit
  other files meanwhile. A step that names none needs no comparison.
- Another program can change anything, so all that changes from its start on is the step's.
- So can a C library, with no warning. In a kernel that has loaded one, a cell that looks as if it
  writes is treated like a program. Any other is compared off the reply's path, by times.
- A program may outlast its cell. While one runs, a further window takes what it may have changed.
"""

import asyncio
import os
import stat
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import NamedTuple, Protocol

from recoil.errors import RecoilError
from recoil.file_undo.compare.clock import file_time
from recoil.file_undo.compare.comparison import Comparison
from recoil.file_undo.compare.foreign import has_one_thread
from recoil.file_undo.compare.hints import Hints
from recoil.file_undo.compare.listing import Coverage, Status, lies_in, status_of
from recoil.file_undo.compare.programs import Programs
from recoil.file_undo.compare.windows import Reach, Window
from recoil.file_undo.disk import name_of, status_at
from recoil.file_undo.history import brief
from recoil.file_undo.holders import Holders
from recoil.file_undo.live_history import LiveHistory
from recoil.file_undo.record.calls import Intent, Target
from recoil.file_undo.record.reports import Report
from recoil.file_undo.steps import Entry, Step, unique_time
from recoil.file_undo.store.journal import HEARTBEAT_SECONDS
from recoil.file_undo.versions import is_file
from recoil.kernel import database_files
from recoil.model.notices import Notice
from recoil.model.notices import files as notices

# Time for a short cell's reply to leave before a comparison competes for the interpreter.
_REPLY_SECONDS = 0.003
# Comparisons that nothing waits for are this many of their own lengths apart. A cell that has run
# for that long waits for one, so that its own reply can name its changes.
_PAUSE_FACTOR = 4
# How long a thread may take from its report to its call.
_LONGEST_WAIT_SECONDS = 2
_MAX_CLAIMS = 100_000


class StepRecorder(Protocol):
    """What a comparer needs of the recorder that it belongs to."""

    history: LiveHistory
    in_step: bool
    report: Report
    ever_open: dict[str, Intent]

    @property
    def step(self) -> Step: ...

    def add_found(self, step: Step, entries: Sequence[Entry]) -> None: ...

    def remark(self, notice: Notice) -> None: ...


class _Announced(NamedTuple):
    """A thread's latest report. Its call may not have been made yet."""

    time: float
    paths: list[tuple[str, Intent, Status | None]]


class StepComparer:
    """The part of a `Recorder` that covers the compared folders. The recorder keeps the rest."""

    def __init__(
        self,
        recorder: StepRecorder,
        comparison: Comparison,
        coverage: Callable[[], Coverage],
        pids: Callable[[], list[int]],
    ) -> None:
        # Whether a C library or another program may be at work in the step's processes.
        self.has_foreign_code = False
        self.may_have_woken = False
        self._recorder, self._history = recorder, recorder.history
        self._comparison, self._coverage, self._pids = comparison, coverage, pids
        # It is taken before the recorder's lock, and never by the event loop.
        self.lock = threading.RLock()
        self._hints = Hints()
        self._looks_like_writing = True
        self._window: Window | None = None
        # The running cell's window of `Reach.TIMED`.
        self._timed: Window | None = None
        # The window of `Reach.PROGRAMS`, while programs that cells have started are running.
        self._lasting: Window | None = None
        self._is_comparison_due = self._is_queued = False
        # The paths of the window's claims, and those of them that were open at the last cut.
        self._claimed: dict[str, Intent] = {}
        self._open: dict[str, Intent] = {}
        self._announced: dict[int, _Announced] = {}
        self._reported_at = 0.0
        # Whether the next window is only for the files that stay open after a cell.
        self._is_between_cells = False
        # The steps that may have entries which the recorder has not heard of.
        self._uncollected: dict[str, Step] = {}
        self._collected_until, self._collected_revision = 0, comparison.revision

    # For the event loop

    async def begin(self, code: str | None) -> None:
        """Start a step. `code` is None for a job."""
        self._looks_like_writing = code is None or self._hints.may_write(code)
        is_wide = self.has_foreign_code and self._looks_like_writing
        if is_wide or self._window or self._lasting or self.may_have_woken or self._is_behind:
            await asyncio.to_thread(self._begin, Reach.ALL if is_wide else Reach.CLAIMED)
        if self.has_foreign_code and not is_wide:
            self._open_timed_window()
        elif not self._comparison.compared_at:
            self._compare_soon()  # The first copy of the project.

    async def end(self) -> None:
        timed, self._timed = self._timed, None
        is_long = False
        if timed:
            timed.ended = unique_time()
            file_time()  # So that the user's next edit gets a later time.
            seconds = (timed.ended - timed.began) / 1e9
            is_long = seconds > _PAUSE_FACTOR * self._comparison.listing_seconds + _REPLY_SECONDS
        if self._window or self._lasting or is_long:
            await asyncio.shield(asyncio.to_thread(self._end, must_compare=is_long))
        if timed and not is_long:
            self._compare_soon()

    async def expect_program(self) -> None:
        """Wait until a job's program, which has no audit hook, may start."""
        await asyncio.to_thread(self.note_foreign_code, is_running=True)

    @property
    def _is_behind(self) -> bool:
        """Whether an unannounced write could replace a version that the baseline lacks."""
        return self.has_foreign_code and self._comparison.lacks_restored_files

    @property
    def has_work(self) -> bool:
        return bool(self._window or self._timed or self._lasting or self._uncollected)

    # For other threads

    def covers(self, path: str) -> bool:
        return self._coverage().includes(path) and not lies_in(path, self._comparison.unlisted)

    def note_foreign_code(self, *, is_running: bool) -> None:
        """Code that writes unseen is about to run, as a program does, or only to be loaded."""
        self.has_foreign_code = True
        if not self._recorder.in_step:
            if is_running:
                with self._working():
                    self._expect_program()
            return
        with self._working():
            if is_running or self._looks_like_writing:
                self._widen()
            elif not self._timed:
                if self._is_behind:
                    self._compare()
                self._open_timed_window()

    def note_paths(self, targets: Sequence[Target], thread: int) -> None:
        """Python is about to change these paths. `thread` is 0 for the kernel's main thread."""
        with self._working():
            if self._window and (self._window.is_idle or self._window.step != self._recorder.step):
                self._renew(has_reported=True)
            if self._needs_comparison(targets):
                self._compare()
            if not (covered := [each for each in targets if self.covers(each.path)]):
                return
            self._comparison.store([each.path for each in covered if self._would_spoil(each)])
            self._is_between_cells = False
            for path, _, status, intent in covered:
                self._claim(path, intent)
                if status and intent is Intent.REMOVE and path in self._recorder.ever_open:
                    self._history.keep_inode(path, status.st_ino)
            paths = [(p, intent, status and status_of(status)) for p, _, status, intent in covered]
            self._reported_at = time.monotonic()
            self._announced[thread] = _Announced(self._reported_at, paths)
            self._history.keep_ticking(self)

    def cut(self) -> None:
        """Put on record all that has changed so far."""
        if self.has_work:
            with self._working():
                self._renew(must_compare=self._has_timed_windows() or bool(self._lasting))
                self._renew_lasting()
                self._comparison.store(self._open)

    def tick(self) -> bool:
        """Show that the step lives, and end the claims that have gone quiet."""
        for window in filter(None, (self._window, self._timed, self._lasting)):
            window.touch()
        programs = lasting.programs if (lasting := self._lasting) else None
        if programs:
            programs.sample()
        pause = max(HEARTBEAT_SECONDS, _PAUSE_FACTOR * self._comparison.listing_seconds)
        is_quiet = time.monotonic() > self._reported_at + pause
        is_waiting = bool(
            self._window and self._window.reach is Reach.CLAIMED and self._reported_at
        )
        if is_waiting and (is_quiet or len(self._claimed) > _MAX_CLAIMS):
            self._reported_at = 0
            self._history.in_background(self._end_quiet_claims)
        return self._recorder.in_step or is_waiting or programs is not None

    def close(self) -> None:
        self.cut()
        with self.lock:
            if self._window:
                self._comparison.close(self._window)
            self._window, self._open, self._claimed, self._announced = None, {}, {}, {}
            self._close_lasting()

    def _open_timed_window(self) -> None:
        window = self._timed = self._new_window(Reach.TIMED)
        window.lag = max(0, window.began - file_time())
        self._compare_soon()

    def _compare_soon(self) -> None:
        self._is_comparison_due = True
        if not self._is_queued:
            self._is_queued = True
            self._history.in_background(self._compare_if_due)

    def _compare_if_due(self) -> None:
        comparison = self._comparison
        idle = time.time() - comparison.compared_at / 1e9
        time.sleep(max(_REPLY_SECONDS, _PAUSE_FACTOR * comparison.listing_seconds - idle))
        self._is_queued = False
        with self._working():
            if self._is_comparison_due and (self.has_work or not comparison.is_stopping):
                if (timed := self._timed) and not timed.file:
                    self._publish(timed)
                self._compare()
        with suppress(OSError, RecoilError):  # Whoever needs those contents tries again.
            comparison.store(self._open)

    def _end_quiet_claims(self) -> None:
        with self._working():
            if self._window and self._window.reach is Reach.CLAIMED:
                self._renew()
                if self._announced:
                    self._reported_at = time.monotonic()
                    self._history.keep_ticking(self)

    def _begin(self, reach: Reach) -> None:
        with self._working():
            self._renew(must_compare=self._have_programs_run() or self._is_behind)
            self._renew_lasting()
            if reach is Reach.ALL:
                self._widen()
            self._comparison.store(self._open)
            self._history.keep_ticking(self)

    def _end(self, *, must_compare: bool) -> None:
        with self._working():
            self._announced.pop(0, None)
            was_wide = bool(self._window and self._window.reach is Reach.ALL)
            if was_wide and self._recorder.step.kind == "cell":
                self._follow_programs()
            self._renew(must_compare=must_compare or self._have_programs_run(), is_last=True)
            self._renew_lasting()
            if was_wide:
                self._say_what_is_left_out()
        if self._comparison.baseline.waiting:
            self._history.in_background(lambda: self._comparison.store(self._open))

    @contextmanager
    def _working(self) -> Iterator[None]:
        """Hold the lock. A failure is reported, and the code's change goes ahead all the same."""
        with self.lock:
            try:
                yield
            except (OSError, RecoilError) as error:
                reason = error.cause if isinstance(error, RecoilError) else error.strerror
                self._recorder.report.missed = notices.files_maybe_missed(reason=str(reason))

    # With the lock

    def _follow_programs(self) -> None:
        """Open the window for programs. One that has exited by now is in the next comparison."""
        if self._lasting and self._lasting.programs:
            self._lasting.programs.sample(with_forks=True)
            return
        programs = Programs(self._pids)
        programs.sample(with_forks=True)
        if programs.are_running:
            self._open_lasting(programs)
        else:
            programs.close()

    def _expect_program(self) -> None:
        """A thread or a forked worker is about to start a program between two cells."""
        programs = self._lasting.programs if self._lasting else None
        if programs is None:
            self._compare()
            self._open_lasting(programs := Programs(self._pids))
        programs.expect()

    def _have_programs_run(self) -> bool:
        if programs := self._lasting and self._lasting.programs:
            programs.sample()
            return programs.have_run
        return False

    def _renew_lasting(self) -> None:
        """Give the programs' further changes to the present step, or end their window."""
        if not ((earlier := self._lasting) and (programs := earlier.programs)):
            return
        if not (programs.are_running or programs.have_run):
            self._close_lasting()
        elif earlier.step != self._recorder.step:
            self._open_lasting(programs)
            self._comparison.close(earlier)

    def _open_lasting(self, programs: Programs) -> None:
        self._lasting = self._new_window(Reach.PROGRAMS, programs)
        self._publish(self._lasting)

    def _close_lasting(self) -> None:
        window, self._lasting = self._lasting, None
        if window and window.programs:
            self._comparison.close(window)
            window.programs.close()
            self._collect()

    def _widen(self) -> None:
        """From now until the step ends, take every change for the step's."""
        if not (self._window and self._window.reach is Reach.ALL):
            self._compare()
            self._comparison.store(self._open)
            earlier, self._window = self._window, self._new_window(Reach.ALL)
            self._window.claims = dict(earlier.claims) if earlier else {}
            self._publish(self._window)
            if earlier:
                self._comparison.close(earlier)

    def _needs_comparison(self, targets: Sequence[Target]) -> bool:
        """Whether the baseline lacks a version that the call is about to replace."""
        baseline, window = self._comparison.baseline, self._window
        if not (self._reported_at or self._comparison.is_current(self._coverage())):
            return True
        for target in (each for each in targets if self.covers(each.path)):
            path, _, status, intent = target
            if (status and status_of(status)) == baseline.statuses.get(path):
                is_folder_move = intent is Intent.MOVE and status and stat.S_ISDIR(status.st_mode)
                if is_folder_move and not (window and window.reach is Reach.ALL):
                    return True  # That claims the whole folder, with the user's edits in it.
            elif window and (window.reach is Reach.ALL or window.claim_on(path) is not None):
                # The change so far is the step's own, but the file may be its own only copy.
                may_lose = intent not in (Intent.METADATA, Intent.APPEND)
                if status and may_lose and baseline.lacks_contents_of(status.st_ino):
                    return True
            elif self._comparison.has_changed([path]):
                return True
        return False

    def _would_spoil(self, target: Target) -> bool:
        """Whether the call needs a copy of a file that the baseline had no room for."""
        status, intent = target.status, target.intent
        is_linked = status is not None and self._comparison.baseline.has_link_to(status)
        return intent > Intent.REMOVE or (intent is Intent.REMOVE and not is_linked)

    def _claim(self, path: str, intent: Intent) -> None:
        if self._window is None:
            window = self._window = self._new_window(Reach.CLAIMED)
            window.is_between_steps = not self._recorder.in_step or self._is_between_cells
            is_idle = self._is_between_cells and bool(window.pids)
            window.is_idle = is_idle and all(map(has_one_thread, window.pids))
            self._publish(self._window)
        self._window.claim(path, intent)
        self._claimed[path] = max(intent, self._claimed.get(path, intent))

    def _renew(
        self, *, must_compare: bool = False, is_last: bool = False, has_reported: bool = False
    ) -> None:
        """End the window. The next starts with the paths that can change with no more reports."""
        ending, claimed = self._window, self._claimed
        # In this order, a call is seen as announced, as open, or as finished by the comparison.
        carried = self._still_announced()
        reopened = self._recorder.ever_open if self.may_have_woken else {}
        self._open = self._open_among({**reopened, **claimed})
        self.may_have_woken = False
        is_wide = ending is not None and ending.reach is Reach.ALL
        watched = {*claimed, *self._open}
        watched |= {
            p + end
            for p in watched
            if p in self._recorder.ever_open
            for end in database_files.DATABASE_SUFFIXES
        }
        must_compare = (
            must_compare
            or is_wide
            or Intent.MOVE in claimed.values()
            or self._comparison.has_changed(sorted(watched))
        )
        if self._open.keys() - claimed.keys() and must_compare:
            self._compare(suspects=list(watched))  # What a waking kernel finds is not its doing.
        self._window, self._claimed = None, {}
        if is_wide and not is_last:
            self._window = self._new_window(Reach.ALL)
            self._publish(self._window)
        self._is_between_cells = (is_last or not self._recorder.in_step) and not has_reported
        for path, intent in (*carried, *self._open.items()):
            self._claim(path, intent)
        if must_compare:
            self._note_open_files(self._compare(ending, list(watched)), claimed)
        else:
            if ending:
                self._comparison.close(ending)
            self._collect()

    def _still_announced(self) -> list[tuple[str, Intent]]:
        """The paths of the reported calls that have shown no effect yet."""
        carried = []
        for thread, (moment, paths) in list(self._announced.items()):
            present = self._statuses([path for path, _, _ in paths])
            # A file is emptied a moment before its descriptor can be seen.
            is_due = all(present[path] == status for path, _, status in paths) or any(
                intent > Intent.REMOVE and (now := present[path]) and not now[2]
                for path, intent, _ in paths
            )
            if is_due and time.monotonic() < moment + _LONGEST_WAIT_SECONDS:
                carried += [(path, intent) for path, intent, _ in paths]
            else:
                del self._announced[thread]
        return carried

    def _open_among(self, paths: dict[str, Intent]) -> dict[str, Intent]:
        """Those of the paths that the step's kernel has open for writing."""
        holders, pids, found = Holders(set(map(name_of, paths))), self._pids(), {}
        for path, status in self._statuses(sorted(paths) if pids else ()).items():
            if status and stat.S_ISREG(status[0]) and holders.among(pids, status[1]):
                found[path] = Intent.APPEND if paths[path] is Intent.APPEND else Intent.UPDATE
        self._recorder.ever_open |= found
        return found

    def _note_open_files(self, entries: Sequence[Entry], claimed: dict[str, Intent]) -> None:
        """Go on claiming the open files that no report named, or that a renamed folder holds."""
        paths = {
            e.path: Intent.UPDATE for e in entries if is_file(e.after) and e.path not in claimed
        }
        paths |= {database_files.database_of(path): Intent.UPDATE for path in paths}
        for move in (entry for entry in entries if entry.moved_to):
            inside = [path for path in claimed if path.startswith(f"{move.path}/")]
            paths |= {f"{move.moved_to}{p[len(move.path) :]}": claimed[p] for p in inside}
        for path, intent in self._open_among(paths).items():
            self._open[path] = intent
            self._claim(path, intent)

    def _statuses(self, paths: Sequence[str]) -> dict[str, Status | None]:
        found: dict[str, Status | None] = dict.fromkeys(paths)
        for path, name, folder in self._history.disk.in_folders(paths):
            with suppress(OSError):
                status = status_at(name, folder)
                found[path] = status and status_of(status)
        return found

    def _compare(self, ending: Window | None = None, suspects: Sequence[str] = ()) -> list[Entry]:
        self._is_comparison_due = False
        self._history.come_alive()
        try:
            self._comparison.compare(self._coverage(), ending=ending, suspects=suspects)
        except BaseException:
            if ending:  # The next comparison that succeeds records its changes.
                ending.ended = unique_time()
            raise
        return self._collect()

    def _collect(self) -> list[Entry]:
        """Give the recorder the steps' new entries, whichever comparison has found them."""
        steps, entries = dict(self._uncollected), list[Entry]()
        still_open = {window.step.id for window in list(self._comparison.windows)}
        if steps and (revision := self._comparison.revision) != self._collected_revision:
            entries = self._comparison.entries_of(steps, self._collected_until)
            self._collected_until = max((e.time for e in entries), default=self._collected_until)
            self._collected_revision = revision
        for step in steps.values():
            if own := [entry for entry in entries if entry.step == step.id]:
                self._recorder.add_found(step, own)
            if step.id not in still_open:
                del self._uncollected[step.id]
        return entries

    def _has_timed_windows(self) -> bool:
        windows = list(self._comparison.windows)
        return any(w.reach is Reach.TIMED and w.step.id in self._uncollected for w in windows)

    def _new_window(self, reach: Reach, programs: Programs | None = None) -> Window:
        step = self._recorder.step
        window = Window(step, self._coverage(), reach, self._pids(), programs=programs)
        self._comparison.windows.append(window)
        self._uncollected[step.id] = step
        return window

    def _publish(self, window: Window) -> None:
        self._history.come_alive()
        self._history.keep_ticking(self)
        with suppress(OSError):  # Only other processes need the file.
            window.publish(self._history.folder)

    def _say_what_is_left_out(self) -> None:
        roots = self._coverage().roots
        homes = [f"{root or os.sep}/" for root in self._history.scope.roots if root not in roots]
        paths = [*homes, *self._comparison.left_out()]
        if paths and not self._comparison.has_named_left_out:
            self._comparison.has_named_left_out = True
            names = map(self._history.reader.name, paths)
            self._recorder.remark(notices.files_left_out(paths=brief(names)))
