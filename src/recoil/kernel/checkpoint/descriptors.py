"""Releasing the user's descriptors in a checkpoint, and restoring them when it wakes.

A checkpoint that kept a pipe, a socket or a lock would hold it open for the live kernel's peers.
Each number stays taken, so that an old file object can never reach somebody else's file.
"""

from __future__ import annotations

import _socket
import _stat
import os
import sys
from collections.abc import Container
from typing import TYPE_CHECKING

from .. import roots
from ..protocol.server_connection import LISTING

if TYPE_CHECKING:
    from .open_files import OpenFile

# The major number of /dev/null, /dev/zero and /dev/urandom on Linux.
_MEMORY_DEVICES = 1


class SavedDescriptors:
    """What a checkpoint knows about the descriptors that it releases.

    The constructor reads their state, and must finish before the live kernel runs more code.
    """

    # Inherited by a woken kernel, whose own checkpoints then know what has been reported lost.
    _dead_end: os.stat_result | None = None

    def __init__(self, fds: list[int], output: int, *, release: bool = True) -> None:
        self.files: list[OpenFile] = []
        self.outputs: list[int] = []
        self.broken: dict[int, str] = {}
        output_status = os.fstat(output)
        for fd in fds:
            try:
                status = os.fstat(fd)
            except OSError:  # A fork handler has closed it, as matplotlib's does with fonts.
                continue
            if os.path.samestat(status, output_status):
                self.outputs.append(fd)
            elif not _is_stateless(status):
                self._note(fd, status)
        if self.files:
            from . import open_files

            open_files.complete(self.files)
        self.given_up = [*(file.fd for file in self.files), *self.outputs, *self.broken]
        if release:
            self.release()

    def _note(self, fd: int, status: os.stat_result) -> None:
        try:
            if _stat.S_ISREG(status.st_mode) or _stat.S_ISDIR(status.st_mode):
                from .open_files import OpenFile

                self.files.append(OpenFile(fd, status))
                return
        except OSError:
            pass
        is_old_loss = self._dead_end and os.path.samestat(status, self._dead_end)
        self.broken[fd] = "" if is_old_loss else _describe(fd, status)

    def close(self) -> None:
        """In the live kernel, once the copy exists: close the handles that were opened for it."""
        for file in self.files:
            file.close_anchor()

    def release(self) -> None:
        """In the copy: put a placeholder on each descriptor.

        A pipe or a socket then reads end of file and fails on writing, so nothing waits for ever.
        """
        for file in self.files:
            file.release()
        if self.broken:
            dead_end, peer = _socket.socketpair()
            peer.close()
            SavedDescriptors._dead_end = os.fstat(dead_end.fileno())
            for fd in self.broken:
                os.dup2(dead_end.fileno(), fd, os.get_inheritable(fd))
            dead_end.close()

    def restore(
        self, output: int, *, is_fork: bool = False, has_new_root: bool = False
    ) -> list[str]:
        """In a woken kernel, before other threads run: reopen files, and redirect the output.

        Returns words for each file that it reads and that has been deleted or replaced.
        """
        self.files = [file for file in self.files if file.is_held()]
        if has_new_root and not self.files:
            roots.move_mappings()
        elif has_new_root:
            from . import new_root

            new_root.restore(self.files, is_fork=is_fork)
        elif self.files:
            from . import open_files

            open_files.reopen(self.files)
            open_files.resume(self.files, is_fork=is_fork)
        redirected = [file.fd for file in self.files if file.why_cut_off and file.fd in (1, 2)]
        for fd in self.outputs + redirected:
            os.dup2(output, fd, os.get_inheritable(fd))
        return [
            f"the open file {file.name} (deleted or replaced since)"
            for file in self.files
            if not (file.why_cut_off or file.is_nameless or os.fstat(file.fd).st_nlink)
        ]

    def close_cut_off(self, namespace: dict[str, object], *, is_fork: bool) -> list[str]:
        """After `restore`, once other threads run: close and name what has lost its file."""
        files = [file for file in self.files if file.why_cut_off]
        if not files and "dbm.dumb" not in sys.modules:  # dbm.dumb keeps no file open.
            return []
        from . import cut_off

        return cut_off.close_and_name(files, namespace, is_fork=is_fork)

    def still_broken(self) -> dict[int, str]:
        """The broken descriptors that no repair has closed."""
        remaining = self.broken.keys() & listed()
        dead = self._dead_end
        return {
            fd: self.broken[fd] for fd in remaining if dead and os.path.samestat(os.fstat(fd), dead)
        }


def listed(without: Container[int] = ()) -> list[int]:
    """The open descriptors, except those in `without`."""
    found = []
    for fd in map(int, os.listdir(LISTING)):
        try:
            if fd not in without:
                os.get_inheritable(fd)
                found.append(fd)
        except OSError:  # the listing's own
            pass
    return found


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
