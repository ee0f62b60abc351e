"""Changing this process's root, which is how a fork gets its own files at the same paths."""

from __future__ import annotations

import os
from collections.abc import Container

from . import libc

_READ, _WRITE, _SHARED, _FIXED = 1, 2, 1, 0x10


def enter(root: int) -> None:
    """Move all threads to the folder `root`, a descriptor, and close it.

    The working folder becomes the one of the same name there, or else its nearest parent.
    """
    try:
        folder = os.getcwd()
    except OSError:  # It has been deleted.
        folder = "/"
    try:
        os.fchdir(root)
        os.chroot(".")
    finally:
        os.close(root)
    while folder.startswith("/") and folder != "/":
        try:
            os.chdir(folder)
            return
        except OSError:
            folder = os.path.dirname(folder)


def move_mappings(but: Container[int] = ()) -> None:
    """Map each shared file again from the new root, except at the addresses `but`.

    Raises OSError if that fails for a writable one. It closes descriptors, and so drops locks.
    """
    with open("/proc/self/maps", "rb") as listing:
        shared = [line[:-1].split(None, 5) for line in listing if b"-s " in line]
    for span, mode, offset, _, _, *path in shared:
        start, end = (int(address, 16) for address in span.split(b"-"))
        name = path[0] if path else b""
        is_file = name.startswith(b"/") and not name.startswith(b"/dev/")
        if is_file and not name.endswith(b" (deleted)") and start not in but:
            _map_again(name, start, end - start, int(offset, 16), is_writable=b"w" in mode)


def _map_again(path: bytes, address: int, length: int, offset: int, *, is_writable: bool) -> None:
    """A mapping that can only be read may stay on the old file."""
    try:
        fd = os.open(path, (os.O_RDWR if is_writable else os.O_RDONLY) | os.O_NONBLOCK)
        try:
            if os.fstat(fd).st_size <= offset + length - os.sysconf("SC_PAGESIZE"):
                raise OSError(f"{os.fsdecode(path)} has become shorter than its mapping")
            protection = _READ | _WRITE if is_writable else _READ
            arguments = (address, length, protection, _SHARED | _FIXED, fd, offset)
            if libc.function("mmap")(*map(libc.Long, arguments)) == -1:
                raise OSError(f"{os.fsdecode(path)} cannot be mapped again")
        finally:
            os.close(fd)
    except OSError:
        if is_writable:
            raise
