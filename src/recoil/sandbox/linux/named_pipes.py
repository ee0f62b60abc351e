"""Refuses to open a named pipe for writing in a read-only folder, which a mount alone allows.

The kernel looks the path up again after the check, so code that changes the name at the right
moment can get past it (see docs/security.md).
"""

import errno
import os
import stat
from contextlib import suppress

from recoil.sandbox.linux.call_paths import AT_FDCWD, as_descriptor
from recoil.sandbox.linux.listener import Answer, Handler, StoppedCall
from recoil.sandbox.watcher import Trap

_WRITING = os.O_WRONLY | os.O_RDWR
# Each with the arguments that give a folder's descriptor and a name from there.
TRAPS = {
    Trap("open", (2, None), (1, _WRITING)): (None, 0),
    Trap("openat", (257, 56), (2, _WRITING)): (0, 1),
    Trap("creat", (85, None)): (None, 0),
}


def handle(trap: Trap, then: Handler | None, call: StoppedCall) -> Answer:
    is_refused = False
    if not trap.flags or call.arguments[trap.flags[0]] & _WRITING:
        with suppress(OSError, OverflowError, ValueError):
            path = _as_seen_by_server(call, *TRAPS[trap])
            is_pipe = stat.S_ISFIFO(os.stat(path).st_mode)
            is_refused = is_pipe and bool(os.statvfs(path).f_flag & os.ST_RDONLY)
    if is_refused:
        raise OSError(errno.EROFS, os.strerror(errno.EROFS))
    return then(call) if then else None


def _as_seen_by_server(call: StoppedCall, folder: int | None, name_at: int) -> bytes:
    name = call.read_name(call.arguments[name_at])
    start = AT_FDCWD if folder is None else as_descriptor(call.arguments[folder])
    if name.startswith(b"/"):
        return b"/proc/%d/root%s" % (call.thread, name)
    return b"/proc/%d/%s/%s" % (
        call.thread,
        b"cwd" if start == AT_FDCWD else b"fd/%d" % start,
        name,
    )
