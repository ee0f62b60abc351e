"""Opening and parsing files that sandboxed code may have written or swapped.

The server is not confined, so it checks a path that holds no symlink. Opening that path one name
at a time, and following no link, reaches either the very place that was checked or nothing.
"""

import errno
import os
import re
import stat
import tomllib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

_NO_FOLLOW = getattr(os, "O_NOFOLLOW", 0)
_FOLDER = getattr(os, "O_DIRECTORY", 0) | _NO_FOLLOW
# Passing through a folder needs no permission to list it.
_PASS_THROUGH = getattr(os, "O_PATH", os.O_RDONLY) | _FOLDER
# Without O_NONBLOCK, opening a named pipe waits for its other end.
SAFE_FLAGS = _NO_FOLLOW | getattr(os, "O_NONBLOCK", 0) | getattr(os, "O_BINARY", 0)
# Windows cannot open relative to a folder. It has no sandbox for a link to lead out of, either.
_CAN_WALK = os.open in os.supports_dir_fd
# tomllib's time and memory grow with the square of the number of parts in a dotted key.
_DEEP_KEY = re.compile(r"""(?:\.[ \t]*+(?:[\w-]++|"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+')[ \t]*+){32}""")


def open_regular(
    path: str | Path, flags: int = os.O_RDONLY, mode: int = 0o666, *, folder: int | None = None
) -> int:
    """A descriptor of the regular file at `path`. A symlink, or anything else, raises OSError."""
    with suppress(FileNotFoundError):  # Merely opening a device can set it going.
        require_regular(os.stat(path, dir_fd=folder, follow_symlinks=False))
    descriptor = os.open(path, flags | SAFE_FLAGS, mode, dir_fd=folder)
    try:
        require_regular(os.fstat(descriptor))
    except OSError:
        os.close(descriptor)
        raise
    return descriptor


def load_toml(text: str) -> dict[str, Any]:
    """Parse TOML that code may have written. ValueError, with a short reason, if it is not fit."""
    if _DEEP_KEY.search(text):
        raise ValueError("its keys are nested too deeply")
    try:
        return tomllib.loads(text)
    except RecursionError:
        raise ValueError("its values are nested too deeply") from None
    except ValueError as error:
        raise ValueError(f"it is not valid TOML: {str(error)[-200:]}") from None


@dataclass(frozen=True)
class OpenParent:
    """A name in a folder that is held open."""

    name: str
    folder: int | None

    def open(self, flags: int) -> int:
        return open_regular(self.name, flags, folder=self.folder)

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
def open_parent(
    real: str | Path, *, create_parents: bool = False, root: int | None = None
) -> Iterator[OpenParent]:
    """Hold the parent of `real`, an absolute path without symlinks.

    With `root`, a descriptor of a folder, the path starts there and not at this process's root.
    That is how the server reaches the files of a fork.
    """
    if not _CAN_WALK:
        if create_parents:
            Path(real).parent.mkdir(parents=True, exist_ok=True)
        yield OpenParent(os.fspath(real), None)
        return
    # Not with pathlib, which would take most of the time of a revert of many files.
    *parents, last = [name for name in os.fspath(real).split("/") if name] or ["."]
    folder = os.open("/", _PASS_THROUGH) if root is None else os.dup(root)
    try:
        for name in parents:
            parent, folder = folder, _enter(name, folder, create=create_parents)
            os.close(parent)
        yield OpenParent(last, folder)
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


def require_regular(status: os.stat_result) -> None:
    if stat.S_ISDIR(status.st_mode):
        raise OSError(errno.EISDIR, "It is a folder")
    if stat.S_ISLNK(status.st_mode):
        raise OSError(errno.ELOOP, "It is a symlink that loops, or that appeared just now")
    if not stat.S_ISREG(status.st_mode):
        raise OSError(errno.ENXIO, "It is a pipe, socket or device, not a regular file")
