"""Where system calls cannot be stopped: telling the server what is about to change files.

An audit hook names the paths of Python's own calls. It also says when a C library is loaded or
another program is started, since those change files unseen. Each report waits for the server.
"""

from __future__ import annotations

import _socket
import _thread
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
    "os.chown": [(0, 3, "METADATA", True)],
    "os.setxattr": [(0, None, "METADATA", True)],
    "os.removexattr": [(0, None, "METADATA", True)],
    "sqlite3.connect": [(0, None, "UPDATE", True)],
}
_PROGRAM_EVENTS = ("subprocess.Popen", "os.system", "os.posix_spawn", "os.exec", "os.spawn")
_WATCHED = frozenset((*_EVENTS, *_PROGRAM_EVENTS, "import"))
# The parts of the standard library that write through C code, and those that start programs
# with no audit event.
_FOREIGN_MODULES = ("ctypes", "sqlite3", "dbm")
_PROGRAM_MODULES = ("multiprocessing.popen_spawn_posix", "multiprocessing.popen_forkserver")
_STANDARD_LIBRARY = os.path.join(sys.base_exec_prefix, "")

_main_thread = _thread.get_ident()
_has_foreign_code = False


def install() -> None:
    sys.addaudithook(_on_event)
    for name, module in list(sys.modules.items()):  # A template may have imported them.
        _on_import(name, getattr(module, "__dict__", {}).get("__file__"))


def _on_event(event: str, arguments: Any) -> None:
    if event not in _WATCHED:
        return
    try:
        if event == "import":
            _on_import(arguments[0], arguments[1])
        elif event in _PROGRAM_EVENTS:
            _report({"is_running": True})
        elif event != "open" or (arguments[2] & _WRITING and not isinstance(arguments[0], int)):
            _on_change(event, arguments)
    except (OSError, ValueError, TypeError):
        pass  # The call itself will say what is wrong with its arguments.


def _on_import(name: str, file: object) -> None:
    global _has_foreign_code
    if name in _PROGRAM_MODULES:
        _report({"is_running": True})
    elif not _has_foreign_code and (name in _FOREIGN_MODULES or _is_extension(file)):
        _has_foreign_code = True
        _report({"is_running": False})


def _is_extension(file: object) -> bool:
    """Whether a module's file is compiled code from outside the standard library."""
    if not (isinstance(file, str) and file.endswith(".so")):
        return False
    return not (file.startswith(_STANDARD_LIBRARY) and "/lib-dynload/" in file)


def _on_change(event: str, arguments: Any) -> None:
    if event == "sqlite3.connect":
        arguments = (_database_path(os.fsdecode(arguments[0])),)
        if arguments[0] in ("", ":memory:"):
            return
    elif event == "open" and arguments[1] is None and not os.path.isabs(arguments[0]):
        _report({"is_running": True})  # The event of `os.open` leaves out its `dir_fd`.
    paths = []
    for name, folder, intent, follows in _EVENTS[event]:
        path = _real_path(arguments[name], -1 if folder is None else arguments[folder], follows)
        paths.append([path, arguments[2] if intent == "OPEN" else intent])
    if event == "sqlite3.connect":
        suffixes = (INDEX_SUFFIX, *SQLITE_JOURNAL_SUFFIXES)
        paths += [[paths[0][0] + suffix, "UPDATE"] for suffix in suffixes]
    thread = _thread.get_ident()
    _report({"paths": paths, "thread": 0 if thread == _main_thread else thread})


def _database_path(name: str) -> str:
    """The path in a name that SQLite takes, which may be a `file:` URI."""
    if not name.startswith("file:"):
        return name
    path = name[len("file:") :].partition("?")[0].partition("#")[0].removeprefix("//localhost")
    first, *escaped = os.fsencode(path).split(b"%")
    return os.fsdecode(first + b"".join(bytes([int(e[:2], 16)]) + e[2:] for e in escaped))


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


def _report(fields: dict[str, Any]) -> None:
    """Send a report, and wait until the server is ready for the change and shuts the socket."""
    if to_server.tool_call_socket is None:
        return
    # Its own handle, since a fork or a signal handler may find the shared one's lock held.
    wire = Wire(os.dup(to_server.tool_call_socket.fd))
    near, far = _socket.socketpair()
    try:
        near.setblocking(True)
        wire.send({"op": "file", **fields}, [far.fileno()])
        if LINUX:  # macOS destroys a socket that is open nowhere while it is in transit.
            far.close()
        near.recv(1)
    finally:
        for end in (wire, near, far):
            end.close()
