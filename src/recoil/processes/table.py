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


class Table:
    """The host's processes. Each is identified once, so a look costs little more than a listing."""

    def __init__(self) -> None:
        self.identities: dict[int, Identity] = {}
        self.children: dict[int, list[int]] = {}

    def refresh(self) -> None:
        import psutil

        known, pids = self.identities, set(psutil.pids())
        if pids == known.keys():
            return
        self.identities, self.children = {}, {}
        for pid in pids:
            identity = known.get(pid)
            if identity is None or (identity.parent and identity.parent not in pids):
                identity = identify(pid)
            if identity:
                self.identities[pid] = identity
                self.children.setdefault(identity.parent, []).append(pid)

    def tree(self, root: int) -> list[int]:
        """`root` and its descendants, parents first."""
        found = [root] if root in self.identities else []
        for pid in found:
            found += (child for child in self.children.get(pid, ()) if child != root)
        return found
