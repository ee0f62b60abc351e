"""Memory that processes hold as files, which no process's own size shows. Linux only."""

import os
import sys
import threading
import time
from collections.abc import Iterable
from contextlib import suppress

FOLDER = b"/dev/shm/"
# A name is noted just before its file is made.
_SETTLED_SECONDS = 5
_MAX_NAMES = 50_000

_lock = threading.Lock()
# By the machine's id of the session (as of `setsid`) that made them, with the time.
_made: dict[int, dict[bytes, float]] = {}


def note(thread: int, name: bytes) -> None:
    """Record that `thread` is about to create the file `name` in /dev/shm, if it is new."""
    with suppress(OSError), _lock:
        if not os.path.lexists(b"/proc/%d/root%s" % (thread, name)):
            if (session := os.getsid(thread)) not in _made:
                for ended in [old for old in _made if not os.path.exists(f"/proc/{old}")]:
                    del _made[ended]
            if len(names := _made.setdefault(session, {})) < _MAX_NAMES:
                names[name] = time.monotonic()


def file_bytes(processes: Iterable[int]) -> int:
    """The size of the in-memory files that `processes` have open, or that their sessions made."""
    if sys.platform != "linux":
        return 0
    sizes: dict[tuple[int, int], int] = {}
    sessions = {}
    paths = []
    for process in processes:
        with suppress(OSError):
            sessions[os.getsid(process)] = process
            for entry in list(os.scandir(b"/proc/%d/fd" % process)):
                with suppress(OSError):
                    if os.readlink(entry).startswith((FOLDER, b"/memfd:")):
                        paths.append(entry.path)
    with _lock:
        for session, process in sessions.items():
            for name, noted in list((names := _made.get(session, {})).items()):
                if os.path.lexists(path := b"/proc/%d/root%s" % (process, name)):
                    paths.append(path)
                elif noted < time.monotonic() - _SETTLED_SECONDS:
                    del names[name]
    for path in paths:
        with suppress(OSError):
            status = os.stat(path)
            sizes[status.st_dev, status.st_ino] = status.st_blocks * 512
    return sum(sizes.values())
