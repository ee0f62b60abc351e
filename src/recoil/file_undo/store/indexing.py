"""Moving finished journals into the index. Any process that reads the history does this first."""

import os
import shutil
import stat
import time
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from recoil.file_undo.changes import summarize
from recoil.file_undo.disk import Disk
from recoil.file_undo.net import net_nodes
from recoil.file_undo.steps import Entry, Step
from recoil.file_undo.store.folder import HistoryFolder, journal_of, size_on_disk
from recoil.file_undo.store.journal import (
    HEARTBEAT_SECONDS,
    WHOLE_FILE,
    Copy,
    Journal,
    is_locked,
    read_journal,
)
from recoil.file_undo.versions import UNKNOWN, Version, is_folder

if TYPE_CHECKING:
    from recoil.file_undo.store.contents import Contents
    from recoil.file_undo.store.index import Index

# Drafts and displaced files of a way back have names that start with this and the step's id.
DRAFT_PREFIX = ".recoil-draft-"
# Code dies with its server, which last touched the journal one heartbeat before at most.
_LAST_WRITE_NANOSECONDS = int(2 * HEARTBEAT_SECONDS * 1e9)
# A journal is locked, and gets its first line, a moment after it is made.
_NEW_JOURNAL_SECONDS = 60
# A pack takes whole blocks, so a small one always looks partly unused.
_LEAST_GAIN = 16 << 10


def has_finished_journals(folder: HistoryFolder) -> bool:
    return not all(map(is_locked, folder.journal_files()))


def index_journals(folder: HistoryFolder, disk: Disk) -> None:
    """Index each journal whose writer has finished or died. The caller holds the lock."""
    for path in folder.journal_files():
        if is_locked(path):
            continue
        journal = read_journal(path)
        if journal is None:
            with suppress(OSError):
                if path.stat().st_mtime < time.time() - _NEW_JOURNAL_SECONDS:
                    path.unlink()
        elif journal.has_ended or not is_locked(path):
            _index(folder, disk, path, journal)


def observe_pending(journal: Journal, disk: Disk, *, is_live: bool) -> None:
    """Give the entries that have no end yet the version that their paths have now."""
    pending = [entry for entry in journal.entries.values() if entry.is_pending]
    for move in (entry for entry in pending if entry.moved_to and entry.before):
        assert move.moved_to and move.before
        arrived = disk.look([move.moved_to])[move.moved_to]
        has_moved = arrived and is_folder(arrived) and arrived.inode == move.before.inode
        move.after, move.is_pending = move.before if has_moved else None, False
    happened = (each for each in journal.entries.values() if not each.moved_to or each.is_change)
    waiting = {
        node.path: entry
        for node in (net_nodes(happened) if pending else ())
        for entry in node.entries
        if entry.is_pending
    }
    for path, version in disk.look(waiting).items():
        entry = waiting[path]
        is_later = version and version.touched > journal.heartbeat + _LAST_WRITE_NANOSECONDS
        entry.after = UNKNOWN if is_later and not is_live else version
        entry.is_pending = is_live
        # Any other write would have had the old contents copied first.
        if entry.is_in_place and entry.before and version and version.inode == entry.before.inode:
            entry.is_appended = version.size > entry.before.size


def _index(folder: HistoryFolder, disk: Disk, path: Path, journal: Journal) -> None:
    if not journal.has_ended:
        _remove_drafts(journal, disk)
    observe_pending(journal, disk, is_live=False)
    with folder.open(create=True) as (index, contents):
        if index.execute("SELECT name FROM last_journal").fetchone() != (path.name,):
            _add(folder, index, contents, journal)
            index.execute("DELETE FROM last_journal")
            index.execute("INSERT INTO last_journal VALUES (?)", (path.name,))
        packs = [name for name in os.listdir(folder.packs) if journal_of(name) == path.stem]
        spare = compact(folder, contents, packs, dead_share=1 / 2) if packs else []
    path.unlink()
    for name in spare:
        (folder.packs / name).unlink(missing_ok=True)


def compact(
    folder: HistoryFolder, contents: "Contents", packs: list[str], dead_share: float
) -> list[str]:
    """Empty the packs of which `dead_share` is no longer wanted. Remove them after the commit."""
    live, spare = contents.live_bytes(), []
    for name in packs:
        size, wanted = size_on_disk(folder.packs / name), live.get(name)
        if wanted is None:
            spare.append(name)
        elif (
            size - wanted > max(size * dead_share, _LEAST_GAIN) and wanted < folder.room().free / 2
        ):
            contents.repack(name)
            spare.append(name)
    return spare


def _add(folder: HistoryFolder, index: "Index", contents: "Contents", journal: Journal) -> None:
    entries = []
    for entry in journal.entries.values():
        copy, before = journal.copies.get(entry.time), entry.before
        is_change = entry.is_change
        if before and copy and (is_change or entry.is_baseline):
            entry.before = before = _store_copy(folder, contents, before, copy)
            entry.is_lost = not contents.has(before.digest)
            if before.is_large and not entry.is_lost:
                index.note_stamp(before)
                if entry.is_baseline:
                    index.set_baseline(entry.path, before.digest)
        if is_change:
            entries.append(entry)
    if entries:
        index.add_entries(journal.step, entries, is_new=index.step(journal.step.id) is None)
        note_step(index, journal.step, entries, is_unfinished=not journal.has_ended)


def note_step(index: "Index", step: Step, entries: list[Entry], *, is_unfinished: bool) -> None:
    """Add or update the step to which `entries` have just been added."""
    earlier = index.step(step.id)
    index.put_step(
        replace(
            step,
            position=max(step.position, earlier.position) if earlier else step.position,
            is_listed=bool(summarize(entries)) or bool(earlier and earlier.is_listed),
            is_whole=not earlier or earlier.is_whole,
            is_unfinished=is_unfinished,
        )
    )


def _store_copy(
    folder: HistoryFolder, contents: "Contents", before: Version, copy: Copy
) -> Version:
    """Index the copy of a version. The version comes back with its digest, if the copy is sound."""
    if contents.has(before.digest):
        return before
    pack, start = copy
    with suppress(OSError):
        path = folder.packs / pack
        if start != WHOLE_FILE:
            contents.add_from_pack(pack, start, before.size)
            return before
        status = path.stat()
        # A copy that is a hard link would show here if anything had written to it since.
        if (status.st_size, status.st_mtime_ns) != (before.size, before.modified):
            return before
        if status.st_nlink > 1:  # The removal failed, so the file is still in use.
            with path.open("rb") as file:
                return before._replace(digest=contents.add_file(file.fileno(), before.size))
        with suppress(PermissionError):
            path.chmod(stat.S_IRUSR | stat.S_IWUSR)
        return before._replace(digest=contents.add_from_pack(pack, 0, before.size))
    return before


def _remove_drafts(journal: Journal, disk: Disk) -> None:
    """Clear up after a way back that was killed. Its journal has all that it had displaced."""
    for folder in journal.draft_folders:
        with suppress(OSError):
            for name in disk.names_in(folder):
                if name.startswith(DRAFT_PREFIX + journal.step.id):
                    remove_draft(disk, f"{folder}/{name}")


def remove_draft(disk: Disk, path: str) -> None:
    with suppress(OSError), disk.open_parent(path) as place:
        if stat.S_ISDIR(os.lstat(place.name, dir_fd=place.folder).st_mode):
            shutil.rmtree(place.name, dir_fd=place.folder)
        else:
            os.unlink(place.name, dir_fd=place.folder)
