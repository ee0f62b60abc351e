"""Making idle SQLite connections read their file afresh, after the file may have gone back.

SQLite trusts its cached pages while the file's change counter is the one that it last saw, and its
cached schema while the schema cookie is. A file that was put back can reach either number a second
time with other contents, and a connection that then wrote would corrupt it.
"""

from __future__ import annotations

import os
import sys
from collections.abc import Collection

from . import objects
from .locks import Lock

MAGIC = b"SQLite format 3\0"
# In the -shm file every connection locks this byte, and a transaction a lower one.
CONNECTED_BYTE = 128
# Places in a database's header, from SQLite's description of its file format.
_CHANGE_COUNTER, _SCHEMA_COOKIE, _HEADER_BYTES = slice(24, 28), slice(40, 44), 100
# The -shm file starts with two copies of a header, which has the number of frames in the WAL.
_INDEX_HEADER_BYTES, _FRAME_COUNT = 96, slice(16, 20)
# The first version with `pragma writable_schema = reset`.
_OLDEST_VERSION = (3, 35)


def empty(paths: Collection[str]) -> dict[str, int]:
    """Empty the caches of the connections to these databases. Returns their number by path.

    Connections of another thread, or of another library than `sqlite3`, are out of reach.
    """
    reached = dict.fromkeys(paths, 0)
    sqlite3 = sys.modules.get("sqlite3")
    if not (paths and sqlite3 and sqlite3.sqlite_version_info >= _OLDEST_VERSION):
        return reached
    found = objects.by_class(["sqlite3.Connection"], untracked=sys.version_info < (3, 10))
    for connection in found["sqlite3.Connection"]:
        try:
            cursor = sqlite3.Cursor(connection)
            attached = [os.fsdecode(row[2]) for row in cursor.execute("pragma database_list")]
            if ours := [path for path in attached if path in reached]:
                cursor.execute("pragma writable_schema = reset")
                cursor.execute("pragma shrink_memory")
        except Exception:  # It is closed, or another thread's.
            continue
        for path in ours:
            reached[path] += 1
    return reached


def has_only_advanced(before: bytes, now: bytes) -> bool:
    """Whether SQLite will see by itself what changed between two versions of a file's start."""
    if now[_SCHEMA_COOKIE] == before[_SCHEMA_COOKIE]:
        same_schema = now[_HEADER_BYTES:] == before[_HEADER_BYTES:]  # The first page lists it.
        return same_schema and now[_CHANGE_COUNTER] > before[_CHANGE_COUNTER]
    return all(now[place] > before[place] for place in (_CHANGE_COUNTER, _SCHEMA_COOKIE))


def rebuild_index(fd: int, wal_bytes: int) -> None:
    """Have SQLite rebuild the -shm file on `fd` from a WAL file that may have been put back.

    While another process is connected, the index is that process's, and is left alone.
    """
    is_empty = not wal_bytes and not any(os.pread(fd, _INDEX_HEADER_BYTES, 0)[_FRAME_COUNT])
    if not is_empty and Lock("POSIX", True, CONNECTED_BYTE, 1).take(fd):
        os.pwrite(fd, bytes(_INDEX_HEADER_BYTES), 0)
        Lock("POSIX", False, CONNECTED_BYTE, 1).take(fd)
