"""The SQLite index of a file history: its steps, their entries, and where the chunks lie."""

import json
import os
import sqlite3
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import replace
from pathlib import Path

from recoil.errors import ErrorCode, RecoilError
from recoil.file_undo.steps import START, Entry, Position, Step
from recoil.file_undo.store.journal import FORMAT_VERSION, as_step, as_version
from recoil.file_undo.versions import Version, same

_BUSY_SECONDS = 60
# The bits of the column `flags`, from the lowest. The order is part of the format.
_FLAGS = (
    "is_in_place",
    "is_lost",
    "is_appended",
    "is_shared",
    "is_temporary",
    "is_incidental",
    "is_database_log",
)
_SCHEMA = f"""
PRAGMA auto_vacuum = FULL;
BEGIN IMMEDIATE;
CREATE TABLE IF NOT EXISTS steps (id TEXT PRIMARY KEY, owner TEXT, fields TEXT) WITHOUT ROWID;
CREATE INDEX IF NOT EXISTS steps_by_owner ON steps (owner);
CREATE TABLE IF NOT EXISTS entries (
    step TEXT, time INTEGER, cell INTEGER, mark INTEGER, path BLOB, moved_to BLOB,
    before TEXT, after TEXT, restores INTEGER, flags INTEGER, PRIMARY KEY (step, time)
) WITHOUT ROWID;
-- The hashes of a file's chunks, one after another.
CREATE TABLE IF NOT EXISTS contents (digest TEXT PRIMARY KEY, hashes BLOB);
CREATE TABLE IF NOT EXISTS chunks (
    hash BLOB PRIMARY KEY, pack TEXT, start INTEGER, size INTEGER
) WITHOUT ROWID;
-- The digests of large files, so that a file whose stamp is known need not be read.
CREATE TABLE IF NOT EXISTS stamps (
    stamp TEXT, touched INTEGER, digest TEXT, time REAL, PRIMARY KEY (stamp, touched)
) WITHOUT ROWID;
-- The latest contents of files that are opened for update.
CREATE TABLE IF NOT EXISTS baselines (path BLOB PRIMARY KEY, digest TEXT, time REAL);
-- The positions of named checkpoints.
CREATE TABLE IF NOT EXISTS pins (
    owner TEXT, name TEXT, cell INTEGER, mark INTEGER, runtime TEXT, PRIMARY KEY (owner, name)
);
-- The journal that was indexed last, in case a kill came before its removal.
CREATE TABLE IF NOT EXISTS last_journal (name TEXT);
PRAGMA user_version = {FORMAT_VERSION};
COMMIT;
"""
_ENTRY_COLUMNS = "step, time, cell, mark, path, moved_to, before, after, restores, flags"

_encode = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode


@contextmanager
def open_index(path: Path, *, create: bool) -> Iterator["Index"]:
    """Open the index for one transaction. Without `create`, a missing index reads as empty."""
    try:
        place = path if create or path.exists() else ":memory:"
        # The default rollback journal, since WAL mode does not work on a disk that hosts share.
        with closing(sqlite3.connect(place, _BUSY_SECONDS)) as connection:
            (version,) = connection.execute("PRAGMA user_version").fetchone()
            if version > FORMAT_VERSION:
                cause = f"{path} has a format that this Recoil does not know."
                raise RecoilError(ErrorCode.FILE_ERROR, cause, "Upgrade Recoil.")
            connection.execute("PRAGMA synchronous = NORMAL")
            if not version:
                connection.executescript(_SCHEMA)
            with connection:
                yield Index(connection)
    except sqlite3.Error as error:
        raise RecoilError(
            ErrorCode.FILE_ERROR,
            f"The file history in {path.parent} cannot be used: {error}.",
            "If the disk is full, free some space there; then try again.",
        ) from error


class Index:
    """The tables of steps, entries, stamps, baselines and pins. `Contents` has the other two."""

    def __init__(self, connection: sqlite3.Connection) -> None:
        self.connection = connection
        self.execute = connection.execute

    def steps(self, owner: str | None = None) -> list[Step]:
        """All steps or those of one owner, oldest first."""
        where, values = ("", ()) if owner is None else ("WHERE owner = ?", (owner,))
        return [_step_of(row) for row in self.execute(f"SELECT fields FROM steps {where}", values)]

    def step(self, step_id: str) -> Step | None:
        row = self.execute("SELECT fields FROM steps WHERE id = ?", (step_id,)).fetchone()
        return _step_of(row) if row else None

    def put_step(self, step: Step) -> None:
        row = step.id, step.owner, _encode(vars(step))
        self.execute("INSERT OR REPLACE INTO steps VALUES (?, ?, ?)", row)

    def drop_entries(self, step: Step, times: Iterable[int] | None = None) -> None:
        """Drop all of a step's entries or some, and note that the step is no longer whole."""
        if times is None:
            self.execute("DELETE FROM entries WHERE step = ?", (step.id,))
        else:
            rows = ((step.id, each) for each in times)
            self.connection.executemany("DELETE FROM entries WHERE step = ? AND time = ?", rows)
        self.put_step(replace(step, is_whole=False))

    def drop_step(self, step: Step) -> None:
        self.execute("DELETE FROM entries WHERE step = ?", (step.id,))
        self.execute("DELETE FROM steps WHERE id = ?", (step.id,))

    def entries(self, step_ids: Iterable[str], since: Position = START) -> list[Entry]:
        query = f"SELECT {_ENTRY_COLUMNS} FROM entries WHERE step = ? AND (cell, mark) >= (?, ?)"
        return [_entry_of(*row) for each in step_ids for row in self.execute(query, (each, *since))]

    def ends_of_entries(self, step_ids: Iterable[str]) -> list[str | None]:
        """For each step, one text with the fields that can change once an entry is indexed."""
        query = "SELECT group_concat(ifnull(after, '') || flags) FROM entries WHERE step = ?"
        return [self.execute(query, (each,)).fetchone()[0] for each in step_ids]

    def entries_after(self, moment: int, step_id: str | None = None) -> list[Entry]:
        """The entries that are later than `moment`: all, or those of one step."""
        where, values = ("", ()) if step_id is None else ("AND step = ?", (step_id,))
        query = f"SELECT {_ENTRY_COLUMNS} FROM entries WHERE time > ? {where}"
        return [_entry_of(*row) for row in self.execute(query, (moment, *values))]

    def add_entries(self, step: Step, entries: Sequence[Entry], *, is_new: bool) -> None:
        """Add a segment's entries. One that continues an earlier entry of the step extends it."""
        earlier = [] if is_new else self.entries([step.id], step.position)
        if any(entry.moved_to for entry in (*earlier, *entries)):
            earlier = []
        latest = {entry.path: entry for entry in earlier}
        rows = []
        for entry in entries:
            if (last := latest.pop(entry.path, None)) and _continues(last, entry):
                last.after = entry.after
                last.is_appended &= entry.is_appended
                last.is_incidental &= entry.is_incidental
                entry = last
            rows.append(_row_of(entry))
        marks = ", ".join("?" * len(_ENTRY_COLUMNS.split()))
        self.connection.executemany(f"INSERT OR REPLACE INTO entries VALUES ({marks})", rows)

    def note_stamp(self, version: Version) -> None:
        row = _encode(version.stamp), version.touched, version.digest, time.time()
        self.execute("INSERT OR REPLACE INTO stamps VALUES (?, ?, ?, ?)", row)

    def digest_of(self, version: Version, *, or_later: bool = False) -> str:
        """The digest that a large file had with this stamp, or "".

        With `or_later`, the file may have been renamed or given a new mode since.
        """
        query = (
            f"SELECT digest FROM stamps WHERE stamp = ? AND touched {'>=' if or_later else '='} ?"
        )
        row = self.execute(query, (_encode(version.stamp), version.touched)).fetchone()
        return str(row[0]) if row else ""

    def set_baseline(self, path: str, digest: str) -> None:
        row = os.fsencode(path), digest, time.time()
        self.execute("INSERT OR REPLACE INTO baselines VALUES (?, ?, ?)", row)

    def baselines(self) -> list[str]:
        return [digest for (digest,) in self.execute("SELECT digest FROM baselines")]

    def pin(self, owner: str, name: str, position: Position, runtime: str) -> None:
        row = owner, name, *position, runtime
        self.execute("INSERT OR REPLACE INTO pins VALUES (?, ?, ?, ?, ?)", row)

    def unpin(self, owner: str) -> None:
        self.execute("DELETE FROM pins WHERE owner = ?", (owner,))

    def pins(self) -> list[tuple[str, Position, str]]:
        """The owner, position and runtime of each named checkpoint."""
        rows = self.execute("SELECT owner, cell, mark, runtime FROM pins")
        return [(owner, Position(cell, mark), runtime) for owner, cell, mark, runtime in rows]


def _continues(earlier: Entry, later: Entry) -> bool:
    """Whether one entry can stand for both, so that a writer that runs for days adds no rows."""
    if earlier.is_shared or later.is_shared or earlier.restores or later.restores:
        return False
    if any(version and version.links > 1 for version in (earlier.before, later.before)):
        return False
    only_grew = all(entry.is_in_place and entry.is_appended for entry in (earlier, later))
    return (only_grew or not earlier.is_in_place) and same(earlier.after, later.before)


def _step_of(row: tuple[str]) -> Step:
    return as_step(json.loads(row[0]))


def _row_of(entry: Entry) -> tuple[object, ...]:
    return (
        entry.step,
        entry.time,
        *entry.position,
        os.fsencode(entry.path),
        entry.moved_to and os.fsencode(entry.moved_to),
        entry.before and _encode(entry.before),
        entry.after and _encode(entry.after),
        entry.restores,
        sum(1 << bit for bit, name in enumerate(_FLAGS) if getattr(entry, name)),
    )


def _entry_of(
    step: str,
    moment: int,
    cell: int,
    mark: int,
    path: bytes,
    moved_to: bytes | None,
    before: str | None,
    after: str | None,
    restores: int | None,
    flags: int,
) -> Entry:
    entry = Entry(
        moment,
        os.fsdecode(path),
        as_version(json.loads(before)) if before else None,
        as_version(json.loads(after)) if after else None,
        step,
        Position(cell, mark),
        os.fsdecode(moved_to) if moved_to else None,
        restores,
    )
    for bit, name in enumerate(_FLAGS if flags else ()):
        setattr(entry, name, bool(flags >> bit & 1))
    return entry
