"""The servers that one owner's code has started, which all of that owner's code may reach."""

import errno
import os
import socket
import struct
import threading
from collections.abc import Collection
from contextlib import suppress
from functools import cache
from ipaddress import ip_address
from typing import Self

from recoil.base.bounded import BoundedDict
from recoil.sandbox.network.tcp_table import read_sockets

NETLINK_SOCK_DIAG = 4
# A test suite starts thousands of servers. Those that were used least recently are forgotten.
MAX_REMEMBERED = 16_384

_BY_FAMILY, _REQUEST, _LISTENING, _LOOPBACK_INDEX = 20, 1, 10, 1
_DUMP, _DONE = 0x300, 3
_STATE_AT, _INODE_AT = 17, 84
# Process 1 of a sandbox answers at once, unless the machine is very busy.
_SUPPLY_TIMEOUT_SECONDS = 10.0


@cache
def has_diagnostics() -> bool:
    """Can the kernel look a listener up? That needs the modules inet_diag and tcp_diag."""
    with suppress(OSError), _open_diagnostics() as diagnostics:
        # A dump of no states is empty if the modules are there, and an error if they are not.
        reply = _ask(diagnostics, _DUMP, struct.pack("BB54x", socket.AF_INET, socket.IPPROTO_TCP))
        return struct.unpack_from("4xH10xi", reply) == (_DONE, 0)
    return False


def _open_diagnostics() -> socket.socket:
    return socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, NETLINK_SOCK_DIAG)


def _ask(diagnostics: socket.socket, flags: int, request: bytes) -> bytes:
    header = struct.pack("IHHII", 16 + len(request), _BY_FAMILY, _REQUEST | flags, 0, 0)
    diagnostics.send(header + request)
    return diagnostics.recv(4096)


class Listeners:
    """Finds the TCP listeners of one network.

    It takes ownership of `view`: a diagnostics socket in that network or, where the kernel has no
    diagnostics, the network's /proc/net, which is much slower to search.
    """

    def __init__(self, view: int) -> None:
        self._diagnostics = socket.socket(fileno=view) if has_diagnostics() else None
        self._folder = None if self._diagnostics else view

    @classmethod
    def of_this_network(cls) -> Self:
        if has_diagnostics():
            return cls(_open_diagnostics().detach())
        return cls(os.open("/proc/net", os.O_PATH))

    def find(self, address: str, port: int) -> list[int]:
        """The inodes of the sockets that might accept a connection. Diagnostics name just one."""
        parsed = ip_address(address)
        if self._diagnostics is None:
            parsed = getattr(parsed, "ipv4_mapped", None) or parsed
            rows = read_sockets(self._folder) if self._folder is not None else ()
            on_port = (row for row in rows if row.listening and row.port == port)
            return [r.inode for r in on_port if r.address == parsed or r.address.is_unspecified]
        family = socket.AF_INET if parsed.version == 4 else socket.AF_INET6
        request = (
            struct.pack("BBxxI", family, socket.IPPROTO_TCP, 1 << _LISTENING)
            + struct.pack("!HH16s16s", port, 0, parsed.packed, parsed.packed)
            + struct.pack("Iii", _LOOPBACK_INDEX, -1, -1)
        )
        reply = _ask(self._diagnostics, 0, request)
        if struct.unpack_from("H", reply, 4)[0] != _BY_FAMILY or reply[_STATE_AT] != _LISTENING:
            return []
        return list(struct.unpack_from("I", reply, _INODE_AT))

    def close(self) -> None:
        folder, self._folder = self._folder, None
        if self._diagnostics:
            self._diagnostics.close()
        elif folder is not None:
            os.close(folder)


class PrivateNetwork:
    """One bubblewrap sandbox's network, whose process 1 makes sockets on request.

    On the `forwarded` ports the server listens, for that sandbox alone.
    """

    def __init__(self, supply: int, view: int, forwarded: Collection[int]) -> None:
        self._supply = socket.socket(fileno=supply)
        self._supply.settimeout(_SUPPLY_TIMEOUT_SECONDS)
        self._listeners = Listeners(view)
        self.forwarded = forwarded
        self._asking, self._finding = threading.Lock(), threading.Lock()

    def serves(self, address: str, port: int) -> bool:
        with self._finding, suppress(OSError):
            return port not in self.forwarded and bool(self._listeners.find(address, port))
        return False

    def open_socket(self, family: int) -> socket.socket:
        with self._asking:
            self._supply.send(bytes([family]))
            _, descriptors, _, _ = socket.recv_fds(self._supply, 1, 1)
        if not descriptors:
            raise OSError(errno.ECONNREFUSED, "The sandbox has ended")
        return socket.socket(fileno=descriptors[0])

    def close(self) -> None:
        with self._finding:
            self._listeners.close()
        with self._asking:
            self._supply.close()


class Loopback:
    """Under bubblewrap, the owner's `networks`. Under Landlock alone, who listens on the machine's.

    A TCP listener is known by its inode, and a Unix one by the last part of its name.
    """

    def __init__(self) -> None:
        self.networks: list[PrivateNetwork] = []
        self._lock = threading.Lock()
        self._listeners = BoundedDict[int | bytes, set[int]](MAX_REMEMBERED)

    def add(self, listener: int | bytes, process: int) -> None:
        with self._lock:
            self._listeners[listener] = {*self._listeners.get(listener, ()), process}

    def processes(self, listener: int | bytes) -> Collection[int]:
        """Those of this owner that have called `listen` on it."""
        with self._lock:
            if found := self._listeners.pop(listener, None):
                self._listeners[listener] = found
        return found or ()
