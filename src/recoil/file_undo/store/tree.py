"""The index's tables for the baseline of a tree, which recording by comparison keeps."""

import os
import secrets
import time
from collections.abc import Collection, Iterable, Iterator
from typing import NamedTuple

from recoil.file_undo.store.index import Index

_MAX_REMOVED_ROWS = 20_000
_SCHEMA = (
    "CREATE TABLE IF NOT EXISTS tree"
    " (path BLOB PRIMARY KEY, fields TEXT, digest TEXT, revision INTEGER) WITHOUT ROWID",
    "CREATE INDEX IF NOT EXISTS removed_from_tree ON tree (revision) WHERE fields IS NULL",
    "CREATE TABLE IF NOT EXISTS tree_state (token TEXT, revision INTEGER, time REAL)",
)


class TreeState(NamedTuple):
    """Which copy of the baseline the index has, so that a process reads only the newer rows."""

    # Changes whenever a reader has to start afresh. Empty if there is no baseline.
    token: str = ""
    revision: int = 0
    # When the baseline was last written, in seconds since the epoch.
    time: float = 0


class TreeRow(NamedTuple):
    """One path of the baseline."""

    path: str
    # What is known of the path, as JSON. None for a path that has been removed.
    fields: str | None
    # The digest of the path's contents if they are stored, and otherwise "".
    digest: str


class TreeTable:
    """Reads and writes the baseline, within one transaction of the index. Hold the lock."""

    def __init__(self, index: Index) -> None:
        self._connection, self._execute = index.connection, index.execute
        for statement in _SCHEMA:
            self._execute(statement)

    def state(self) -> TreeState:
        return TreeState(*self._execute("SELECT * FROM tree_state").fetchone() or ())

    def rows_after(self, revision: int) -> Iterator[TreeRow]:
        query = "SELECT path, fields, digest FROM tree WHERE revision > ?"
        for path, fields, digest in self._execute(query, (revision,)):
            yield TreeRow(os.fsdecode(path), fields, digest)

    def write(self, rows: Iterable[TreeRow]) -> TreeState:
        """Store `rows` as the next revision."""
        token, revision, _ = self.state()
        values = (
            (os.fsencode(path), fields, digest, revision + 1) for path, fields, digest in rows
        )
        self._connection.executemany("INSERT OR REPLACE INTO tree VALUES (?, ?, ?, ?)", values)
        (removed,) = self._execute("SELECT count(*) FROM tree WHERE fields IS NULL").fetchone()
        if removed > _MAX_REMOVED_ROWS:
            self._execute("DELETE FROM tree WHERE fields IS NULL")
            token = ""
        state = TreeState(token or secrets.token_hex(8), revision + 1, time.time())
        self._execute("DELETE FROM tree_state")
        self._execute("INSERT INTO tree_state VALUES (?, ?, ?)", state)
        return state

    def stored(self) -> list[TreeRow]:
        """The rows whose contents are stored."""
        return [row for row in self.rows_after(0) if row.digest]

    def note_dropped(self, digests: Collection[str]) -> None:
        """Note that these contents are no longer stored."""
        if rows := [row._replace(digest="") for row in self.stored() if row.digest in digests]:
            self.write(rows)

    def clear(self) -> None:
        self._execute("DELETE FROM tree")
        self._execute("DELETE FROM tree_state")
