"""Open files when memory goes back.

A woken handle reaches its file only if the file is as the checkpoint saw it, its locks can be taken
again, and it is not another session's. Otherwise it is cut off. An append-only log and an SQLite
connection outside a transaction hold nothing that a change outdates, and need only their locks.
"""

from __future__ import annotations

import _stat
import fcntl
import os
import sys
import time
from collections.abc import Iterable
from typing import Any

from .. import libc, writers
from ..database_files import JOURNAL_SUFFIXES, database_of
from ..hooks.imports import KERNEL_FOLDER
from ..system import LINUX
from . import locks, sqlite_caches

# Why a file is cut off, after its name.
CHANGED = "has changed since"
IN_FORK = "stays with the session that opened it"
_REVERTED = "is being reverted"
_MOVED = "was moved or deleted since"

_SHM = "/dev/shm/"
# gzip, bzip2, xz, Zstandard, LZ4: an appending compressor does hold state.
_COMPRESSED_MAGIC = (b"\x1f\x8b", b"BZh", b"\xfd7zXZ", b"\x28\xb5\x2f\xfd", b"\x04\x22\x4d\x18")
# A write through a mapping may leave the file's time alone, so this much is compared.
_HASHED_BYTES = 4 << 20
_FIRST_PAGE_BYTES = 4096
_COPIED_BYTES = 1 << 30
_CLOCK_REALTIME_COARSE = 5
_NFS_MAGIC = 0x6969
# The kernel that was replaced, or its newest copy, may still be letting go of a lock.
_LOCK_SECONDS = 0.25
_POLL_SECONDS = 0.001
_READ, _WRITE, _SHARED, _PRIVATE, _FIXED, _ANONYMOUS = 1, 2, 1, 2, 0x10, 0x20


class OpenFile:
    """One descriptor of a file, as a checkpoint saw it. Making one drops no lock."""

    def __init__(self, fd: int, status: os.stat_result, *, in_copy: bool = True) -> None:
        self.fd = fd
        self.status = status
        self.flags = fcntl.fcntl(fd, fcntl.F_GETFL) & (os.O_ACCMODE | os.O_APPEND | os.O_SYNC)
        self.offset = os.lseek(fd, 0, os.SEEK_CUR)
        self.is_nameless = not status.st_nlink
        # An earlier descriptor that this one is a duplicate of.
        self.original: OpenFile | None = None
        # Each shared mapping's address, length, protection and offset.
        self.maps: list[tuple[int, int, int, int]] = []
        self.stamp: object = None
        # The start of the file, if it is an SQLite database.
        self.first_page = b""
        self.why_cut_off = ""
        # After a change of root: it must be opened by its name there, and nothing has that name.
        self.is_moved = self.is_missing = False
        self._anchor: int | None = None
        # Whether the anchor has taken the descriptor's place. The inode number in `status` is then
        # not used: an overlay changes a copied file's number when the original is deleted.
        self._is_on_nfs = self._is_anchored = False
        if LINUX:
            self._path = f"/proc/self/fd/{fd}"
            self.name = os.readlink(self._path)
            self.locks = locks.listed(fd)
            # Follows the file through a rename or a deletion, without holding it open.
            self._anchor = os.open(self._path, os.O_PATH)
        else:
            self._path = self.name = "a temporary file" if self.is_nameless else path_of(fd)
            # Probing would drop the live kernel's locks, and could not see them anyway.
            can_probe = in_copy and _stat.S_ISREG(status.st_mode)
            self.locks = locks.probed(fd, self.name) if can_probe else []
        self.is_guarded = bool(self.flags & os.O_ACCMODE or self.locks)

    def close_anchor(self) -> None:
        if self._anchor is not None:
            os.close(self._anchor)
            self._anchor = None

    def drop_anchor_on_nfs(self) -> None:
        """Reopen by name there: NFS keeps a deleted file in its folder while anything holds it."""
        is_named = not (self.is_nameless or self.name.endswith(" (deleted)"))
        if is_named and not (self.maps or os.major(self.status.st_dev)) and _is_on_nfs(self.fd):
            self._is_on_nfs = True
            self.close_anchor()

    def is_another_file(self) -> bool:
        """After `reopen`, for a file that is only read: has its name led to a different file?"""
        if self._is_on_nfs and _stat.S_ISREG(self.status.st_mode):
            # The server may have given a new file the old inode number.
            return os.fstat(self.fd).st_ctime_ns != self.status.st_ctime_ns
        return (self._is_on_nfs or not LINUX) and not self.is_in_place()

    def release(self) -> None:
        """In the copy: swap the descriptor for a placeholder that holds no lock."""
        if self._anchor is not None:
            _put(self._anchor, self.fd)
            self.close_anchor()
            self._is_anchored = True
            if self.maps and self.locks:
                self._map_afresh(_SHARED)
        elif not self.is_nameless:
            self._block()
        self._placeholder = os.fstat(self.fd)

    def is_held(self) -> bool:
        """Whether the placeholder is still there. An at-fork handler may have closed it."""
        try:
            if self._is_anchored:
                return bool(fcntl.fcntl(self.fd, fcntl.F_GETFL) & os.O_PATH)
            return os.path.samestat(os.fstat(self.fd), self._placeholder)
        except OSError:
            return False

    def reopen(self) -> None:
        if self.original:
            _put(self.original.fd, self.fd)
        elif self.is_moved or self._is_on_nfs or self._has_name_again():
            _put(os.open(self.name, self.flags), self.fd, close=True)
        elif LINUX or not self.is_nameless:
            _put(os.open(self._path, self.flags), self.fd, close=True)
        os.lseek(self.fd, self.offset, os.SEEK_SET)
        if self.is_moved and self.maps and not self._map(self.fd, _SHARED):
            raise OSError(0, "its mapping failed")

    def is_in_place(self) -> bool:
        try:
            if self.is_nameless or self.is_moved:
                return True
            has_own_file = self._is_anchored and not self.why_cut_off
            own = os.fstat(self.fd) if has_own_file else self.status
            return os.path.samestat(os.stat(self.name), own)
        except OSError:
            return False

    def is_mapped_for_writing(self) -> bool:
        return any(protection & _WRITE for _, _, protection, _ in self.maps)

    def take_stamp(self) -> object:
        """A value that changes when the file, or a database's log beside it, is written to."""
        status = os.fstat(self.fd)
        content = self.is_mapped_for_writing() and hash(os.pread(self.fd, _HASHED_BYTES, 0))
        beside = [writers.stamp(self.name + suffix) for suffix in JOURNAL_SUFFIXES]
        return status.st_size, status.st_mtime_ns, content, beside

    def is_written_since(self) -> bool:
        """True even if the old size and modification time were put back afterwards."""
        return self.is_moved or os.fstat(self.fd).st_ctime_ns != self.status.st_ctime_ns

    def first_bytes(self) -> bytes:
        try:
            if not self.flags & os.O_WRONLY:  # Closing a second descriptor would drop its locks.
                return os.pread(self.fd, _FIRST_PAGE_BYTES, 0)
            with open(self._path, "rb", 0) as file:
                return file.read(_FIRST_PAGE_BYTES)
        except OSError:
            return b""

    def move_to_a_copy(self) -> None:
        """Give a fork its own copy of a file that has no name, and is as private as memory."""
        if self.original:
            self.reopen()
        else:
            path = os.path.join(os.environ.get("TMPDIR", "/tmp"), os.urandom(8).hex())
            with open(path, "xb+") as copy:
                os.unlink(path)
                source = os.open(self._path, os.O_RDONLY) if LINUX else os.dup(self.fd)
                while chunk := os.pread(source, _HASHED_BYTES, copy.tell()):
                    copy.write(chunk)
                os.close(source)
                copy.seek(self.offset)
                fcntl.fcntl(copy, fcntl.F_SETFL, self.flags)
                _put(copy.fileno(), self.fd)
        self._map(self.fd, _SHARED)

    def cut_off(self, reason: str) -> None:
        """Make reads and writes fail, and keep writes to its mappings from reaching the file."""
        self.why_cut_off = reason
        # A private mapping can still be read, and nothing written to it reaches the file.
        if self.maps and (self.name.endswith("-shm") or not self._map_afresh(_PRIVATE)):
            self._map(-1, _PRIVATE | _ANONYMOUS)
        self._block()

    def _has_name_again(self) -> bool:
        """Whether the file was unlinked, and linked again. Its anchor then has a stale name."""
        is_stale = LINUX and not self.is_nameless and os.readlink(self._path) != self.name
        return is_stale and self.is_in_place()

    def _block(self) -> None:
        """Put a folder's descriptor in its place: the number stays taken, and any use fails."""
        _put(os.open(KERNEL_FOLDER, os.O_RDONLY), self.fd, close=True)

    def _map_afresh(self, flags: int) -> bool:
        """Map the file through a new descriptor, since a mapping keeps its descriptor's locks."""
        try:
            with open(self._path, "r+b" if self.flags & os.O_RDWR else "rb", 0) as fresh:
                return self._map(fresh.fileno(), flags)
        except OSError:
            return False

    def _map(self, fd: int, flags: int) -> bool:
        mmap = libc.function("mmap")
        return all(
            mmap(*map(libc.Long, (address, length, protection, flags | _FIXED, fd, offset))) != -1
            for address, length, protection, offset in self.maps
        )


def complete(files: list[OpenFile]) -> None:
    """Note what needs all the files at hand: duplicates, mappings, and then stamps."""
    alike: dict[object, list[OpenFile]] = {}
    for file in files:
        others = alike.setdefault((file.status[1:3], file.flags, file.offset), [])
        file.original = next((each for each in others if _is_duplicate(file.fd, each.fd)), None)
        if not file.original:
            others.append(file)
    guarded = [file for file in files if file.is_guarded]
    if mappable := [file for file in guarded if not file.flags & os.O_WRONLY and LINUX]:
        _note_maps(mappable)
    for file in files if LINUX else ():
        file.drop_anchor_on_nfs()
    for file in guarded:
        # File times advance in ticks, so a second write within one would not show.
        while LINUX and file.status.st_ctime_ns == time.clock_gettime_ns(_CLOCK_REALTIME_COARSE):
            time.sleep(_POLL_SECONDS)
        file.stamp = file.take_stamp()
    for file in files:
        is_readable = not file.flags & os.O_WRONLY and _stat.S_ISREG(file.status.st_mode)
        if is_readable and (start := file.first_bytes()).startswith(sqlite_caches.MAGIC):
            file.first_page = start


def reopen(files: list[OpenFile]) -> None:
    """In a woken kernel, open each file again. `resume` must follow."""
    for file in files:
        try:
            if file.is_missing:
                file.cut_off(_MOVED)
            else:
                file.reopen()
        except OSError as error:
            file.cut_off(f"cannot be opened again: {error.strerror}")
        if not (file.is_guarded or file.is_moved) and file.is_another_file():
            file.cut_off(CHANGED if file.is_in_place() else _MOVED)


def resume(files: list[OpenFile], *, is_fork: bool) -> None:
    """Give each reopened file its locks back, or cut it off.

    Closing any descriptor of a file drops its POSIX locks, so all are open before any is locked.
    """
    deadline = time.monotonic() + (0 if is_fork else _LOCK_SECONDS)
    for group in _grouped(file for file in files if file.is_guarded):
        if reason := _obstacle(group, deadline, is_fork=is_fork):
            _cut_off(group, reason)
    written = [g for g in _idle_databases(files) if any(f.is_written_since() for f in g)]
    for group in written:
        if index := next((file for file in group if file.name.endswith("-shm")), None):
            logs = (os.fstat(file.fd).st_size for file in group if file.name.endswith("-wal"))
            sqlite_caches.rebuild_index(index.fd, max(logs, default=0))
    for group in _with_caches_out_of_reach(written):
        database = _main_file(group)
        is_same = database.take_stamp() == database.stamp
        has_advanced = sqlite_caches.has_only_advanced(database.first_page, database.first_bytes())
        if not (is_same or has_advanced or _uses_wal(group)):  # A WAL has a random salt to go by.
            _cut_off(group, CHANGED)


def release_in_live_kernel(files: list[OpenFile], replaced: set[str]) -> None:
    """Cut off those of `files` that a change to their contents would spoil."""
    for group in _grouped(file for file in files if file.is_guarded):
        is_idle = LINUX and _is_idle_sqlite(group) and not _uses_wal(group)
        stays = not any(file.maps or file.name in replaced for file in group)
        # Reading the start of a log opens it a second time, which drops its locks.
        if not (stays and (is_idle or _is_log(group)) and _take_locks(group, 0)):
            _cut_off(group, _REVERTED)
    for group in _with_caches_out_of_reach(_idle_databases(files)):
        _cut_off(group, _REVERTED)


def _grouped(files: Iterable[OpenFile]) -> list[list[OpenFile]]:
    """The descriptors by file. A database and its logs are one group, and share their fate."""
    groups: dict[Any, list[OpenFile]] = {}
    for file in files:
        key = file.status.st_ino if file.is_nameless else database_of(file.name)
        groups.setdefault(key, []).append(file)
    return list(groups.values())


def _cut_off(group: list[OpenFile], reason: str) -> None:
    for file in group:
        file.cut_off(reason)


def _main_file(group: list[OpenFile]) -> OpenFile:
    return min(group, key=lambda file: len(file.name))


def _uses_wal(group: list[OpenFile]) -> bool:
    return any(file.name.endswith("-shm") for file in group)


def _idle_databases(files: list[OpenFile]) -> list[list[OpenFile]]:
    return [g for g in _grouped(f for f in files if not f.why_cut_off) if _is_idle_sqlite(g)]


def _with_caches_out_of_reach(databases: list[list[OpenFile]]) -> list[list[OpenFile]]:
    """Empty the caches of these SQLite databases, and return those with a connection left over."""
    by_path = {_main_file(group).name: group for group in databases}
    reached = sqlite_caches.empty(by_path)
    return [
        group
        for path, group in by_path.items()
        if reached[path] < sum(file.name == path and not file.original for file in group)
    ]


def _obstacle(group: list[OpenFile], deadline: float, *, is_fork: bool) -> str | None:
    """Why the handles on one file cannot go on. If they can, they have their locks again."""
    first = group[0]
    if not all(file.is_in_place() for file in group):
        return _MOVED
    if failed := [file.why_cut_off for file in group if file.why_cut_off]:
        return failed[0]
    is_idle_sqlite, is_mapped = _is_idle_sqlite(group), any(file.maps for file in group)
    stateless = is_idle_sqlite or _is_log(group) or (is_mapped and first.name.startswith(_SHM))
    can_write = any(file.flags & os.O_ACCMODE for file in group)
    if is_fork and can_write and not (stateless or first.is_nameless or first.is_moved):
        return IN_FORK
    if not (is_fork and first.is_nameless) and not _take_locks(group, deadline):
        return "is locked by another process"
    if is_idle_sqlite:  # If its index was built again, it may be shorter than our mapping.
        shrunk = any(f.maps and os.fstat(f.fd).st_size < f.status.st_size for f in group)
        return CHANGED if shrunk else None
    is_shared_memory = first.is_nameless and is_mapped
    if not (stateless or is_shared_memory) and any(f.take_stamp() != f.stamp for f in group):
        return CHANGED
    return _copy(group) if is_fork and first.is_nameless else None


def _is_log(group: list[OpenFile]) -> bool:
    """Whether every descriptor only appends, and not through a compressor."""
    appending = all(file.flags & os.O_APPEND for file in group)
    return appending and not group[0].first_bytes().startswith(_COMPRESSED_MAGIC)


def _is_idle_sqlite(group: list[OpenFile]) -> bool:
    """Whether this is an SQLite database outside a transaction, going by its locks.

    It then has none or, in WAL mode, only those that every connection holds.
    """
    database = _main_file(group)
    # SQLite takes no lock on a temporary file, and never checks its cache against one.
    if database.is_nameless or any(writers.is_stream(file.fd) for file in group):
        return False
    held = [lock for file in group for lock in file.locks]
    if _uses_wal(group):
        standing = sqlite_caches.CONNECTED_BYTE
        held = [lock for lock in held if lock.exclusive or lock.start < standing]
    return not held and database.first_bytes().startswith(sqlite_caches.MAGIC)


def _take_locks(group: list[OpenFile], deadline: float) -> bool:
    while not all(lock.take(file.fd) for file in group for lock in file.locks):
        if time.monotonic() >= deadline:
            return False
        time.sleep(_POLL_SECONDS)
    return True


def _copy(group: list[OpenFile]) -> str | None:
    if group[0].status.st_size > _COPIED_BYTES:
        return "is too large to copy"
    try:
        for file in group:
            file.move_to_a_copy()
    except OSError as error:
        return f"could not be copied: {error.strerror}"
    return None


def _note_maps(files: list[OpenFile]) -> None:
    with open("/proc/self/maps", "rb") as listing:
        shared = [line[:-1].split(None, 5) for line in listing if b"-s " in line]
    for span, mode, offset, _, inode, *path in shared:
        start, end = (int(address, 16) for address in span.split(b"-"))
        protection = _READ | _WRITE if b"w" in mode else _READ
        for file in files:
            is_same = not file.is_nameless or int(inode) == file.status.st_ino
            can_map = file.flags & os.O_RDWR or protection == _READ
            if is_same and can_map and path == [os.fsencode(file.name)]:
                file.maps.append((start, end - start, protection, int(offset, 16)))
                break


def _is_on_nfs(fd: int) -> bool:
    if not (fstatfs := libc.function("fstatfs")):
        return False
    fstatfs(libc.Long(fd), facts := libc.words(16))
    return bool(facts[0] == _NFS_MAGIC)


def _is_duplicate(fd: int, other: int) -> bool:
    """Whether two descriptors share an open file: a flag set on one then shows on the other."""
    blocking, before = os.get_blocking(fd), os.get_blocking(other)
    os.set_blocking(fd, not blocking)
    after = os.get_blocking(other)
    os.set_blocking(fd, blocking)
    return before != after


def path_of(fd: int) -> str:
    if sys.platform == "linux":
        return os.readlink(f"/dev/fd/{fd}")
    return os.fsdecode(fcntl.fcntl(fd, fcntl.F_GETPATH, bytes(1024)).rstrip(b"\0"))


def _put(source: int, fd: int, *, close: bool = False) -> None:
    os.dup2(source, fd, os.get_inheritable(fd))
    if close:
        os.close(source)
