"""The stored form of one cell's changes: a log, and beside it a folder of large copies.

The log is JSON lines, written ahead of the changes, so a reader ignores a torn end:

    {"version": 1, ...}                  a `Header`
    ["before", path, state, content]     if `content` is a number, that many bytes follow
    ["after", {path: state}, *appended]  these paths have stopped changing
    ["again", path]                      this one has started again

Its writer holds a `flock` on it, and touches it while any path is still changing. That is part of
the format, and not `filelock`'s job: readers test it with a shared lock, on the log itself.
"""

import io
import json
import os
import stat
import sys
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from recoil.errors import ErrorCode, RecoilError
from recoil.file_undo.states import UNKNOWN, FileState, is_file, look_at

if sys.platform != "win32":
    import fcntl

FORMAT_VERSION = 1
# Contents that need no copy, because the file still has them: it was only moved, or added to.
INTACT, GROWN = "intact", "grown"
# Of an environment's folder, which would come back empty.
UNRECORDED = "unrecorded"
_RESTORABLE = (stat.S_IFDIR, stat.S_IFLNK)
TICK_SECONDS = 0.2
# Code dies with its server, which last touched the log a tick before at most.
_LAST_WRITE_NANOSECONDS = int(2 * TICK_SECONDS * 1e9)


@dataclass(frozen=True)
class Header:
    """Whose changes these are. Ids sort by time, and one cell's records share a `group`."""

    group: str
    # A session or a job, and an id that tells it from others of that name.
    session: str | None = None
    writer: str = ""
    runtime: str = ""
    cell: int | None = None
    # For a revert: the records that it takes back.
    reverts: Collection[str] = ()


@dataclass(slots=True)
class PathEntry:
    """`content` is an offset in the log, a copy's name, a keyword above, or None if not kept."""

    path: str
    before: FileState | None
    content: int | str | None = None
    after: FileState | None = UNKNOWN
    settled: bool = False
    # It was only ever opened for appending.
    appended: bool = False

    @property
    def is_lazy(self) -> bool:
        return self.content in (INTACT, GROWN)

    @property
    def changed(self) -> bool:
        before, after = self.before, self.after
        if before is None or after is None or not is_file(before):
            return before != after
        if (before.mode, before.identity) != (after.mode, after.identity):
            return True
        if before.digest and after.digest:
            return before.digest != after.digest
        return not self.is_lazy and before.touched != after.touched


class FileRecordLog:
    def __init__(self, log: Path, header: Header, entries: dict[str, PathEntry]) -> None:
        self.log = log
        self.header = header
        self.entries = entries
        # If its writer was killed: where its last whole line ends.
        self.cut_at: int | None = None

    def changes(self) -> list[PathEntry]:
        return [entry for entry in self.entries.values() if entry.changed]

    def moves(self) -> dict[str, str]:
        """The present path of each file that was renamed, by its old path."""
        changes = self.changes()
        arrived = {e.after.inode: (e.path, e.after) for e in changes if e.after and e.after.inode}
        moves = {}
        for entry in changes:
            if entry.before and entry.before.inode in arrived:
                path, state = arrived[entry.before.inode]
                if path != entry.path and is_still_in(entry, state):
                    moves[entry.path] = path
        return moves

    def complete(self) -> None:
        """Write down the ends that were inferred, while the files still show them."""
        if self.cut_at is not None:
            states = {path: entry.after for path, entry in self.entries.items()}
            with suppress(OSError), self.log.open("r+b") as file:
                file.truncate(file.seek(self.cut_at))
                file.write(json.dumps(["after", states]).encode() + b"\n")

    def copy_path(self, name: str) -> Path:
        return self.log.with_suffix("") / name

    def has_copy(self, entry: PathEntry) -> bool:
        if not isinstance(entry.content, str) or entry.is_lazy:
            return isinstance(entry.content, int)
        with suppress(OSError):
            # A copy that is a hard link would show here if anything had written to it since.
            status = self.copy_path(entry.content).stat()
            return entry.before is not None and (
                (status.st_size, status.st_mtime_ns) == entry.before.identity[1:]
            )
        return False

    def can_restore(self, entry: PathEntry, moves: Collection[str]) -> bool:
        if entry.content == UNRECORDED:
            return False
        if entry.before is None or not is_file(entry.before):
            return entry.before is None or stat.S_IFMT(entry.before.mode) in _RESTORABLE
        if entry.path in moves or (entry.is_lazy and is_still_in(entry, entry.after)):
            return True
        return self.has_copy(entry)

    def open_copy(self, entry: PathEntry) -> BinaryIO:
        assert entry.before is not None and entry.content is not None
        if isinstance(entry.content, str):
            return self.copy_path(entry.content).open("rb")
        with self.log.open("rb", buffering=0) as file:
            return io.BytesIO(os.pread(file.fileno(), entry.before.size, entry.content))


def is_still_in(entry: PathEntry, state: FileState | None) -> bool:
    """Does a file in this `state` still start with the entry's old contents?"""
    if entry.before is None or state is None:
        return False
    if entry.content == GROWN:
        return state.inode == entry.before.inode and state.size >= entry.before.size
    return state.identity == entry.before.identity


def is_live(log: Path) -> bool:
    try:
        with log.open("rb") as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False


def read_header(log: Path) -> Header | None:
    """None if it has gone, or was never written."""
    try:
        with log.open("rb") as file:
            fields = json.loads(file.readline())
        if fields.pop("version") == FORMAT_VERSION:
            return Header(**fields)
    except (OSError, ValueError, LookupError, TypeError, AttributeError):
        return None
    cause = f"{log} has a format that this Recoil does not know."
    raise RecoilError(ErrorCode.FILE_ERROR, cause, "Upgrade Recoil.")


def read_record(log: Path, header: Header) -> FileRecordLog:
    record, live = FileRecordLog(log, header, {}), is_live(log)
    with log.open("rb") as file:
        status = os.fstat(file.fileno())
        file.readline()
        end = _read_entries(file, status.st_size, record.entries)
    unsettled = [path for path, entry in record.entries.items() if not entry.settled]
    record.cut_at = end if unsettled and not live else None
    for path, state in look_at(unsettled).items():
        entry = record.entries[path]
        entry.after = state
        if live:
            continue
        if state and state.touched > status.st_mtime_ns + _LAST_WRITE_NANOSECONDS:
            entry.after = UNKNOWN
        entry.settled = True
    return record


def _read_entries(file: BinaryIO, size: int, entries: dict[str, PathEntry]) -> int:
    """Returns where the last whole line ends."""
    end = file.tell()
    with suppress(ValueError, LookupError, TypeError):
        while (line := file.readline()).endswith(b"\n"):
            match json.loads(line):
                case ["before", path, state, content]:
                    if isinstance(content, int):
                        content, length = file.tell(), content
                        if file.seek(content + length) > size:
                            break
                    entries[path] = PathEntry(path, state and FileState(*state), content)
                case ["after", states, *appended]:
                    for path, state in states.items():
                        entries[path].after, entries[path].settled = (
                            state and FileState(*state),
                            True,
                        )
                    for path in appended:
                        entries[path].appended = True
                case ["again", path]:
                    entries[path].settled = entries[path].appended = False
            end = file.tell()
    return end
