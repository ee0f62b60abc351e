"""Letting go of the user's descriptors in a checkpoint, and bringing them back when it wakes.

A checkpoint that kept a pipe, a socket or a lock would hold it open for the live kernel's peers.
Each number stays taken, so that an old file object can never reach somebody else's file.
"""

from __future__ import annotations

import _socket
import _stat
import fcntl
import os
import sys

from ..supervise.process_tree import read_small

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Container

_LISTING = "/proc/self/fd" if sys.platform == "linux" else "/dev/fd"
# The major number of /dev/null, /dev/zero and /dev/urandom on Linux.
_MEMORY_DEVICES = 1


class File:
    """A file, remembered by identity and offset."""

    def __init__(self, fd: int, status: os.stat_result) -> None:
        self.fd = fd
        self.size = status.st_size
        self.had_name = status.st_nlink > 0
        kept_flags = os.O_ACCMODE | os.O_APPEND | os.O_NONBLOCK | os.O_SYNC
        self.flags = fcntl.fcntl(fd, fcntl.F_GETFL) & kept_flags
        self.offset = os.lseek(fd, 0, os.SEEK_CUR)
        self.locked = b"\nlock:" in read_small(f"/proc/self/fdinfo/{fd}")
        if sys.platform == "linux":
            self.path = f"{_LISTING}/{fd}"
            self.name = os.readlink(self.path)
            # Follows the file through a rename or a deletion, without holding it open.
            replace(fd, os.open(self.path, os.O_PATH))
        else:
            path = fcntl.fcntl(fd, fcntl.F_GETPATH, bytes(1024))
            self.path = self.name = os.fsdecode(path.rstrip(b"\0"))
            replace(fd, os.open(os.devnull, os.O_RDONLY))
        self._placeholder = os.fstat(fd)

    def is_held(self) -> bool:
        try:
            return os.path.samestat(os.fstat(self.fd), self._placeholder)
        except OSError:
            return False

    def reopen(self) -> str | None:
        """Returns what about the file did not survive, if anything."""
        try:
            replace(self.fd, os.open(self.path, self.flags))
            os.lseek(self.fd, self.offset, os.SEEK_SET)
        except OSError as error:
            return f"the open file {self.name} ({error.strerror})"
        if self.had_name and not os.fstat(self.fd).st_nlink:
            return f"the open file {self.name} (deleted or replaced since)"
        return f"the lock on {self.name}" if self.locked else None


class SavedDescriptors:
    """What a checkpoint knows about the descriptors that it gave up."""

    def __init__(self, fds: list[int], output: int) -> None:
        self.files: list[File] = []
        self.outputs: list[int] = []
        self.broken: dict[int, str] = {}
        self._dead_end: os.stat_result | None = None
        output_status = os.fstat(output)
        for fd in fds:
            try:
                status = os.fstat(fd)
            except OSError:  # A fork handler has closed it, as matplotlib's does with fonts.
                continue
            if os.path.samestat(status, output_status):
                self.outputs.append(fd)
            elif not _is_stateless(status):
                self._release(fd, status)
        if self.broken:
            self._break()

    def _release(self, fd: int, status: os.stat_result) -> None:
        try:
            if _stat.S_ISREG(status.st_mode) or _stat.S_ISDIR(status.st_mode):
                self.files.append(File(fd, status))
                return
        except OSError:
            pass
        self.broken[fd] = _describe(fd, status)

    def _break(self) -> None:
        """Reads then see end of file and writes fail, so nothing waits for ever."""
        dead_end, peer = _socket.socketpair()
        peer.close()
        self._dead_end = os.fstat(dead_end.fileno())
        for fd in self.broken:
            os.dup2(dead_end.fileno(), fd, os.get_inheritable(fd))
        dead_end.close()

    def restore(self, output: int) -> list[str]:
        for fd in self.outputs:
            os.dup2(output, fd, os.get_inheritable(fd))
        # A fork handler may have closed a file while the copy woke.
        return [loss for file in self.files if file.is_held() and (loss := file.reopen())]

    def still_broken(self) -> dict[int, str]:
        """The broken descriptors that no repair has closed."""
        remaining = self.broken.keys() & listed()
        dead = self._dead_end
        return {
            fd: self.broken[fd] for fd in remaining if dead and os.path.samestat(os.fstat(fd), dead)
        }


def listed(without: Container[int] = ()) -> list[int]:
    """The open descriptors."""
    found = []
    for fd in map(int, os.listdir(_LISTING)):
        try:
            if fd not in without:
                os.get_inheritable(fd)
                found.append(fd)
        except OSError:  # the listing's own
            pass
    return found


def replace(fd: int, source: int) -> None:
    os.dup2(source, fd, os.get_inheritable(fd))
    os.close(source)


def _is_stateless(status: os.stat_result) -> bool:
    return _stat.S_ISCHR(status.st_mode) and (
        os.major(status.st_rdev) == _MEMORY_DEVICES or status.st_rdev == os.stat(os.devnull).st_rdev
    )


def _describe(fd: int, status: os.stat_result) -> str:
    if not _stat.S_ISSOCK(status.st_mode):
        return "a pipe" if _stat.S_ISFIFO(status.st_mode) else "a device or event descriptor"
    # The object would make the live kernel's socket non-blocking if there were a default timeout.
    timeout = _socket.getdefaulttimeout()
    _socket.setdefaulttimeout(None)
    connection = _socket.socket(fileno=fd)
    _socket.setdefaulttimeout(timeout)
    try:
        for words, find in (("to", connection.getpeername), ("on", connection.getsockname)):
            try:
                address = find()
            except OSError:
                continue
            if isinstance(address, tuple):
                return f"a connection {words} {address[0]}:{address[1]}"
        return "a local connection"
    finally:
        connection.detach()
