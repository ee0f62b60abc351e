"""Carrying out a plan: all that can fail comes first, and the commit can be rolled back.

A restoration is a step of its own. It saves what it displaces, so it can be taken back in turn, and
a kill at any point loses nothing.
"""

import errno
import os
import stat
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import TYPE_CHECKING

from recoil.base.safe_files import open_regular
from recoil.errors import ErrorCode, RecoilError
from recoil.file_undo import chunks, databases
from recoil.file_undo.disk import Disk, has_other_descriptor, name_of, parent_of, status_at
from recoil.file_undo.record import calls
from recoil.file_undo.record.calls import Intent
from recoil.file_undo.record.segment import Segment
from recoil.file_undo.restore.drafts import Drafts, opened
from recoil.file_undo.restore.handles import OwnHandles
from recoil.file_undo.restore.plan import Plan, Target
from recoil.file_undo.scope import CACHES
from recoil.file_undo.steps import Step
from recoil.file_undo.store.folder import HistoryFolder
from recoil.file_undo.versions import FileId, Version, apply_metadata, is_file, is_folder

if TYPE_CHECKING:
    from recoil.file_undo.store.contents import Contents
    from recoil.file_undo.store.index import Index

_SPARE_BYTES = 256 << 10


class Restoration:
    """A plan that has been prepared. End it with `commit` or `discard`.

    Making one raises RecoilError, with nothing changed, if the plan cannot be carried out.
    """

    def __init__(
        self, folder: HistoryFolder, disk: Disk, plan: Plan, step: Step, own: OwnHandles
    ) -> None:
        self.plan, self.step = plan, step
        self._folder, self._disk, self._own = folder, disk, own
        self._segment = Segment(folder, disk, step)
        self._is_open = True
        unstable = {each.source for each in plan.targets if _is_unstable(each)}
        self._drafts = Drafts(disk, self._segment.journal, step.id, unstable)
        self._present = {each.source: each.present for each in plan.targets if each.present}
        # By final path: the draft that goes there, and the files that are changed where they lie.
        self._incoming: dict[str, str] = {}
        self._in_place: dict[str, Target] = {}
        # The final paths of the files whose contents are written.
        self._written: set[str] = set()
        # Closing these gives up the locks on SQLite databases that others have open.
        self._locks = ExitStack()
        self._locked: dict[int, int] = {}
        # The links to deleted files that come back as they are.
        self._revived: list[str] = []
        # The path that an error is about.
        self._subject = str(folder.path)
        with self._refusing(), folder.open() as (_, contents):
            self._prepare(contents)

    def commit(self) -> None:
        """Carry out the plan. RecoilError if that fails; its message says if anything changed."""
        with (
            self._refusing(),
            self._folder.locked(),
            self._folder.open(create=True) as opened_index,
        ):
            index, contents = opened_index
            with self._locks:
                self._verify(contents)
                self._folder.restored_mark.touch()
                self._swap()
                self._finish(index, contents)

    def discard(self) -> None:
        if self._is_open:
            self._is_open = False
            self._drafts.clean_up()
            self._segment.abandon()

    # Preparing

    def _prepare(self, contents: "Contents") -> None:
        targets = self.plan.targets
        files = [each for each in targets if is_file(each.wanted)]
        reused = {each.path: source for each in files if (source := self._file_to_reuse(each))}
        rewritten = set()
        for target in files:
            if target.path in reused and not self._has_contents(target, reused[target.path]):
                self._written.add(target.path)
                rewritten.add(self._inode_at(reused[target.path]))
        self._save_displaced(set(reused.values()), rewritten)
        first_names: dict[FileId, str] = {}
        for target in targets:
            self._subject = target.path
            if target.wanted and (source := reused.get(target.path)):
                self._in_place[target.path] = target
                if not (source == target.source and target.present):
                    self._draft_from(source, target)
            elif target.wanted and not is_folder(target.wanted):
                self._write_draft(contents, target, target.wanted, first_names)
        self._check_growth(contents)
        if failure := self._segment.journal.failure:
            raise OSError(errno.ENOSPC, failure)

    def _file_to_reuse(self, target: Target) -> str | None:
        """The present path of the file that becomes the target, or None if a new file does."""
        if (source := target.reuses) is None:
            return None
        assert target.wanted
        if not target.content or self._has_contents(target, source):
            return source
        try:
            with opened(self._disk, source, os.O_RDWR) as file:
                is_alone = has_other_descriptor(file) is False and os.fstat(file).st_nlink == 1
        except OSError:  # It is a running program, or another user's.
            return None
        # A new file is atomic. But handles and other names must see the old contents too, and a
        # large file costs only what differs.
        can_replace = (
            is_alone and not target.wanted.is_large and self._segment.step.kind == "revert"
        )
        is_free = can_replace and target.path not in self._own.ever_open
        return None if is_free and self._is_writable(parent_of(source)) else source

    def _is_writable(self, folder: str) -> bool:
        with self._disk.open_parent(folder) as place:
            return os.access(place.name, os.W_OK, dir_fd=place.folder)

    def _has_contents(self, target: Target, source: str) -> bool:
        """Whether the file at `source` has just the wanted contents already."""
        present, wanted = self._version_at(source), target.wanted
        assert wanted
        if present.digest and wanted.digest:
            return present.digest == wanted.digest
        if (present.size, present.modified) != (wanted.size, wanted.modified):
            return False
        return not target.content or source != target.source or present.mode != wanted.mode

    def _version_at(self, source: str) -> Version:
        if source not in self._present:  # Another name of a file, which needs no change itself.
            self._present[source] = self._disk.look([source])[source] or Version(0)
        return self._present[source]

    def _inode_at(self, source: str) -> int:
        return self._version_at(source).inode

    def _save_displaced(self, reused: set[str], rewritten: set[int]) -> None:
        by_source = {each.source: each for each in self.plan.targets if each.present}
        for path, name, folder in self._disk.in_folders(by_source):
            target, self._subject = by_source[path], path
            present = target.present
            assert present
            if not is_file(present):
                intent = Intent.METADATA
            elif present.inode in rewritten:
                intent = Intent.UPDATE
            else:
                intent = Intent.MOVE if path in reused else Intent.REMOVE
            self._keep(calls.Target(path, folder or -1, status_at(name, folder), intent), target)
            if intent is Intent.REMOVE and path in self._own.ever_open and self._own.kept_inode:
                with suppress(OSError):
                    os.link(name, self._own.kept_inode(present.inode), src_dir_fd=folder)

    def _keep(self, displaced: calls.Target, target: Target) -> None:
        if self._segment.save(displaced, _fields(target)).entry.is_lost and not target.is_temporary:
            raise OSError(errno.ENOSPC, "there is no room to keep its present contents")

    def _draft_for(self, target: Target) -> str:
        draft = self._incoming[target.path] = self._drafts.name_near(target.path)
        return draft

    def _draft_from(self, source: str, target: Target) -> None:
        """Make the file at `source` the draft or, on a disk with no hard links, a copy of it."""
        draft = self._draft_for(target)
        try:
            self._drafts.link(source, draft)
        except OSError:
            if target.wanted and target.wanted.links > 1:
                raise
            for path, name, folder in self._disk.in_folders([source]):
                status = status_at(name, folder)
                self._keep(calls.Target(path, folder or -1, status, Intent.REMOVE), target)
            self._drafts.copy(source, draft)

    def _write_draft(
        self, contents: "Contents", target: Target, wanted: Version, first_names: dict[FileId, str]
    ) -> None:
        draft = self._draft_for(target)
        if is_file(wanted) and wanted.links > 1 and wanted.file_id in first_names:
            self._drafts.link(first_names[wanted.file_id], draft)
            return
        with self._drafts.writable_parent(draft) as place:
            if stat.S_ISLNK(wanted.mode):
                os.symlink(wanted.digest, place.name, dir_fd=place.folder)
                with suppress(PermissionError):
                    owner = wanted.user, wanted.group
                    os.chown(place.name, *owner, dir_fd=place.folder, follow_symlinks=False)
                return
            if stat.S_ISFIFO(wanted.mode):
                os.mkfifo(place.name, stat.S_IMODE(wanted.mode), dir_fd=place.folder)
                return
            first_names[wanted.file_id] = draft
            self._written.add(target.path)
            if self._revive(target, wanted, place.name, place.folder):
                self._in_place[target.path] = target
                return
            flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
            file = open_regular(place.name, flags, 0o600, folder=place.folder)
        try:
            contents.write(target.content, wanted.size, file)
            apply_metadata(file, wanted)
        finally:
            os.close(file)

    def _revive(self, target: Target, wanted: Version, draft: str, folder: int | None) -> bool:
        """Make the draft the very file that was deleted, which a checkpoint's SQLite insists on."""
        if self._own.kept_inode and target.path in self._own.ever_open:
            with suppress(OSError):
                kept = self._own.kept_inode(wanted.inode)
                if os.lstat(kept).st_nlink == 1:
                    os.link(kept, draft, dst_dir_fd=folder)
                    self._revived.append(kept)
                    return True
        return False

    def _check_growth(self, contents: "Contents") -> None:
        """Check that the files which are rewritten where they lie can be, and have room to grow."""
        growth, free = Counter[int](), {}
        for path in self._written & self._in_place.keys():
            target, self._subject = self._in_place[path], path
            assert target.wanted
            if not target.content:
                continue
            with opened(self._disk, self._incoming.get(path, target.source)) as file:
                status, room = os.fstat(file), os.fstatvfs(file)
                for _ in self._differing_chunks(contents, target, file):
                    pass  # Reading a chunk checks it.
            hashes = contents.hashes(target.content)[: -(-target.wanted.size // chunks.CHUNK_BYTES)]
            size = min(
                target.wanted.size, (len(hashes) - hashes.count(chunks.HOLE)) * chunks.CHUNK_BYTES
            )
            growth[status.st_dev] += max(0, size - status.st_blocks * 512)
            free[status.st_dev] = room.f_bavail * room.f_frsize
            if growth[status.st_dev] and growth[status.st_dev] + _SPARE_BYTES > free[status.st_dev]:
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    def _differing_chunks(
        self, contents: "Contents", target: Target, file: int
    ) -> Iterator[tuple[int, bytes]]:
        """Yield the offset and the wanted bytes of each chunk in which the open file differs."""
        assert target.wanted
        size, present_size = target.wanted.size, os.fstat(file).st_size
        pending = self._segment.pending.get(target.reuses or "") or self._segment.pending.get(
            target.path
        )
        before = pending and pending.entry.before
        if (
            before
            and before.is_large
            and before.inode == os.fstat(file).st_ino
            and contents.has(before.digest)
        ):
            present = iter(contents.hashes(before.digest))
        else:
            present = (chunk_hash for chunk_hash, _ in chunks.read_chunks(file, present_size))
        starts = range(0, size, chunks.CHUNK_BYTES)
        for start, chunk_hash in zip(starts, contents.hashes(target.content), strict=False):
            is_new_hole = chunk_hash == chunks.HOLE and start >= present_size
            if next(present, None) != chunk_hash and not is_new_hole:
                yield start, contents.chunk(chunk_hash)[: size - start]

    # Committing

    def _verify(self, contents: "Contents") -> None:
        expected = {each.source: each.present for each in self.plan.targets if each.present}
        for path, name, folder in self._disk.in_folders(expected):
            status, version, self._subject = status_at(name, folder), expected[path], path
            is_same = status and (status.st_mode, status.st_ino) == (version.mode, version.inode)
            if not (status and is_same) or (
                is_file(version) and (status.st_size, status.st_mtime_ns) != version.stamp[1:]
            ):
                raise OSError(errno.EAGAIN, "it has changed meanwhile")
        for path in self._written & self._in_place.keys():
            target, self._subject = self._in_place[path], path
            if target.content:
                contents.hashes(target.content)
                self._lock_if_shared(target)

    def _lock_if_shared(self, target: Target) -> None:
        """Lock an SQLite database that a connection still has open, until the commit is over."""
        if target.reuses:
            with ExitStack() as stack:
                file = stack.enter_context(opened(self._disk, target.reuses, os.O_RDWR))
                if databases.is_sqlite(file) and has_other_descriptor(file) is not False:
                    try:
                        databases.lock_sqlite(file)
                    except OSError:
                        raise OSError(errno.EBUSY, "a connection is in a transaction") from None
                    status = os.fstat(file)
                    if (status.st_size, status.st_mtime_ns) != self._version_at(
                        target.reuses
                    ).stamp[1:]:
                        raise OSError(errno.EAGAIN, "it has changed meanwhile")
                    self._locked[status.st_ino] = file
                    self._locks.enter_context(stack.pop_all())

    def _swap(self) -> None:
        """Remove, rename and put in place. A failure rolls all of that back."""
        try:
            waiting = self._clear()
            for target in sorted(self.plan.targets, key=lambda each: each.path.split("/")):
                if target.wanted:
                    self._subject = target.path
                    self._put(target, waiting.get(target.source) if target.is_renamed else None)
            if failure := self._segment.journal.failure:
                raise OSError(errno.ENOSPC, failure)
        except OSError as error:
            if not self._drafts.roll_back():
                raise self._stop_part_way(error) from error
            raise

    def _clear(self) -> dict[str, str]:
        """Take away what goes, from the deepest. Returns where each renamed folder waits."""
        waiting = {}
        for target in sorted(
            self.plan.targets, key=lambda each: each.source.split("/"), reverse=True
        ):
            source = self._subject = target.source
            if target.is_renamed:
                waiting[source] = self._drafts.waiting_place(source)
                self._move_folder(target, source, waiting[source])
            elif target.present and _is_unstable(target):
                for name in set(CACHES).intersection(self._disk.names_in(source)):
                    self._drafts.set_aside(f"{source}/{name}")
                self._drafts.remove_folder(source, target.present)
            elif (
                target.present
                and not is_folder(target.present)
                and (target.wanted is None or is_folder(target.wanted))
            ):
                self._drafts.set_aside(source)
        return waiting

    def _put(self, target: Target, waiting: str | None) -> None:
        path = target.path
        if target.present and not (waiting or path in self._incoming or is_folder(target.wanted)):
            return
        status = self._make_way(path, target)
        if waiting:
            self._move_folder(target, waiting, path)
            self._start_entry(path, target)  # For the folder's mode and attributes.
        elif is_folder(target.wanted):
            if not (status and stat.S_ISDIR(status.st_mode)):
                self._drafts.make_folder(path)
        elif status is None:
            self._drafts.rename(self._incoming[path], path)
        elif target.present:
            self._drafts.replace(self._incoming[path], path)
        else:
            raise OSError(errno.EEXIST, "something has taken its place meanwhile")

    def _make_way(self, path: str, target: Target) -> os.stat_result | None:
        """Make the folders above `path`, start its entry, and return what is there now."""
        try:
            if not (target.is_renamed and path == target.path):
                return self._start_entry(path, target)
            with self._disk.open_parent(path) as place:
                return status_at(name_of(path), place.folder)
        except FileNotFoundError:
            self._make_way(parent_of(path), target)
            self._drafts.make_folder(parent_of(path), 0o777)
            return self._make_way(path, target)

    def _start_entry(self, path: str, target: Target) -> os.stat_result | None:
        with self._disk.open_parent(path) as place:
            assert place.folder is not None
            status = status_at(name_of(path), place.folder)
            saved = calls.Target(path, place.folder, status, Intent.METADATA)
            self._segment.save(saved, _fields(target))
            return status

    def _move_folder(self, target: Target, old: str, new: str) -> None:
        move = self._segment.add(old, target.present, None, moved_to=new, **_fields(target))
        self._drafts.rename(old, new)
        self._segment.finish_move(move, has_happened=True)

    def _finish(self, index: "Index", contents: "Contents") -> None:
        """Write the files that change where they lie, and give everything its mode and time."""
        targets = [each for each in self.plan.targets if each.wanted]
        exact: dict[str, str] = {}
        try:
            done = set[int]()
            # In their old order, so that a product still looks newer than its source.
            by_time = sorted(targets, key=lambda each: each.wanted.modified if each.wanted else 0)
            now = time.time_ns()
            for number, target in enumerate(each for each in by_time if is_file(each.wanted)):
                self._subject = target.path
                if self._finish_file(contents, target, now + number, done):
                    exact[target.path] = target.wanted.digest if target.wanted else ""
            for target in sorted(targets, key=lambda each: each.path, reverse=True):
                if target.wanted and is_folder(target.wanted):
                    self._subject = target.path
                    with opened(self._disk, target.path, os.O_DIRECTORY) as folder:
                        apply_metadata(folder, target.wanted)
        except OSError as error:
            raise self._stop_part_way(error) from error
        self._drafts.clean_up()
        for kept in self._revived:
            os.unlink(kept)
        self._record(index, exact)

    def _finish_file(self, contents: "Contents", target: Target, now: int, done: set[int]) -> bool:
        """Returns whether the file has been given just the wanted contents."""
        wanted, is_written = target.wanted, target.path in self._written
        assert wanted
        is_rewritten = is_written and target.path in self._in_place
        with opened(self._disk, target.path, os.O_RDWR if is_rewritten else os.O_RDONLY) as file:
            status = os.fstat(file)
            if status.st_ino in done:
                return False
            done.add(status.st_ino)
            is_shared = status.st_ino in self._locked
            if is_rewritten:
                with databases.advancing_counters(file) if is_shared else ExitStack():
                    differing = (
                        self._differing_chunks(contents, target, file) if target.content else ()
                    )
                    for start, chunk in differing:
                        chunks.write_at(file, chunk, start)
                    os.ftruncate(file, wanted.size)
            apply_metadata(file, wanted)
            if is_written:
                # What was built from the newer version must not pass for up to date. But a
                # checkpoint knows its open files by their time, as the history does large logs.
                keeps_time = not wanted.digest or (
                    target.path in self._own.ever_open and not is_shared
                )
                modified = now if target.is_superseded and not keeps_time else wanted.modified
                with suppress(PermissionError):  # Only its owner may.
                    os.utime(file, ns=(status.st_atime_ns, modified))
        return is_written and not is_shared

    def _record(self, index: "Index | None", exact: dict[str, str]) -> None:
        """End the journal with the versions that the paths have now."""
        ends = []
        for path, version in self._disk.look(list(self._segment.pending)).items():
            if index and version and version.is_large and exact.get(path):
                index.note_stamp(version := version._replace(digest=exact[path]))
            ends.append((path, version, None))
        self._segment.settle(ends)
        self._segment.close()
        self._is_open = False

    def _stop_part_way(self, error: OSError) -> RecoilError:
        self._drafts.clean_up()
        self._record(None, {})
        return RecoilError(
            ErrorCode.FILE_ERROR,
            f"Putting files back stopped part-way, at {self._subject}: {error.strerror}.",
            "Nothing is lost: mend that, and try again to finish.",
        )

    @contextmanager
    def _refusing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            self.discard()
            is_full = error.errno in (errno.ENOSPC, errno.EDQUOT)
            raise RecoilError(
                ErrorCode.FILE_ERROR,
                f"Nothing was changed, since {self._subject} cannot be put back: {error.strerror}.",
                "Free some space on the disk, then try again."
                if is_full
                else "Mend that, and try again.",
            ) from error
        except BaseException:
            self.discard()
            raise


def _is_unstable(target: Target) -> bool:
    """Whether the target is a folder that is renamed or removed."""
    return is_folder(target.present) and (target.is_renamed or not is_folder(target.wanted))


def _fields(target: Target) -> dict[str, object]:
    fields: dict[str, object] = {"restores": target.restores}
    return fields | {"is_temporary": True} if target.is_temporary else fields
