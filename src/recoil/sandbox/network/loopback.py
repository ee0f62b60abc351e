"""The servers that one owner's code has started, which all of that owner's code may reach."""

import errno
import socket
import struct
import threading
from collections.abc import Collection
from contextlib import suppress
from ipaddress import ip_address

from recoil.base.bounded import BoundedDict

NETLINK_SOCK_DIAG = 4
# A test suite starts thousands of servers. Those that were used least recently are forgotten.
MAX_REMEMBERED = 16_384

_BY_FAMILY, _REQUEST, _LISTENING, _LOOPBACK_INDEX = 20, 1, 10, 1
_STATE_AT, _INODE_AT = 17, 84
# Process 1 of a sandbox answers at once, unless the machine is very busy.
_SUPPLY_TIMEOUT_SECONDS = 10.0


def find_listener(diagnostics: socket.socket, address: str, port: int) -> int | None:
    """The inode of the socket that would accept a connection. The kernel does the matching."""
    parsed = ip_address(address)
    family = socket.AF_INET if parsed.version == 4 else socket.AF_INET6
    request = (
        struct.pack("BBxxI", family, socket.IPPROTO_TCP, 1 << _LISTENING)
        + struct.pack("!HH16s16s", port, 0, parsed.packed, parsed.packed)
        + struct.pack("Iii", _LOOPBACK_INDEX, -1, -1)
    )
    diagnostics.send(struct.pack("IHHII", 16 + len(request), _BY_FAMILY, _REQUEST, 0, 0) + request)
    reply = diagnostics.recv(4096)
    if struct.unpack_from("H", reply, 4)[0] != _BY_FAMILY or reply[_STATE_AT] != _LISTENING:
        return None
    return int(struct.unpack_from("I", reply, _INODE_AT)[0])


class PrivateNetwork:
    """One bubblewrap sandbox's network, whose process 1 makes sockets on request.

    On the `forwarded` ports the server listens, for that sandbox alone.
    """

    def __init__(self, supply: int, diagnostics: int, forwarded: Collection[int]) -> None:
        self._supply = socket.socket(fileno=supply)
        self._supply.settimeout(_SUPPLY_TIMEOUT_SECONDS)
        self._diagnostics = socket.socket(fileno=diagnostics)
        self.forwarded = forwarded
        self._asking, self._finding = threading.Lock(), threading.Lock()

    def serves(self, address: str, port: int) -> bool:
        with self._finding, suppress(OSError):
            return port not in self.forwarded and bool(
                find_listener(self._diagnostics, address, port)
            )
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
            self._diagnostics.close()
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
