"""Reading file histories of format 1, by turning each of their records into a journal.

A record of format 1 is a log of JSON lines, and beside it a folder of large copies:

    {"version": 1, "group": ..., ...}    whose changes these are
    ["before", path, state, content]     if `content` is a number, that many bytes follow
    ["after", {path: state}, *appended]  these paths have stopped changing
    ["again", path]                      this one has started again

A state is [mode, user, group, size, modified, inode, touched, digest]. Other values of `content`
are a copy's name, "intact" or "grown" for contents that the file still has, and "unrecorded".
"""

import hashlib
import json
import os
import shutil
import stat
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

from recoil.file_undo import chunks
from recoil.file_undo.disk import Disk
from recoil.file_undo.steps import Entry, Position, Step, StepKind
from recoil.file_undo.store.folder import HistoryFolder
from recoil.file_undo.store.journal import WHOLE_FILE, Copy, JournalWriter, is_locked
from recoil.file_undo.versions import MAX_SMALL_BYTES, UNKNOWN, Version, is_file
from recoil.kernel import database_files

_DAY_SECONDS = 86_400


@dataclass
class _OldEntry:
    before: list[Any] | None
    # An offset in the log, or one of the names and keywords above.
    content: int | str | None
    after: list[Any] | None = None
    is_settled: bool = False
    is_appended: bool = False


def old_logs(folder: HistoryFolder) -> list[Path]:
    """The project's records of format 1 that no running server is writing, oldest first."""
    old = folder.path.with_name(folder.path.name.removesuffix("-2"))
    return (
        [log for log in sorted(old.glob("*.log")) if not is_locked(log)]
        if old != folder.path
        else []
    )


def migrate(folder: HistoryFolder, disk: Disk) -> None:
    """Make a journal of each old record, and then remove the record. The caller holds the lock."""
    records = [(log, *record) for log in old_logs(folder) if (record := _read(log))]
    digests = _new_digests(disk, records)
    groups = {log.stem: header["group"] for log, header, _ in records}
    for log, header, entries in records:
        # The name is the record's own, so a migration that was killed repeats without harm.
        name = f"{log.stem}.0"
        draft = folder.journals / f"{name}.draft"
        draft.unlink(missing_ok=True)
        journal = JournalWriter(draft)
        journal.open(_step_of(header, groups))
        _convert(folder, journal, log, entries, digests)
        is_whole = all(entry.is_settled for entry in entries.values())
        journal.close(has_ended=is_whole)
        if journal.failure:
            raise OSError(0, journal.failure)
        os.utime(draft, ns=(0, log.stat().st_mtime_ns))
        draft.rename(draft.with_suffix(".log"))
        log.unlink()
        shutil.rmtree(log.with_suffix(""), ignore_errors=True)


def expire_unmigrated(histories: Path) -> None:
    """Remove old records of projects that have not been opened again, each after its own days."""
    for noted in histories.glob("*.days"):
        with suppress(OSError, ValueError):
            oldest = time.time() - float(noted.read_text()) * _DAY_SECONDS
            for path in list(noted.with_suffix("").iterdir()):
                if path.stat().st_mtime < oldest and not is_locked(path.with_suffix(".log")):
                    shutil.rmtree(path) if path.is_dir() else path.unlink()


def _step_of(header: dict[str, Any], groups: dict[str, str]) -> Step:
    session, cell = header["session"], header["cell"]
    kind: StepKind = "cell" if cell else "edit" if (session or "").startswith("files-") else "job"
    return Step(
        header["group"],
        "revert" if header["reverts"] else kind,
        session,
        header["writer"],
        header["runtime"],
        Position(cell or 0),
        cell,
        None if cell or header["reverts"] else session,
        reverts=[groups[each] for each in header["reverts"] if each in groups],
    )


def _convert(
    folder: HistoryFolder,
    journal: JournalWriter,
    log: Path,
    entries: dict[str, _OldEntry],
    digests: dict[str, str],
) -> None:
    ends = []
    for number, (path, old) in enumerate(entries.items()):
        entry = Entry(int(log.stem, 16) * 1000 + number, path, _version(old.before, digests))
        copy, fields = _copy_of(folder, log, old.content, number), dict[str, Any]()
        if old.content in ("intact", "grown"):
            fields["is_in_place"] = True
        elif old.content == "unrecorded" or (is_file(entry.before) and not copy):
            fields["is_lost"] = True
        if (database := database_files.database_of(path)) != path and (
            database in entries or os.path.isfile(database)
        ):
            fields["is_database_log"] = True
            fields["is_incidental"] = path.endswith(database_files.INDEX_SUFFIX)
        journal.before(entry, copy, fields)
        if old.is_settled:
            entry.after = _version(old.after, digests)
            ends.append((entry, {"is_appended": old.is_appended or old.content == "grown"}))
    journal.after(ends)


def _copy_of(
    folder: HistoryFolder, log: Path, content: int | str | None, number: int
) -> Copy | None:
    """Make the old copy a pack. It is renamed, so that a large history needs no more room."""
    if isinstance(content, int):
        if not (pack := folder.packs / f"{log.stem}.0-0").exists():
            shutil.copyfile(log, draft := pack.with_name(f"{log.stem}.0-draft"))
            draft.rename(pack)
        return pack.name, content
    if content in (None, "intact", "grown", "unrecorded"):
        return None
    pack = folder.packs / f"{log.stem}.0-{number + 1}"
    with suppress(FileNotFoundError):
        (log.with_suffix("") / str(content)).rename(pack)
    return (pack.name, WHOLE_FILE) if pack.exists() else None


def _version(state: list[Any] | None, digests: dict[str, str]) -> Version | None:
    if state is None:
        return None
    mode, user, group, size, modified, inode, touched, digest = state
    if not mode:
        return UNKNOWN
    digest = digest if stat.S_ISLNK(mode) else digests.get(digest, "")
    links = int(stat.S_ISREG(mode))
    return Version(mode, user, group, size, modified, touched, inode, links, digest)


def _new_digests(
    disk: Disk, records: list[tuple[Path, dict[str, Any], dict[str, _OldEntry]]]
) -> dict[str, str]:
    """The new digest for each old one whose contents are still to be found."""
    return {
        hashlib.blake2b(content, digest_size=12).hexdigest(): chunks.digest_of(content)
        for log, _, entries in records
        for content in _small_contents(disk, log, entries)
    }


def _small_contents(disk: Disk, log: Path, entries: dict[str, _OldEntry]) -> Iterator[bytes]:
    with log.open("rb") as packed:
        for path, old in entries.items():
            size = old.before[3] if old.before else 0
            with suppress(OSError):
                if isinstance(old.content, int):
                    yield os.pread(packed.fileno(), size, old.content)
                elif old.content and size <= MAX_SMALL_BYTES:
                    yield (log.with_suffix("") / old.content).read_bytes()
            with suppress(OSError), disk.open_file(path) as file:
                if (present := os.fstat(file).st_size) <= MAX_SMALL_BYTES:
                    yield os.pread(file, present, 0)


def _read(log: Path) -> tuple[dict[str, Any], dict[str, _OldEntry]] | None:
    entries: dict[str, _OldEntry] = {}
    with suppress(OSError, ValueError, LookupError, TypeError), log.open("rb") as file:
        if (header := json.loads(file.readline()))["version"] == 1:
            with suppress(ValueError, LookupError, TypeError):  # A torn end.
                _read_entries(file, entries)
            return header, entries
    return None


def _read_entries(file: BinaryIO, entries: dict[str, _OldEntry]) -> None:
    size = os.fstat(file.fileno()).st_size
    while (line := file.readline()).endswith(b"\n"):
        match json.loads(line):
            case ["before", path, state, content]:
                if isinstance(content, int):
                    content, length = file.tell(), content
                    if file.seek(content + length) > size:
                        return
                entries[path] = _OldEntry(state, content)
            case ["after", states, *appended]:
                for path, state in states.items():
                    entries[path].after, entries[path].is_settled = state, True
                for path in appended:
                    entries[path].is_appended = True
            case ["again", path]:
                entries[path].is_settled = entries[path].is_appended = False
