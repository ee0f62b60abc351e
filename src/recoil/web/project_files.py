"""A file history as the page reads it: cached, since the page asks several times a second."""

import threading
from collections import defaultdict
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from recoil.base.bounded import BoundedDict
from recoil.errors import RecoilError
from recoil.file_undo import diffs
from recoil.file_undo.changes import Change, summarize
from recoil.file_undo.history import FileHistory, FileVersions
from recoil.file_undo.steps import Entry, Selection, Step
from recoil.file_undo.versions import Version, is_file, same_content
from recoil.forks import changes as fork_changes
from recoil.forks.stored import StoredFork
from recoil.forks.upper_layers import in_upper
from recoil.forks.versions import read_at, version_at
from recoil.sandbox.layout import is_within
from recoil.web.change_sets import ChangeSet

_CACHED_SETS = 400
# The cache is emptied past this, which is about 300 MB.
_CACHED_ENTRIES = 200_000


@dataclass
class _Cached:
    """A `ChangeSet`, and the state of the history and of its steps for which it holds."""

    changes: ChangeSet
    version: str
    fingerprint: str
    entries: int


@dataclass(frozen=True)
class _Steps:
    """The steps at one version of the history."""

    version: str
    newest_first: list[Step]
    # By a step's id: the reverts and moves that took it back, newest first.
    takers: dict[str, list[Step]]
    # By a step's id: the answer of `ProjectFiles.taken_back`.
    taken_back: dict[str, dict[str, Step]] = field(default_factory=dict)


class ProjectFiles:
    """One history's steps and their changes. The methods block, and any thread may call them.

    `fork` is the fork whose history it is, if it is not that of the real files.
    """

    def __init__(self, history: FileHistory, fork: StoredFork | None = None) -> None:
        self.history, self._fork = history, fork
        self._lock = threading.RLock()
        self._steps = _Steps("unread", [], {})
        self._sets = BoundedDict[frozenset[str], _Cached](_CACHED_SETS)

    def version(self) -> str:
        """A text that differs whenever the history does."""
        folder, total = self.history.folder, 0
        for path in (folder.index_file, *folder.journal_files()):
            with suppress(OSError):
                status = path.stat()
                total += status.st_size + status.st_mtime_ns
        return f"{total:x}"

    def steps(self) -> list[Step]:
        """Newest first. `changes` and `taken_back` answer for the history as it is at this call."""
        with self._lock:
            if (version := self.version()) != self._steps.version:
                steps, takers = self.history.steps(), defaultdict(list)
                for step in steps:
                    for taken in step.reverts:
                        takers[taken].append(step)
                self._steps = _Steps(version, steps, takers)
            return self._steps.newest_first

    def changes(self, steps: Sequence[Step]) -> ChangeSet:
        ids = frozenset(step.id for step in steps)
        with self._lock:
            cached = self._sets.get(ids)
            if cached is None or cached.version != self._steps.version:
                fingerprint = self.history.fingerprint(sorted(ids))
                if cached is None or cached.fingerprint != fingerprint:
                    cached = self._load(steps, fingerprint)
                cached.version = self._steps.version
            self._sets[ids] = cached
            return cached.changes

    def taken_back(self, step: Step) -> dict[str, Step]:
        """The step's paths that are reverted now, each with the revert or move that did it."""
        with self._lock:
            known = self._steps.taken_back
            # Newer steps go first, so that a long chain of undos and redos needs no deep recursion.
            for each in self._with_takers(step, known):
                known[each.id] = {}
                for taker in self._steps.takers.get(each.id, ()):
                    paths = self._in_force(taker, each, known.get(taker.id, {}))
                    known[each.id] = dict.fromkeys(paths, taker) | known[each.id]
            return known[step.id]

    def _with_takers(self, step: Step, known: Collection[str]) -> list[Step]:
        found: dict[str, Step] = {}
        waiting = [step]
        while waiting:
            if (each := waiting.pop()).id not in found and each.id not in known:
                found[each.id] = each
                waiting += self._steps.takers.get(each.id, ())
        return sorted(found.values(), key=lambda each: each.id, reverse=True)

    def _in_force(self, taker: Step, step: Step, redone: Collection[str]) -> frozenset[str]:
        """The paths of `step` that `taker` took back, less those in `redone`."""
        paths = self.changes([step]).paths
        # A path that later steps had put back already needed no change, and so has no entry. But a
        # revert among the steps of a move can stay in force, so only its entries tell.
        is_complete = not (taker.is_partial or taker.left_count or step.reverts or redone)
        return paths if is_complete else (paths & self.changes([taker]).paths).difference(redone)

    def _load(self, steps: Sequence[Step], fingerprint: str) -> _Cached:
        entries = self.history.entries(Selection(steps))
        if sum(each.entries for each in self._sets.values()) + len(entries) > _CACHED_ENTRIES:
            self._sets.clear()
        changes = summarize(entries)
        read = partial(self._contents, entries, changes)
        return _Cached(
            ChangeSet(self.history.project, changes, read), "", fingerprint, len(entries)
        )

    def _contents(
        self, entries: Sequence[Entry], changes: Sequence[Change], path: str
    ) -> tuple[bytes | None, bytes | None]:
        change = next(each for each in changes if each.path == path and not each.to)
        versions = FileVersions(self.history, entries, change)

        def read(version: Version | None) -> bytes | None:
            if not (version and is_file(version) and version.size <= diffs.MAX_BYTES):
                return None
            with suppress(RecoilError):
                return b"".join(versions.read(version))
            return _read_in_fork(self._fork, Path(path), version) if self._fork else None

        return read(change.before), read(change.after)


def _read_in_fork(fork: StoredFork, path: Path, version: Version) -> bytes | None:
    """The contents of the fork's own copy of a file, if that still has this version."""
    for entry in (in_upper(each, path) for each in fork.layers() if is_within(path, [each.lower])):
        if (present := version_at(entry)) and same_content(present, version):
            return read_at(entry, diffs.MAX_BYTES)
    return None


def changes_of_fork(project: Path, fork: StoredFork) -> ChangeSet:
    """All that differs from where the fork began. It blocks."""
    found = {str(each.path): each for each in fork_changes.listed_changes(fork)}
    return ChangeSet(
        project,
        (each.as_change() for each in found.values()),
        lambda path: fork_changes.contents(fork, found[path], diffs.MAX_BYTES),
    )
