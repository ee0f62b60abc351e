"""Acting in the place of confined code, where no namespace can hold it.

seccomp stops each `connect` and asks the server. The server checks its own copy of the address,
connects a socket of its own, and puts that under the caller's descriptor. The caller's call never
runs, so changing the address after the check gains nothing. Pseudo-terminals are opened alike.
"""

import errno
import fcntl
import os
import re
import select
import socket
import struct
from collections.abc import Collection
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path

from recoil.config.network import Host
from recoil.sandbox.layout import is_within
from recoil.sandbox.linux.seccomp import number_of
from recoil.sandbox.network.hosts import HostList, is_local

_RECEIVE, _SEND, _ADD_DESCRIPTOR = 0xC0502100, 0xC0182101, 0x40182103
_NOTIFICATION = struct.Struct("QIIiIQ6Q")
_REPLACE_DESCRIPTOR = 1
_MAX_ADDRESS_BYTES = 128
# Every listener is on this machine, so only one that has stopped accepting takes this long.
CONNECT_TIMEOUT_SECONDS = 10.0

_Address = str | tuple[str, int]


@dataclass(frozen=True)
class _Call:
    """A system call that waits for its answer."""

    listener: int
    identity: int
    thread: int

    def read(self, pointer: int, size: int) -> bytes:
        with open(f"/proc/{self.thread}/mem", "rb", buffering=0) as memory:
            return os.pread(memory.fileno(), size, pointer)

    def describe(self, descriptor: int) -> dict[str, str]:
        details = Path(f"/proc/{self.thread}/fdinfo/{descriptor}").read_text()
        return dict(re.findall(r"^([\w-]+):\s*(\d+)", details, re.MULTILINE))

    def give(self, descriptor: int, flags: int, replacing: int | None = None) -> int:
        """Copy one of the server's descriptors to the caller. Returns its number there."""
        how = 0 if replacing is None else _REPLACE_DESCRIPTOR
        fields = (self.identity, how, descriptor, replacing or 0, flags & os.O_CLOEXEC)
        request = bytearray(struct.pack("Q4I", *fields))
        return int(fcntl.ioctl(self.listener, _ADD_DESCRIPTOR, request))


@dataclass(frozen=True)
class Broker:
    hosts: HostList
    sockets: Collection[Path]

    def serve(self, listener: int) -> None:
        """Answer until the last confined process has ended. This blocks, so give it a thread."""
        waiting = select.poll()
        waiting.register(listener, select.POLLIN)
        try:
            while waiting.poll()[0][1] & select.POLLIN:
                with suppress(OSError):  # The caller was interrupted or killed meanwhile.
                    self._answer(listener)
        finally:
            os.close(listener)

    def _answer(self, listener: int) -> None:
        notification = fcntl.ioctl(listener, _RECEIVE, bytes(_NOTIFICATION.size))
        identity, thread, _, number, _, _, *arguments = _NOTIFICATION.unpack(notification)
        call = _Call(listener, identity, thread)
        result = failure = 0
        try:
            if number == number_of("connect"):
                self._connect(call, *arguments[:3])
            else:
                result = _open_terminal(call, master=arguments[0], flags=arguments[2])
        except OSError as error:
            failure = error.errno or errno.ETIMEDOUT
        except (ValueError, KeyError, OverflowError, struct.error):
            failure = errno.EINVAL
        fcntl.ioctl(listener, _SEND, struct.pack("QqiI", identity, result, -failure, 0))

    def _connect(self, call: _Call, descriptor: int, pointer: int, size: int) -> None:
        raw = call.read(pointer, min(size, _MAX_ADDRESS_BYTES))
        flags = int(call.describe(descriptor)["flags"], 8)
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


def _open_terminal(call: _Call, master: int, flags: int) -> int:
    """The other end of a pseudo-terminal whose master the caller holds, and no other."""
    index = int(call.describe(master)["tty-index"])
    terminal = os.open(f"/dev/pts/{index}", os.O_RDWR | os.O_NOCTTY)
    try:
        return call.give(terminal, flags)
    finally:
        os.close(terminal)
