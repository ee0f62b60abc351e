"""What the file history knows of database files. It reads their headers, and runs no SQL."""

import os
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager

from recoil.file_undo.descriptors import FLOCK

if sys.platform != "win32":
    import fcntl

_SQLITE_MAGIC = b"SQLite format 3\0"
_WRITE_VERSION_AT, _WAL_VERSION = 18, b"\2"
_CHANGE_COUNTER_AT, _SCHEMA_COOKIE_AT, _VALID_FOR_AT = 24, 40, 92
# Whoever locks all of these bytes has what SQLite calls an exclusive lock.
_LOCK_START, _LOCK_BYTES = 0x40000000, 512
_LOCK_SECONDS = 2
_RETRY_SECONDS = 0.01


def is_sqlite(file: int) -> bool:
    return os.pread(file, len(_SQLITE_MAGIC), 0) == _SQLITE_MAGIC


def uses_wal(file: int) -> bool:
    return os.pread(file, 1, _WRITE_VERSION_AT) == _WAL_VERSION


def lock_sqlite(file: int) -> None:
    """Keep connections out until `file` is closed. Raises OSError if one is in a transaction."""
    deadline = time.monotonic() + _LOCK_SECONDS
    while True:
        try:
            if sys.platform == "linux":
                # A lock of the descriptor's own also keeps out this process's connections.
                request = FLOCK.pack(fcntl.F_WRLCK, 0, _LOCK_START, _LOCK_BYTES, 0)
                fcntl.fcntl(file, fcntl.F_OFD_SETLK, request)
            else:
                fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB, _LOCK_BYTES, _LOCK_START)
            return
        except (BlockingIOError, PermissionError):
            if time.monotonic() > deadline:
                raise
            time.sleep(_RETRY_SECONDS)


@contextmanager
def advancing_counters(file: int) -> Iterator[None]:
    """Around a rewrite of an SQLite file: make open connections drop the pages that they cache.

    A connection trusts its cache while the change counter is one that it has seen. Putting back an
    old counter would let the next commit repeat a value, so the counters only ever rise.
    """
    places = (_CHANGE_COUNTER_AT, _SCHEMA_COOKIE_AT)
    before = [_read_counter(file, place) for place in places]
    yield
    if is_sqlite(file):
        for place, earlier in zip(places, before, strict=True):
            value = (max(earlier, _read_counter(file, place)) + 1) % 2**32
            os.pwrite(file, value.to_bytes(4), place)
        os.pwrite(file, os.pread(file, 4, _CHANGE_COUNTER_AT), _VALID_FOR_AT)


def _read_counter(file: int, place: int) -> int:
    return int.from_bytes(os.pread(file, 4, place))
