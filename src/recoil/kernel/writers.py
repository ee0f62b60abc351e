"""The files that cells leave open for writing.

What a cell wrote is flushed when it ends, so no crash, undo or close can lose it or write it twice.
"""

from __future__ import annotations

import _io
import _stat
import _weakref
import fcntl
import gc
import os
import sys
from typing import Any

from . import libc
from .database_files import DATABASE_SUFFIXES
from .hooks import imports
from .libraries import known
from .protocol.server_connection import LISTING, to_server

_BUFFERED = (_io.BufferedWriter, _io.BufferedRandom)
_STREAMS = frozenset((_io.TextIOWrapper, *_BUFFERED, _io.FileIO))


class _Writer:
    """A descriptor that is open for writing, and the last cell that changed its file."""

    def __init__(self, inode: int) -> None:
        self.inode = inode
        # Weak references to Python's streams on it. None for a C library's file.
        self.streams: list[Any] = []
        self.stamp: object = None
        self.changed_in_cell = 0

    def is_current(self, fd: int, inode: int) -> bool:
        alive = not self.streams or any(_descriptor_of(each()) == fd for each in self.streams)
        return alive and inode == self.inode


_writers: dict[int, _Writer] = {}


def any_open() -> bool:
    return bool(_writers)


def is_stream(fd: int) -> bool:
    """Whether a Python file object writes to `fd`, and not a C library."""
    return fd in _writers and bool(_writers[fd].streams)


def stamp(path: str) -> object:
    """A file's size and modification time, or None if it is missing."""
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_size, status.st_mtime_ns


def flush(cell: int = 0) -> list[dict[str, Any]]:
    """Write out the buffers of open files. Returns a notice for each that failed."""
    if to_server.only_standard_streams_open():
        _writers.clear()
    else:
        _find_writers()
    if not _writers and "dbm.dumb" not in sys.modules:  # dbm.dumb keeps no file open.
        return []
    pending = [(each(), "flush") for writer in _writers.values() for each in writer.streams]
    pending += [call for calls in known.hooks("flush").values() for call in calls(_writers)]
    failures = {}
    for each, method in pending:
        try:
            getattr(each, method)()
        except OSError as error:
            name = getattr(each, "name", "a database")
            failures[name] = {"kind": "flush_failed", "name": str(name), "reason": error.strerror}
        except Exception:  # It is closed, or gone.
            continue
    if not all(writer.streams for writer in _writers.values()):
        libc.flush_streams()
    for fd, writer in _writers.items():
        if (now := stamp(f"{LISTING}/{fd}")) != writer.stamp:
            writer.stamp, writer.changed_in_cell = now, cell or writer.changed_in_cell
    return list(failures.values())


def changed_after(cell: int) -> set[int]:
    """The descriptors of the files that changed after that cell, as of the last `flush`."""
    return {fd for fd, writer in _writers.items() if writer.changed_in_cell > cell}


def flush_output() -> None:
    for name in ("stdout", "stderr"):
        try:
            getattr(sys, name).flush()
        except Exception:
            pass


def call_quietly(objects: list[Any], method: str) -> None:
    for each in objects:
        try:
            getattr(each, method)()
        except Exception:
            continue


def _find_writers() -> None:
    earlier = dict(_writers)
    _writers.clear()
    new = {}
    for fd in _users_descriptors():
        try:
            status = os.fstat(fd)
            if _stat.S_ISREG(status.st_mode) and fcntl.fcntl(fd, fcntl.F_GETFL) & os.O_ACCMODE:
                if fd not in earlier or not earlier[fd].is_current(fd, status.st_ino):
                    earlier[fd] = new[fd] = _Writer(status.st_ino)
                _writers[fd] = earlier[fd]
        except OSError:  # the listing's own
            continue
    # A new stream is usually a young object, which saves a look at all of a large heap.
    for generation in range(3):
        if all(writer.streams or _is_database_log(fd) for fd, writer in new.items()):
            return
        for each in gc.get_objects(generation):
            if type(each) in _STREAMS and (found := new.get(_descriptor_of(each))):
                found.streams.append(_weakref.ref(each))


def _users_descriptors() -> set[int]:
    try:
        return set(map(int, os.listdir(LISTING))) - to_server.own_descriptors
    except OSError:  # Windows lists none, and flushes at the session's end.
        return set()


def _is_database_log(fd: int) -> bool:
    try:
        return os.readlink(f"{LISTING}/{fd}").endswith(DATABASE_SUFFIXES)
    except OSError:
        return False


def _descriptor_of(stream: Any) -> int:
    """The descriptor of an open stream with no compressor before its file, or else -1."""
    try:
        layer = stream.buffer if type(stream) is _io.TextIOWrapper else stream
        layer = layer.raw if type(layer) in _BUFFERED else layer
        return layer.fileno() if type(layer) is _io.FileIO else -1
    except ValueError:
        return -1


def adapt_libraries() -> None:
    imports.when_imported("dbm.dumb", lambda dumb: known.load("dbm").track_dumb_databases(dumb))
    imports.when_imported("dbm.gnu", lambda gnu: known.load("dbm").track_paths(gnu))
    imports.when_imported("dbm.ndbm", lambda ndbm: known.load("dbm").track_paths(ndbm))
