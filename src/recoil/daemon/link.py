"""Where runtimes listen, and a blocking connection to one: JSON lines, with descriptors beside.

The front loads this module before it answers anything, so it imports next to nothing. After an
upgrade a front must still reach the old release's runtimes, so the format cannot change.
"""

import json
import os
import socket
import sys
import zlib
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any

import recoil

Message = dict[str, Any]

SOCKET = ".sock"
RECORD = ".json"
_MAX_ADDRESS_BYTES = 100


def runtimes_folder(data: str | os.PathLike[str]) -> str:
    return os.path.join(data, "runtimes")


def new_stem(folder: str) -> str:
    """The path, without a suffix, for a new runtime's socket and record. It names this host."""
    return os.path.join(folder, f"{_host_tag()}-{os.urandom(4).hex()}")


def is_on_another_host(stem: str) -> bool:
    """Whether another host made the socket. In a shared home folder, it would seem stale here."""
    tag, is_tagged, _ = os.path.basename(stem).partition("-")
    return bool(is_tagged) and tag != _host_tag()


def _host_tag() -> str:
    identity = os.fsencode(socket.gethostname())
    with suppress(OSError), open("/etc/machine-id", "rb") as file:
        identity += file.read()
    return f"{zlib.crc32(identity):08x}"


def files_in(folder: str, suffix: str) -> list[str]:
    """The files in `folder` that end in `suffix`, as paths without it, newest first."""
    times = {}
    for name in os.listdir(folder) if os.path.isdir(folder) else ():
        if name.endswith(suffix) and not name.startswith("."):
            path = os.path.join(folder, name)
            with suppress(FileNotFoundError):
                times[path.removesuffix(suffix)] = os.stat(path).st_mtime_ns
    return sorted(times, key=times.__getitem__, reverse=True)


def read_record(stem: str) -> Message:
    """Read the record file of a kept runtime. Returns an empty dict if it cannot be read."""
    try:
        with open(stem + RECORD, "rb") as file:
            return dict(json.load(file))
    except (OSError, ValueError, TypeError):
        return {}


def build() -> str:
    """An id of the installed code. It changes at an upgrade, even to the same version number."""
    return f"{recoil.__version__} {os.stat(recoil.__file__).st_mtime_ns}"


def named_folder(arguments: Sequence[str], env: Mapping[str, str]) -> str:
    """The folder that a command line points to. It decides the project."""
    named = env.get("RECOIL_PROJECT", "").strip()
    for word, following in zip(arguments, [*arguments[1:], ""], strict=True):
        if word == "--project" or word.startswith("--project="):
            named = word.partition("=")[2] or following
    return os.path.realpath(os.path.expanduser(named))


def with_address(use: Callable[[str], object], path: str) -> None:
    """Bind or connect to `path`, which may be too long for a socket's address."""
    if len(os.fsencode(path)) <= _MAX_ADDRESS_BYTES or sys.platform != "linux":
        use(path)
        return
    fd = os.open(os.path.dirname(path), os.O_RDONLY)
    try:
        use(f"/proc/self/fd/{fd}/{os.path.basename(path)}")
    finally:
        os.close(fd)


def connect(stem: str) -> socket.socket | None:
    """Connect to a runtime's socket, or remove the socket if it is stale.

    Returns None if the runtime has ended, or is on another host.
    """
    connection = socket.socket(socket.AF_UNIX)
    try:
        connection.setblocking(False)
        with_address(connection.connect, stem + SOCKET)
    except BaseException as error:
        connection.close()
        if isinstance(error, ConnectionRefusedError):
            if not is_on_another_host(stem):
                remove(stem + SOCKET)
        elif not isinstance(error, FileNotFoundError):
            raise
        return None
    return connection


def remove(path: str) -> None:
    with suppress(FileNotFoundError):  # Another process was first.
        os.unlink(path)


def encode(message: Message) -> bytes:
    return json.dumps(message).encode() + b"\n"


class Link:
    """A blocking connection to a runtime, for the front."""

    def __init__(self, connection: socket.socket) -> None:
        connection.setblocking(True)
        self._socket = connection
        self._lines = connection.makefile("rb")

    def send(self, message: Message, fds: Sequence[int] = ()) -> None:
        """Send a message, with `fds` attached.

        If the runtime has ended, the next `receive` shows it.
        """
        data = encode(message)
        with suppress(ConnectionError):
            sent = socket.send_fds(self._socket, [data[:1]], fds) if fds else 0
            self._socket.sendall(data[sent:])

    def receive(self, timeout: float | None = None) -> Message:
        """The next message, or an empty one if the runtime has ended.

        Silence for `timeout` seconds counts as the runtime declining.
        """
        self._socket.settimeout(timeout)
        try:
            return dict(json.loads(self._lines.readline()))
        except TimeoutError:
            return {"declined": True}
        except (OSError, ValueError):
            return {}

    def close(self) -> None:
        self._lines.close()
        self._socket.close()
