"""The locks that the live kernel holds on a file, and taking them again."""

from __future__ import annotations

import fcntl
import os
import sys

from ..protocol.server_connection import to_server
from ..supervise.process_tree import read_small

_TO_THE_END = 0


class Lock:
    """One advisory lock on a file, or on a range of its bytes."""

    def __init__(self, kind: str, exclusive: bool, start: int = 0, length: int = 0) -> None:
        # As Linux names them: FLOCK and OFDLCK belong to an open file, POSIX to a process.
        self.kind = kind
        self.exclusive = exclusive
        self.start = start
        self.length = length

    def take(self, fd: int) -> bool:
        """Take the lock on `fd` without waiting. False if another process has it."""
        mode = (fcntl.LOCK_EX if self.exclusive else fcntl.LOCK_SH) | fcntl.LOCK_NB
        try:
            if self.kind == "FLOCK":
                fcntl.flock(fd, mode)
            elif self.kind == "POSIX":
                fcntl.lockf(fd, mode, self.length, self.start)
            else:
                _control(fd, fcntl.F_OFD_SETLK, self)
        except OSError:
            return False
        return True


def listed(fd: int) -> list[Lock]:
    """The locks on `fd`, from the live kernel's entry in /proc: a copy inherits no POSIX lock."""
    found = []
    for line in read_small(f"/proc/{to_server.pid}/fdinfo/{fd}").decode().splitlines():
        if line.startswith("lock:") and "ADVISORY" in line:
            _, _, kind, _, mode, _, _, start, end = line.split()
            length = _TO_THE_END if end == "EOF" else int(end) - int(start) + 1
            found.append(Lock(kind, mode == "WRITE", int(start), length))
    return found


def probed(fd: int, path: str) -> list[Lock]:
    """The locks that a copy meets on `fd`, where there is no /proc. Some may be another's."""
    found = _ranges(fd, 0, _TO_THE_END)
    if found or not os.access(path, os.R_OK):
        return found
    with open(path, "rb", 0) as fresh:
        for exclusive in (False, True):
            if not Lock("FLOCK", exclusive).take(fresh.fileno()):
                return [Lock("FLOCK", not exclusive)]
    return []


def _ranges(fd: int, start: int, length: int) -> list[Lock]:
    lock = _control(fd, fcntl.F_GETLK, Lock("POSIX", True, start, length))
    if lock is None or lock.kind == "FLOCK":
        return [lock] if lock else []
    before = _ranges(fd, start, lock.start - start) if lock.start > start else []
    end = lock.start + lock.length
    if lock.length == _TO_THE_END or (length and end >= start + length):
        return [*before, lock]
    return [*before, lock, *_ranges(fd, end, length and start + length - end)]


def _control(fd: int, command: int, lock: Lock) -> Lock | None:
    """`fcntl` with a `struct flock`. Returns the lock that the system put in it, if any."""
    import _struct

    layout, order = "hhqqi4x", "type whence start length pid"
    if sys.platform == "darwin":
        layout, order = "qqihh", "start length pid type whence"
    fields = {"whence": os.SEEK_SET, "start": lock.start, "length": lock.length, "pid": 0}
    fields["type"] = fcntl.F_WRLCK if lock.exclusive else fcntl.F_RDLCK
    answer = fcntl.fcntl(fd, command, _struct.pack(layout, *map(fields.get, order.split())))
    fields = dict(zip(order.split(), _struct.unpack(layout, answer)))
    if fields["type"] == fcntl.F_UNLCK:
        return None
    kind = "FLOCK" if fields["pid"] == -1 else "POSIX"
    return Lock(kind, fields["type"] == fcntl.F_WRLCK, fields["start"], fields["length"])
