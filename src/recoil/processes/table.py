"""Facts about the host's processes, including who they are inside a PID namespace."""

import os
import sys
from dataclasses import dataclass


@dataclass(frozen=True)
class Identity:
    parent: int
    # As the process sees them; its `session` is that of `setsid`.
    own_pid: int
    own_session: int


def identify(pid: int) -> Identity | None:
    """None if the process has gone."""
    if sys.platform != "linux":
        return _identify_portably(pid)
    try:
        with open(f"/proc/{pid}/status", "rb", buffering=0) as file:
            status = file.read()
        return Identity(*(_last_number(status, key) for key in (b"PPid", b"NSpid", b"NSsid")))
    except (OSError, ValueError):
        return None


def _last_number(status: bytes, key: bytes) -> int:
    start = status.index(b"\n" + key + b":") + 1
    return int(status[start : status.index(b"\n", start)].split()[-1])


def _identify_portably(pid: int) -> Identity | None:
    import psutil

    try:
        session = os.getsid(pid) if hasattr(os, "getsid") else 0
        return Identity(psutil.Process(pid).ppid(), pid, session)
    except (OSError, psutil.Error):
        return None
