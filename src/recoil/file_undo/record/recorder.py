"""Recording the changes to files that one session's cells, or one job, make."""

import asyncio
import threading
from collections.abc import AsyncIterator, Callable, Collection, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager, nullcontext
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

from recoil.file_undo.disk import name_of
from recoil.file_undo.holders import Holders
from recoil.file_undo.live_history import LiveHistory
from recoil.file_undo.record import calls
from recoil.file_undo.record.calls import Intent, ReleasedCall, Target
from recoil.file_undo.record.open_files import Processes
from recoil.file_undo.record.reports import Report
from recoil.file_undo.record.saving import CallSegment, moves_folder
from recoil.file_undo.record.settling import Observation, Observer, carry, update_baseline
from recoil.file_undo.steps import START, Entry, Step, StepKind, StepOwner, new_id
from recoil.file_undo.versions import MAX_SMALL_BYTES
from recoil.model.notices import Notice
from recoil.model.notices import files as notices

if TYPE_CHECKING:
    from recoil.file_undo.compare.steps import StepComparer

# A longer journal is cut, so that neither it nor the server's memory grows without end.
_MAX_JOURNAL_BYTES = 16 << 20


class Recorder:
    """Records the steps of one kernel or job, as a series of segments.

    A cut ends a segment: at the start and the end of a cell, at a checkpoint, and before a way
    back. A path that is still changing then is carried into the next segment, so nothing falls
    between two. Changes between cells belong to the previous cell.

    Where calls cannot be stopped, `comparer` records the folders that it covers, and segments are
    only for the other paths that Python's own calls name.

    The listeners' threads, the history's ticker and worker threads all call in. The lock can be
    held while a large file is copied, so the event loop never takes it.
    """

    def __init__(
        self,
        history: LiveHistory,
        processes: Processes,
        owner: StepOwner | None,
        kind: StepKind,
        name: str | None = None,
    ) -> None:
        self.history = history
        self.owner = owner
        self.in_step = False
        self.report = Report(history.reader)
        # What the history's observers have to say of the changes, until the step ends.
        self._remarks: list[Notice] = []
        # The paths that were ever open at a cut. A checkpoint that wakes may have them open again.
        self.ever_open: dict[str, Intent] = {}
        self.comparer: StepComparer | None = None
        self._processes = processes
        self._lock = threading.RLock()
        session, self.owner_id = (owner.session, owner.id) if owner else (None, "")
        self._step = Step(new_id(), kind, session, self.owner_id, history.runtime, name=name)
        self._last_changing: Step | None = None
        self._segment: CallSegment | None = None
        self._to_carry: list[Observation] = []
        self._last_calls: dict[int, ReleasedCall] = {}
        self._open_bytes = 0
        self._may_have_woken = False

    @property
    def step(self) -> Step:
        """The running or latest step, at the owner's present position."""
        return replace(self._step, position=self.owner.position if self.owner else START)

    @property
    def has_work(self) -> bool:
        """Whether any change is not on record yet, or any file is open."""
        return bool(self._segment or self._to_carry or (self.comparer and self.comparer.has_work))

    # For the event loop

    async def begin(self, cell: int | None = None, code: str | None = None) -> None:
        """Start a step. For a cell, the owner's position is that cell's already."""
        if not self.history.enabled:
            return
        self.history.is_used = True
        step = replace(self._step, id=new_id(), cell=cell) if cell else self._step
        if self._segment or self._to_carry or self._may_have_woken:
            await asyncio.to_thread(self._begin, step)
        else:
            self._step, self.in_step = step, True
        if self.comparer:
            await self.comparer.begin(code)

    async def end(self, say: Callable[[Notice], None], *, crashed: bool = False) -> None:
        """End the step, and say what it has changed."""
        if self.comparer:
            await self.comparer.end()
        has_news = self._remarks or self.history.has_news or not self.report.is_empty
        if self._segment or self._to_carry or has_news:
            for said in await asyncio.shield(asyncio.to_thread(self._end, crashed)):
                say(said)
        self.in_step = False

    async def cut_soon(self) -> None:
        """Cut, so that all that has changed so far can be listed and taken back."""
        if self.has_work:
            await asyncio.to_thread(self.cut)

    async def close_soon(self) -> None:
        if self.has_work:
            await asyncio.shield(asyncio.to_thread(self.close))

    @asynccontextmanager
    async def flushing(self) -> AsyncIterator[None]:
        """Around a kernel's end: what it writes on closing its files belongs to the last change."""
        if self.has_work:
            await asyncio.to_thread(self.cut, None if self.in_step else self._last_changing)
        try:
            yield
        finally:
            if self.has_work:
                await asyncio.shield(asyncio.to_thread(self._cut_unreported))

    def expect_reopened_files(self) -> None:
        """A checkpoint is waking, and may open any file again that an earlier kernel had open."""
        self._may_have_woken = bool(self.ever_open)
        if self.comparer:
            self.comparer.may_have_woken = self._may_have_woken

    # For other threads

    def is_quick(self, targets: Sequence[Target]) -> bool:
        """Whether `save` would copy little, walk through no folder, and wait for no other work."""
        for _, _, status, intent in targets:
            if status and (status.st_size > MAX_SMALL_BYTES or moves_folder(status, intent)):
                return False
        return self._segment is not None

    def save(self, targets: Sequence[Target], call: ReleasedCall | None) -> None:
        """Save the operands of one call, and close them. For a rename the destination is first."""
        try:
            with self._lock:
                if call:
                    if last := self._last_calls.get(call.thread):
                        last.is_over = True
                    self._last_calls[call.thread] = call
                self._save(targets, call)
        except Exception as error:  # The change goes ahead all the same.
            self.report.missed = notices.files_maybe_missed(reason=str(error))
            raise
        finally:
            calls.close(targets)

    def save_paths(self, paths: Sequence[str], intent: Intent) -> None:
        """Save paths that the server itself is about to change."""
        with self._lock:
            self._open_segment().save_paths(iter(paths), intent, None)

    @contextmanager
    def own_step(self, said: list[Notice]) -> Iterator[None]:
        """Make the block a step. What there is to say of it is added to `said`."""
        self.in_step = self.history.is_used = True
        try:
            yield
        finally:
            said += self._end(crashed=False)

    def cut(self, step: Step | None = None, *, forget: Collection[str] = ()) -> None:
        """End the segment, and go on as `step` if that is given.

        Changes to the paths in `forget` are left off the record, since a way back has made them.
        """
        with self._lock:
            self._cut_and_resume(step, forget)
        if self.comparer:
            self.comparer.cut()

    def add_found(self, step: Step, entries: Sequence[Entry]) -> None:
        """Take note of entries that a comparison has put on record."""
        with self._lock:
            self._note_changes(step, entries, None)

    def remark(self, notice: Notice) -> None:
        """Add a notice to the step's reply."""
        with self._lock:
            self._remarks.append(notice)

    def tick(self) -> bool:
        """Settle the paths that have been quiet for a tick. False if no more ticks are needed."""
        if segment := self._segment:
            segment.journal.touch()
        if not self._lock.acquire(blocking=False):
            return True
        try:
            return self._on_tick()
        finally:
            self._lock.release()

    def changing_paths(self) -> list[str]:
        """The paths that may change with no further call, as a file does that is open."""
        with self._lock:
            self._resume()
            return list(self._segment.pending) if self._segment else []

    def open_bytes(self) -> int:
        """The size of those files, whose baselines do not count against the budget."""
        return self._open_bytes

    def note_visit(self, inode: int) -> None:
        """A job or an edit of the same session is about to write to this file, and records that."""
        if segment := self._segment:
            for open_file in segment.followed_with(inode):
                open_file.was_visited = True

    def close(self) -> None:
        if self.comparer:
            self.comparer.close()
        with self._lock:
            self._cut(None, ())
            for live in self._to_carry:
                if live.pending.open_file:
                    live.pending.open_file.close()
            self._to_carry = []
            if segment := self._segment:
                segment.settle(
                    [(p, each.entry.before, None) for p, each in segment.pending.items()]
                )
                self._close_segment(segment)

    # With the lock

    def _begin(self, step: Step) -> None:
        with self._lock:
            self._cut_and_resume(step)
            self.in_step = True
            if self._may_have_woken:
                self._may_have_woken = False
                self._save_reopened()
            self.history.keep_ticking(self)

    def _end(self, crashed: bool) -> list[Notice]:
        with self._lock:
            for pid in self._processes.likely() if self._last_calls else ():
                if last := self._last_calls.get(pid):
                    last.is_over = True  # The kernel's main thread has sent its reply since.
            self._cut(None, ())
            self.in_step = False
            if any(live.version and live.version.is_large for live in self._to_carry):
                self.history.in_background(self._resume_locked)
            else:
                self._resume()
            said = self.report.take(self.step.position, crashed=crashed)
            remarks, self._remarks = self._remarks, []
        return [*said, *remarks, *self.history.take_news()]

    def _cut_unreported(self) -> None:
        comparing = self.comparer.lock if self.comparer else nullcontext()
        with comparing, self._lock, self.report.unchanged():
            self.cut()

    def _cut_and_resume(self, step: Step | None = None, forget: Collection[str] = ()) -> None:
        self._cut(step, forget)
        self._resume()

    def _resume_locked(self) -> None:
        with self._lock:
            self._resume()

    def _save(self, targets: Sequence[Target], call: ReleasedCall | None) -> None:
        segment = self._segment
        if segment is None or (self.owner and segment.step.position != self.owner.position):
            self._cut_and_resume()
            segment = self._open_segment()
        segment.save_call(targets, call, self.comparer.covers if self.comparer else None)
        self.history.keep_ticking(self)

    def _save_reopened(self) -> None:
        pending = self._segment.pending if self._segment else {}
        paths = [path for path in self.ever_open if path not in pending]
        if comparer := self.comparer:
            paths = [path for path in paths if not comparer.covers(path)]
        holders, likely = Holders(set(map(name_of, paths))), self._processes.likely()
        for path, version in self.history.disk.look(paths).items():
            if version and holders.among(likely, version.inode):
                segment = self._open_segment()
                segment.save_paths(iter([path]), self.ever_open[path], None)
                segment.pending[path].is_carried = True

    def _open_segment(self) -> CallSegment:
        if self._segment is None:
            history = self.history
            history.come_alive()
            is_visitor = self.owner and self._step.kind != "cell"
            note_visit = partial(history.note_visit, self) if is_visitor else None
            self._segment = CallSegment(history, self.step, self._processes, note_visit)
        return self._segment

    def _cut(self, step: Step | None, forget: Collection[str]) -> None:
        self._resume()
        self._step = step or self._step
        if (segment := self._segment) is None:
            return
        segment.conclude_move(waits=True)
        observed = Observer(self.history.disk, segment, self._processes).all()
        self._last_calls = {key: call for key, call in self._last_calls.items() if not call.is_over}
        is_idle = all(o.is_live and o.pending.is_carried and o.is_unchanged for o in observed)
        if observed and is_idle and not segment.has_settled and not self._is_full(segment):
            for each in observed:
                each.pending.fields.clear()
            if segment.step != (labelled := self.step):
                segment.relabel(labelled)
            return
        self._open_bytes = sum(
            each.version.size for each in observed if each.is_open and each.version
        )
        self._settle(segment, observed, forget)
        self._close_segment(segment)

    def _settle(
        self, segment: CallSegment, observed: Sequence[Observation], forget: Collection[str] = ()
    ) -> None:
        ends = []
        for each in observed:
            pending, version = each.pending, each.version
            was_visited = bool(pending.open_file and pending.open_file.was_visited)
            if each.path in forget or (was_visited and not self.in_step):
                version = pending.entry.before  # Another step has this change on record.
            elif not self.in_step and pending.is_carried and pending.fields.get("is_shared"):
                pending.fields["is_incidental"] = True  # Another program's, between two cells.
            if pending.open_file:
                pending.open_file.was_visited = False
                segment.followed.discard(pending.open_file)
            if each.is_live:
                self._keep_for_carrying(segment, each)
            elif each.version and each.version.is_large and pending.intent is Intent.UPDATE:
                self._refresh_baseline(each)
            ends.append((each.path, version, each.content))
        segment.settle(ends)

    def _keep_for_carrying(self, segment: CallSegment, live: Observation) -> None:
        old = live.pending
        live.pending = replace(old)
        old.open_file = None  # The next segment takes it over.
        if live.version and live.version.is_large and segment.copy_of(old.entry):
            old.fields["is_baseline"] = True
        if live.is_open:
            self.ever_open[live.path] = (
                Intent.APPEND if old.intent is Intent.APPEND else Intent.UPDATE
            )
        self._to_carry.append(live)

    def _refresh_baseline(self, closed: Observation) -> None:
        """Have the next opening of a database that has changed find its contents stored."""
        entry, version, history = closed.pending.entry, closed.version, self.history
        if version and entry.before and not (closed.is_unchanged or entry.is_lost):
            history.after_indexing(update_baseline, closed.path, version)

    def _close_segment(self, segment: CallSegment) -> None:
        self._segment = None
        if changes := segment.close():
            self._note_changes(segment.step, changes, segment.journal.failure)
        self.history.note_closed(segment)

    def _note_changes(self, step: Step, changes: Sequence[Entry], failure: str | None) -> None:
        self._last_changing = step
        self.history.note_change(step)
        self.report.add(step, changes, failure)
        for observer in self.history.observers:
            self._remarks += observer(step, changes)

    def _resume(self) -> None:
        """Open the next segment for the paths that were still changing at the last cut."""
        if self._to_carry:
            waiting, self._to_carry = self._to_carry, []
            segment = self._open_segment()
            for live in waiting:
                carry(self.history.folder, self.history.disk, segment, live)
                if open_file := live.pending.open_file:
                    segment.followed.add(open_file)

    def _is_full(self, segment: CallSegment) -> bool:
        return segment.journal.size > min(_MAX_JOURNAL_BYTES, self.history.folder.budget.size / 4)

    def _on_tick(self) -> bool:
        if (segment := self._segment) is None:
            return False
        if not segment.conclude_move(waits=False):
            return True
        segment.tick += 1
        quiet = [
            path
            for path, each in segment.pending.items()
            if each.tick < segment.tick - 1 and not each.waits_for_cut
        ]
        self._settle(segment, Observer(self.history.disk, segment, self._processes).finished(quiet))
        is_busy = any(
            not (each.open_file or each.waits_for_cut) or each.tick >= segment.tick - 1
            for each in segment.pending.values()
        )
        if self._is_full(segment) or not (self.in_step or is_busy):
            self._cut_and_resume()
        return self.in_step or is_busy
