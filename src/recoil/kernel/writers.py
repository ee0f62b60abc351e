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
from collections.abc import Container
from typing import Any

from . import libc
from .hooks import imports
from .protocol.server_connection import LISTING, to_server

# What SQLite and duckdb keep beside a database. The first is an index, the rest are logs.
DATABASE_SUFFIXES = ("-shm", "-wal", "-journal", ".wal")
_BUFFERED = (_io.BufferedWriter, _io.BufferedRandom)
_STREAMS = frozenset((_io.TextIOWrapper, *_BUFFERED, _io.FileIO))


class _Writer:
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
# dbm.dumb keeps no file open: each database, weakly, with its stamps at the end of the last cell.
dumb_databases: dict[int, tuple[Any, object]] = {}
# The path of each dbm.gnu and dbm.ndbm object by its id, since they do not tell it.
dbm_paths: dict[int, str] = {}


def any_open() -> bool:
    return bool(_writers)


def is_stream(fd: int) -> bool:
    return fd in _writers and bool(_writers[fd].streams)


def stamp(path: str) -> object:
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_size, status.st_mtime_ns


def dumb_stamp(database: Any) -> object:
    return stamp(database._datfile), stamp(database._dirfile)


def database_of(path: str) -> str:
    """The database whose log or index `path` is, or else `path`."""
    return next((path[: -len(end)] for end in DATABASE_SUFFIXES if path.endswith(end)), path)


def flush(cell: int = 0) -> list[dict[str, Any]]:
    """Write out the buffers of open files. Returns a notice for each that failed."""
    if to_server.only_standard_streams_open():
        _writers.clear()
    else:
        _find_writers()
    if not _writers and not dumb_databases:
        return []
    pending = [(each(), "flush") for writer in _writers.values() for each in writer.streams]
    pending += [(file, "flush") for file in hdf5_files(_writers)]
    dumb = [each for reference, _ in dumb_databases.values() if (each := reference()) is not None]
    pending += [(each, "sync") for each in dumb if getattr(each, "_modified", False)]
    failures = {}
    for each, method in pending:
        try:
            getattr(each, method)()
        except OSError as error:
            name = getattr(each, "name", "a database")
            failures[name] = {"kind": "flush_failed", "name": str(name), "reason": error.strerror}
        except Exception:  # It is closed, or gone.
            continue
        else:
            if method == "sync":
                each._modified = False
    if not all(writer.streams for writer in _writers.values()):
        libc.flush_streams()
    dumb_databases.clear()
    dumb_databases.update({id(each): (_weakref.ref(each), dumb_stamp(each)) for each in dumb})
    for fd, writer in _writers.items():
        if (now := stamp(f"{LISTING}/{fd}")) != writer.stamp:
            writer.stamp, writer.changed_in_cell = now, cell or writer.changed_in_cell
    return list(failures.values())


def finish(after_cell: int = -1) -> None:
    """Close the archives and HDF5 files that changed after that cell, so that they can be read."""
    flush()
    if fds := {fd for fd, writer in _writers.items() if writer.changed_in_cell > after_cell}:
        from .checkpoint import archives

        archives.finish(fds, report=after_cell >= 0)
        flush()


def hdf5_files(fds: Container[int | None]) -> list[Any]:
    h5py: Any = sys.modules.get("h5py")
    found = []
    for each in h5py.h5f.get_obj_ids(types=h5py.h5f.OBJ_FILE) if hasattr(h5py, "File") else ():
        try:
            if each.get_vfd_handle() in fds:
                found.append(h5py.File(each))
        except Exception:  # Its driver has no descriptor.
            continue
    return found


def call_quietly(objects: list[Any], method: str) -> None:
    for each in objects:
        try:
            getattr(each, method)()
        except Exception:
            continue


def _find_writers() -> None:
    known = dict(_writers)
    _writers.clear()
    new = {}
    for fd in _users_descriptors():
        try:
            status = os.fstat(fd)
            if _stat.S_ISREG(status.st_mode) and fcntl.fcntl(fd, fcntl.F_GETFL) & os.O_ACCMODE:
                if fd not in known or not known[fd].is_current(fd, status.st_ino):
                    known[fd] = new[fd] = _Writer(status.st_ino)
                _writers[fd] = known[fd]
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
    """-1 unless it is open and leads straight to its file, with no compressor between."""
    try:
        layer = stream.buffer if type(stream) is _io.TextIOWrapper else stream
        layer = layer.raw if type(layer) in _BUFFERED else layer
        return layer.fileno() if type(layer) is _io.FileIO else -1
    except ValueError:
        return -1


def _track_dumb_databases(dumb: Any) -> None:
    original = dumb._Database.__init__

    def __init__(self: Any, *arguments: Any, **options: Any) -> None:
        original(self, *arguments, **options)
        dumb_databases[id(self)] = (_weakref.ref(self), None)

    dumb._Database.__init__ = __init__


def _track_paths(dbm: Any) -> None:
    original = dbm.open

    def open(path: Any, *arguments: Any) -> Any:
        database = original(path, *arguments)
        dbm_paths[id(database)] = os.path.realpath(os.fsdecode(path))
        return database

    dbm.open = open


def adapt_libraries() -> None:
    imports.when_imported("dbm.dumb", _track_dumb_databases)
    imports.when_imported("dbm.gnu", _track_paths)
    imports.when_imported("dbm.ndbm", _track_paths)
