"""Turning the differences between a baseline and a listing into entries."""

import stat
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass

from recoil.file_undo import chunks
from recoil.file_undo.compare.baseline import Baseline, Known, Reading
from recoil.file_undo.compare.listing import Coverage, Listing, Status, folders_above, lies_in
from recoil.file_undo.disk import Disk, parent_of
from recoil.file_undo.steps import Entry, unique_time
from recoil.file_undo.store.contents import Contents
from recoil.file_undo.store.index import Index
from recoil.file_undo.versions import FileId, Version, are_equal_git_indexes, is_file, is_folder
from recoil.kernel import database_files

_RECORDED_KINDS = (stat.S_IFREG, stat.S_IFDIR, stat.S_IFLNK, stat.S_IFIFO)


@dataclass(slots=True)
class Difference:
    """A change that has been found, and belongs to no step yet."""

    entry: Entry
    # When the change was made, in nanoseconds. For a deletion, when its folder last changed.
    changed_at: int
    # Whether a process has the file open for writing. None if that is unknown.
    has_writer: bool | None = False


class Differences:
    """One pass that brings the baseline up to date with a listing."""

    def __init__(
        self,
        baseline: Baseline,
        listing: Listing,
        coverage: Coverage,
        disk: Disk,
        index: Index,
        contents: Contents,
    ) -> None:
        self._baseline, self._listing, self._coverage = baseline, listing, coverage
        self._disk, self._index, self._contents = disk, index, contents
        # The folders whose contents the baseline has never had. Those contents are no changes.
        self._seen_first = {root for root in coverage.roots if root not in baseline.paths}

    def find(self) -> list[Difference]:
        """The changes, in an order in which they could have been made."""
        changed, gone = self._compare_statuses()
        moves = list(self._follow_renamed_folders(changed, gone))
        if moves:
            changed, gone = self._compare_statuses()
        old = {path: self._baseline.paths.get(path) for path in (*gone, *changed)}
        by_stamp = {k.version.stamp: k for k in old.values() if k and is_file(k.version)}
        unlisted_ids = {k.version.file_id for k in old.values() if k and k.is_unlisted}
        present_stamps = {status[1:4] for status in changed.values()}
        new: dict[str, Known | None] = dict.fromkeys(gone)
        found = [self._deletion(path) for path in gone]
        for path, reading in self._baseline.read(changed, self._contents):
            known = new[path] = self._completed(path, reading.known, old[path], by_stamp)
            if is_folder(known.version) and known.version.file_id in unlisted_ids:
                self._seen_first.add(path)
            found.append(
                self._change(path, old[path], reading._replace(known=known), changed[path])
            )
        for path, now in new.items():
            self._baseline.put(path, now)
        found = [each for each in found if self._is_worth_an_entry(each.entry)]
        for each in found:
            self._note_loss(each.entry, old[each.entry.path], present_stamps)
            database = database_files.database_of(each.entry.path)
            if database != each.entry.path and (
                database in old or database in self._baseline.paths
            ):
                _mark_as_database_log(each.entry)
        return [*moves, *found]

    def _compare_statuses(self) -> tuple[dict[str, Status], list[str]]:
        """The paths that are new or changed, with their statuses, and those that have gone."""
        known, present = self._baseline.statuses, self._listing.statuses
        if known == present:
            return {}, []
        includes, unlisted = self._coverage.includes, self._listing.unlisted
        changed = {
            path: status
            for path, status in present.items()
            if known.get(path) != status and includes(path)
        }
        gone = [path for path in known.keys() - present.keys() if includes(path)]
        return changed, sorted(path for path in gone if not lies_in(path, unlisted))

    def _follow_renamed_folders(
        self, changed: dict[str, Status], gone: list[str]
    ) -> Iterator[Difference]:
        """Rename in the baseline each folder that now has a new path, and yield those renames.

        A folder that took the place of another is no rename here. Its files are compared by path.
        """
        paths, present = self._baseline.paths, self._listing.statuses
        left = {
            known.version.inode: path
            for path in (*gone, *changed)
            if (known := paths.get(path)) and is_folder(known.version)
            if path not in present or present[path][1] != known.version.inode
        }
        arrivals = [p for p, each in changed.items() if stat.S_ISDIR(each[0]) and each[1] in left]
        if not arrivals:
            return
        # The path in the baseline of each folder that has left it, which follows the renames.
        places: dict[FileId, str] = {paths[path].version.file_id: path for path in left.values()}
        versions = self._disk.look(arrivals)
        waiting = [(p, v.file_id) for p in sorted(arrivals) if (v := versions[p])]
        waiting = [(path, file_id) for path, file_id in waiting if file_id in places]
        children = _children_by_folder(paths)
        while waiting:
            blocked, arriving = [], {file_id for _, file_id in waiting}
            for new, file_id in waiting:
                if (old := places[file_id]) == new:
                    arriving.discard(file_id)
                    continue
                above = [known.version for p in folders_above(new) if (known := paths.get(p))]
                if new in paths or any(not is_folder(v) or v.file_id in arriving for v in above):
                    blocked.append((new, file_id))
                    continue
                version = paths[old].version
                self._rename(old, new, children, places)
                arriving.discard(file_id)
                yield Difference(
                    Entry(unique_time(), old, version, version, moved_to=new), changed[new][4]
                )
            waiting = blocked if len(blocked) < len(waiting) else []

    def _rename(
        self, old: str, new: str, children: dict[str, set[str]], places: dict[FileId, str]
    ) -> None:
        children[parent_of(old)].discard(old)
        paths = [old]
        for path in paths:
            paths += children.pop(path, ())
            known, moved = self._baseline.paths[path], new + path[len(old) :]
            self._baseline.put(path, None)
            self._baseline.put(moved, known)
            children.setdefault(parent_of(moved), set()).add(moved)
            if known.version.file_id in places and is_folder(known.version):
                places[known.version.file_id] = moved

    def _completed(
        self,
        path: str,
        known: Known,
        old: Known | None,
        by_stamp: dict[tuple[int, int, int], Known],
    ) -> Known:
        """What the baseline is to have of a path that has just been read."""
        version = known.version
        if is_folder(version):
            was_listed = bool(old and is_folder(old.version) and not old.is_unlisted)
            return known._replace(is_unlisted=path in self._listing.unlisted and not was_listed)
        earlier = by_stamp.get(version.stamp) if version.is_large else None
        if earlier is None or not earlier.is_stored:
            return known
        if earlier is old and earlier.version[:3] == version[:3]:
            # No rename or new mode explains the change, so the contents may differ all the same.
            with suppress(OSError):
                return self._baseline.with_contents(path, known, self._index, self._contents)
            return known
        self._index.note_stamp(version := version._replace(digest=earlier.version.digest))
        return known._replace(version=version, is_stored=True)

    def _deletion(self, path: str) -> Difference:
        present = self._listing.statuses
        folder = next((each for each in folders_above(path) if each in present), None)
        entry = Entry(unique_time(), path, self._baseline.paths[path].version, None)
        return Difference(entry, present[folder][4] if folder else entry.time)

    def _change(self, path: str, old: Known | None, new: Reading, status: Status) -> Difference:
        before, after = old.version if old else None, new.known.version
        entry = Entry(unique_time(), path, before, after)
        if before and is_file(before) and is_file(after):
            with suppress(OSError):
                if are_equal_git_indexes(before, after):
                    entry.is_incidental = True
                elif before.file_id == after.file_id and before.size < after.size:
                    entry.is_appended = self._starts_with(path, new.content, before)
        return Difference(entry, status[4], new.has_writer)

    def _starts_with(self, path: str, content: bytes | None, start: Version) -> bool:
        if content is not None:
            return chunks.digest_of(content[: start.size]) == start.digest
        with self._disk.open_file(path) as file:
            pairs = zip(
                self._contents.hashes(start.digest),
                chunks.read_chunks(file, start.size),
                strict=False,
            )
            return all(stored == present for stored, (present, _) in pairs)

    def _is_worth_an_entry(self, entry: Entry) -> bool:
        versions = [each for each in (entry.before, entry.after) if each]
        if not entry.is_change or any(stat.S_IFMT(v.mode) not in _RECORDED_KINDS for v in versions):
            return False
        if self._coverage.scope.is_environment(entry.path):
            return entry.before is not None
        is_new_root = entry.before is None and entry.path in self._coverage.roots
        return not (is_new_root or lies_in(entry.path, self._seen_first))

    def _note_loss(
        self, entry: Entry, old: Known | None, stamps: set[tuple[int, int, int]]
    ) -> None:
        """Mark an entry whose old contents are not stored. `stamps` are the changed files'."""
        before = entry.before
        if before and is_file(before) and not self._contents.has(before.digest):
            if before.stamp in stamps:  # The file was only renamed, or given a new mode.
                entry.is_in_place = True
            else:
                entry.before = self._baseline.rescue(before, self._index, self._contents)
                entry.is_lost = not self._contents.has(entry.before.digest)
        elif old and old.is_unlisted and not is_folder(entry.after):
            entry.is_lost = True


def _mark_as_database_log(entry: Entry) -> None:
    is_empty = not any(version and version.size for version in (entry.before, entry.after))
    entry.is_database_log = True
    entry.is_incidental = is_empty or entry.path.endswith(database_files.INDEX_SUFFIX)


def _children_by_folder(paths: dict[str, Known]) -> dict[str, set[str]]:
    children: dict[str, set[str]] = {}
    for path in paths:
        children.setdefault(parent_of(path), set()).add(path)
    return children
