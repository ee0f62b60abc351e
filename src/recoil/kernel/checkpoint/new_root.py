"""Moving a woken kernel's descriptors to the files of the same names in a new root.

After a change of root they still lead to the old root's files, which are another session's.
"""

from __future__ import annotations

import _stat
import os

from .. import roots, writers
from . import open_files, sqlite_inodes
from .open_files import OpenFile


def restore(files: list[OpenFile], *, is_fork: bool) -> None:
    """Bring each file back, or cut it off. Raises OSError if a writable mapping cannot be moved."""
    _choose_files(files)
    open_files.reopen(files)
    roots.move_mappings(but={address for file in files for address, *_ in file.maps})
    moved = (file for file in files if file.is_moved and not file.why_cut_off)
    native = (f for f in moved if f.flags & os.O_RDWR and not writers.is_stream(f.fd))
    sqlite_inodes.update({file.fd: file.status for file in native})
    open_files.resume(files, is_fork=is_fork)


def _choose_files(files: list[OpenFile]) -> None:
    """Mark the files that must be opened by their names."""
    for file in files:
        if file.is_nameless:
            continue
        try:
            there = os.stat(file.name)
        except OSError:
            there = None
        if there and os.path.samestat(there, file.status):
            continue  # Both roots show this file.
        if there and _stat.S_IFMT(there.st_mode) != _stat.S_IFMT(file.status.st_mode):
            there = None
        # Through a folder's descriptor, code can write too.
        can_write = file.is_guarded or _stat.S_ISDIR(file.status.st_mode)
        if can_write or (there and _is_same_version(file, there)):
            file.is_moved, file.is_missing = True, there is None


def _is_same_version(file: OpenFile, there: os.stat_result) -> bool:
    """Whether a reader may go on at its offset in the new root's file."""
    if (there.st_size, there.st_mtime_ns) == (file.status.st_size, file.status.st_mtime_ns):
        return True
    # It has been written to since, unless its name has passed to another file.
    has_its_name = os.readlink(f"/proc/self/fd/{file.fd}") == file.name
    return has_its_name and there.st_dev != file.status.st_dev
