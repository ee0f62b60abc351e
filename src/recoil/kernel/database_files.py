"""The files that SQLite and DuckDB keep beside a database. The server uses this list too."""

from __future__ import annotations

# SQLite's index of its write-ahead log. It holds no data of its own.
INDEX_SUFFIX = "-shm"
SQLITE_JOURNAL_SUFFIXES = ("-wal", "-journal")
JOURNAL_SUFFIXES = (*SQLITE_JOURNAL_SUFFIXES, ".wal")
DATABASE_SUFFIXES = (INDEX_SUFFIX, *JOURNAL_SUFFIXES)


def database_of(path: str) -> str:
    """The database whose journal or index `path` is, or else `path`."""
    if not path.endswith(DATABASE_SUFFIXES):
        return path
    return next(path[: -len(end)] for end in DATABASE_SUFFIXES if path.endswith(end))
