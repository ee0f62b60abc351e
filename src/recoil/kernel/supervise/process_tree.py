"""Watching, finding and ending the descendants of this process."""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]
import os
import select
import time
from collections.abc import Callable, Container, Iterable

from .. import libc
from ..system import LINUX

# A process that survives SIGKILL for this long is stuck in the system; waiting will not help.
_END_SECONDS = 5
_EXIT_WAIT_SECONDS = 0.01


class ProcessInfo:
    """What /proc/PID/stat says of one process."""

    def __init__(self, pid: int, stat: bytes) -> None:
        fields = stat.rpartition(b")")[2].split()
        self.pid = pid
        self.alive = fields[0] != b"Z" or fields[17] != b"1"
        self.parent = int(fields[1])
        self.session = int(fields[3])
        self.started = int(fields[19]) / os.sysconf("SC_CLK_TCK")


class Children:
    """Makes this process adopt orphans, and turns their exits into a readable descriptor."""

    def __init__(self) -> None:
        self.adopts_orphans = libc.adopt_orphans()
        # Gets the id and the wait status of each traced thread that stops, and of all that end.
        self.on_status: Callable[[int, int], None] = lambda pid, status: None
        self.exit_fd, self._signal_fd = os.pipe()
        os.set_blocking(self.exit_fd, False)
        os.set_blocking(self._signal_fd, False)
        self._handler = _signal.signal(_signal.SIGCHLD, lambda *_: None)
        _signal.set_wakeup_fd(self._signal_fd, warn_on_full_buffer=False)

    def forget(self) -> None:
        """In a forked child, restore the signal handling and close the descriptors."""
        _signal.set_wakeup_fd(-1)
        _signal.signal(_signal.SIGCHLD, self._handler)
        os.close(self.exit_fd)
        os.close(self._signal_fd)

    def reap(self) -> dict[int, int]:
        """Reap the children that have ended, and return their exit codes by process id."""
        try:
            os.read(self.exit_fd, 4096)
        except BlockingIOError:
            pass
        exits = {}
        try:
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                self.on_status(*ended)
                if not os.WIFSTOPPED(ended[1]):
                    exits[ended[0]] = os.waitstatus_to_exitcode(ended[1])
        except ChildProcessError:
            pass
        return exits

    def end_all(self) -> None:
        deadline = time.monotonic() + _END_SECONDS
        # Usually the last child is already on its way out, so wait a moment before searching.
        self.reap()
        while _has_children() and time.monotonic() < deadline:
            select.select([self.exit_fd], [], [], _EXIT_WAIT_SECONDS)
            self.reap()
            if _has_children():
                end_subtrees(lambda child: True)


def _has_children() -> bool:
    try:
        os.waitpid(-1, os.WNOHANG)
    except ChildProcessError:
        return False
    return True


def look_up(pid: int) -> ProcessInfo | None:
    stat = read_small(f"/proc/{pid}/stat") if LINUX else b""
    return ProcessInfo(pid, stat) if stat else None


def branches(
    chosen: Callable[[ProcessInfo], bool], skipped: Container[int] = ()
) -> list[ProcessInfo]:
    """The chosen children of this process with all their descendants. Empty without /proc.

    The processes in `skipped` are not even read, which saves time when there are many.
    """
    by_parent: dict[int, list[ProcessInfo]] = {}
    for pid in _candidates(skipped) if LINUX else ():
        if member := look_up(pid):
            by_parent.setdefault(member.parent, []).append(member)
    found = [child for child in by_parent.get(os.getpid(), ()) if chosen(child)]
    for member in found:
        found.extend(by_parent.pop(member.pid, ()))
    return found


def _candidates(skipped: Container[int]) -> Iterable[int]:
    """The descendants of this process or, where Linux does not list children, all processes."""
    own = os.getpid()
    if not os.path.exists(f"/proc/{own}/task/{own}/children"):
        return [int(n) for n in os.listdir("/proc") if n.isdigit() and int(n) not in skipped]
    found: set[int] = set()
    # Twice, since a process whose parent ends meanwhile becomes a child of this one.
    for _ in range(2):
        pending = [pid for pid in _children(own) if pid not in found and pid not in skipped]
        for pid in pending:
            found.add(pid)
            pending.extend(child for child in _children(pid) if child not in found)
    return found


def _children(pid: int) -> list[int]:
    children: list[int] = []
    try:
        tasks = os.listdir(f"/proc/{pid}/task")
    except OSError:  # It has ended.
        return children
    for task in tasks:
        try:
            with open(f"/proc/{pid}/task/{task}/children", "rb") as listing:
                children += map(int, listing.read().split())
        except OSError:
            continue
    return children


def end_subtrees(
    chosen: Callable[[ProcessInfo], bool], skipped: Container[int] = (), *, groups: bool = True
) -> list[tuple[ProcessInfo, str]]:
    """Kill the chosen `branches` and, with `groups`, their process groups.

    Returns each killed process with its command. The scan repeats until it finds no new process,
    since a process may fork while it is being listed.
    """
    killed: dict[int, tuple[ProcessInfo, str]] = {}
    while members := [m for m in branches(chosen, skipped) if m.alive and m.pid not in killed]:
        killed.update({member.pid: (member, command_of(member.pid)) for member in members})
        for member in members:
            if groups:
                send(-member.pid, _signal.SIGKILL)
            send(member.pid, _signal.SIGKILL)
    return list(killed.values())


def command_of(pid: int) -> str:
    """The start of a process's command line. Empty if the process is ending."""
    return read_small(f"/proc/{pid}/cmdline").replace(b"\0", b" ").decode(errors="replace").strip()


def send(pid: int, number: int) -> None:
    try:
        os.kill(pid, number)
    except OSError:
        pass


def read_small(path: str) -> bytes:
    """A file of /proc, or nothing if its process has gone."""
    try:
        fd = os.open(path, os.O_RDONLY)
        try:
            return os.read(fd, 4096)
        finally:
            os.close(fd)
    except OSError:
        return b""
