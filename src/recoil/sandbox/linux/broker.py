"""Makes network calls on behalf of confined code that has no network namespace.

The server makes each TCP socket, tied to the loopback device, so whatever listens on it cannot be
reached from another machine. It makes each connection too, to its own copy of the address: the
caller's call never runs, so changing the address after the check gains nothing. A call is left to
run only where the kernel would stop its worst form. Pseudo-terminals are opened alike.
"""

import errno
import os
import re
import socket
import struct
from collections.abc import Collection
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass
from functools import partial
from ipaddress import ip_address
from pathlib import Path

from recoil.config.network import Host
from recoil.sandbox.layout import is_within
from recoil.sandbox.linux.listener import Answer, Handler, StoppedCall
from recoil.sandbox.network.hosts import FIRST_OPEN_PORT, HostList, is_local
from recoil.sandbox.network.loopback import Listeners, Loopback, PrivateNetwork

_MAX_ADDRESS_BYTES = 128
_INTERNET = (socket.AF_INET, socket.AF_INET6)
# Every listener is on this machine, so only one that has stopped accepting takes this long.
CONNECT_TIMEOUT_SECONDS = 10


@dataclass
class Broker:
    """Under Landlock alone, connects code to `hosts`, `sockets` and its owner's own servers."""

    # Replaced when the user allows another host.
    hosts: HostList
    sockets: Collection[Path]
    writable: Collection[Path]
    loopback: Loopback
    # Landlock denies the caller every TCP bind, and the server makes them.
    binds: bool
    # Landlock tells the code's own Unix sockets from the machine's, and denies every TCP connect.
    holds_unix: bool

    @property
    def handlers(self) -> dict[str, Handler]:
        return {
            "socket": self._open_socket,
            "bind": _bind,
            "listen": self.note_listener,
            "connect": self._connect,
            "ioctl": _open_terminal,
        }

    def _open_socket(self, call: StoppedCall) -> int:
        family, kind = call.arguments[:2]
        # If the caller bound it to a link-local address, the socket would leave the loopback.
        if family != socket.AF_INET and not self.binds:
            raise _error(errno.EAFNOSUPPORT)
        with _loopback_socket(family) as made:
            made.setblocking(not kind & os.O_NONBLOCK)
            return call.give(made.fileno(), kind)

    def note_listener(self, call: StoppedCall) -> None:
        descriptor = call.arguments[0]
        with suppress(OSError):  # The kernel has the right error for a bad descriptor.
            inode = os.stat(f"/proc/{call.thread}/fd/{descriptor}").st_ino
            if is_tcp(call, descriptor):
                self.loopback.add(inode, call.process)
            elif row := re.search(rb" 01 +%d (.+)" % inode, Path("/proc/net/unix").read_bytes()):
                self.loopback.add(os.path.basename(row[1]), call.process)

    def _connect(self, call: StoppedCall) -> Answer:
        family, raw = read_address(call)
        if family == socket.AF_UNIX:
            # The caller's own call could disconnect, and so reuse, the socket of a listed host.
            runs = self.holds_unix and not self.hosts.hosts
            return None if runs else partial(self._connect_unix, call, raw[2:])
        if family not in _INTERNET:
            raise _error(errno.EACCES)
        address, port = destination(family, raw)
        if is_local(address) and self.hosts.allows(Host(address, port)):
            return lambda: _connect_instead(call, socket.socket(family), (address, port))
        if not _is_loopback(address) or not (self.binds or family == socket.AF_INET):
            raise _error(errno.EACCES)
        with closing(Listeners.of_this_network()) as network:
            listeners = network.find(address, port)
        if not listeners:
            raise _error(errno.ECONNREFUSED)
        if not all(map(self.loopback.processes, listeners)):
            raise _error(errno.EACCES)
        if self.binds:
            return lambda: _connect_itself(call, family, (address, port))
        return lambda: _connect_instead(call, _loopback_socket(family), (address, port))

    def _connect_unix(self, call: StoppedCall, name: bytes) -> int:
        with ExitStack() as held:
            if name.startswith(b"\0"):
                address, known_as = name, name.replace(b"\0", b"@")
            else:
                # Held open, the file that is checked cannot be swapped for a symlink.
                named = os.path.join(b"/proc/%d/cwd" % call.thread, name.partition(b"\0")[0])
                held.callback(os.close, file := os.open(named, os.O_PATH))
                address = b"/proc/self/fd/%d" % file
                path = Path(os.fsdecode(known_as := os.readlink(address)))
                if is_within(path, self.sockets):
                    return _connect_instead(call, socket.socket(socket.AF_UNIX), address)
                if not is_within(path, self.writable):
                    raise _error(errno.EACCES)
            if not (owners := self.loopback.processes(os.path.basename(known_as))):
                raise _error(errno.EACCES)
            return _connect_instead(call, socket.socket(socket.AF_UNIX), address, owners)


def connect_across(loopback: Loopback, own: PrivateNetwork, call: StoppedCall) -> Answer:
    """Under bubblewrap, forward a loopback connection to the owner's sandbox that serves it."""
    try:
        family, raw = read_address(call)
        if family not in _INTERNET or not is_tcp(call, call.arguments[0]):
            return None
        address, port = destination(family, raw)
    except (OSError, ValueError, struct.error):
        return None
    if _is_loopback(address) and port not in own.forwarded:
        networks = (own, *loopback.networks)
        serving = next((network for network in networks if network.serves(address, port)), own)
        if serving is not own:
            return lambda: _connect_instead(call, serving.open_socket(family), (address, port))
    return None


def _bind(call: StoppedCall) -> int | None:
    try:
        family, raw = read_address(call)
    except OSError:
        return None
    if family not in _INTERNET:
        return None
    address, port = _parse(family, raw)
    if 0 < port < FIRST_OPEN_PORT:  # The server may have a right to low ports that code lacks.
        raise _error(errno.EACCES)
    with _callers_socket(call, family) as theirs:
        theirs.bind((address, port))
    return 0


def _connect_itself(call: StoppedCall, family: int, address: tuple[str, int]) -> int:
    """Connect the caller's own socket, which keeps its options and its copies."""
    with _callers_socket(call, family) as theirs:
        _connect_in_time(theirs, address)
    return 0


def _connect_instead(
    call: StoppedCall,
    connection: socket.socket,
    address: tuple[str, int] | bytes,
    peers: Collection[int] | None = None,
) -> int:
    """Replace the caller's socket with `connection`. With `peers`, one of them must answer."""
    with connection:
        descriptor = call.arguments[0]
        flags = int(call.describe(f"fdinfo/{descriptor}")["flags"], 8)
        _connect_in_time(connection, address)
        if peers and connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED) not in peers:
            raise _error(errno.EACCES)
        connection.setblocking(not flags & os.O_NONBLOCK)
        if connection.family != socket.AF_UNIX:
            # The caller's options stay on its old socket; this is the one drivers rely on.
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        call.give(connection.fileno(), flags, replacing=descriptor)
    return 0


def _connect_in_time(connection: socket.socket, address: tuple[str, int] | bytes) -> None:
    """Connect with a timeout, since the caller cannot be interrupted while it waits."""
    option = (socket.SOL_SOCKET, socket.SO_SNDTIMEO)
    before = connection.getsockopt(*option, 16)
    connection.setsockopt(*option, struct.pack("qq", CONNECT_TIMEOUT_SECONDS, 0))
    failure = connection.connect_ex(address)
    connection.setsockopt(*option, before)
    if failure in (errno.EINPROGRESS, errno.EAGAIN) and os.get_blocking(connection.fileno()):
        failure = errno.ETIMEDOUT
    if failure:
        raise _error(failure)


def _callers_socket(call: StoppedCall, family: int) -> socket.socket:
    descriptor = call.take(call.arguments[0])
    try:
        theirs = socket.socket(fileno=descriptor)
    except OSError:
        os.close(descriptor)
        raise
    if theirs.family != family:
        theirs.close()
        raise _error(errno.EAFNOSUPPORT)
    return theirs


def _loopback_socket(family: int) -> socket.socket:
    made = socket.socket(family)
    # Only a capability that the code lacks could undo this.
    made.setsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, b"lo")
    return made


def read_address(call: StoppedCall, index: int = 1) -> tuple[int, bytes]:
    """The family and the bytes of the socket address that the argument at `index` points to."""
    pointer, size = call.arguments[index : index + 2]
    raw = call.read(pointer, min(size & 0xFFFFFFFF, _MAX_ADDRESS_BYTES))
    return struct.unpack_from("H", raw)[0], raw


def _parse(family: int, raw: bytes) -> tuple[str, int]:
    address = socket.inet_ntop(family, raw[4:8] if family == socket.AF_INET else raw[8:24])
    return address, struct.unpack_from("!H", raw, 2)[0]


def destination(family: int, raw: bytes) -> tuple[str, int]:
    address, port = _parse(family, raw)
    return {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(address, address), port


def _is_loopback(address: str) -> bool:
    return is_local(address) or ip_address(address).is_loopback


def is_tcp(call: StoppedCall, descriptor: int) -> bool:
    protocol = os.getxattr(f"/proc/{call.thread}/fd/{descriptor}", "system.sockprotoname")
    return protocol.startswith(b"TCP")


def _error(number: int) -> OSError:
    return OSError(number, os.strerror(number))


def _open_terminal(call: StoppedCall) -> int:
    """Open the slave of a pseudo-terminal whose master the caller holds."""
    master, _, flags = call.arguments[:3]
    index = int(call.describe(f"fdinfo/{master}")["tty-index"])
    terminal = os.open(f"/dev/pts/{index}", os.O_RDWR | os.O_NOCTTY)
    try:
        return call.give(terminal, flags)
    finally:
        os.close(terminal)
