"""Putting paths back. Each step is recorded before it is taken, so it can be taken back in turn."""

import errno
import os
import re
import shutil
import stat
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from recoil.base.atomic import copy_extended_attributes
from recoil.base.safe_files import SAFE_FLAGS, OpenParent, open_parent, open_regular
from recoil.file_undo.calls import Intent, Target
from recoil.file_undo.recording import Recording, copy_start
from recoil.file_undo.records import FileRecordLog, PathEntry
from recoil.file_undo.scope import CACHES, Scope
from recoil.file_undo.states import FileState, in_folders, is_file, is_folder, look, same, status_at

# Always the same name, so that the next revert clears up after one that was killed.
_DRAFT = ".recoil-revert.tmp"
# What goes back together or not at all: a repository, or a database with its journals.
_WHOLE = re.compile(r"(.*?/\.git)(?:/.*)?|(.*?)(?:-wal|-shm|-journal|\.wal)?", re.DOTALL)
_JOURNALS = ("-wal", "-journal", ".wal")


class Revert:
    """With `for_undo`, whoever has the files open is about to give way to a checkpoint."""

    def __init__(self, recording: Recording, scope: Scope, *, for_undo: bool) -> None:
        # Each path that stays: why (a keyword, or the system's words), and any copy's record.
        self.left: dict[str, tuple[str, str]] = {}
        self._recording = recording
        self._scope = scope
        self._for_undo = for_undo
        self._wanted_inodes: set[int] = set()

    def take_back(self, records: Sequence[FileRecordLog], wanted: Callable[[str], bool]) -> None:
        """One after another, from the newest."""
        for number, record in reversed(list(enumerate(records))):
            if self._for_undo and record.header.reverts:
                earlier = (entry for each in records[:number] for entry in each.entries.values())
                self._wanted_inodes = {entry.before.inode for entry in earlier if entry.before}
            self._take_back(record, wanted)

    def _take_back(self, record: FileRecordLog, wanted: Callable[[str], bool]) -> None:
        self._record, self._moves = record, record.moves()
        plan = self._plan(wanted)
        self._moves = {old: new for old, new in self._moves.items() if {old, new} <= plan.keys()}
        # The renamed files that have yet to go home. One that is in the way is held open.
        self._away: dict[str, BinaryIO | None] = dict.fromkeys(self._moves.values())
        entries = [plan[path] for path in sorted(plan)]
        folders = [entry for entry in entries if is_folder(entry.before)]
        others = [entry for entry in entries if entry.before and not is_folder(entry.before)]
        others.sort(key=lambda entry: entry.path not in self._moves)
        extra = [e for e in reversed(entries) if e.after and not _is_replaced(e)]
        doomed = tuple(f"{entry.path}/" for entry in others if is_folder(entry.after))
        in_the_way = [e for e in extra if e.path not in self._away or e.path.startswith(doomed)]
        with ExitStack() as self._held:
            for step, chosen in (
                (self._remove, in_the_way),
                (self._make_folder, folders),
                (self._restore, others),
                (self._remove, [e for e in extra if is_folder(e.after) and not e.before]),
                (self._close_folder, folders[::-1]),
            ):
                for entry in chosen:
                    self._attempt(step, entry)

    def _plan(self, wanted: Callable[[str], bool]) -> dict[str, PathEntry]:
        entries, moves = self._record.entries, self._moves
        ties: dict[str, list[str]] = {}
        for path in entries:
            ties.setdefault(_whole(path), []).append(path)
        partners = moves | {new: old for old, new in moves.items()}
        chosen = _with_ties(filter(wanted, entries), ties, partners)
        plan, obstacles = {}, {}
        for path, name, folder in in_folders(chosen):
            entry, (present, is_open) = entries[path], look(name, folder)
            is_due = same(present, entry.after) or (path.endswith("-shm") and bool(present))
            if not is_due and same(present, entry.before):
                continue
            if obstacle := self._obstacle(entry, is_open) if is_due else "edited":
                obstacles[path] = obstacle
            elif entry.changed and not self._is_git_object(entry):
                plan[path] = entry
        # A copy can come back whatever became of the file under its new name.
        partners = {a: b for a, b in partners.items() if a in moves or entries[b].is_lazy}
        for path in _with_ties(iter(obstacles), ties, partners):
            if plan.pop(path, None) or (path in obstacles and entries[path].changed):
                copy = self._record.log.stem if self._record.has_copy(entries[path]) else ""
                self.left.setdefault(path, (obstacles.get(path, "tied"), copy))
        return plan

    def _obstacle(self, entry: PathEntry, is_open: bool | None) -> str | None:
        if not self._scope.allows(entry.path):
            return "forbidden"
        if not entry.changed:
            return None
        if not entry.settled:
            return "busy"
        if not self._record.can_restore(entry, self._moves):
            return "not_kept"
        is_journal = entry.path.endswith(_JOURNALS)
        if is_journal and is_open and entry.before is None and not self._for_undo:
            return "open"  # Its database would get the changes back from it.
        for journal in (entry.path + suffix for suffix in _JOURNALS):
            if journal not in self._record.entries and is_file(entry.after):
                with suppress(OSError):
                    if os.lstat(journal).st_size:
                        return "edited"
        return None

    def _is_git_object(self, entry: PathEntry) -> bool:
        """Anyone's later commit may refer to a new object, and a spare one does no harm."""
        repository, found, _ = entry.path.partition("/.git/objects/")
        top = self._record.entries.get(f"{repository}/.git")
        return bool(found) and entry.before is None and not (top and top.before is None)

    def _attempt(self, step: Callable[[PathEntry, OpenParent], None], entry: PathEntry) -> None:
        try:
            making = step != self._remove
            with open_parent(Path(entry.path), create_parents=making) as place:
                step(entry, place)
        except OSError as error:
            if making or error.errno not in (errno.ENOENT, errno.ENOTDIR):
                reason = "not_empty" if error.errno == errno.ENOTEMPTY else str(error.strerror)
                self.left[entry.path] = reason, ""
        else:
            if self.left.get(entry.path) == ("not_empty", ""):
                del self.left[entry.path]

    def _displace(self, path: str, place: OpenParent, intent: Intent) -> os.stat_result | None:
        """Record what is there now. OSError if it could not be brought back."""
        assert place.folder is not None
        recording, status = self._recording, status_at(str(place.name), place.folder)
        if status and path in self._away and intent >= Intent.REMOVE and not self._away[path]:
            self._away[path] = self._held.enter_context(open(place.open(os.O_RDONLY), "rb"))  # noqa: SIM115
        if status and intent is Intent.REMOVE and status.st_ino in self._wanted_inodes:
            recording.keep_inode(path, status)
        with recording.lock:
            not_kept = recording.not_kept
            saved = recording.save(Target(path, place.folder, status, intent))
        is_lost = recording.not_kept > not_kept or (is_file(saved.before) and saved.content is None)
        if is_lost or recording.failure:
            raise OSError(errno.ENOSPC, "no_room")
        return status

    def _remove(self, entry: PathEntry, place: OpenParent) -> None:
        status = self._displace(entry.path, place, Intent.REMOVE)
        if status and stat.S_ISDIR(status.st_mode):
            with place.entries() as found:
                names = {each.name for each in found}
            if names and names <= set(CACHES):
                with _opened(place) as folder:
                    for name in names:
                        shutil.rmtree(name, ignore_errors=True, dir_fd=folder)
            os.rmdir(place.name, dir_fd=place.folder)
        elif status and not is_folder(entry.after):
            os.unlink(place.name, dir_fd=place.folder)

    def _make_folder(self, entry: PathEntry, place: OpenParent) -> None:
        assert entry.before is not None
        if entry.path in self._away:
            self._remove(entry, place)
        if not self._displace(entry.path, place, Intent.METADATA):
            os.mkdir(place.name, 0o700, dir_fd=place.folder)
        with _opened(place, os.O_DIRECTORY) as folder:
            _describe(folder, entry.before._replace(mode=entry.before.mode | stat.S_IRWXU))

    def _close_folder(self, entry: PathEntry, place: OpenParent) -> None:
        assert entry.before is not None
        with _opened(place, os.O_DIRECTORY) as folder:
            _describe(folder, entry.before)

    def _restore(self, entry: PathEntry, place: OpenParent) -> None:
        before, moved = entry.before, self._moves.get(entry.path)
        assert before is not None
        if moved and (source := self._away[moved]):
            self._write(entry, place, source)
        elif moved or entry.is_lazy:
            if moved:
                self._move_back(moved, entry.path, place)
            self._cut_back(entry.path, place, before)
        elif stat.S_ISLNK(before.mode):
            with self._draft(entry.path, place):
                os.symlink(before.digest, _DRAFT, dir_fd=place.folder)
        else:
            with self._record.open_copy(entry) as source:
                self._write(entry, place, source)

    def _move_back(self, moved: str, path: str, place: OpenParent) -> None:
        with open_parent(Path(moved)) as origin:
            self._displace(moved, origin, Intent.METADATA)
            self._displace(path, place, Intent.REMOVE)
            os.rename(origin.name, place.name, src_dir_fd=origin.folder, dst_dir_fd=place.folder)
        del self._away[moved]

    def _cut_back(self, path: str, place: OpenParent, before: FileState) -> None:
        status = self._displace(path, place, Intent.METADATA)
        has_grown = status is not None and status.st_size > before.size
        if has_grown:
            self._displace(path, place, Intent.WRITE)
        with _opened(place, os.O_WRONLY if has_grown else os.O_RDONLY) as file:
            if has_grown:
                os.ftruncate(file, before.size)
            _describe(file, before)

    def _write(self, entry: PathEntry, place: OpenParent, source: BinaryIO) -> None:
        assert entry.before is not None
        before, status = entry.before, status_at(str(place.name), place.folder)
        if status and status.st_ino == before.inode and stat.S_ISREG(status.st_mode):
            is_open = look(str(place.name), place.folder, read=False)[1] is not False
            # Other names and open handles must see the old contents too.
            if is_open or self._for_undo or status.st_nlink > 1:
                self._displace(entry.path, place, Intent.WRITE)
                with _opened(place, os.O_WRONLY) as file:
                    _fill(file, source, before)
                return
        with self._draft(entry.path, place):
            for record in (self._record, self._recording):
                with suppress(OSError):
                    original = record.copy_path(f"{before.inode}.inode")
                    if original.stat().st_nlink == 1:
                        os.rename(original, _DRAFT, dst_dir_fd=place.folder)
            file = open_regular(_DRAFT, os.O_WRONLY | os.O_CREAT, 0o600, folder=place.folder)
            try:
                copy_extended_attributes(file, place.name, place.folder)
                _fill(file, source, before)
            finally:
                os.close(file)

    @contextmanager
    def _draft(self, path: str, place: OpenParent) -> Iterator[None]:
        """What the block makes under the draft's name takes the place of `path`."""
        with suppress(FileNotFoundError):
            os.unlink(_DRAFT, dir_fd=place.folder)
        try:
            yield
            self._displace(path, place, Intent.REMOVE)
            os.rename(_DRAFT, place.name, src_dir_fd=place.folder, dst_dir_fd=place.folder)
        finally:
            with suppress(OSError):
                os.unlink(_DRAFT, dir_fd=place.folder)


def _is_replaced(entry: PathEntry) -> bool:
    """Can the old thing take the new one's place without that being removed first?"""
    return entry.before is not None and is_folder(entry.before) == is_folder(entry.after)


def _whole(path: str) -> str:
    match = _WHOLE.fullmatch(path)
    assert match
    return match[1] or match[2]


def _with_ties(
    paths: Iterator[str], ties: dict[str, list[str]], partners: dict[str, str]
) -> list[str]:
    found, ties = list(paths), dict(ties)
    seen = set(found)
    for path in found:
        for other in (*ties.pop(_whole(path), ()), partners.get(path, path)):
            if other not in seen:
                seen.add(other)
                found.append(other)
    return found


@contextmanager
def _opened(place: OpenParent, flags: int = os.O_RDONLY) -> Iterator[int]:
    try:
        file = os.open(place.name, flags | SAFE_FLAGS, dir_fd=place.folder)
    except PermissionError:
        # The mode that is being taken back may shut its own owner out.
        with suppress(ValueError, NotImplementedError):
            os.chmod(place.name, stat.S_IRWXU, dir_fd=place.folder, follow_symlinks=False)
        file = os.open(place.name, flags | SAFE_FLAGS, dir_fd=place.folder)
    try:
        yield file
    finally:
        os.close(file)


def _fill(file: int, source: BinaryIO, state: FileState) -> None:
    with open(file, "wb", closefd=False) as output:
        copy_start(source, output, state.size)
    _describe(file, state)


def _describe(file: int, state: FileState) -> None:
    """Give an open file the owner, mode and time of `state`."""
    status, mode = os.fstat(file), stat.S_IMODE(state.mode)
    try:
        if (status.st_uid, status.st_gid) != (state.user, state.group):
            os.fchown(file, state.user, state.group)
    except OSError:
        mode &= ~(stat.S_ISUID | stat.S_ISGID)
    if stat.S_IMODE(os.fstat(file).st_mode) != mode:
        os.fchmod(file, mode)
    if is_file(state):
        with suppress(PermissionError):  # Only its owner may.
            os.utime(file, ns=(status.st_atime_ns, state.modified))
