"""Writing a record: each path's state just before it first changes, and once it has stopped."""

import json
import os
import shutil
import stat
import sys
import threading
import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

from recoil.base.paths import private_folder
from recoil.base.safe_files import SAFE_FLAGS, open_parent, open_regular
from recoil.file_undo.calls import Intent, Target
from recoil.file_undo.records import (
    FORMAT_VERSION,
    GROWN,
    INTACT,
    TICK_SECONDS,
    UNRECORDED,
    FileRecordLog,
    Header,
    PathEntry,
    is_still_in,
)
from recoil.file_undo.scope import Scope
from recoil.file_undo.states import (
    MAX_HASHED_BYTES,
    UNKNOWN,
    FileState,
    digest_of,
    in_folders,
    is_being_written,
    is_file,
    is_folder,
    look,
    same,
    state_of,
    status_at,
)
from recoil.file_undo.store import Store, new_id

if sys.platform != "win32":
    import fcntl

# Up to here, adding a file to the log is cheaper than a file of its own.
MAX_PACKED_BYTES = 64 << 10
# A call that shows no effect may be waiting for the processor, so it gets this many ticks.
_PATIENT_TICKS = 10
_CLOCK_GRAIN_SECONDS = 0.01
_FICLONE = 0x40049409
_LINE_BYTES = 400
_PACKED_LINE = '["before",{},[{},{},{},{},{},{},{},"{}"],{}]\n'
_quote = json.encoder.encode_basestring_ascii
_encode = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode


class Recording(FileRecordLog):
    """No failure to save is raised, since the change must go ahead: the entry has no content."""

    def __init__(self, store: Store, header: Header) -> None:
        super().__init__(store.log(new_id()), header, {})
        self.id = self.log.stem
        self.lock = threading.RLock()
        # The most that each path was open to, and the paths that may still be open for writing.
        self.intents: dict[str, Intent] = {}
        self.still_open: set[str] = set()
        # Why the log could not be written.
        self.failure: str | None = None
        self.not_kept = 0
        self.finished = threading.Event()
        self._store = store
        self._file = -1
        self._length = 0
        self._tick = 0
        self._unsettled: dict[str, int] = {}
        # Entries whose content is a file that is still in use, by its device and inode.
        self._borrowed: dict[tuple[int, int], PathEntry] = {}

    def start(self, *, until_quiet: bool = False) -> None:
        try:
            self._store.create()
            self._file = os.open(self.log, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
            fcntl.flock(self._file, fcntl.LOCK_EX)
        except OSError as error:
            self.failure = error.strerror
        self._append({"version": FORMAT_VERSION, **vars(self.header)})
        threading.Thread(target=self._keep_up, args=[until_quiet], daemon=True).start()

    def save_all(self, targets: Sequence[Target], scope: Scope) -> bool:
        """The operands of one call, not all out of scope. False if they need a new record."""
        with self.lock:
            if self.finished.is_set() or any(map(self._was_edited, targets)):
                return False
            if len(targets) > 1 or targets[0].intent is Intent.MOVE:
                self._save_operands(targets, scope)
                return True
            path, _, status, _ = targets[0]
            if status and path not in self.entries and scope.is_environment(path):
                self._save_environment(path, state_of(status))
            self.save(targets[0])
            return True

    def _save_environment(self, path: str, state: FileState) -> None:
        if is_folder(state):  # A symlink to one can come back.
            self.entries[path] = PathEntry(path, state, UNRECORDED)
            self._append(["before", path, state, UNRECORDED])

    def save_open(
        self, target: Target, earlier: tuple[FileState, Path] | None, spare: Path
    ) -> tuple[FileState, Path] | None:
        """Save a file that is already open. A large copy gets the name `spare` too, for reuse."""
        with self.lock:
            entry = self.save(target, earlier)
            self.still_open.add(target.path)
            if entry.before is None or not isinstance(entry.content, str) or entry.is_lazy:
                return None
            private_folder(spare.parent)
            os.link(self.copy_path(entry.content), spare)
            return entry.before, spare

    def _was_edited(self, target: Target) -> bool:
        """Has someone else changed it since it was noted? Then both old versions must be kept."""
        entry = self.entries.get(target.path)
        if entry is None or not entry.settled:
            return False
        return not same(look(_name(target.path), target.folder)[0], entry.after)

    def _save_operands(self, targets: Sequence[Target], scope: Scope) -> None:
        """A folder that is renamed takes all that is in it."""
        inside = [target for target in targets if is_recorded(target, scope)]
        # Nothing watches over a file that is moved out of sight.
        stays = len(inside) == len(targets) and scope.records(targets[0].path)
        for target in inside:
            leaves = target.intent is Intent.MOVE and not stays
            self.save(target._replace(intent=Intent.WRITE) if leaves else target)
        for source in targets:
            if source.intent is Intent.MOVE and (names := _descendants(source)):
                for target in inside:
                    paths = filter(scope.allows, (target.path + name for name in names))
                    self.save_paths(paths, Intent.METADATA if stays else Intent.WRITE)

    def save_paths(self, paths: Iterable[str], intent: Intent) -> None:
        for path, name, folder in in_folders(paths):
            with suppress(OSError):
                self.save(Target(path, folder or -1, status_at(name, folder), intent))

    def save(self, target: Target, copy: tuple[FileState, Path] | None = None) -> PathEntry:
        """`copy` is an earlier one of the same file, which serves if the file is unchanged."""
        path, _, status, intent = target
        entry = self.entries.get(path)
        if entry and entry.settled:
            entry.settled = False
            self._append(["again", path])
        if status and self._borrowed:
            self._secure(target, status)
        if entry is None:
            if (entry := self._save_small(target)) is None:
                self._keep(entry := PathEntry(path, status and state_of(status)), target, copy)
            self.entries[path] = entry
        elif intent is Intent.REMOVE and path in self.still_open and status:
            self.keep_inode(path, status)
        # Whatever has the name after a rename is another file.
        intent = Intent.REMOVE if intent is Intent.MOVE else intent
        self.intents[path] = max(intent, self.intents.get(path, intent))
        self._unsettled[path] = self._tick
        return entry

    def _save_small(self, target: Target) -> PathEntry | None:
        """The usual cases, by a short path since the caller waits: a new file, or a small one."""
        path, folder, status, intent = target
        if status is None:
            self._write(f'["before",{_quote(path)},null,null]\n'.encode())
            return PathEntry(path, None)
        size = status.st_size
        if intent is Intent.METADATA or size > MAX_PACKED_BYTES or not stat.S_ISREG(status.st_mode):
            return None
        try:
            file = os.open(_name(path), SAFE_FLAGS, dir_fd=folder)
            try:
                content = os.read(file, size + 1)
            finally:
                os.close(file)
        except OSError:
            return None
        if len(content) != size or not self._reserve(size):
            return None
        before = state_of(status, content)
        if not self._write(_PACKED_LINE.format(_quote(path), *before, size).encode() + content):
            return None
        return PathEntry(path, before, self._length - size)

    def _reserve(self, size: int) -> bool:
        return self._store.reserve(self.id, size + _LINE_BYTES, evict=not self.header.reverts)

    def keep_inode(self, path: str, status: os.stat_result) -> None:
        """A checkpoint can use its handle again only if this very file comes back."""
        with suppress(OSError):
            self._link(path, f"{status.st_ino}.inode")

    def _secure(self, target: Target, status: os.stat_result) -> None:
        """Make a real copy, if the file stands in for one and the call could spoil it."""
        key = status.st_dev, status.st_ino
        if (entry := self._borrowed.get(key)) is None or target.intent < Intent.APPEND:
            return
        is_harmless = {Intent.APPEND: entry.content == GROWN, Intent.REMOVE: not entry.is_lazy}
        if not is_harmless.get(target.intent):
            del self._borrowed[key]
            if is_still_in(entry, state_of(status)):
                intent = Intent.WRITE if target.intent is Intent.APPEND else target.intent
                self._keep(entry, target._replace(intent=intent), None)

    def finish(self, *, trim: bool = False) -> None:
        with self.lock:
            if self.finished.is_set():
                return
            self.finished.set()
            quiet = [path for path, e in self.entries.items() if e.settled and not e.changed]
            self._settle(list(self._unsettled))
            for path, name, folder in in_folders(quiet):
                # Probably not the cell's doing, so it is kept, but never reverted.
                if not same(look(name, folder)[0], self.entries[path].after):
                    self.entries[path].after = UNKNOWN
                    self._append(["after", {path: UNKNOWN}])
            unchanged = [entry for entry in self.entries.values() if not entry.changed]
            for entry in unchanged:
                self._drop_copy(entry)
            if len(unchanged) == len(self.entries):
                self._store.remove(self.id)
            elif trim:
                self._store.trim()
            if self._file >= 0:
                os.close(self._file)

    def _keep_up(self, until_quiet: bool) -> None:
        """Note each path's end soon, so that a later edit by someone else shows as theirs."""
        while not self.finished.wait(TICK_SECONDS):
            if self._unsettled:
                with suppress(OSError):
                    os.utime(self.log)
            if not self.lock.acquire(blocking=False):
                continue
            try:
                if not self.finished.is_set():
                    self._tick += 1
                    self._settle(
                        [p for p, tick in self._unsettled.items() if tick < self._tick - 1]
                    )
                    # A revert must keep both what it reads and what it has displaced.
                    if not self.header.reverts and not self._store.trim():
                        shutil.rmtree(self.copy_path(""), ignore_errors=True)
                    if until_quiet and not self._unsettled:
                        self.finish()
            finally:
                self.lock.release()

    def _settle(self, paths: list[str]) -> None:
        states, final = {}, self.finished.is_set()
        for path, name, folder in in_folders(paths):
            entry = self.entries[path]
            was_opened = self.intents[path] is not Intent.METADATA
            read = was_opened and (final or path not in self.still_open)
            entry.after, written = look(name, folder, read=read)
            if written or (written is None and was_opened):
                self.still_open.add(path)
            else:
                self.still_open.discard(path)
            if not final:
                is_recent = self._tick - self._unsettled[path] < _PATIENT_TICKS
                if (
                    path in self.still_open
                    or was_opened != read
                    or (is_recent and not entry.changed)
                ):
                    continue
            states[path], entry.settled = entry.after, True
            entry.appended = _has_only_grown(entry, self.intents[path], name, folder)
            del self._unsettled[path]
        if states:
            self._append(["after", states, *(p for p in states if self.entries[p].appended)])

    def _keep(self, entry: PathEntry, target: Target, copy: tuple[FileState, Path] | None) -> None:
        """Put the entry's old contents, which are now at `target`, out of harm's way."""
        packed = None
        self._drop_copy(entry)
        entry.content = None
        with suppress(OSError):
            if is_file(entry.before):
                packed = self._keep_file(entry, target, copy)
            elif entry.before and stat.S_ISLNK(entry.before.mode):
                link = os.readlink(_name(target.path), dir_fd=target.folder)
                entry.before = entry.before._replace(digest=link)
        content = entry.content if packed is None else len(packed)
        if not self._append(["before", entry.path, entry.before, content], packed or b""):
            self._drop_copy(entry)
            entry.content = None
        elif packed is not None:
            entry.content = self._length - len(packed)
        if entry.content is None and is_file(entry.before):
            self.not_kept += 1
        if entry.settled:
            self._append(["after", {entry.path: entry.after}])

    def _keep_file(
        self, entry: PathEntry, target: Target, copy: tuple[FileState, Path] | None
    ) -> bytes | None:
        """Sets the entry's content, or returns it if it goes in the log."""
        assert entry.before is not None and target.status is not None
        size, intent = entry.before.size, target.intent
        if intent is Intent.METADATA or (intent < Intent.REMOVE and size > MAX_PACKED_BYTES):
            entry.content = GROWN if intent is Intent.APPEND else INTACT
            self._borrowed[target.status.st_dev, entry.before.inode] = entry
            return None
        if copy and copy[0]._replace(digest="") != entry.before:
            copy = None
        if not self._reserve(0 if copy else size):
            return None
        file = os.open(_name(target.path), SAFE_FLAGS, dir_fd=target.folder)
        try:
            status = os.fstat(file)
            if status.st_ino != entry.before.inode or status.st_size < size:
                return None
            content = os.read(file, size) if size <= MAX_HASHED_BYTES else None
            entry.before = entry.before._replace(digest=digest_of(content))
            if size <= MAX_PACKED_BYTES:
                return content
            self._keep_large(entry, target, file, copy)
        finally:
            os.close(file)
        return None

    def _keep_large(
        self, entry: PathEntry, target: Target, file: int, copy: tuple[FileState, Path] | None
    ) -> None:
        assert entry.before is not None and target.status is not None
        name, before = new_id(), entry.before
        kept = private_folder(self.copy_path("")) / name
        is_sole = target.status.st_nlink == 1 and target.status.st_size == before.size
        with suppress(OSError):
            if copy and copy[0] == before:
                os.link(copy[1], kept)
            elif target.intent is Intent.REMOVE and is_sole and is_being_written(file) is False:
                self._link(target.path, name)
                # The removal may fail.
                self._borrowed[target.status.st_dev, before.inode] = entry
        try:
            if not kept.exists():
                if is_being_written(file) is not False:
                    _make_next_write_show(file, before)
                with open(file, "rb", closefd=False) as source, open(kept, "xb") as output:
                    copy_start(source, output, before.size)
                os.utime(kept, ns=(before.modified, before.modified))
        except OSError:
            kept.unlink(missing_ok=True)
            raise
        entry.content = name

    def _link(self, path: str, name: str) -> None:
        # Not from the caller's own view of the folder: no link can be made across mounts.
        with open_parent(Path(path)) as place:
            kept = private_folder(self.copy_path("")) / name
            os.link(place.name, kept, src_dir_fd=place.folder, follow_symlinks=False)

    def _drop_copy(self, entry: PathEntry) -> None:
        if entry.before and isinstance(entry.content, str) and not entry.is_lazy:
            self._store.remove_copy(self.copy_path(entry.content))

    def _append(self, line: object, content: bytes = b"") -> bool:
        return self._write((_encode(line) + "\n").encode() + content)

    def _write(self, data: bytes) -> bool:
        if self.failure is None:
            self._length += len(data)
            try:
                while data:
                    data = data[os.write(self._file, data) :]
            except OSError as error:
                self.failure = error.strerror
        return self.failure is None


def is_recorded(target: Target, scope: Scope) -> bool:
    return scope.records(target.path) or bool(target.status and scope.is_environment(target.path))


def is_quick(target: Target) -> bool:
    """Would saving it copy little, and walk through no folder?"""
    status = target.status
    moves_folder = status and target.intent is Intent.MOVE and stat.S_ISDIR(status.st_mode)
    return not (moves_folder or (status and status.st_size > MAX_HASHED_BYTES))


def copy_start(source: BinaryIO, output: BinaryIO, size: int) -> None:
    """Make `output` the first `size` bytes of `source`, sharing blocks where the disk can."""
    with suppress(OSError):
        if not output.seek(0, os.SEEK_END):
            fcntl.ioctl(output, _FICLONE, source.fileno())
            output.truncate(size)
            return
    source.seek(0)
    output.seek(0)
    shutil.copyfileobj(source, output, 1 << 20)
    output.truncate(size)


def _has_only_grown(entry: PathEntry, intent: Intent, name: str, folder: int | None) -> bool:
    before, after = entry.before, entry.after
    if intent is Intent.APPEND:  # Its folder may have been renamed, and made anew.
        return not (before and after) or before.inode == after.inode
    if intent is Intent.UPDATE and before and after and before.digest and after.size > before.size:
        with suppress(OSError), open(open_regular(name, folder=folder), "rb") as file:
            return digest_of(file.read(before.size)) == before.digest
    return False


def _make_next_write_show(file: int, state: FileState) -> None:
    """A write through a map sets the time only on a clean page, and by a coarse clock."""
    os.fsync(file)
    time.sleep(max(0, _CLOCK_GRAIN_SECONDS - abs(time.time() - state.modified / 1e9)))


def _descendants(target: Target) -> list[str]:
    """What follows a folder's path in the path of each thing under it."""
    if target.status is None or not stat.S_ISDIR(target.status.st_mode):
        return []
    top = _name(target.path)
    return [
        f"{parent[len(top) :]}/{name}"
        for parent, folders, files, _ in os.fwalk(top, dir_fd=target.folder)
        for name in (*folders, *files)
    ]


def _name(path: str) -> str:
    return path.rpartition("/")[2]
