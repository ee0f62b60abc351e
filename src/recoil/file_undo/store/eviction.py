"""Keeping a file history within its budget: by age, and by the worth of each version."""

import os
import shutil
import time
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from enum import IntEnum, auto
from pathlib import Path

from recoil.file_undo.scope import is_rebuildable
from recoil.file_undo.steps import Entry, Position, Step
from recoil.file_undo.store.contents import Contents, split_hashes
from recoil.file_undo.store.folder import Budget, HistoryFolder, Room, journal_of, size_on_disk
from recoil.file_undo.store.index import Index
from recoil.file_undo.store.indexing import compact
from recoil.file_undo.store.journal import read_journal
from recoil.file_undo.store.tree import TreeTable
from recoil.file_undo.versions import is_file, same

_DAY_SECONDS = 86_400
# Making a little more room than is needed spares the next step the same work.
_TARGET_SHARE = 0.85
_DEAD_SHARE = 1 / 8


class Worth(IntEnum):
    """What stored contents are good for. Those of the least worth make way first."""

    NOTHING = auto()
    TEMPORARY = auto()
    # The present contents of a file, kept only to compare with.
    BASELINE = auto()
    # A version of a path that has both an older and a newer one.
    IN_BETWEEN = auto()
    REBUILDABLE = auto()
    # The baseline of a tree that is being compared: the only copy of whatever is deleted next.
    TREE_BASELINE = auto()
    # The only copy of something that was deleted, or first overwritten.
    ONLY_COPY = auto()
    # What a named checkpoint needs.
    PINNED = auto()
    # The contents of a file that is open now, or that a running step has saved.
    IN_USE = auto()


def make_room(folder: HistoryFolder) -> list[str]:
    """Drop what is no longer wanted, and then as much as the budget demands.

    Returns the paths that have lost an only copy, or a version that a named checkpoint needs. The
    caller holds the lock.
    """
    room = folder.room()
    with folder.open(create=True) as (index, contents):
        collection = _Collection(folder, index, contents)
        lost = collection.evict(room)
        unindexed = {journal.stem for journal in folder.journal_files()}
        packs = [name for name in os.listdir(folder.packs) if journal_of(name) not in unindexed]
        live = contents.live_bytes()
    # Empty packs go first, since emptying the others takes room.
    _remove_packs(folder, [name for name in packs if name not in live])
    with folder.open() as (_, contents):
        spare = compact(folder, contents, [name for name in packs if name in live], _DEAD_SHARE)
    _remove_packs(folder, spare)
    folder.count_used()
    return lost


def expire(folder: HistoryFolder, runtime: str | None = None) -> None:
    """Drop the steps that are past their days, or else those of `runtime`. Takes the lock."""
    if not folder.index_file.exists():
        return
    oldest = time.time() - max(folder.budget.days, 1) * _DAY_SECONDS
    with folder.locked():
        live = folder.live_runtimes() - {runtime}
        with folder.open() as (index, _):
            steps = [s for s in index.steps() if s.time < oldest or s.runtime == runtime]
            for step in steps:
                # A running session must still learn that it cannot go back over this step.
                index.drop_entries(step) if step.runtime in live else index.drop_step(step)
            dropped = index.execute("DELETE FROM baselines WHERE time < ?", (oldest,)).rowcount
            if runtime:
                dropped += index.execute("DELETE FROM baselines").rowcount
            index.execute("DELETE FROM stamps WHERE time < ?", (oldest,))
            for _, _, pinned_by in index.pins():
                if pinned_by not in live:
                    index.execute("DELETE FROM pins WHERE runtime = ?", (pinned_by,))
            tree = TreeTable(index)
            if tree.state().token and not live and (runtime or tree.state().time < oldest):
                dropped += 1
                tree.clear()
                shutil.rmtree(folder.links, ignore_errors=True)
                _remove_all(folder.window_files())
            is_empty = not index.steps() and not index.baselines() and not tree.state().token
        for path in folder.runtimes.iterdir():
            if path.name.partition(".")[0] not in live and path.stat().st_ctime < time.time() - 60:
                path.unlink(missing_ok=True)
        if is_empty and not live and not folder.journal_files():
            folder.index_file.unlink()
            _remove_packs(folder, os.listdir(folder.packs))
        elif steps or dropped:
            make_room(folder)


def expire_others(folder: HistoryFolder) -> None:
    """Expire the other projects' histories, each by its own last setting.

    Some projects are never opened again, so no server of their own would do it.
    """
    for noted in folder.path.parent.glob("*/days"):
        with suppress(OSError, ValueError):
            other = HistoryFolder(noted.parent, Budget(days=float(noted.read_text())))
            if other.path != folder.path:
                expire(other)
                _remove_if_unused(other)


def _remove_if_unused(folder: HistoryFolder) -> None:
    """Remove a history with no index, whose last step was killed and never indexed."""
    oldest = time.time() - folder.budget.days * _DAY_SECONDS
    paths = (folder.path / "days", folder.journals, *folder.journal_files())
    is_old = all(path.stat().st_mtime < oldest for path in paths)
    if is_old and not folder.index_file.exists() and not folder.live_runtimes():
        shutil.rmtree(folder.path, ignore_errors=True)


def _remove_packs(folder: HistoryFolder, names: Iterable[str]) -> None:
    for name in names:
        (folder.packs / name).unlink(missing_ok=True)


class _Collection:
    """One pass over everything that is stored, with the worth of each content."""

    def __init__(self, folder: HistoryFolder, index: Index, contents: Contents) -> None:
        self._folder, self._index, self._contents = folder, index, contents
        self._steps = {step.id: step for step in index.steps()}
        self._entries = sorted(index.entries(self._steps), key=lambda entry: entry.time)
        self._lists = {
            digest: set(split_hashes(hashes))
            for digest, hashes in index.execute("SELECT digest, hashes FROM contents")
        }
        self._sizes: dict[bytes, int] = dict(index.execute("SELECT hash, size FROM chunks"))
        self._users = Counter(each for hashes in self._lists.values() for each in hashes)
        self._worth = dict.fromkeys(self._lists, Worth.NOTHING)
        # The paths for which each content is an only copy, or is pinned.
        self._precious: dict[str, list[str]] = {}
        self._appraise()
        self._appraise_baselines()

    def evict(self, room: Room) -> list[str]:
        limit = room.limit
        in_use = {h for d, w in self._worth.items() if w is Worth.IN_USE for h in self._lists[d]}
        charged = sum(size for each, size in self._sizes.items() if each not in in_use)
        charged += size_on_disk(self._folder.index_file)
        kept_inodes = self._folder.kept_inodes()
        target = limit
        if charged + sum(map(size_on_disk, kept_inodes)) > limit:
            target = limit * _TARGET_SHARE
            _remove_all(kept_inodes)
        dropped, lost = list[str](), list[str]()
        for digest in sorted(self._lists, key=self._order):
            worth = self._worth[digest]
            if worth >= Worth.REBUILDABLE and charged > limit:
                charged -= self._drop_bare_entries(charged - limit, limit)
            # The margin is not worth an only copy. Nor is a full disk, which may soon have room.
            enough = limit if worth >= Worth.TREE_BASELINE else target
            if worth >= Worth.ONLY_COPY:
                enough = room.budgeted
            if worth is Worth.IN_USE or (worth is not Worth.NOTHING and charged <= enough):
                break
            self._users.subtract(self._lists[digest])
            charged -= sum(self._sizes.get(h, 0) for h in self._lists[digest] if not self._users[h])
            dropped.append(digest)
            lost += self._precious.get(digest, ())
        self._drop_bare_entries(charged - limit, limit)
        self._contents.drop(dropped, [each for each in self._sizes if not self._users[each]])
        TreeTable(self._index).note_dropped(set(dropped))
        return lost

    def _order(self, digest: str) -> tuple[Worth, int]:
        """By worth, and then large before small."""
        return self._worth[digest], -sum(self._sizes.get(each, 0) for each in self._lists[digest])

    def _appraise(self) -> None:
        live = self._folder.live_runtimes()
        pins: dict[str, list[Position]] = {}
        for owner, position, runtime in self._index.pins():
            if runtime in live:
                pins.setdefault(owner, []).append(position)
        by_path: dict[str, list[Entry]] = {}
        for entry in self._entries:
            by_path.setdefault(entry.path, []).append(entry)
        for entries in by_path.values():
            pinned = self._pinned(entries, pins)
            for number, entry in enumerate(entries):
                if entry.before and is_file(entry.before):
                    worth = _worth_of(entries, number)
                    if number in pinned and worth not in (Worth.TEMPORARY, Worth.REBUILDABLE):
                        worth = Worth.PINNED
                    digest = entry.before.digest or self._index.digest_of(
                        entry.before, or_later=True
                    )
                    self._raise(digest, worth)
                    if worth >= Worth.ONLY_COPY:
                        self._precious.setdefault(digest, []).append(entry.path)

    def _appraise_baselines(self) -> None:
        for digest in self._index.baselines():
            self._raise(digest, Worth.BASELINE)
        tree = TreeTable(self._index)
        is_compared = tree.state().time > time.time() - _DAY_SECONDS
        for path, _, digest in tree.stored():
            is_needed = is_compared and not is_rebuildable(path)
            self._raise(digest, Worth.TREE_BASELINE if is_needed else Worth.BASELINE)
        for journal in filter(None, map(read_journal, self._folder.journal_files())):
            for entry in journal.entries.values():
                self._raise(entry.before.digest if entry.before else "", Worth.IN_USE)

    def _pinned(self, entries: Sequence[Entry], pins: dict[str, list[Position]]) -> set[int]:
        """The numbers of the entries that are a path's first after a named checkpoint."""
        firsts: dict[tuple[str, Position], int] = {}
        for number, entry in enumerate(entries if pins else ()):
            owner = self._steps[entry.step].owner
            for position in pins.get(owner, ()):
                if entry.position >= position:
                    firsts.setdefault((owner, position), number)
        return set(firsts.values())

    def _raise(self, digest: str, worth: Worth) -> None:
        if digest in self._worth:
            self._worth[digest] = max(self._worth[digest], worth)

    def _drop_bare_entries(self, excess: float, limit: float) -> int:
        """If the index itself is the burden, drop entries that hold no contents.

        The steps with the most go first. Returns about how many bytes that frees.
        """
        index_bytes = size_on_disk(self._folder.index_file)
        if excess <= 0 or index_bytes < limit / 2 or not self._entries:
            return 0
        bare: dict[str, list[Entry]] = {}
        for entry in self._entries:
            if entry.before is None:
                bare.setdefault(entry.step, []).append(entry)
        freed, entry_bytes = 0, index_bytes // len(self._entries)
        for step_id in sorted(bare, key=lambda each: -len(bare[each])):
            if freed < excess:
                self._forget(self._steps[step_id], bare[step_id])
                freed += entry_bytes * len(bare[step_id])
        return freed

    def _forget(self, step: Step, entries: Sequence[Entry]) -> None:
        times = {entry.time for entry in entries}
        self._entries = [entry for entry in self._entries if entry.time not in times]
        if all(entry.is_temporary for entry in entries):
            self._index.drop_entries(step, times)
            self._index.put_step(step)  # Temporary files make way without a word.
        else:
            self._index.drop_entries(step, times)


def _worth_of(entries: Sequence[Entry], number: int) -> Worth:
    """The worth of the old contents of one of a path's entries."""
    entry, earlier = entries[number], entries[number - 1] if number else None
    if entry.is_temporary:
        return Worth.TEMPORARY
    if is_rebuildable(entry.path):
        return Worth.REBUILDABLE
    if same(entry.before, entries[-1].after) and number < len(entries) - 1:
        return Worth.IN_BETWEEN  # The path has these very contents again.
    has_older = earlier and is_file(earlier.before) and not earlier.is_in_place
    if earlier and has_older and same(earlier.after, entry.before) and entry.after is not None:
        return Worth.IN_BETWEEN
    return Worth.ONLY_COPY


def _remove_all(paths: Iterable[Path]) -> None:
    for path in paths:
        path.unlink(missing_ok=True)
