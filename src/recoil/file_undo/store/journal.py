"""The journal of one segment of a step: its entries, written ahead of the changes.

A journal is JSON lines, so a reader ignores a torn end:

    {"version": 2, ...}                           the `Step`; a later one replaces an earlier one
    ["before", time, path, version, copy, fields] a new entry; `copy` is [pack, offset] or null
    ["copy", time, copy, fields]                  the old contents of that entry, copied after all
    ["after", [[time, version, fields], ...]]     these entries have stopped changing
    ["again", time]                               this one has started again
    ["drafts", folder]                            a way back is writing drafts in that folder
    ["end"]                                       the writer has finished

`fields` holds the values of an `Entry` that differ from their defaults. The writer holds a `flock`
on the journal, and touches it while any path is changing. Both are part of the format.
"""

import json
import os
import sys
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from recoil.errors import ErrorCode, RecoilError
from recoil.file_undo.steps import Entry, Position, Step
from recoil.file_undo.versions import UNKNOWN, Version

if sys.platform != "win32":
    import fcntl

FORMAT_VERSION = 2
# How often the writer touches the journal.
HEARTBEAT_SECONDS = 0.2

# Where contents lie that are not indexed yet: the name of a pack, and an offset in it.
Copy = tuple[str, int]
# In place of an offset: the pack is a copy of the whole file, or a hard link to it.
WHOLE_FILE = -1
Fields = Mapping[str, Any]

_encode = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode


class JournalWriter:
    """Appends to a new journal. A failure to write is kept in `failure`, and never raised."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.size = 0
        self.failure: str | None = None
        self._file = -1

    def open(self, step: Step) -> None:
        try:
            self._file = os.open(self.path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
            fcntl.flock(self._file, fcntl.LOCK_EX)
        except OSError as error:
            self.failure = self.failure or error.strerror
        self.step(step)

    def step(self, step: Step) -> None:
        self._write({"version": FORMAT_VERSION, **vars(step)})

    def before(self, entry: Entry, copy: Copy | None, fields: Fields) -> None:
        self._write(("before", entry.time, entry.path, entry.before, copy, fields))

    def copy(self, entry: Entry, copy: Copy | None, fields: Fields) -> None:
        self._write(("copy", entry.time, copy, fields))

    def after(self, ends: Iterable[tuple[Entry, Fields]]) -> None:
        if rows := [(entry.time, entry.after, fields) for entry, fields in ends]:
            self._write(("after", rows))

    def again(self, entry: Entry) -> None:
        self._write(("again", entry.time))

    def drafts(self, folder: str) -> None:
        self._write(("drafts", folder))

    def touch(self) -> None:
        with suppress(OSError):
            os.utime(self._file)

    def close(self, *, has_ended: bool = True) -> None:
        if has_ended:
            self._write(("end",))
        if self._file >= 0:
            os.close(self._file)
            self._file = -1

    def _write(self, line: object) -> None:
        if self.failure is None:
            data = (_encode(line) + "\n").encode()
            self.size += len(data)
            try:
                while data:
                    data = data[os.write(self._file, data) :]
            except OSError as error:
                self.failure = error.strerror


@dataclass
class Journal:
    """What a journal holds."""

    step: Step
    # When its writer last showed a sign of life, in nanoseconds.
    heartbeat: int
    entries: dict[int, Entry] = field(default_factory=dict)
    copies: dict[int, Copy] = field(default_factory=dict)
    draft_folders: list[str] = field(default_factory=list)
    has_ended: bool = False


def is_locked(path: Path) -> bool:
    """Whether a living process holds a `flock` on the file."""
    try:
        with path.open("rb") as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False


def read_journal(path: Path) -> Journal | None:
    """None if the journal has gone, or has no first line yet."""
    try:
        with path.open("rb") as file:
            heartbeat, lines = os.fstat(file.fileno()).st_mtime_ns, file.read().split(b"\n")[:-1]
        journal = Journal(_step_of(path, json.loads(lines[0])), heartbeat)
    except (OSError, ValueError, LookupError, TypeError):
        return None
    with suppress(ValueError, LookupError, TypeError):
        for line in lines[1:]:
            _apply(path, journal, json.loads(line))
    for entry in journal.entries.values():
        entry.step, entry.position = journal.step.id, journal.step.position
    return journal


def read_journal_stamp(path: Path) -> tuple[str, int, int] | None:
    """The id of the journal's step, its size and its last heartbeat, without its entries."""
    with suppress(OSError, ValueError, LookupError), path.open("rb") as file:
        status = os.fstat(file.fileno())
        return json.loads(file.readline())["id"], status.st_size, status.st_mtime_ns
    return None


def as_version(values: list[Any] | None) -> Version | None:
    return Version(*values) if values else None


def as_step(fields: dict[str, Any]) -> Step:
    return Step(position=Position(*fields.pop("position")), **fields)


def _step_of(path: Path, fields: dict[str, Any]) -> Step:
    if fields.pop("version") != FORMAT_VERSION:
        cause = f"{path} has a format that this Recoil does not know."
        raise RecoilError(ErrorCode.FILE_ERROR, cause, "Upgrade Recoil.")
    return as_step(fields)


def _apply(path: Path, journal: Journal, line: Any) -> None:
    entries = journal.entries
    match line:
        case ["before", time, name, version, copy, fields]:
            entries[time] = Entry(time, name, as_version(version), is_pending=True, **fields)
            if copy:
                journal.copies[time] = tuple(copy)
        case ["copy", time, copy, fields]:
            _update(entries[time], fields)
            journal.copies.pop(time, None)
            if copy:
                journal.copies[time] = tuple(copy)
        case ["after", ends]:
            for time, version, fields in ends:
                entries[time].after, entries[time].is_pending = as_version(version), False
                _update(entries[time], fields)
        case ["again", time]:
            entry = entries[time]
            entry.after, entry.is_pending = UNKNOWN, True
            entry.is_appended = entry.is_incidental = False
        case ["drafts", folder]:
            journal.draft_folders.append(folder)
        case ["end"]:
            journal.has_ended = True
        case dict():
            journal.step = _step_of(path, line)


def _update(entry: Entry, fields: Fields) -> None:
    for name, value in fields.items():
        setattr(entry, name, as_version(value) if name == "before" else value)
