"""Acting in the place of confined code, where no namespace can hold it.

seccomp stops each `connect` and asks the server. The server checks its own copy of the address,
connects a socket of its own, and puts that under the caller's descriptor. The caller's call never
runs, so changing the address after the check gains nothing. Pseudo-terminals are opened alike.
"""

import errno
import os
import socket
import struct
from collections.abc import Collection
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from recoil.config.network import Host
from recoil.sandbox.layout import is_within
from recoil.sandbox.linux.listener import Call, Handler
from recoil.sandbox.network.hosts import HostList, is_local

_MAX_ADDRESS_BYTES = 128
# Every listener is on this machine, so only one that has stopped accepting takes this long.
CONNECT_TIMEOUT_SECONDS = 10.0

_Address = str | tuple[str, int]


@dataclass(frozen=True)
class Broker:
    hosts: HostList
    sockets: Collection[Path]

    @property
    def handlers(self) -> dict[str, Handler]:
        return {"connect": lambda call: partial(self._connect, call), "ioctl": _open_terminal}

    def _connect(self, call: Call) -> int:
        descriptor, pointer, size = call.arguments[:3]
        raw = call.read(pointer, min(size, _MAX_ADDRESS_BYTES))
        flags = int(call.describe(f"fdinfo/{descriptor}")["flags"], 8)
        with ExitStack() as held:
            family, address = self._destination(call.thread, raw, held)
            connection = held.enter_context(socket.socket(family))
            connection.settimeout(CONNECT_TIMEOUT_SECONDS)
            connection.connect(address)
            connection.setblocking(not flags & os.O_NONBLOCK)
            if family != socket.AF_UNIX:
                # The caller's options stay on its old socket; this is the one drivers rely on.
                connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            call.give(connection.fileno(), flags, replacing=descriptor)
        return 0

    def _destination(self, thread: int, raw: bytes, held: ExitStack) -> tuple[int, _Address]:
        (family,) = struct.unpack_from("H", raw)
        if family == socket.AF_UNIX:
            named = os.fsdecode(raw[2:].partition(b"\0")[0])
            # Held open, the file that is checked cannot be swapped for a symlink.
            file = os.open(os.path.join(f"/proc/{thread}/cwd", named), os.O_PATH)
            held.callback(os.close, file)
            pinned = f"/proc/self/fd/{file}"
            if is_within(Path(os.readlink(pinned)), self.sockets):
                return family, pinned
        elif family in (socket.AF_INET, socket.AF_INET6):
            (port,) = struct.unpack_from("!H", raw, 2)
            address = socket.inet_ntop(family, raw[4:8] if family == socket.AF_INET else raw[8:24])
            if is_local(address) and self.hosts.allows(Host(address, port)):
                return family, (address, port)
        raise PermissionError(errno.EACCES, os.strerror(errno.EACCES))


def _open_terminal(call: Call) -> int:
    """The other end of a pseudo-terminal whose master the caller holds, and no other."""
    master, _, flags = call.arguments[:3]
    index = int(call.describe(f"fdinfo/{master}")["tty-index"])
    terminal = os.open(f"/dev/pts/{index}", os.O_RDWR | os.O_NOCTTY)
    try:
        return call.give(terminal, flags)
    finally:
        os.close(terminal)
