"""Putting a file's contents out of harm's way, in the moment before a call changes the file."""

import os
import time
from contextlib import suppress

from recoil.errors import RecoilError
from recoil.file_undo import chunks
from recoil.file_undo.databases import is_sqlite
from recoil.file_undo.disk import Disk, FileSystem, file_system_of, has_writer
from recoil.file_undo.store.folder import HistoryFolder, Room
from recoil.file_undo.store.journal import WHOLE_FILE, Copy
from recoil.file_undo.versions import Version

_CLOCK_GRAIN_SECONDS = 0.01
_MEASURE_SECONDS = 0.2
# A way back may fill the disk up to this, since it gives the room back or refuses.
_SPARE_BYTES = 1 << 20


class Copies:
    """The packs of one segment: one for all small files, and one for each large file.

    With `is_budgeted`, a copy is refused if the segment would exceed the history's budget.
    """

    def __init__(self, folder: HistoryFolder, disk: Disk, name: str, *, is_budgeted: bool) -> None:
        # The bytes that the copies take, and how many of those count against the budget.
        self.size = self._charged = 0
        self._folder, self._disk, self._name = folder, disk, name
        self._is_budgeted = is_budgeted
        self._count = 0
        self._small_files, self._small_length = -1, 0
        self._room = Room(0, 0, 0, 0)
        self._measured_at = self._size_then = 0.0

    def add_bytes(self, content: bytes, *, is_temporary: bool) -> Copy | None:
        """Append a small file's contents to the shared pack. None if there is no room."""
        if not self._reserve(len(content), is_temporary=is_temporary):
            return None
        name, start = f"{self._name}-0", self._small_length
        try:
            if self._small_files < 0:
                self._small_files = self._create(name)
            chunks.write_at(self._small_files, content, start)
        except OSError:
            return None
        self._small_length += len(content)
        return name, start

    def add_link(self, path: str, status: os.stat_result, *, is_temporary: bool) -> Copy | None:
        """Keep a file that is about to be removed, under a second name. None if that fails."""
        size = status.st_blocks * 512
        if not self._reserve(size, is_temporary=is_temporary, takes_space=False):
            return None
        name = self._next_name()
        # Not from the caller's own view of the folder: no link can be made across mounts.
        with suppress(OSError), self._disk.open_parent(path) as place:
            pack = self._folder.packs / name
            os.link(place.name, pack, src_dir_fd=place.folder, follow_symlinks=False)
            if pack.lstat().st_ino == status.st_ino:
                return name, WHOLE_FILE
            pack.unlink()
        self.size, self._charged = self.size - size, self._charged - size
        return None

    def add_file(
        self, file: int, version: Version, *, is_temporary: bool, is_baseline: bool
    ) -> Copy | None:
        """Copy a large file. None if there is no room."""
        size = min(version.size, os.fstat(file).st_blocks * 512)
        if not self._reserve(size, is_temporary=is_temporary, is_baseline=is_baseline):
            return None
        name = self._next_name()
        try:
            make_next_write_show(file, version)
            pack = self._create(name)
            try:
                chunks.copy_file(file, pack, version.size)
                os.utime(pack, ns=(version.modified, version.modified))
            finally:
                os.close(pack)
        except OSError:
            self.drop((name, WHOLE_FILE))
            return None
        return name, WHOLE_FILE

    def digest_of(self, copy: Copy, size: int) -> str:
        with open(self._folder.packs / copy[0], "rb") as file:
            return chunks.digest_of_file(file.fileno(), size)

    def drop(self, copy: Copy) -> None:
        if copy[1] == WHOLE_FILE:
            (self._folder.packs / copy[0]).unlink(missing_ok=True)

    def drop_all(self) -> None:
        for number in range(self._count + 1):
            with suppress(OSError):
                (self._folder.packs / f"{self._name}-{number}").unlink()

    def stored_digest(self, file: int, version: Version) -> str:
        """The digest of a large file if the history has these very contents already, or ""."""
        if not hides_writes(file):
            with suppress(RecoilError), self._folder.open() as (index, contents):
                digest = index.digest_of(version)
                return digest if contents.has(digest) else ""
        return ""

    def close(self) -> None:
        if self._small_files >= 0:
            os.close(self._small_files)
            self._small_files = -1

    def _reserve(
        self, size: int, *, is_temporary: bool, is_baseline: bool = False, takes_space: bool = True
    ) -> bool:
        if time.monotonic() > self._measured_at + _MEASURE_SECONDS or size > chunks.CHUNK_BYTES:
            try:
                self._room = self._folder.room()
            except OSError:
                return False
            self._measured_at, self._size_then = time.monotonic(), self.size
        room, used = self._room, self._folder.used
        free_after = room.free - (self.size - self._size_then) - size
        if not self._is_budgeted:
            fits = not takes_space or free_after > _SPARE_BYTES
        elif takes_space and free_after < (room.free + used - room.on_disk) / 2:
            fits = False
        elif is_temporary:
            fits = used + self._charged + size <= room.limit
        elif is_baseline:
            fits = size <= (room.on_disk if self._folder.budget.follows_disk else room.limit)
        else:
            fits = self._charged + size <= room.limit
        if fits:
            self.size += size
            self._charged += 0 if is_baseline else size
        return fits

    def _next_name(self) -> str:
        self._count += 1
        return f"{self._name}-{self._count}"

    def _create(self, name: str) -> int:
        return os.open(self._folder.packs / name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)


def hides_writes(file: int) -> bool:
    """Whether the file can change while its times stay. SQLite never writes through a mapping."""
    return file_system_of(file) is FileSystem.TMPFS and not is_sqlite(file)


def make_next_write_show(file: int, version: Version) -> None:
    """Make sure that the next write changes the file's time.

    The clock is coarse, and a write through a mapping sets the time only on a page that is clean.
    """
    if has_writer(file) is not False:
        os.fsync(file)
    time.sleep(max(0, _CLOCK_GRAIN_SECONDS - abs(time.time() - version.modified / 1e9)))
