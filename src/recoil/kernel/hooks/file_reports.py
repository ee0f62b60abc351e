"""Where system calls cannot be stopped: telling the server of Python's own changes to files."""

from __future__ import annotations

import _socket
import fcntl
import os
import sys

from ..database_files import INDEX_SUFFIX, SQLITE_JOURNAL_SUFFIXES
from ..protocol.server_connection import to_server
from ..protocol.wire import Wire
from ..system import LINUX

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_WRITING = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC
# For each path: its argument, that of its folder, the intent, and whether a symlink is followed.
_EVENTS: dict[str, list[tuple[int, int | None, str, bool]]] = {
    "open": [(0, None, "OPEN", True)],
    "os.truncate": [(0, None, "WRITE", True)],
    "os.remove": [(0, 1, "REMOVE", False)],
    "os.rmdir": [(0, 1, "METADATA", False)],
    "os.mkdir": [(0, 2, "METADATA", False)],
    "os.rename": [(1, 3, "REMOVE", False), (0, 2, "MOVE", False)],
    "os.link": [(1, 3, "METADATA", False), (0, 2, "METADATA", False)],
    "os.symlink": [(1, 2, "METADATA", False)],
    "os.chmod": [(0, 2, "METADATA", True)],
    "sqlite3.connect": [(0, None, "UPDATE", True)],
}


def install() -> None:
    sys.addaudithook(_on_event)


def _on_event(event: str, arguments: Any) -> None:
    if event not in _EVENTS:
        return
    if event == "open" and (isinstance(arguments[0], int) or not arguments[2] & _WRITING):
        return
    try:
        paths = []
        for name, folder, intent, follows in _EVENTS[event]:
            path = _real_path(arguments[name], -1 if folder is None else arguments[folder], follows)
            paths.append([path, arguments[2] if intent == "OPEN" else intent])
        if event == "sqlite3.connect":
            suffixes = (INDEX_SUFFIX, *SQLITE_JOURNAL_SUFFIXES)
            paths += [[paths[0][0] + suffix, "UPDATE"] for suffix in suffixes]
        _report(paths)
    except (OSError, ValueError, TypeError):
        pass  # The call itself will say what is wrong with its arguments.


def _real_path(name: Any, folder: int, follows: bool) -> str:
    path = _path_of(name) if isinstance(name, int) else os.fsdecode(name)
    if folder >= 0:
        path = os.path.join(_path_of(folder), path)
    parent, last = os.path.split(path.rstrip("/"))
    return os.path.realpath(path) if follows else os.path.join(os.path.realpath(parent), last)


def _path_of(fd: int) -> str:
    if sys.platform == "darwin":
        return os.fsdecode(fcntl.fcntl(fd, fcntl.F_GETPATH, bytes(1024)).rstrip(b"\0"))
    return os.readlink(f"/proc/self/fd/{fd}")


def _report(paths: list[list[Any]]) -> None:
    """Returns once the server has saved them, and shut the socket down."""
    if to_server.tool_call_socket is None:
        return
    # Its own handle, since a fork or a signal handler may find the shared one's lock held.
    wire = Wire(os.dup(to_server.tool_call_socket.fd))
    near, far = _socket.socketpair()
    try:
        near.setblocking(True)
        wire.send({"op": "file", "paths": paths}, [far.fileno()])
        if LINUX:  # macOS destroys a socket that is open nowhere while it is in transit.
            far.close()
        near.recv(1)
    finally:
        for end in (wire, near, far):
            end.close()
