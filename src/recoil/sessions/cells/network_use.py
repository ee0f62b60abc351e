"""Finding out whether a cell has reached the network, so that it is not run again unasked.

A cell can make a new connection, or send on one that an earlier cell made. A Linux sandbox reports
each new connection. Without those reports, the machine's own count of connections is read, which
other programs raise too. What is in doubt counts as a use of the network.
"""

import os
import socket
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

from recoil.processes import ancestry
from recoil.processes.launch import InterpreterSpec
from recoil.processes.process import Process
from recoil.processes.table import host_pid

# Where Linux's `struct tcp_info` has tcpi_notsent_bytes and tcpi_data_segs_out.
_NOT_SENT, _SEGMENTS_SENT = slice(144, 148), slice(156, 160)

# For each open connection, by its inode: a value that changes when data is sent, or None if the
# system does not tell.
_Sent = dict[int, bytes | None]


class NetworkUse:
    """Watches one session's kernel. `on_use` may be called in any thread, and between cells."""

    def __init__(self, on_use: Callable[[], None], *, is_confined: bool) -> None:
        self._on_use = on_use
        self._is_confined = is_confined
        self._kernel: Process | None = None
        # The host's ids of the processes whose connections are looked at. Replaced whole.
        self._pids: frozenset[int] = frozenset()
        self._sent: _Sent = {}
        self._machine_count: int | None = None

    def begin(self, kernel: Process, launch: InterpreterSpec) -> None:
        """Call this before each cell."""
        sandbox, policy = kernel.keeper.sandbox, launch.policy
        is_open = not self._is_confined or policy.network != "off" or bool(policy.sockets)
        is_unreported = is_open and not sandbox.leads_outside
        if kernel is not self._kernel:
            self._kernel = kernel
            if not isinstance(sandbox.on_connection, _SandboxKernels):
                sandbox.on_connection = _SandboxKernels()
            sandbox.on_connection.add(kernel, self)
            if is_unreported and (pid := host_pid(kernel.keeper.root_pid, kernel.pid)):
                self._pids = frozenset({pid})
        self._machine_count = _machine_count() if is_unreported else None
        self._sent = dict(self._connections()) if self._pids else {}

    def end(self) -> None:
        """Call this after each cell. A connection that has closed may have sent data first."""
        has_connected = self._machine_count is not None and self._machine_count != _machine_count()
        sent = dict(self._connections()) if self._pids else {}
        if has_connected or sent != self._sent or None in sent.values():
            self._on_use()

    def note_connection(self, pid: int) -> None:
        self._pids = frozenset({pid, *(each for each in self._pids if _is_alive(each))})
        self._on_use()

    def _connections(self) -> Iterator[tuple[int, bytes | None]]:
        for pid in self._pids if sys.platform == "linux" else ():
            for inode, link in _sockets_of(pid):
                try:
                    yield from ((inode, sent) for sent in self._examine(pid, int(link.name)))
                except PermissionError:  # Docker's default profile denies taking a descriptor.
                    if _may_be_a_connection(pid, inode):
                        yield inode, None
                except OSError:  # It has been closed meanwhile, or has no peer.
                    continue

    def _examine(self, pid: int, descriptor: int) -> list[bytes | None]:
        """One entry if the socket is connected to the outside, and otherwise none."""
        from recoil.sandbox.linux.listener import take_descriptor

        assert self._kernel
        leads_outside = self._kernel.keeper.sandbox.leads_outside or (lambda peer, stream: True)
        with socket.socket(fileno=take_descriptor(pid, descriptor)) as taken:
            peer, is_stream = taken.getpeername(), taken.type == socket.SOCK_STREAM
            if taken.family == socket.AF_UNIX:
                is_named = isinstance(peer, str) and peer != ""
                return [None] if is_named and leads_outside(Path(peer), is_stream) else []
            if taken.family == socket.AF_NETLINK or not leads_outside(peer[:2], is_stream):
                return []
            if not is_stream:
                return [None]
            info = taken.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, _SEGMENTS_SENT.stop)
            return [info[_NOT_SENT] + info[_SEGMENTS_SENT]]


class _SandboxKernels:
    """Passes a sandbox's report of a connection to the session whose process made it."""

    def __init__(self) -> None:
        # Replaced whole, since the sandbox's thread reads it.
        self._watchers: dict[Process, NetworkUse] = {}

    def add(self, kernel: Process, watcher: NetworkUse) -> None:
        live = {each: known for each, known in self._watchers.items() if not each.closed}
        self._watchers = live | {kernel: watcher}

    def __call__(self, pid: int) -> None:
        watchers = self._watchers
        if kernel := ancestry.owner_of(pid, lambda: watchers):
            watchers[kernel].note_connection(pid)


def _is_alive(pid: int) -> bool:
    return os.path.exists(f"/proc/{pid}")


def _sockets_of(pid: int) -> Iterator[tuple[int, os.DirEntry[str]]]:
    with suppress(OSError), os.scandir(f"/proc/{pid}/fd") as links:
        for link in links:
            with suppress(OSError):
                if (target := os.readlink(link.path)).startswith("socket:["):
                    yield int(target.removeprefix("socket:[")[:-1]), link


def _may_be_a_connection(pid: int, inode: int) -> bool:
    """Whether a socket is listed among the TCP connections of the process's network."""
    from recoil.sandbox.network.tcp_table import read_sockets

    with suppress(OSError):
        folder = os.open(f"/proc/{pid}/net", os.O_PATH)
        try:
            return any(row.inode == inode and not row.listening for row in read_sockets(folder))
        finally:
            os.close(folder)
    return True


def _machine_count() -> int:
    """The TCP connections that the machine has begun, or without Linux the packets it has sent."""
    with suppress(OSError, ValueError), open("/proc/net/snmp") as counters:
        names, values = (line.split() for line in counters if line.startswith("Tcp:"))
        return int(values[names.index("ActiveOpens")])
    import psutil

    traffic = psutil.net_io_counters()
    return traffic.packets_sent if traffic else 0
