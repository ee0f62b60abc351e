"""Opening a path that was checked, with no gap for a symlink to be slipped into.

The check is made on a path that holds no symlink. Opening that path one name at a time, and
following no link, reaches either the very place that was checked or nothing.
"""

import errno
import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

_NO_FOLLOW = getattr(os, "O_NOFOLLOW", 0)
_FOLDER = getattr(os, "O_DIRECTORY", 0) | _NO_FOLLOW
# Passing through a folder needs no permission to list it.
_PASS_THROUGH = getattr(os, "O_PATH", os.O_RDONLY) | _FOLDER
# Without O_NONBLOCK, opening a named pipe waits for its other end.
_FILE = _NO_FOLLOW | getattr(os, "O_NONBLOCK", 0) | getattr(os, "O_BINARY", 0)
# Windows cannot open relative to a folder. It has no sandbox for a link to lead out of, either.
_CAN_WALK = os.open in os.supports_dir_fd


@dataclass(frozen=True)
class OpenParent:
    """A name in a folder that is held open."""

    name: Path
    folder: int | None

    def open(self, flags: int) -> int:
        """A descriptor of the regular file here. Anything else raises OSError."""
        with suppress(FileNotFoundError):  # Merely opening a device can set it going.
            _require_regular(os.stat(self.name, dir_fd=self.folder, follow_symlinks=False))
        descriptor = os.open(self.name, flags | _FILE, 0o666, dir_fd=self.folder)
        try:
            _require_regular(os.fstat(descriptor))
        except OSError:
            os.close(descriptor)
            raise
        return descriptor

    @contextmanager
    def entries(self) -> Iterator[Iterator[os.DirEntry[str]]]:
        if self.folder is None:
            with os.scandir(self.name) as entries:
                yield entries
            return
        descriptor = os.open(self.name, os.O_RDONLY | _FOLDER, dir_fd=self.folder)
        try:
            with os.scandir(descriptor) as entries:
                yield entries
        finally:
            os.close(descriptor)


@contextmanager
def open_parent(real: Path, *, create_parents: bool = False) -> Iterator[OpenParent]:
    """Hold the parent of `real`, an absolute path without symlinks."""
    if not _CAN_WALK:
        if create_parents:
            real.parent.mkdir(parents=True, exist_ok=True)
        yield OpenParent(real, None)
        return
    folder = os.open(real.anchor, _PASS_THROUGH)
    try:
        for name in real.parent.parts[1:]:
            parent, folder = folder, _enter(name, folder, create=create_parents)
            os.close(parent)
        yield OpenParent(Path(real.name), folder)
    finally:
        os.close(folder)


def _enter(name: str, parent: int, *, create: bool) -> int:
    try:
        return os.open(name, _PASS_THROUGH, dir_fd=parent)
    except FileNotFoundError:
        if not create:
            raise
    with suppress(FileExistsError):
        os.mkdir(name, dir_fd=parent)
    return os.open(name, _PASS_THROUGH, dir_fd=parent)


def _require_regular(status: os.stat_result) -> None:
    if stat.S_ISDIR(status.st_mode):
        raise OSError(errno.EISDIR, "It is a folder")
    if stat.S_ISLNK(status.st_mode):
        raise OSError(errno.ELOOP, "It is a symlink that loops, or that appeared just now")
    if not stat.S_ISREG(status.st_mode):
        raise OSError(errno.ENXIO, "It is a pipe, socket or device, not a regular file")
