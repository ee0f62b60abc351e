"""What is at a path at one moment, and whether two such states are the same."""

import hashlib
import os
import signal
import stat
import sys
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, suppress
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

from recoil.base.safe_files import SAFE_FLAGS, open_parent

if sys.platform != "win32":
    import fcntl

# Larger files are compared by size and time, since reading them would slow each cell.
MAX_HASHED_BYTES = 1 << 20


class FileState(NamedTuple):
    """None stands for nothing there. `digest` is a file's hash, if known, or a symlink's target."""

    mode: int
    user: int = 0
    group: int = 0
    size: int = 0
    modified: int = 0
    inode: int = 0
    touched: int = 0
    digest: str = ""

    @property
    def identity(self) -> tuple[int, int, int]:
        """What a file keeps when it is renamed."""
        return self.inode, self.size, self.modified


# Equal to no real state, so a revert leaves the path alone.
UNKNOWN = FileState(0)


def is_file(state: FileState | None) -> bool:
    return state is not None and stat.S_ISREG(state.mode)


def is_folder(state: FileState | None) -> bool:
    return state is not None and stat.S_ISDIR(state.mode)


def same(one: FileState | None, other: FileState | None) -> bool:
    if one is None or other is None:
        return one is other
    return one.mode == other.mode and same_content(one, other)


def same_content(one: FileState, other: FileState) -> bool:
    if one.digest and other.digest:
        return one.digest == other.digest
    return (one.size, one.modified) == (other.size, other.modified)


def state_of(status: os.stat_result, content: bytes | None = None) -> FileState:
    mode, inode, _, _, user, group, size = status[:7]
    if not stat.S_ISREG(mode):
        return FileState(mode, user, group)
    digest = digest_of(content)
    return FileState(mode, user, group, size, status.st_mtime_ns, inode, status.st_ctime_ns, digest)


def digest_of(content: bytes | None) -> str:
    return "" if content is None else hashlib.blake2b(content, digest_size=12).hexdigest()


def status_at(name: str, folder: int | None) -> os.stat_result | None:
    try:
        return None if folder is None else os.lstat(name, dir_fd=folder)
    except (FileNotFoundError, NotADirectoryError):
        return None


def look(
    name: str, folder: int | None, *, read: bool = True
) -> tuple[FileState | None, bool | None]:
    """The state of a name in an open folder, and `is_being_written`."""
    try:
        status = status_at(name, folder)
        if status is None:
            return None, False
        if stat.S_ISLNK(status.st_mode):
            return state_of(status)._replace(digest=os.readlink(name, dir_fd=folder)), False
    except OSError:
        return UNKNOWN, False
    if stat.S_ISREG(status.st_mode):
        with suppress(OSError):
            file = os.open(name, SAFE_FLAGS, dir_fd=folder)
            try:
                written, status = is_being_written(file), os.fstat(file)
                small = read and status.st_size <= MAX_HASHED_BYTES
                return state_of(status, os.read(file, status.st_size) if small else None), written
            finally:
                os.close(file)
    return state_of(status), False


def is_being_written(file: int) -> bool | None:
    """Has any process the file open or mapped for writing? None if the system will not say."""
    if sys.platform != "linux":
        return None
    try:
        # Whoever opens the file meanwhile signals the lease's holder, by default fatally.
        fcntl.fcntl(file, fcntl.F_SETSIG, signal.SIGURG)
        fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_RDLCK)
        fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_UNLCK)
    except OSError as error:
        return True if isinstance(error, BlockingIOError) else None
    return False


def in_folders(paths: Iterable[str]) -> Iterator[tuple[str, str, int | None]]:
    """Each path with its last name and its open folder: None if no real folders lead to it."""
    for _, siblings in groupby(paths, lambda path: path.rpartition("/")[0]):
        with ExitStack() as stack:
            folder = None
            for path in siblings:
                if folder is None:
                    with suppress(OSError):
                        folder = stack.enter_context(open_parent(Path(path))).folder
                yield path, path.rpartition("/")[2], folder


def look_at(paths: Iterable[str]) -> dict[str, FileState | None]:
    return {path: look(name, folder)[0] for path, name, folder in in_folders(paths)}
