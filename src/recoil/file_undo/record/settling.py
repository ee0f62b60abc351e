"""Telling when a path has stopped changing, and carrying on those that have not."""

import os
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass

from recoil.errors import RecoilError
from recoil.file_undo import chunks
from recoil.file_undo.descriptors import close_file, open_to_read
from recoil.file_undo.disk import (
    Disk,
    FileSystem,
    file_system_of,
    has_writer,
    inspect,
    inspect_open,
    name_of,
    status_at,
)
from recoil.file_undo.holders import Holders
from recoil.file_undo.record.calls import Intent
from recoil.file_undo.record.copies import hides_writes, make_next_write_show
from recoil.file_undo.record.open_files import OpenFile, Processes
from recoil.file_undo.record.segment import Pending, Segment
from recoil.file_undo.store.folder import HistoryFolder
from recoil.file_undo.store.indexing import index_journals
from recoil.file_undo.versions import Version, is_file, may_differ


@dataclass(slots=True)
class Observation:
    """A pending path as it is now."""

    path: str
    pending: Pending
    version: Version | None
    # The contents of a small file.
    content: bytes | None
    # Whether the path can change with no further call: its file is open, or its call is under way.
    is_live: bool
    is_open: bool = False

    @property
    def is_unchanged(self) -> bool:
        before, now = self.pending.entry.before, self.version
        return not may_differ(before, now) and (before and before.stamp) == (now and now.stamp)


class Observer:
    """Looks at the pending paths of one segment. `processes` are those of the segment's step."""

    def __init__(self, disk: Disk, segment: Segment, processes: Processes) -> None:
        self._disk, self._segment, self._processes = disk, segment, processes
        self._holders = Holders({name_of(path) for path in segment.pending})

    def all(self) -> list[Observation]:
        """Observe every pending path, for a cut."""
        places = self._disk.in_folders(list(self._segment.pending))
        return [each for place in places if (each := self._observe(*place, may_search=True))]

    def finished(self, paths: Iterable[str]) -> list[Observation]:
        """Observe those of `paths` that have stopped changing, as far as that is quick to tell."""
        found = (self._observe(*place, may_search=False) for place in self._disk.in_folders(paths))
        # A file with several names can be written through another of them.
        return [
            each
            for each in found
            if each and not each.is_live and not (each.version and each.version.links > 1)
        ]

    def _observe(
        self, path: str, name: str, folder: int | None, *, may_search: bool
    ) -> Observation | None:
        pending = self._segment.pending[path]
        is_under_way = pending.call is not None and pending.call.may_be_running()
        if is_under_way and not may_search:
            return None
        open_file = self._still_at_path(pending, name, folder)
        if open_file is None:
            version, content, written = inspect(
                name, folder, with_lease=pending.intent is not Intent.METADATA
            )
            if written is False and not (pending.intent is Intent.UPDATE and is_file(version)):
                return Observation(path, pending, version, content, is_under_way)
            if (open_file := self._open(pending, name, folder, written)) is None:
                if written is not False:
                    # The step may have written to the file, and closed it, since it was read.
                    version, content, _ = inspect(name, folder)
                return Observation(path, pending, version, content, is_under_way)
        if not may_search and (written := has_writer(open_file.file)) is not False:
            pending.waits_for_cut = written is None
            return None
        version, content, written = inspect_open(open_file.file, with_lease=True)
        opener = pending.call.thread if pending.call else 0
        is_open, is_shared = open_file.check(written, self._holders, opener)
        if written is not False and not is_open:
            # The step may have written to the file, and closed it, since it was read.
            version, content, _ = inspect_open(open_file.file, with_lease=False)
        if is_shared:
            pending.fields["is_shared"] = True
        version = self._with_hidden_writes(pending, version, open_file.file)
        return Observation(path, pending, version, content, is_open or is_under_way, is_open)

    def _still_at_path(self, pending: Pending, name: str, folder: int | None) -> OpenFile | None:
        if open_file := pending.open_file:
            with suppress(OSError):
                if (status := status_at(name, folder)) and status.st_ino == open_file.inode:
                    return open_file
            if pending.is_carried and pending.call is None:  # No call of the step's replaced it.
                pending.fields["is_shared"] = True
            open_file.close()
            pending.open_file = None
        return None

    def _open(
        self, pending: Pending, name: str, folder: int | None, written: bool | None
    ) -> OpenFile | None:
        """Start to follow a file that may still be open, or that may hide what was written."""
        try:
            file = open_to_read(name, folder)
        except OSError:
            return None
        inode = os.fstat(file).st_ino
        if written is False:
            is_plain = file_system_of(file) is FileSystem.OTHER
            # An overlay's lease misses a mapping, and tmpfs hides writes to a large one.
            is_mapped = not is_plain and self._holders.among(self._processes.likely(), inode)
            before = pending.entry.before
            if is_plain or not (is_mapped or (before and before.is_large)):
                close_file(file)
                return None
        elif written is None and not self._is_held(inode):
            close_file(file)
            return None
        pending.open_file = OpenFile(file, self._processes, is_new=pending.entry.before is None)
        pending.open_file.own_opens = 1
        return pending.open_file

    def _is_held(self, inode: int) -> bool:
        holders = self._holders
        return bool(holders.anywhere(inode) or holders.among(self._processes.likely(), inode))

    def _with_hidden_writes(self, pending: Pending, version: Version, file: int) -> Version:
        """Give a large file its digest, where its unchanged times prove nothing."""
        entry, before = pending.entry, pending.entry.before
        if not (before and version.is_large and before.stamp == version.stamp):
            return version
        if pending.intent is not Intent.UPDATE or not hides_writes(file):
            return version
        with suppress(OSError):
            if not before.digest and (copy := self._segment.copy_of(entry)):
                digest = self._segment.copies.digest_of(copy, before.size)
                pending.fields["before"] = entry.before = before._replace(digest=digest)
            return version._replace(digest=chunks.digest_of_file(file, version.size))
        return version


def carry(folder: HistoryFolder, disk: Disk, segment: Segment, live: Observation) -> None:
    """Start an entry in `segment` for a path that was still changing when the last one was cut."""
    old, version = live.pending, live.version
    fields = {"is_temporary": True} if old.entry.is_temporary else {}
    only_grows = old.intent is Intent.APPEND and bool(version and version.size > chunks.CHUNK_BYTES)
    is_in_place = only_grows or (old.entry.is_in_place and live.is_unchanged)
    if is_in_place:
        entry = segment.add(live.path, version, None, is_in_place=True, **fields)
        with suppress(OSError), disk.open_file(live.path) as file:
            segment.borrow(entry, os.fstat(file).st_dev, min(old.intent, Intent.APPEND))
    elif version and is_file(version) and live.content is None:
        digest = "" if old.entry.is_lost else _stored_digest(folder, disk, live, version)
        before = version._replace(digest=digest or version.digest)
        entry = segment.add(live.path, before, None, is_lost=not digest, **fields)
    else:
        entry = segment.add(live.path, version, live.content, **fields)
    # Whoever holds a file open can write anywhere in it, unless it appends.
    intent = Intent.UPDATE if live.is_open and old.intent is not Intent.APPEND else old.intent
    call = old.call if old.call and not old.call.is_over else None
    pending = Pending(entry, intent, call, open_file=old.open_file, is_carried=True)
    segment.pending[live.path] = pending


def update_baseline(folder: HistoryFolder, disk: Disk, path: str, version: Version) -> str:
    """Store the chunks in which a large file differs from all stored contents.

    Returns the digest, or "" if the file is no longer at `version` or there is no room.
    """
    with suppress(OSError, RecoilError), folder.locked():
        index_journals(folder, disk)  # The copy from the file's opening has most of the chunks.
        with folder.open(create=True) as (index, contents):
            digest = version.digest or index.digest_of(version)
            if not contents.has(digest):
                if version.size > _most_baseline_bytes(folder):
                    return ""
                with disk.open_file(path) as file:
                    make_next_write_show(file, version)
                    _require_version(file, version)
                    digest = contents.add_file(file, version.size)
                    _require_version(file, version)
                index.note_stamp(version._replace(digest=digest))
            index.set_baseline(path, digest)
            return digest
    return ""


def _stored_digest(folder: HistoryFolder, disk: Disk, live: Observation, version: Version) -> str:
    before = live.pending.entry.before
    if before and before.digest and live.is_unchanged:
        return before.digest
    return update_baseline(folder, disk, live.path, version)


def _most_baseline_bytes(folder: HistoryFolder) -> float:
    room = folder.room()
    return room.on_disk if folder.budget.follows_disk else room.limit


def _require_version(file: int, version: Version) -> None:
    status = os.fstat(file)
    if (status.st_ino, status.st_size, status.st_mtime_ns) != version.stamp:
        raise OSError("The file is being written, so a copy would mix two versions")
