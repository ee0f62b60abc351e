"""Closing the objects whose files a woken kernel cut off, so that using one raises.

Their descriptors already lead nowhere. Libraries also go by a file's path, and share what they know
of it with the next connection to it, so each is closed in a way that touches no file.
"""

from __future__ import annotations

import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from .. import writers
from ..hooks.imports import standard_library
from . import archives, objects
from .objects import Instances
from .open_files import CHANGED, IN_FORK, OpenFile

# Each object that was closed, and the path of its file.
Closed = Iterator[tuple[Any, str]]

_STAYS_IN_MEMORY = "any other view of {}, such as a tensor (what it writes now stays in memory)"
_CLASSES = (
    *archives.CLASSES,
    *("_io.FileIO", "logging.FileHandler", "h5py.HLObject", "_gdbm.gdbm", "_dbm.dbm"),
    *("sqlite3.Connection", "sqlite3.Cursor", "duckdb.DuckDBPyConnection"),
    *("numpy.ndarray", "mmap.mmap", "builtins.memoryview"),
)


def close_and_name(files: list[OpenFile], namespace: dict[str, Any], *, is_fork: bool) -> list[Any]:
    """Returns the losses: each variable that held one of `files` with why, and each other file."""
    reasons = {writers.database_of(file.name): file.why_cut_off for file in files}
    closed = list(_close_dumb_databases(reasons, is_fork=is_fork))
    if files:
        with standard_library:
            # Only a connection or an array can be unknown to the garbage collector.
            is_native = not all(writers.is_stream(file.fd) for file in files)
            instances = objects.by_class(_CLASSES, untracked=is_native)
            for path in _reopen_logs(instances, files, is_fork=is_fork):
                reasons.pop(path, None)
            for close in (_close_sqlite, _close_duckdb, _close_hdf5, _close_dbm, _close_maps):
                closed += close(instances, files)
            closed += _close_streams(instances, files)
    databases = ((each, writers.database_of(path)) for each, path in closed)
    paths = {id(each): path for each, path in databases if path in reasons}
    holders = objects.holders(namespace, lambda each: paths.get(id(each))) if paths else {}
    others = [path for path in reasons if path not in holders.values()]
    # Nothing can tell whether C code still has such a mapping, or make its writes fail.
    mapped = [f.name for f in files if f.is_mapped_for_writing() and not f.name.endswith("-shm")]
    return [
        *([name, f"closed: {os.path.basename(p)} {reasons[p]}"] for name, p in holders.items()),
        *(f"{_describe(path)} (closed: it {reasons[path]})" for path in others),
        *(_STAYS_IN_MEMORY.format(os.path.basename(path)) for path in dict.fromkeys(mapped)),
    ]


def _describe(path: str) -> str:
    is_sqlites = os.path.basename(path).startswith("etilqs_")
    return "the file of SQLite's temporary tables" if is_sqlites else f"the open file {path}"


def _reopen_logs(instances: Instances, files: list[OpenFile], *, is_fork: bool) -> list[str]:
    """A handler without a stream opens its file by name. Returns the paths that are no loss."""
    by_number = {file.fd: file for file in files}
    paths = []
    for handler in instances["logging.FileHandler"]:
        file = by_number.get(objects.descriptor_of(handler.stream))
        # A parent that does not append would write over its fork's lines.
        if file and (file.flags & os.O_APPEND or not is_fork):
            stream, handler.stream, handler.mode = handler.stream, None, "a"
            stream.buffer.raw.close()
            paths.append(file.name)
    return paths


def _close_streams(instances: Instances, files: list[OpenFile]) -> Closed:
    paths = {file.fd: file.name for file in files}
    around = archives.on_descriptors(instances, paths)
    for raw in instances["_io.FileIO"]:
        if (fd := objects.descriptor_of(raw)) in paths:
            kept = os.dup(fd)  # Someone else may know the number.
            raw.close()
            os.dup2(kept, fd, inheritable=False)
            os.close(kept)
            yield raw, paths[fd]
    for archive, fd in around:
        writers.call_quietly([archive], "close")
        yield archive, paths[fd]


def _close_sqlite(instances: Instances, files: list[OpenFile]) -> Closed:
    paths = {file.name for file in files}
    for connection in instances["sqlite3.Connection"]:
        try:
            listed = sys.modules["sqlite3"].Cursor(connection).execute("pragma database_list")
            cut = {os.fsdecode(n): os.fsdecode(p) for _, n, p in listed if os.fsdecode(p) in paths}
        except Exception:  # It is closed, or another thread's.
            continue
        if not cut:
            continue
        # An unfinished query would keep the connection, and SQLite's record of its locks, alive.
        cursors = [each for each in instances["sqlite3.Cursor"] if each.connection is connection]
        writers.call_quietly(cursors, "close")
        writers.call_quietly([connection], "rollback")
        with _logs_kept(cut.values()):
            if "main" in cut or not _detach(connection, cut):
                writers.call_quietly([connection], "close")
        yield connection, next(iter(cut.values()))


def _close_duckdb(instances: Instances, files: list[OpenFile]) -> Closed:
    paths = {file.name for file in files}
    connections = instances["duckdb.DuckDBPyConnection"]
    if "duckdb" in sys.modules and any(file.locks for file in files):
        connections.append(sys.modules["duckdb"].default_connection())
    # Closing one closes its cursors, so all are asked first.
    for connection, (cut, is_default) in [(each, _ask_duckdb(each, paths)) for each in connections]:
        if cut:
            with _logs_kept(cut.values()):
                writers.call_quietly([connection], "rollback")
                if is_default or not _detach(connection, cut):
                    writers.call_quietly([connection], "close")
            yield connection, next(iter(cut.values()))


def _ask_duckdb(connection: Any, paths: set[str]) -> tuple[dict[str, str], bool]:
    """Its databases among `paths` by name, and whether its default one is among them."""
    query = "select database_name, path, database_name = current_database() from duckdb_databases()"
    try:
        with connection.cursor() as cursor:
            rows = [row for row in cursor.execute(query).fetchall() if row[1]]
            cut = {name: real for name, p, _ in rows if (real := os.path.realpath(p)) in paths}
            if cut:  # They are about to be closed.
                cursor.execute("pragma disable_checkpoint_on_shutdown")
    except Exception:  # It is closed.
        return {}, False
    return cut, any(is_default and name in cut for name, _, is_default in rows)


def _detach(connection: Any, names: dict[str, str]) -> bool:
    """Leaves the connection its other databases, such as the one in memory."""
    try:
        for name in names:
            connection.execute('detach "{}"'.format(name.replace('"', '""')))
    except Exception:
        return False
    return True


@contextmanager
def _logs_kept(databases: Iterable[str]) -> Iterator[None]:
    """Puts back the logs of these databases, if a stale connection removes them as it closes."""
    links = {}
    for log in (path + suffix for path in databases for suffix in writers.DATABASE_SUFFIXES):
        with suppress(OSError):
            os.link(log, link := f"{log}.{os.getpid()}.kept")
            links[log] = link
    try:
        yield
    finally:
        for log, link in links.items():
            if os.path.exists(log):
                os.unlink(link)
            else:
                os.rename(link, log)


def _close_hdf5(instances: Instances, files: list[OpenFile]) -> Closed:
    """HDF5 does not survive a close that fails, so it writes to a scratch file."""
    for file in files:
        for opened in writers.hdf5_files({file.fd}):
            import tempfile

            parts = instances["h5py.HLObject"]
            held = [each for each in parts if each.id.valid and each.id.fileno == opened.id.fileno]
            with tempfile.TemporaryFile() as scratch:
                os.dup2(scratch.fileno(), file.fd, inheritable=False)
            writers.call_quietly([opened], "close")
            yield from ((each, file.name) for each in held)


def _close_dbm(instances: Instances, files: list[OpenFile]) -> Closed:
    for database in instances["_gdbm.gdbm"] + instances["_dbm.dbm"]:
        path = writers.dbm_paths.get(id(database))
        for file in files:
            if path in (file.name, os.path.splitext(file.name)[0]):
                database.close()
                yield database, file.name


def _close_dumb_databases(reasons: dict[str, str], *, is_fork: bool) -> Closed:
    for reference, stamp in writers.dumb_databases.values():
        database = reference()
        if database is None or database._index is None or database._readonly:
            continue
        if is_fork or stamp != writers.dumb_stamp(database):
            database._index = None  # It then counts as closed, and writes no index.
            path = os.fsdecode(database._datfile)
            reasons[path] = IN_FORK if is_fork else CHANGED
            yield database, path


def _close_maps(instances: Instances, files: list[OpenFile]) -> Closed:
    """Arrays become read-only, and stay readable. A mapping that ends leaves its file's `maps`."""
    mapped = [file for file in files if file.maps]
    if not mapped:
        return

    def file_at(address: int) -> OpenFile | None:
        found = (file for file in mapped for at, size, *_ in file.maps if 0 <= address - at < size)
        return next(found, None)

    under_arrays = set()
    for array in instances["numpy.ndarray"]:
        if file := file_at(array.__array_interface__["data"][0]):
            array.flags.writeable = False
            under_arrays.add(file.name)
            yield array, file.name
    import ctypes

    for mapping in instances["mmap.mmap"]:
        try:
            file = file_at(address := ctypes.addressof(ctypes.c_char.from_buffer(mapping)))
        except (TypeError, ValueError):  # It is read-only, or closed.
            continue
        if file and file.name not in under_arrays:  # NumPy would not notice the closing.
            yield mapping, file.name
            for view in instances["builtins.memoryview"]:
                if mapping in objects.within(view):
                    writers.call_quietly([view], "release")
            writers.call_quietly([mapping], "close")
            if mapping.closed:
                file.maps = [each for each in file.maps if each[0] != address]
