"""Resolves the path in a stopped system call as the calling thread would."""

import errno
import os
import re
import stat
from pathlib import Path
from typing import NamedTuple

from recoil.base.other_root import real_path

AT_FDCWD = -100
RESOLVE_IN_ROOT = 0x10
# The server has run out of descriptors or memory, which says nothing about the path.
EXHAUSTED = (errno.EMFILE, errno.ENFILE, errno.ENOMEM)

_MAX_SYMLINKS = 40
_MAX_NAME_BYTES = 255
# To the server, these paths would name its own descriptors and folders.
_OWN_ENTRY = re.compile(
    r"/+(?:dev|proc/(?:self|thread-self|\d+))/(fd/\d+)|/+proc/(?:self|thread-self)/(cwd|root)\b"
)
_STREAMS = {"/dev/stdin": "/dev/fd/0", "/dev/stdout": "/dev/fd/1", "/dev/stderr": "/dev/fd/2"}


class Resolved(NamedTuple):
    """A path with no symlink before its last name, and its parent folder, open with `O_PATH`.

    The receiver closes `folder`. `status` is None if nothing has that name yet.
    """

    path: str
    folder: int
    status: os.stat_result | None


def as_descriptor(argument: int) -> int:
    """A system call's 64-bit argument as the signed `int` that the kernel takes from it."""
    return (argument + 2**31) % 2**32 - 2**31


def resolve(
    thread: int, start: int, name: str, follows: bool, *, in_fork: bool = False
) -> Resolved | None:
    """Resolve `name` from the thread's descriptor `start`. `follows` follows a last symlink.

    Returns None if the name leads nowhere, and raises OSError if that cannot be found out.
    """
    here = _starting_folder(thread, start)
    try:
        for _ in range(_MAX_SYMLINKS):
            if not name.startswith("/"):
                place = f"{here}/{name}"
            elif own := _OWN_ENTRY.match(name := _STREAMS.get(name, name)):
                place = f"/proc/{thread}/{own[1] or own[2]}{name[own.end() :]}"
            else:
                place = f"/proc/{thread}/root{name}"
            parent, _, last = place.rstrip("/").rpartition("/")
            if last in (".", ".."):
                parent, last = f"{parent}/{last}", ""
            if in_fork and last:
                parent = _in_own_root(thread, parent)
            folder = os.open(parent, os.O_PATH | os.O_DIRECTORY)
            try:
                real = os.readlink(f"/proc/self/fd/{folder}")
                status = _status(last, folder)
                if not last:
                    name = real
                elif follows and status and stat.S_ISLNK(status.st_mode):
                    name, here = os.readlink(last, dir_fd=folder), parent
                else:
                    found, folder = Resolved(f"{real}/{last}", folder, status), -1
                    return found
            finally:
                if folder >= 0:
                    os.close(folder)
    except OSError as error:
        # The caller can reach a folder, step by step, whose whole path is too long to be told.
        longest = max(map(len, os.fsencode(name).split(b"/")))
        is_too_deep = error.errno == errno.ENAMETOOLONG and longest <= _MAX_NAME_BYTES
        if is_too_deep or error.errno in EXHAUSTED:
            raise
    return None


def below_start(thread: int, start: int, name: str) -> str:
    """An ordinary relative name for `name`, where `RESOLVE_IN_ROOT` makes `start` the root."""
    root = os.open(_starting_folder(thread, start), os.O_PATH)
    try:
        return f".{real_path(Path('/', name), root)}"
    finally:
        os.close(root)


def _starting_folder(thread: int, start: int) -> str:
    return f"/proc/{thread}/cwd" if start == AT_FDCWD else f"/proc/{thread}/fd/{start}"


def _in_own_root(thread: int, folder: str) -> str:
    """`folder` without symlinks. Linux would follow an absolute one in the server's root."""
    start = re.match(r"/proc/\d+/(?:cwd|root|fd/\d+)", folder)
    if not start:
        return folder
    root = os.open(f"/proc/{thread}/root", os.O_PATH)
    try:
        path = Path(os.readlink(start[0]), folder[start.end() :].lstrip("/"))
        return f"/proc/{thread}/root{real_path(path, root)}"
    finally:
        os.close(root)


def _status(name: str, folder: int) -> os.stat_result | None:
    try:
        return os.lstat(name, dir_fd=folder)
    except (FileNotFoundError, NotADirectoryError):
        return None
