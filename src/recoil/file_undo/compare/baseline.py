"""The baseline: each path's version at the last comparison, and the contents of the files."""

import json
import os
import stat
import time
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import suppress
from typing import NamedTuple

from recoil.file_undo.compare.listing import Status, status_of
from recoil.file_undo.disk import Disk, has_writer, inspect
from recoil.file_undo.record.copies import hides_writes, make_next_write_show
from recoil.file_undo.scope import is_rebuildable
from recoil.file_undo.steps import new_id
from recoil.file_undo.store.contents import Contents
from recoil.file_undo.store.folder import HistoryFolder
from recoil.file_undo.store.index import Index
from recoil.file_undo.store.tree import TreeRow, TreeState, TreeTable
from recoil.file_undo.versions import Version, is_file

# Large files leave this much of the baseline's share to the small files that come later.
_LARGE_FILES_SHARE = 0.9
_FINE_CLOCK_TICK = 10_000_000
_COARSE_CLOCK_TICK = 2_000_000_000
# An unchanged baseline is written this often, so that it does not seem unused.
_REFRESH_SECONDS = 3600

_encode = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode


class Known(NamedTuple):
    """What the baseline has of one path."""

    version: Version
    # The status that shows the path to be unchanged. See `_distrusted` for the exception.
    status: Status
    # For a file: whether its contents are stored.
    is_stored: bool = False
    # For a folder: whether the baseline lacks what is in it.
    is_unlisted: bool = False


class Reading(NamedTuple):
    """A path that has just been read."""

    known: Known
    # The contents of a small file.
    content: bytes | None
    # Whether any process has the file open for writing. None if that is unknown.
    has_writer: bool | None


class Baseline:
    """A process's copy of the baseline in the index. Change it only between `load` and `save`.

    The stored contents take at most half of the history's budget. A large file beyond that gets a
    hard link instead, which saves it from deletion and replacement, but not from a write in place.
    """

    def __init__(self, folder: HistoryFolder, disk: Disk) -> None:
        self._folder, self._disk = folder, disk
        self.forget()

    def forget(self) -> None:
        """Drop this copy, as after a transaction that failed."""
        self.state = TreeState()
        self.paths: dict[str, Known] = {}
        # Each path's status again, so that a whole listing is compared in one step.
        self.statuses: dict[str, Status] = {}
        # The files whose contents are not stored, and those of them that have yet to be tried.
        self.unstored: set[str] = set()
        self.waiting: set[str] = set()
        self._unsaved: set[str] = set()
        self._stored_bytes = 0

    def load(self, index: Index) -> None:
        """Read what other processes have written since, and measure the room."""
        table = TreeTable(index)
        if (state := table.state()) != self.state:
            if state.token != self.state.token:
                self.forget()
            for row in table.rows_after(self.state.revision):
                old, known = self.paths.get(row.path), _known_of(row)
                self.put(row.path, known)
                if old and known and old.is_stored and old.version == known.version:
                    self.waiting.discard(row.path)  # Its contents have just had to make way.
            self.state = state
            self._unsaved.clear()
        # About how many bytes the present transaction has stored.
        self.growth = 0
        room, budget = self._folder.room(), self._folder.budget
        self._limit, self._share = room.limit, min(room.limit / 2, budget.size)
        self._spare = room.free - (room.free + self._folder.used - room.on_disk) / 2

    def save(self, index: Index) -> None:
        if self._unsaved or time.time() > self.state.time + _REFRESH_SECONDS:
            rows = (_row_of(path, self.paths.get(path)) for path in self._unsaved)
            self.state = TreeTable(index).write(rows)
            self._unsaved.clear()

    def put(self, path: str, known: Known | None) -> None:
        """Set what is known of a path, or with None remove the path."""
        if old := self.paths.get(path):
            self._stored_bytes -= old.version.size if old.is_stored else 0
        if known:
            self.paths[path], self.statuses[path] = known, known.status
            self._stored_bytes += known.version.size if known.is_stored else 0
        elif old:
            del self.paths[path], self.statuses[path]
        if known and is_file(known.version) and not known.is_stored:
            self.unstored.add(path)
            self.waiting.add(path)
        else:
            self.unstored.discard(path)
            self.waiting.discard(path)
        # A new status alone is not worth a transaction: another process would only read again.
        if not (old and known and old._replace(status=known.status) == known):
            self._unsaved.add(path)

    def read(
        self, statuses: dict[str, Status], contents: Contents
    ) -> Iterator[tuple[str, Reading]]:
        """Read the paths, whose statuses were taken first. A small file is stored if it fits."""
        order = sorted(statuses, key=lambda path: (is_rebuildable(path), path.rpartition("/")))
        planned = 0
        for path, name, folder in self._disk.in_folders(order):
            read_at, status = time.time_ns(), statuses[path]
            version, content, is_written = inspect(name, folder, with_lease=True)
            if version is None or not version.mode:
                continue  # It has just gone, which the next comparison will find.
            is_stored = content is not None and contents.has(version.digest)
            if content is not None and not is_stored:
                with suppress(OSError):
                    if self._reserve(len(content), self._share - planned):
                        contents.add_bytes(content)
                        is_stored = True
            planned += version.size if is_stored else 0
            if content is not None and (is_written or read_at < status[4] + _clock_tick(status)):
                status = _distrusted(status)
            yield path, Reading(Known(version, status, is_stored), content, is_written)

    def store_waiting(
        self, index: Index, contents: Contents, wanted: Collection[str], stops: Callable[[], bool]
    ) -> None:
        """Store the files that wait, smallest first. The `wanted` ones may exceed the share."""
        paths = self.waiting | self.unstored.intersection(wanted)
        for path in sorted(paths, key=lambda p: (is_rebuildable(p), self.paths[p].version.size)):
            if stops():
                return
            size = self.paths[path].version.size
            share = self._limit + self._stored_bytes if path in wanted else self._share
            if self._reserve(size, share if path in wanted else share * _LARGE_FILES_SHARE):
                with suppress(
                    OSError
                ):  # It is unreadable, or the next comparison finds it changed.
                    self.put(path, self.with_contents(path, self.paths[path], index, contents))
            elif self.paths[path].version.is_large and size <= self._limit:
                self._link(path)
            self.waiting.discard(path)
        self._drop_spare_links()

    def with_contents(self, path: str, known: Known, index: Index, contents: Contents) -> Known:
        """`known`, once the file's contents are stored. OSError if the file has changed."""
        version = known.version
        with self._disk.open_file(path) as file:
            make_next_write_show(file, version)
            digest = "" if hides_writes(file) else index.digest_of(version)
            if not contents.has(digest):
                digest = contents.add_file(file, version.size)
            if status_of(os.fstat(file))[1:4] != version.stamp:
                raise OSError("The file is being written, so a copy would mix two versions")
            is_distrusted = hides_writes(file) and has_writer(file)
        version = version._replace(digest=digest)
        if version.is_large:
            index.note_stamp(version)
        return Known(version, _distrusted(known.status) if is_distrusted else known.status, True)

    def rescue(self, version: Version, index: Index, contents: Contents) -> Version:
        """Store a file that is left only as its hard link. The version then has its digest."""
        link = self._folder.links / str(version.inode)
        with suppress(OSError):
            found = link.lstat()
            if found.st_nlink == 1 and status_of(found)[1:4] == version.stamp:
                pack = link.rename(self._folder.packs / f"{new_id()}.{os.getpid()}-0")
                pack.chmod(stat.S_IRUSR | stat.S_IWUSR)
                digest = contents.add_from_pack(pack.name, 0, version.size)
                index.note_stamp(version := version._replace(digest=digest, links=1))
        return version

    def has_changed(self, paths: Iterable[str]) -> bool:
        """Whether any of the paths may differ from the baseline. It reads small files."""
        for path, name, folder in self._disk.in_folders(paths):
            known, version = self.paths.get(path), inspect(name, folder)[0]
            if known is None or version is None:
                if known or version:
                    return True
            elif version.is_large:
                if known.status[4] != version.touched or known.version.stamp != version.stamp:
                    return True
            elif version != known.version:
                return True
        return False

    def lacks_contents_of(self, inode: int) -> bool:
        known = map(self.paths.get, list(self.unstored))
        return any(each and each.version.inode == inode for each in known)

    def has_link_to(self, file: os.stat_result) -> bool:
        return file.st_nlink == 2 and os.path.lexists(self._folder.links / str(file.st_ino))

    def distrust(self, paths: Iterable[str]) -> None:
        """Have the next comparison read these files if they are small, whatever their times."""
        for path in paths:
            if (known := self.paths.get(path)) and not known.version.is_large:
                self.put(path, known._replace(status=_distrusted(known.status)))

    def _reserve(self, size: int, share: float) -> bool:
        fits = self._stored_bytes + size <= share and size <= self._spare
        if fits:
            self._spare -= size
            self.growth += size
        return fits

    def _link(self, path: str) -> None:
        known = self.paths[path]
        link = self._folder.links / str(known.version.inode)
        with suppress(OSError), self._disk.open_parent(path) as place:
            self._folder.links.mkdir(mode=0o700, exist_ok=True)
            os.link(place.name, link, src_dir_fd=place.folder, follow_symlinks=False)
            found = link.lstat()
            if status_of(found)[:4] == known.status[:4]:  # The link has changed the last value.
                version = known.version._replace(touched=found.st_ctime_ns, links=found.st_nlink)
                self.put(path, Known(version, status_of(found)))

    def _drop_spare_links(self) -> None:
        with suppress(OSError):
            if names := set(os.listdir(self._folder.links)):
                for name in names - {str(self.paths[p].version.inode) for p in self.unstored}:
                    os.unlink(self._folder.links / name)


def _clock_tick(status: Status) -> int:
    """For how long after a file's change another change may leave its times as they are."""
    return _FINE_CLOCK_TICK if status[4] % 1_000_000_000 else _COARSE_CLOCK_TICK


def _distrusted(status: Status) -> Status:
    """A status that no path has, for a file that can change while its times stay as they are.

    That is a file which changed in the clock's present tick, or which a process may have mapped.
    """
    return (*status[:4], -1)


def _row_of(path: str, known: Known | None) -> TreeRow:
    if known is None:
        return TreeRow(path, None, "")
    fields = _encode((known.version, known.status, known.is_unlisted))
    return TreeRow(path, fields, known.version.digest if known.is_stored else "")


def _known_of(row: TreeRow) -> Known | None:
    if row.fields is None:
        return None
    version, status, is_unlisted = json.loads(row.fields)
    return Known(Version(*version), tuple(status), bool(row.digest), is_unlisted)
