"""Comparing a project with its baseline, and recording the differences as steps' entries."""

import time
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager, suppress

from recoil.errors import RecoilError
from recoil.file_undo.compare import foreign
from recoil.file_undo.compare.baseline import Baseline
from recoil.file_undo.compare.differences import Difference, Differences
from recoil.file_undo.compare.listing import Coverage, list_tree
from recoil.file_undo.compare.windows import Window, assign, read_windows
from recoil.file_undo.disk import Disk
from recoil.file_undo.steps import Entry, unique_time
from recoil.file_undo.store import indexing
from recoil.file_undo.store.contents import Contents
from recoil.file_undo.store.folder import HistoryFolder
from recoil.file_undo.store.index import Index
from recoil.file_undo.store.tree import TreeState


class Comparison:
    """One process's means of recording by comparison in one history.

    Its methods do blocking I/O under the history's lock, and raise OSError or RecoilError.
    """

    def __init__(
        self, folder: HistoryFolder, disk: Disk, on_growth: Callable[[int], None] | None = None
    ) -> None:
        self.baseline = Baseline(folder, disk)
        # This process's windows. A window that has ended leaves the list at the next comparison.
        self.windows: list[Window] = []
        # When the last comparison began, from `unique_time`, and how long its listing took.
        self.compared_at = 0
        self.listing_seconds = 0.0
        # The folders that the last comparison could not enter, apart from environments.
        self.unlisted: set[str] = set()
        # The revision of the baseline at the last transaction. New entries come with a new one.
        self.revision = TreeState()
        # Set it to cut short the storing of contents, which the next process goes on with.
        self.is_stopping = False
        self._folder, self._disk = folder, disk
        self._on_growth = on_growth
        self._too_large: set[int] = set()
        self._index_time = 0
        # Whether a reply has said what is left out.
        self.has_named_left_out = False

    def compare(
        self,
        coverage: Coverage,
        *,
        ending: Window | None = None,
        suspects: Collection[str] = (),
    ) -> None:
        """Record each difference for the window that has the best right to it.

        The small files among `suspects` are read even if their times are unchanged.
        """
        with self._transaction() as (index, contents):
            followed = {w.programs for w in list(self.windows) if w.programs}
            for programs in followed:
                programs.before_comparison()
            began, started = unique_time(), time.monotonic()
            self.baseline.distrust(suspects)
            listing = list_tree(coverage, self.baseline.statuses, self._too_large)
            self.listing_seconds = time.monotonic() - started
            since = int(self.baseline.state.time * 1e9)
            found = Differences(
                self.baseline, listing, coverage, self._disk, index, contents
            ).find()
            for programs in followed:
                programs.after_listing()
            # Read last, since a path is claimed just before it is changed.
            own = list(self.windows)
            windows = [*own, *read_windows(self._folder, own)]
            ending = next((w for w in windows if ending and w.began == ending.began), None)
            assigned = {
                window: foreign.without_recorded(
                    changes, max(since, window.began), self._folder, self._disk, index
                )
                for window, changes in assign(found, windows, ending).items()
            }
            for window in own:
                foreign.credit_programs(assigned, window)
            for window, changes in assigned.items():
                self._record(window, changes, index)
            self._folder.restored_mark.unlink(missing_ok=True)
        for programs in followed:
            programs.after_comparison()
        self.compared_at = began
        self.unlisted = set(filter(coverage.scope.records, listing.unlisted))
        for window in windows:
            is_covered = {*window.coverage.roots} <= {*coverage.roots}
            has_ended = window.is_orphaned or (window.ended or began) < began
            if window is ending or (is_covered and has_ended):
                self.close(window)

    def store(self, wanted: Collection[str] = ()) -> None:
        """Store the large files that have changed. The `wanted` files get room if there is any."""
        if self.baseline.waiting or not self.baseline.unstored.isdisjoint(wanted):
            with self._transaction() as (index, contents):
                self.baseline.store_waiting(index, contents, wanted, lambda: self.is_stopping)

    def is_current(self, coverage: Coverage) -> bool:
        """Whether this process's copy of the baseline is the latest, and has all the folders."""
        with suppress(OSError):
            is_latest = self._folder.index_file.stat().st_mtime_ns == self._index_time
            return is_latest and all(root in self.baseline.paths for root in coverage.roots)
        return False

    @property
    def lacks_restored_files(self) -> bool:
        """Whether any process has put files back since the baseline was brought up to date."""
        return self._folder.restored_mark.exists()

    def has_changed(self, paths: Collection[str]) -> bool:
        """Whether any of these few paths may differ from the baseline."""
        return self.baseline.has_changed(paths)

    def close(self, window: Window) -> None:
        window.remove()
        with suppress(ValueError):
            self.windows.remove(window)

    def entries_of(self, step_ids: Collection[str], after: int = 0) -> list[Entry]:
        """The steps' entries since a time, whichever process has found them."""
        with self._folder.open() as (index, _):
            return [entry for each in step_ids for entry in index.entries_after(after, each)]

    def left_out(self) -> list[str]:
        """The folders that are not compared, and the files whose contents are not stored."""
        files = self.baseline.unstored - self.baseline.waiting
        return sorted({*(f"{path}/" for path in self.unlisted), *files})

    @contextmanager
    def _transaction(self) -> Iterator[tuple[Index, Contents]]:
        with self._folder.locked():
            indexing.index_journals(self._folder, self._disk)
            try:
                with self._folder.open(create=True) as (index, contents):
                    self.baseline.load(index)
                    yield index, contents
                    self.baseline.save(index)
            except BaseException:
                self.baseline.forget()
                raise
            self.revision = self.baseline.state
            self._index_time = self._folder.index_file.stat().st_mtime_ns
            if self._on_growth and self.baseline.growth:
                self._on_growth(self.baseline.growth)

    def _record(self, window: Window, changes: list[Difference], index: Index) -> None:
        foreign.mark_shared(changes, window)
        if entries := [each.entry for each in changes]:
            index.add_entries(window.step, entries, is_new=True)
            indexing.note_step(index, window.step, entries, is_unfinished=window.is_orphaned)


def compare_for_open_windows(folder: HistoryFolder, disk: Disk) -> None:
    """Record what killed servers' steps, and clients' calls that have not ended, have changed."""
    windows = [w for w in read_windows(folder) if w.is_orphaned or w.step.kind == "tool"]
    comparison = Comparison(folder, disk)
    coverages: Sequence[Coverage] = [window.coverage for window in windows]
    for number, coverage in enumerate(coverages):
        if coverage not in coverages[:number]:
            with suppress(OSError, RecoilError):  # What is on record can still be taken back.
                comparison.compare(coverage)
