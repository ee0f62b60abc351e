"""Paths as a process with another root sees them. `root` is a descriptor, or None for our own."""

import errno
import os
from pathlib import Path

# What Linux allows in one look-up.
MAX_SYMLINKS = 40


def locate(real: Path, root: int | None) -> Path:
    """A name by which this process reaches `real`, an absolute path without symlinks."""
    return real if root is None else Path(f"/proc/self/fd/{root}{real}")


def real_path(path: Path, root: int | None) -> str:
    """As `os.path.realpath`, for an absolute path. Below `root`, a loop raises OSError."""
    if root is None:
        return os.path.realpath(path)
    real, remaining, links = os.sep, list(reversed(path.parts)), 0
    while remaining:
        step = os.path.normpath(os.path.join(real, remaining.pop()))
        try:
            target = os.readlink(f".{step}", dir_fd=root)
        except OSError:
            real = step
            continue
        if (links := links + 1) > MAX_SYMLINKS:
            raise OSError(errno.ELOOP, os.strerror(errno.ELOOP))
        remaining += reversed(Path(target).parts)
    return os.sep + real.lstrip(os.sep)
