"""A segment: the part of a step between two cuts, and the entries for the paths that it touches."""

import math
import os
import stat
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from recoil.file_undo import chunks
from recoil.file_undo.descriptors import close_file, open_to_read
from recoil.file_undo.disk import Disk, has_writer, look, name_of, status_at
from recoil.file_undo.record.calls import Intent, ReleasedCall, Target
from recoil.file_undo.record.copies import Copies
from recoil.file_undo.record.open_files import OpenFile
from recoil.file_undo.steps import Entry, Step, new_id, unique_time
from recoil.file_undo.store.folder import HistoryFolder
from recoil.file_undo.store.journal import Copy, JournalWriter
from recoil.file_undo.versions import (
    MAX_SMALL_BYTES,
    Version,
    are_equal_git_indexes,
    is_file,
    same,
    version_of,
)
from recoil.kernel import database_files

Fields = dict[str, Any]


@dataclass(slots=True)
class Pending:
    """An entry whose path may still change."""

    entry: Entry
    # The most that the calls so far could do to the contents.
    intent: Intent
    call: ReleasedCall | None = None
    # The segment's tick at which a call last touched the path.
    tick: float = -math.inf
    open_file: OpenFile | None = None
    # The entry goes on from the segment before, since its file was open or its call under way.
    is_carried: bool = False
    # Only a search of processes could tell whether the file is still open.
    waits_for_cut: bool = False
    # The values to write to the journal with its end.
    fields: Fields = field(default_factory=dict)


class Segment:
    """Saves each path's version before its first change, and notes the version that it ends with.

    No failure to save is raised, since the change must go ahead: the entry is marked as lost.
    One thread uses a segment at a time.
    """

    def __init__(self, folder: HistoryFolder, disk: Disk, step: Step) -> None:
        name = f"{new_id()}.{os.getpid()}"
        self.step = step
        self._disk = disk
        self.journal = JournalWriter(folder.journals / f"{name}.log")
        self.copies = Copies(folder, disk, name, is_budgeted=step.kind not in ("revert", "move"))
        # By the present path.
        self.pending: dict[str, Pending] = {}
        self._latest: dict[str, Entry] = {}
        # Entries whose paths now have a later one, and renames of folders.
        self._earlier: list[Entry] = []
        self._copies: dict[int, Copy] = {}
        # Entries whose old contents are in a file that is still in use, by its device and inode.
        self._borrowed: dict[tuple[int, int], tuple[Entry, Intent]] = {}
        # The times of entries that began again after a write that was no append.
        self._rewritten: set[int] = set()
        try:
            folder.create()
        except OSError as error:
            self.journal.failure = error.strerror
        self.journal.open(step)

    def save(self, target: Target, fields: Fields) -> Pending:
        """Save the path's version unless that has been done. `fields` go into a new entry."""
        path, _, status, intent = target
        self._disk.announce_change(path, is_move=intent is Intent.MOVE)
        if status and self._borrowed:
            self._secure(target, status)
        entry = self._latest.get(path)
        if entry is None or not self._goes_on(entry, target):
            entry = self._latest[path] = self._begin(target, fields)
        # Whatever has the name after a rename is another file.
        intent = Intent.REMOVE if intent is Intent.MOVE else intent
        if (pending := self.pending.get(path)) is None:
            pending = self.pending[path] = Pending(entry, intent)
        elif intent > pending.intent:
            pending.intent = intent
        return pending

    def add(self, path: str, before: Version | None, content: bytes | None, **fields: Any) -> Entry:
        """Start an entry for a version that is known already. `content` is copied."""
        entry, copy = Entry(unique_time(), path, before, **fields), None
        if entry.moved_to:
            self._disk.announce_change(entry.moved_to, is_move=False)
            self._disk.announce_change(path, is_move=True)
            # Entries are ordered by their starts, so the folder's own must end before its rename.
            if path in self.pending:
                self.settle([(path, before, None)])
            if path in self._latest:
                self._earlier.append(self._latest.pop(path))
        if content is not None:
            copy = self.copies.add_bytes(content, is_temporary=entry.is_temporary)
            if copy is None:
                entry.is_lost = fields["is_lost"] = True
            else:
                self._copies[entry.time] = copy
        self.journal.before(entry, copy, fields)
        if entry.moved_to:
            self._earlier.append(entry)
        else:
            self._latest[path] = entry
        return entry

    def borrow(self, entry: Entry, device: int, intent: Intent) -> None:
        """Note that the entry's old contents are not copied until a call could spoil them."""
        assert entry.before
        self._borrowed[device, entry.before.inode] = entry, intent

    def settle(self, ends: Iterable[tuple[str, Version | None, bytes | None]]) -> None:
        """Note the version, and for a small file the contents, that each pending path ends with."""
        settled = []
        for path, after, content in ends:
            pending = self.pending.pop(path)
            entry = pending.entry
            entry.after = after
            fields = pending.fields | self._describe(path, pending, content)
            for name, value in fields.items():
                setattr(entry, name, value)
            settled.append((entry, fields))
            if pending.open_file:
                pending.open_file.close()
            if entry.before is None and after is None:
                del self._latest[path]  # Code that makes temporary files for days takes no memory.
        self.journal.after(settled)

    def finish_move(self, move: Entry, *, has_happened: bool) -> None:
        """Note the outcome of a folder's rename. The entries in the folder follow it."""
        assert move.moved_to
        old, new = move.path, move.moved_to
        if has_happened and new in self.pending:
            self.settle([(new, None, None)])  # The empty folder that was there.
        move.after = move.before if has_happened else None
        self.journal.after([(move, {})])
        if not has_happened:
            return
        inside = [p for p in self._latest if f"{p}/".startswith((f"{old}/", f"{new}/"))]
        gone = [p for p in inside if f"{p}/".startswith(f"{new}/") and p in self.pending]
        self.settle((path, None, None) for path in gone)
        taken = {path: self._latest.pop(path) for path in inside if path in self._latest}
        for path, entry in taken.items():
            if f"{path}/".startswith(f"{new}/"):
                self._earlier.append(entry)
                continue
            self._latest[moved := new + path[len(old) :]] = entry
            if path in self.pending:
                self.pending[moved] = self.pending.pop(path)

    def relabel(self, step: Step) -> None:
        """Give the segment to another step. Only for a segment that has changed nothing yet."""
        self.step = step
        self.journal.step(step)

    def copy_of(self, entry: Entry) -> Copy | None:
        return self._copies.get(entry.time)

    @property
    def has_settled(self) -> bool:
        return bool(self._earlier) or len(self._latest) > len(self.pending)

    def close(self) -> list[Entry]:
        """End the journal, and return the entries that changed something. None may be pending."""
        entries = [*self._earlier, *self._latest.values()]
        changes = [entry for entry in entries if entry.is_change]
        for entry in changes:
            entry.step, entry.position = self.step.id, self.step.position
        self.copies.close()
        if not changes and not any(entry.is_baseline for entry in entries):
            self.abandon()  # So a step that changes nothing costs no transaction.
        else:
            self.journal.close()
        return changes

    def abandon(self) -> None:
        """Remove the journal and the copies, since nothing has changed."""
        with suppress(OSError):
            self.journal.path.unlink()
        self.copies.close()
        self.copies.drop_all()
        self.journal.close(has_ended=False)

    def _goes_on(self, entry: Entry, target: Target) -> bool:
        """Whether a path's entry also covers this call. If not, the entry is closed."""
        path, folder, status, intent = target
        if path in self.pending:
            loses_a_name = status and status.st_nlink > 1 and intent in (Intent.MOVE, Intent.REMOVE)
            if not (loses_a_name and status and stat.S_ISREG(status.st_mode)):
                return True
            # The file lives on under its other names, so what was written to it must be on record.
            self.settle([(path, look(name_of(path), folder), None)])
        elif same(present := look(name_of(path), folder), entry.after):
            has_links = present and present.links > 1
            if not has_links and (present and present.stamp) == (entry.after and entry.after.stamp):
                if not (entry.is_appended or entry.is_in_place):
                    self._rewritten.add(entry.time)
                entry.is_appended = entry.is_incidental = False
                self.journal.again(entry)
                return True
        self._earlier.append(entry)
        return False

    def _begin(self, target: Target, fields: Fields) -> Entry:
        path, folder, status, _ = target
        entry = Entry(unique_time(), path, None, **fields)
        if status and stat.S_ISREG(status.st_mode):
            copy, more = self._keep(entry, target, None)
            self.journal.before(entry, copy, fields | more if more else fields)
        else:
            entry.before = status and look(name_of(path), folder)
            self.journal.before(entry, None, fields)
        return entry

    def _keep(
        self, entry: Entry, target: Target, earlier: Version | None
    ) -> tuple[Copy | None, Fields]:
        """Give the entry its old version, and keep that version's contents.

        `earlier` is the version, if the file has only grown or been renamed since it was read.
        """
        assert target.status
        copy, fields = None, Fields()
        entry.before = earlier or version_of(target.status)
        try:
            file = open_to_read(name_of(target.path), target.folder)
            try:
                copy, fields = self._keep_open(entry, target, file, earlier)
            finally:
                close_file(file)
        except OSError:
            fields = {"is_in_place" if target.intent <= Intent.APPEND else "is_lost": True}
        if copy:
            self._copies[entry.time] = copy
        for name, value in fields.items():
            setattr(entry, name, value)
        return copy, fields

    def _keep_open(
        self, entry: Entry, target: Target, file: int, earlier: Version | None
    ) -> tuple[Copy | None, Fields]:
        path, _, status, intent = target
        assert status
        size = earlier.size if earlier else status.st_size
        content = os.pread(file, size, 0) if size <= MAX_SMALL_BYTES else None
        before = entry.before = earlier or version_of(status, content, file)
        if content is not None and len(content) != size:  # Another process is writing to it.
            before = entry.before = before._replace(size=len(content))
        is_tiny, is_temporary = size <= chunks.CHUNK_BYTES, entry.is_temporary
        # An overlay gives a file with several names a new inode when the file is first touched.
        if intent is Intent.METADATA or (
            intent <= Intent.APPEND and not is_tiny and before.links < 2
        ):
            self.borrow(entry, status.st_dev, intent)
            return None, {"is_in_place": True}
        if content is None and not earlier and (digest := self.copies.stored_digest(file, before)):
            entry.before = before._replace(digest=digest)
            return None, {}
        copy, is_baseline = None, intent is Intent.UPDATE and content is None
        is_last_name = intent is Intent.REMOVE and status.st_nlink == 1 and status.st_size == size
        if is_last_name and not is_tiny and has_writer(file) is False:
            copy = self.copies.add_link(path, status, is_temporary=is_temporary)
        if copy:
            self.borrow(entry, status.st_dev, intent)  # The removal may fail.
        elif content is not None:
            copy = self.copies.add_bytes(content, is_temporary=is_temporary)
        else:
            copy = self.copies.add_file(
                file, before, is_temporary=is_temporary, is_baseline=is_baseline
            )
        if copy is None:
            return None, {"is_lost": True}
        return copy, {"is_baseline": True} if is_baseline else {}

    def _secure(self, target: Target, status: os.stat_result) -> None:
        """Make a real copy, if an entry relies on this file and the call could spoil the file."""
        key = status.st_dev, status.st_ino
        if key not in self._borrowed:
            return
        (entry, first_intent), intent = self._borrowed[key], target.intent
        harmless = (Intent.METADATA, first_intent)
        is_renamed = intent is Intent.MOVE and first_intent is not Intent.APPEND
        if intent in harmless or is_renamed:
            return
        del self._borrowed[key]
        before = entry.before
        assert before
        if first_intent is Intent.APPEND:
            is_intact = status.st_size >= before.size
        else:
            is_intact = (status.st_size, status.st_mtime_ns) == (before.size, before.modified)
        if is_intact:
            if old_copy := self._copies.pop(entry.time, None):
                self.copies.drop(old_copy)
            intent = Intent.WRITE if intent <= Intent.APPEND else intent
            entry.is_in_place = False
            copy, fields = self._keep(entry, target._replace(intent=intent), before)
            self.journal.copy(entry, copy, {"is_in_place": False, **fields})

    def _describe(self, path: str, pending: Pending, content: bytes | None) -> Fields:
        """What kind of change a settled entry is."""
        entry, fields = pending.entry, Fields()
        before, after = entry.before, entry.after
        if before and after and is_file(before) and before.inode == after.inode:
            start = content[: before.size] if content and after.size > before.size else None
            may_have_grown = pending.intent is Intent.UPDATE and start is not None
            only_appends = pending.intent is Intent.APPEND and entry.time not in self._rewritten
            if only_appends or (may_have_grown and chunks.digest_of(start or b"") == before.digest):
                fields["is_appended"] = True
        if are_equal_git_indexes(before, after):
            fields["is_incidental"] = True
        elif (database := database_files.database_of(path)) != path and self._exists(database):
            fields["is_database_log"] = True
            is_empty = not any(version and version.size for version in (before, after))
            if is_empty or path.endswith(database_files.INDEX_SUFFIX):
                fields["is_incidental"] = True
        return fields

    def _exists(self, path: str) -> bool:
        with suppress(OSError), self._disk.open_parent(path) as place:
            return path in self._latest or status_at(name_of(path), place.folder) is not None
        return path in self._latest
