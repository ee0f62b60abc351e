"""This process's connections to the server."""

from __future__ import annotations

import _thread
import fcntl
import os
import sys

from ..system import LINUX
from .wire import Message, Wire

LISTING = "/proc/self/fd" if LINUX else "/dev/fd"
# Out of the way of the low numbers that programs expect to get, and sometimes close.
_FIRST_PRIVATE_FD = 200


def _private(fd: int) -> int:
    """Move `fd` to a high number that child processes do not inherit."""
    if not hasattr(fcntl, "F_DUPFD_CLOEXEC"):
        return fd
    moved = fcntl.fcntl(fd, fcntl.F_DUPFD_CLOEXEC, _FIRST_PRIVATE_FD)
    os.close(fd)
    return moved


class _ServerConnection:
    """The control channel, the socket for tool calls, and the pipe for output."""

    wire: Wire
    # Carries one socket per tool call, so that threads and forks need no shared reader.
    tool_call_socket: Wire | None = None
    # A spare handle on the output pipe, in case the user's code closes its own.
    output = -1
    pid = 0

    def attach(self, wire: Wire, stdout: int, stderr: int, tool_call_socket: int | None) -> None:
        self.wire = Wire(_private(wire.detach())) if wire.carries_descriptors else wire
        self.tool_call_socket = (
            None if tool_call_socket is None else Wire(_private(tool_call_socket))
        )
        self.output = _private(stdout)
        self.own_descriptors = {
            self.wire.fd,
            self.output,
            self.tool_call_socket.fd if self.tool_call_socket else -1,
        }
        self._output_inode = os.fstat(self.output).st_ino
        self._null_inode = os.stat(os.devnull).st_ino
        self.pid = os.getpid()
        self.reading = _thread.allocate_lock()
        # A request that reached a thread which was still waiting at a prompt.
        self.put_off: list[Message] = []
        if stderr != stdout:
            os.dup2(stderr, 2)
            os.close(stderr)

    def announce(self) -> None:
        """Tell the server that this process has started. From then on it may be interrupted."""
        self.wire.send({"op": "reply", "pid": self.pid, "version": sys.version.split()[0]})

    def only_standard_streams_open(self) -> bool:
        """Whether the user's code has just three descriptors. False where that takes a listing."""
        try:  # Recent Linux gives their number as the folder's size.
            return os.stat(LISTING).st_size == 3 + len(self.own_descriptors)
        except OSError:
            return False

    def has_own_streams(self) -> bool:
        """Are descriptors 0 to 2 still the null device and the output pipe?"""
        pipe = self._output_inode
        try:
            return os.fstat(1)[1] == pipe == os.fstat(2)[1] and os.fstat(0)[1] == self._null_inode
        except OSError:
            return False

    def reattach(self, wire: Wire, stdout: int, stderr: int, tool_call_socket: int) -> None:
        """Connect a woken kernel. Its descriptors get new numbers, as a thread may use old ones."""
        old_wires, old_output = (self.wire, self.tool_call_socket), self.output
        self.attach(wire, stdout, stderr, tool_call_socket)
        for old in filter(None, old_wires):
            old.close()
        os.close(old_output)

    @property
    def in_fork(self) -> bool:
        """Is this a process that the user's code forked?"""
        return os.getpid() != self.pid


to_server = _ServerConnection()
