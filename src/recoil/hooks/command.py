"""`recoil hook`: pass a client's event to the hook service, and print the answer.

It runs twice for each tool call, so it imports only modules that load in no time. Whatever goes
wrong, it exits with 0 and prints nothing, since a client takes anything else as a verdict.
"""

import _signal  # type: ignore[import-not-found]
import _socket
import fcntl
import marshal
import os
import sys
import zlib

import recoil
from recoil.base.own_folders import own_folder

LOCK = "lock"
LOG = "log"
# Clients give a hook 60 seconds.
_DEADLINE_SECONDS = 50
_MAX_EVENT_BYTES = 64 << 20
_MAX_LOG_BYTES = 1 << 20


def run(arguments: list[str]) -> None:
    """Handle the event on stdin, and end the process."""
    try:
        _signal.signal(_signal.SIGALRM, lambda *_: os._exit(0))
        _signal.alarm(_DEADLINE_SECONDS)
        event = sys.stdin.buffer.read(_MAX_EVENT_BYTES)
        while sys.stdin.buffer.read(1 << 20):
            pass  # A client takes a broken pipe for a failure.
        request = marshal.dumps((arguments, dict(os.environ), event))
        folder = os.path.join(data := own_folder("data"), "hooks")
        if os.environ.get("RECOIL_HOME"):
            os.environ["RECOIL_HOME"] = os.path.dirname(data)
        for each in (data, folder):
            os.makedirs(each, mode=0o700, exist_ok=True)
        os.chdir(folder)  # A socket's address is too short for many absolute paths.
        answer = _ask(request) or _ask(request)  # The service may have been killed.
        sys.stdout.buffer.write(answer.strip())
        sys.stdout.buffer.flush()
    finally:
        os._exit(0)


def _socket_name() -> str:
    """One service serves the hooks that have the same host, installation and settings."""
    settings = sorted(
        item for item in os.environ.items() if item[0].startswith(("RECOIL_", "XDG_CONFIG", "HOME"))
    )
    identity = os.uname().nodename, sys.executable, os.stat(recoil.__file__).st_mtime_ns, settings
    return f"{zlib.crc32(ascii(identity).encode()):08x}.sock"


def _ask(request: bytes) -> bytes:
    """The service's answer, which ends in a newline. Empty if the service has died."""
    name = _socket_name()
    connection = _connect(name) or _start_service(name)
    pieces = []
    try:
        connection.sendall(request)
        connection.shutdown(_socket.SHUT_WR)
        while piece := connection.recv(1 << 16):
            pieces.append(piece)
    except ConnectionError:
        return b""
    return b"".join(pieces)


def _connect(name: str) -> _socket.socket | None:
    connection = _socket.socket(_socket.AF_UNIX)
    try:
        connection.connect(name)
    except (FileNotFoundError, ConnectionRefusedError):
        return None
    return connection


def _start_service(name: str) -> _socket.socket:
    """Start the service on a socket that listens already, and connect to that."""
    with open(LOCK, "wb") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if connection := _connect(name):
            return connection
        if os.path.lexists(name):
            os.unlink(name)
        listener, connection = _socket.socket(_socket.AF_UNIX), _socket.socket(_socket.AF_UNIX)
        listener.bind(name)
        listener.listen(128)
        connection.connect(name)
        is_long = os.path.exists(LOG) and os.path.getsize(LOG) > _MAX_LOG_BYTES
        flags = os.O_WRONLY | os.O_CREAT | os.O_APPEND | (os.O_TRUNC if is_long else 0)
        streams: list[tuple[object, ...]] = [
            (os.POSIX_SPAWN_DUP2, listener.fileno(), 0),
            (os.POSIX_SPAWN_OPEN, 1, LOG, flags, 0o600),
            (os.POSIX_SPAWN_DUP2, 1, 2),
        ]
        program = [sys.executable, "-P", "-m", "recoil.hooks.service", name]
        os.posix_spawn(sys.executable, program, os.environ, file_actions=streams, setsid=True)
        listener.close()
        return connection
