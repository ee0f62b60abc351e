"""Telling SQLite that its open database is now a copy under the same name.

SQLite remembers each file's device and inode. Before it writes, it compares them with the file that
has the name now, and refuses if they differ. It offers no call to change them, so this finds them
in its memory. Each step is read through /proc, and only the expected values are ever overwritten,
so an SQLite with another layout is left alone.
"""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator, Mapping

from .. import libc
from . import objects

# Indexes of 8-byte words in SQLite's structures: `sqlite3`, `Db`, `Btree` and `unixFile`.
_DATABASES, _DATABASE_COUNT, _DATABASE_WORDS, _TREE, _SHARED_TREE = 4, 5, 4, 1, 1
_INODE_INFO, _DESCRIPTOR = 2, 3
# The pager's pointer to its file lies within these first words.
_PAGER_WORDS = 32
_MAX_DATABASES = 127
_LOW_HALF = 0xFFFFFFFF


def update(before: Mapping[int, os.stat_result]) -> None:
    """`before` has the earlier status of each descriptor that now leads to a copy."""
    if not (before and "sqlite3" in sys.modules):
        return
    found = objects.by_class(["sqlite3.Connection"], untracked=sys.version_info < (3, 10))
    memory = os.open("/proc/self/mem", os.O_RDONLY)
    try:
        for connection in found["sqlite3.Connection"]:
            for file in _possible_files(memory, id(connection) + object.__basicsize__):
                fd = _word(memory, file, _DESCRIPTOR) & _LOW_HALF
                info = _word(memory, file, _INODE_INFO)
                known = _word(memory, info, 0), _word(memory, info, 1)
                if fd in before and known == (before[fd].st_dev, before[fd].st_ino):
                    now = os.fstat(fd)
                    (libc.Long * 2).from_address(info)[:] = now.st_dev, now.st_ino
    finally:
        os.close(memory)


def _possible_files(memory: int, handle_at: int) -> Iterator[int]:
    """The addresses in the pagers of one connection's databases."""
    handle = _word(memory, handle_at, 0)
    databases = _word(memory, handle, _DATABASES)
    for index in range(min(_word(memory, handle, _DATABASE_COUNT) & _LOW_HALF, _MAX_DATABASES)):
        tree = _word(memory, databases, index * _DATABASE_WORDS + _TREE)
        pager = _word(memory, _word(memory, tree, _SHARED_TREE), 0)
        yield from (_word(memory, pager, place) for place in range(_PAGER_WORDS))


def _word(memory: int, address: int, index: int) -> int:
    """The word at `index` from `address`, or 0 if that is no address."""
    try:
        return int.from_bytes(os.pread(memory, 8, address + 8 * index), sys.byteorder)
    except (OSError, OverflowError):
        return 0
