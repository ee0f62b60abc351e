"""Opening and closing users' files without giving up the locks that this process has on them.

Closing any descriptor of a file ends all of the process's POSIX locks on that file. A program that
uses Recoil as a library may have such locks, through an SQLite connection for one, and without
them another connection would delete the database's log. So a descriptor of a locked file is kept
open, and serves the next reader. Readers therefore never rely on a descriptor's offset.
"""

import os
import struct
import sys
import threading
from collections import Counter
from contextlib import suppress

from recoil.base.safe_files import SAFE_FLAGS

# Linux's `struct flock`: the type, the origin, the start, the length and the holder.
FLOCK = struct.Struct("hhqqi4x")

if sys.platform == "linux":
    import fcntl

    _WHOLE_FILE = FLOCK.pack(fcntl.F_WRLCK, 0, 0, 0, 0)

_lock = threading.Lock()
# By device and inode: the descriptors that cannot be closed yet, and how many readers each has.
_kept: dict[tuple[int, int], list[int]] = {}
_readers = Counter[int]()


def open_to_read(name: str, folder: int | None) -> int:
    """Open a name in an open folder, following no symlink. End with `close_file`."""
    if _kept:
        status = os.lstat(name, dir_fd=folder)
        with _lock:
            for file in _kept.get((status.st_dev, status.st_ino), ()):
                if fcntl.fcntl(file, fcntl.F_GETFL) & os.O_ACCMODE == os.O_RDONLY:
                    _readers[file] += 1
                    return file
    return os.open(name, SAFE_FLAGS, dir_fd=folder)


def close_file(file: int) -> None:
    """Close a descriptor, now or once this process has no lock on the file."""
    if not (_kept or _is_locked_here(file)):
        os.close(file)
        return
    with _lock:
        if _readers[file]:
            _readers[file] -= 1
        elif _is_locked_here(file):
            status = os.fstat(file)
            _kept.setdefault((status.st_dev, status.st_ino), []).append(file)
        else:
            os.close(file)
        for key, files in list(_kept.items()):
            if not (any(_readers[each] for each in files) or _is_locked_here(files[0])):
                for each in _kept.pop(key):
                    del _readers[each]
                    os.close(each)


def lock_holder(file: int) -> int | None:
    """One process that has a POSIX lock on the file, which may be this one. None outside Linux."""
    if sys.platform != "linux":
        return None
    kind, *_, holder = FLOCK.unpack(fcntl.fcntl(file, fcntl.F_OFD_GETLK, _WHOLE_FILE))
    return None if kind == fcntl.F_UNLCK else int(holder)


def _is_locked_here(file: int) -> bool:
    with suppress(OSError):
        holder = lock_holder(file)
        return holder is not None and (holder == os.getpid() or _is_listed(file))
    return False


def _is_listed(file: int) -> bool:
    """Whether the kernel's table has a POSIX lock of this process on the file."""
    pid, inode = str(os.getpid()), f":{os.fstat(file).st_ino}"
    with open("/proc/locks") as table:
        rows = (line.split() for line in table)
        return any(row[1] == "POSIX" and row[4] == pid and row[5].endswith(inode) for row in rows)
