"""Facts about the host's processes, including who they are inside a PID namespace."""

import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

from recoil.kernel.system import LINUX


@dataclass(frozen=True)
class Identity:
    """A process's parent on the host, and its own ids inside its PID namespace."""

    parent: int
    # As the process sees them; its `session` is that of `setsid`.
    own_pid: int
    own_session: int


class Share(NamedTuple):
    """A process's memory in bytes, with each shared page counted fully, in part, and not at all."""

    resident: int
    proportional: int
    private: int


def identify(pid: int) -> Identity | None:
    """The process's parent and its ids inside its own namespace, or None if it has gone."""
    if LINUX:
        numbers = _read_numbers(f"/proc/{pid}/status", b"PPid", b"NSpid", b"NSsid")
        return Identity(*numbers) if numbers else None
    import psutil

    with suppress(OSError, psutil.Error):
        session = os.getsid(pid) if hasattr(os, "getsid") else 0
        return Identity(psutil.Process(pid).ppid(), pid, session)
    return None


def process_tree(root: int) -> Iterator[int]:
    """`root`, then its descendants, which are listed lazily."""
    import psutil

    yield root
    with suppress(psutil.Error):
        yield from (child.pid for child in psutil.Process(root).children(recursive=True))


def host_pid(root: int, own_pid: int) -> int | None:
    """The host's id of the process under `root` that knows itself as `own_pid`."""
    identities = ((pid, identify(pid)) for pid in process_tree(root))
    return next((pid for pid, found in identities if found and found.own_pid == own_pid), None)


def resident_bytes(pid: int) -> tuple[int, int]:
    """A process's anonymous and shared memory. Mapped files can be read again, so do not count."""
    if not LINUX:
        import psutil

        with suppress(psutil.Error):
            return psutil.Process(pid).memory_info().rss, 0
    own, shared = _read_numbers(f"/proc/{pid}/status", b"RssAnon", b"RssShmem") or (0, 0)
    return own << 10, shared << 10


def memory_share(pid: int, *, is_kernel: bool = False) -> Share:
    """A process's exact share of memory, its page tables included. Slow: it walks those tables."""
    resident = sum(resident_bytes(pid))
    if not LINUX:
        import psutil

        with suppress(psutil.Error):
            private = int(psutil.Process(pid).memory_full_info().uss)
            # There is no PSS, so the pages that a kernel shares with checkpoints count for it.
            return Share(resident, resident if is_kernel else private, private)
    keys = b"Pss_Anon", b"Pss_Shmem", b"Private_Dirty"
    if not (numbers := _read_numbers(f"/proc/{pid}/smaps_rollup", *keys)):
        return Share(resident, resident, 0)
    (tables,) = _read_numbers(f"/proc/{pid}/status", b"VmPTE") or (0,)
    proportional = numbers[0] + numbers[1]
    private = min(numbers[2], proportional)
    return Share(resident, (proportional + tables) << 10, (private + tables) << 10)


def _read_numbers(path: str, *keys: bytes) -> list[int] | None:
    """The last number on the line of each key."""
    try:
        with open(path, "rb", buffering=0) as file:
            text = file.read(8192)
        starts = [text.index(b"\n" + key + b":") + 1 for key in keys]
        return [
            int(text[n : text.index(b"\n", n)].removesuffix(b" kB").split()[-1]) for n in starts
        ]
    except (OSError, ValueError):
        return None


class Table:
    """The host's process tree. Each process is identified once, so a refresh is cheap."""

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
