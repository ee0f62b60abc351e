"""Reading the present version of paths, without following a symlink that code may have planted."""

import ctypes
import os
import signal
import stat
import sys
import unicodedata
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from enum import Enum
from itertools import groupby
from pathlib import Path

from recoil.base.safe_files import OpenParent, open_parent, require_regular
from recoil.file_undo.descriptors import close_file, open_to_read
from recoil.file_undo.versions import MAX_SMALL_BYTES, UNKNOWN, Version, version_of

if sys.platform != "win32":
    import fcntl


class FileSystem(Enum):
    """The file systems that hide a change in some way, by their number in `statfs`."""

    # A write through a mapping leaves the file's times as they were.
    TMPFS = 0x01021994
    # A lease does not see a mapping whose descriptor has been closed.
    OVERLAY = 0x794C7630
    OTHER = 0


class Disk:
    """The files that absolute paths name: below the descriptor `root`, or else the user's own."""

    def __init__(self, project: Path, root: int | None = None) -> None:
        self.project = project
        self.root = root
        # Each is called before a path changes, with the path and whether it is being renamed away.
        self.before_change: tuple[Callable[[str, bool], None], ...] = ()
        self._ignores_case: bool | None = None

    def announce_change(self, path: str, *, is_move: bool) -> None:
        for listener in self.before_change:
            listener(path, is_move)

    def open_parent(self, path: str) -> AbstractContextManager[OpenParent]:
        return open_parent(path, root=self.root)

    @contextmanager
    def open_file(self, path: str) -> Iterator[int]:
        """Open a regular file for reading. Anything else raises OSError."""
        with self.open_parent(path) as place:
            require_regular(os.lstat(place.name, dir_fd=place.folder))
            file = open_to_read(place.name, place.folder)
        try:
            require_regular(os.fstat(file))
            yield file
        finally:
            close_file(file)

    def names_in(self, folder: str) -> list[str]:
        with self.open_parent(folder) as place, place.entries() as entries:
            return [entry.name for entry in entries]

    def in_folders(self, paths: Iterable[str]) -> Iterator[tuple[str, str, int | None]]:
        """Yield each path with its last name and its open folder.

        The folder is None if no real folders lead to the path, or the disk spells it otherwise.
        """
        spelling = Spelling(self) if self.ignores_case else None
        for parent, siblings in groupby(paths, parent_of):
            with ExitStack() as stack:
                folder = None
                with suppress(OSError):
                    folder = stack.enter_context(self.open_parent(f"{parent}/.")).folder
                for path in siblings:
                    is_misspelled = spelling and spelling.real(path) != path
                    yield path, name_of(path), None if is_misspelled else folder

    def look(self, paths: Iterable[str]) -> dict[str, Version | None]:
        return {path: look(name, folder) for path, name, folder in self.in_folders(paths)}

    @property
    def ignores_case(self) -> bool:
        """Whether the project's disk takes `Data` and `data` for one name, as a Mac's does."""
        if self._ignores_case is None:
            with suppress(OSError):
                names = set(self.names_in(str(self.project)))
                if other := next((n.swapcase() for n in names if n.swapcase() not in names), None):
                    with self.open_parent(f"{self.project}/{other}") as place:
                        self._ignores_case = status_at(other, place.folder) is not None
        return bool(self._ignores_case)


class Spelling:
    """The names that paths really have, on a disk that ignores case. It lists each folder once."""

    def __init__(self, disk: Disk) -> None:
        self._disk = disk
        self._listings: dict[str, dict[str, str]] = {}

    def real(self, path: str) -> str:
        """`path` as the disk spells it, as far as it exists."""
        real = ""
        for name in path.split("/")[1:]:
            real = f"{real}/{self._listing(real).get(_folded(name), name)}"
        return real

    def note_made(self, path: str) -> None:
        parent, _, name = path.rpartition("/")
        self._listing(parent)[_folded(name)] = name
        if self._listings.pop(path, None) is not None:
            self._listings.clear()  # A folder was renamed onto the path, with all that it holds.

    def _listing(self, folder: str) -> dict[str, str]:
        if folder not in self._listings:
            self._listings[folder] = {}
            with suppress(OSError):
                names = self._disk.names_in(folder) if folder else os.listdir("/")
                self._listings[folder] = {_folded(name): name for name in names}
        return self._listings[folder]


def _folded(name: str) -> str:
    return unicodedata.normalize("NFD", name).casefold()


def name_of(path: str) -> str:
    return path.rpartition("/")[2]


def parent_of(path: str) -> str:
    return path.rpartition("/")[0]


def status_at(name: str, folder: int | None) -> os.stat_result | None:
    try:
        return None if folder is None else os.lstat(name, dir_fd=folder)
    except (FileNotFoundError, NotADirectoryError):
        return None


def look(name: str, folder: int | None) -> Version | None:
    """The version of a name in an open folder. A small file's version has its digest."""
    return inspect(name, folder)[0]


def inspect(
    name: str, folder: int | None, *, with_lease: bool = False
) -> tuple[Version | None, bytes | None, bool | None]:
    """The version of a name in an open folder, a small file's contents, and `has_writer`."""
    try:
        status = status_at(name, folder)
        if status is None:
            return None, None, False
        if stat.S_ISLNK(status.st_mode):
            return version_of(status)._replace(digest=os.readlink(name, dir_fd=folder)), None, False
    except OSError:
        return UNKNOWN, None, False
    if stat.S_ISREG(status.st_mode) or stat.S_ISDIR(status.st_mode):
        with suppress(OSError):
            file = open_to_read(name, folder)
            try:
                return inspect_open(file, with_lease=with_lease and stat.S_ISREG(status.st_mode))
            finally:
                close_file(file)
    return version_of(status), None, False


def inspect_open(file: int, *, with_lease: bool) -> tuple[Version, bytes | None, bool | None]:
    # The lease comes first: if nobody can write then, the contents that follow are final.
    written = has_writer(file) if with_lease else False
    status, content = os.fstat(file), None
    if status.st_size <= MAX_SMALL_BYTES and stat.S_ISREG(status.st_mode):
        content = os.pread(file, status.st_size, 0)
        if len(content) != status.st_size:
            return version_of(status, content, file)._replace(size=len(content)), content, written
    return version_of(status, content, file), content, written


def has_writer(file: int) -> bool | None:
    """Whether any process has the file open or mapped for writing. None if that is unknown."""
    return _lease_fails(file, fcntl.F_RDLCK) if sys.platform == "linux" else None


def has_other_descriptor(file: int) -> bool | None:
    """Whether anyone has the file open, apart from this descriptor. None if that is unknown."""
    return _lease_fails(file, fcntl.F_WRLCK) if sys.platform == "linux" else None


def _lease_fails(file: int, kind: int) -> bool | None:
    try:
        # Whoever opens the file meanwhile signals the lease's holder, by default fatally.
        fcntl.fcntl(file, fcntl.F_SETSIG, signal.SIGURG)
        fcntl.fcntl(file, fcntl.F_SETLEASE, kind)
        fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_UNLCK)
    except OSError as error:
        return True if isinstance(error, BlockingIOError) else None
    return False


def file_system_of(file: int) -> FileSystem:
    if sys.platform == "linux":
        # `struct statfs` starts with the number, and has 120 bytes.
        fields = (ctypes.c_long * 16)()
        if ctypes.CDLL(None).fstatfs(file, fields) == 0:
            with suppress(ValueError):
                return FileSystem(fields[0])
    return FileSystem.OTHER
