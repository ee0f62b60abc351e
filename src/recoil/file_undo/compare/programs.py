"""The programs that a kernel has started and left running, and which changes may be theirs.

No call of theirs is seen, so the evidence is the CPU time that they use and the bytes that they
write. Linux counts both exactly. Elsewhere only the CPU time is known.
"""

import os
import stat
import sys
import threading
import time
from bisect import bisect_left
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import NamedTuple

import psutil

from recoil.file_undo.compare.differences import Difference
from recoil.file_undo.disk import name_of
from recoil.file_undo.holders import Holders
from recoil.file_undo.versions import is_file
from recoil.processes.table import Table

# A file's times come from a clock that is up to one tick behind.
_TICK_NANOSECONDS = 10_000_000
_MAX_SPELLS = 10_000
_BUSY = frozenset((psutil.STATUS_RUNNING, psutil.STATUS_DISK_SLEEP))
# How long a program may take to start once announced, and to exit after its last change.
_DELAY_NANOSECONDS = 500_000_000


class _Spell(NamedTuple):
    """The time between two samples, in which a program ran."""

    began: int
    ended: int
    has_exit: bool


class Programs:
    """Follows the programs of one recorder's kernel. `kernels` gives that kernel's id."""

    def __init__(self, kernels: Callable[[], list[int]]) -> None:
        self._kernels = kernels
        self._lock = threading.RLock()
        self._table = Table()
        # The CPU time of each program, and the programs that have not exited.
        self._cpu: dict[int, float | None] = {}
        self._live: set[int] = set()
        # The kernel's forks that are not followed. Each may yet become another program.
        self._forks: set[int] = set()
        self._expected_until = 0
        # Each program's open /proc/PID/io. A zombie's can be read, but no longer opened.
        self._counters: dict[int, int] = {}
        self._counted = 0
        self._reapers: set[int] = set()
        self._kernel_command: list[str] = []
        self._sampled_at = time.time_ns()
        # The spells since the last comparison began.
        self._spells: deque[_Spell] = deque()
        # The bytes written so far, and at the start and the end of the last two comparisons.
        self._written = 0
        self._marks: deque[int] = deque([0] * 4, maxlen=4)
        self._compared_at = 0
        self._ran_during_comparison = False

    @property
    def are_running(self) -> bool:
        return bool(self._live) or self._sampled_at < self._expected_until

    @property
    def have_run(self) -> bool:
        """Whether any program has used CPU time since the last comparison began."""
        return bool(self._spells)

    def expect(self) -> None:
        """A program is about to start, and may be gone again before any sample."""
        with self._lock:
            self.sample()
            if not self._expected_until and not any(self._marks):
                self._marks.extend([self._count_written()] * 4)
            self._expected_until = time.time_ns() + _DELAY_NANOSECONDS

    def sample(self, *, with_forks: bool = False) -> None:
        """Find the programs, and note whether they have run since the last sample.

        New forks of the kernel count only `with_forks`, since making a checkpoint forks it too.
        """
        with self._lock:
            began, self._sampled_at = self._sampled_at, time.time_ns()
            # States first, since a process's CPU time is up to date only once it sleeps.
            states = {pid: _state(pid) for pid in self._find(with_forks)}
            cpu = {pid: _cpu_seconds(pid) for pid in states}
            counted, self._counted = self._counted, sum(map(_written, self._counters.values()))
            is_busy = began < self._expected_until or not _BUSY.isdisjoint(states.values())
            if cpu == self._cpu and counted == self._counted and not is_busy:
                return
            live = {pid for pid, state in states.items() if state != psutil.STATUS_ZOMBIE}
            has_exit = bool(self._live - live)
            self._cpu, self._live = cpu, live
            self._written = self._count_written()
            if len(self._spells) >= _MAX_SPELLS:
                began = self._spells.pop().began
                has_exit = False  # The merged spell is too long for an exit to say anything.
            self._spells.append(_Spell(began, time.time_ns(), has_exit))

    def before_comparison(self) -> None:
        with self._lock:
            self.sample()
            self._marks.append(self._written)
            self._compared_at = time.time_ns()

    def after_listing(self) -> None:
        with self._lock:
            self.sample()
            self._marks.append(self._written)

    def after_comparison(self) -> None:
        with self._lock:
            self._spells = deque(each for each in self._spells if each.ended > self._compared_at)
            self._ran_during_comparison = bool(self._spells)

    def may_have_made(self, change: Difference) -> bool:
        with self._lock:
            if not self._spells:
                return False
            # A call that was under way at the last comparison may have set the file's times before.
            is_earlier = _time_of(change) < self._spells[0].began - 2 * _TICK_NANOSECONDS
            if is_earlier and not self._ran_during_comparison:
                return False
            has_written = sys.platform != "linux" or self._marks[3] != self._marks[0]
        # Anything but fresh contents can be had without writing a byte, and so can a mapped file's.
        return has_written or not _is_fresh(change) or change.has_writer is not False

    def surely_made(self, changes: Sequence[Difference]) -> list[Difference]:
        """Those of one comparison's changes that the evidence shows to be the programs'.

        New contents are theirs if they add up to the bytes that the programs have written. Other
        changes are theirs if made while they wrote those contents, or just as a program exited.
        """
        with self._lock:
            spells, (first, second, third, fourth) = list(self._spells), self._marks
        stamps = {each.entry.before.stamp for each in changes if each.entry.before}
        sizes = [(each, _new_bytes(each, stamps)) for each in changes]
        timely = [(change, size) for change, size in sizes if _lies_in(_time_of(change), spells)]
        exits = [s._replace(began=s.began - _DELAY_NANOSECONDS) for s in spells if s.has_exit]
        # A comparison may or may not have seen what was written while it ran.
        total = sum(size for _, size in timely)
        finished = sum(size for change, size in timely if not change.has_writer)
        adds_up = fourth > first and third - second <= total and finished <= fourth - first
        return [
            change
            for change, size in timely
            if adds_up
            or self._has_open(change)
            or (not size and (change.has_writer or _lies_in(_time_of(change), exits)))
        ]

    def close(self) -> None:
        with self._lock:
            while self._counters:
                os.close(self._counters.popitem()[1])
            self._cpu, self._live = {}, set()

    def _has_open(self, change: Difference) -> bool:
        after = change.entry.after
        if not (after and is_file(after)) or change.has_writer is False:
            return False
        return bool(Holders({name_of(change.entry.path)}).among(list(self._cpu), after.inode))

    def _find(self, with_forks: bool) -> set[int]:
        table, kernels = self._table, self._kernels()
        known = table.identities.keys() - self._forks
        table.refresh()
        roots = self._cpu.keys() & table.identities.keys()
        for kernel in (each for each in kernels if each in table.identities):
            keeper = table.identities[kernel].parent
            self._kernel_command = self._kernel_command or _command(kernel)
            self._reapers |= {kernel, keeper} - {os.getpid(), 1}
            for pid in table.identities.keys() - {kernel}:
                parent = table.identities[pid].parent
                if (pid not in known or parent == keeper) and pid not in roots:
                    # An orphan is still in the kernel's session. A daemon has left that too.
                    session = _session_of(pid)
                    is_adopted = parent == keeper and keeper in self._reapers
                    is_daemon = is_adopted and _command(pid) and not self._is_kernel(session)
                    if parent == kernel or session == kernel or is_daemon:
                        roots.add(pid)
        new = () if with_forks else roots - self._cpu.keys()
        self._forks = {pid for pid in new if _command(pid) in ([], self._kernel_command)}
        programs = (root for root in roots - self._forks if not self._is_kernel(root))
        return {pid for root in programs for pid in table.tree(root)}

    def _is_kernel(self, pid: int) -> bool:
        """Whether a process is a kernel or a checkpoint. Each of those leads its own session."""
        return _session_of(pid) == pid and _command(pid) == self._kernel_command

    def _count_written(self) -> int:
        """The bytes that the programs have written. Linux adds a reaped one's to its parent's."""
        for pid in self._counters.keys() - self._cpu.keys():
            os.close(self._counters.pop(pid))
        for pid in self._cpu.keys() - self._counters.keys():
            with suppress(OSError):
                self._counters[pid] = os.open(f"/proc/{pid}/io", os.O_RDONLY)
        self._counted, total = sum(map(_written, self._counters.values())), 0
        for _ in range(5):  # Again if a program is reaped meanwhile, or the kernel writes.
            reaped = sum(map(_written_by_reaped, self._reapers))
            total = reaped + sum(map(_written, self._counters.values()))
            if reaped == sum(map(_written_by_reaped, self._reapers)):
                break
        return total


def _lies_in(moment: int, spells: Sequence[_Spell]) -> bool:
    index = bisect_left(spells, moment, key=lambda spell: spell.ended)
    return index < len(spells) and spells[index].began - _TICK_NANOSECONDS <= moment


def _time_of(change: Difference) -> int:
    """When a change was made. A file may have changed again between its listing and its reading."""
    after = change.entry.after
    return max(change.changed_at, after.touched if after and is_file(after) else 0)


def _is_fresh(change: Difference) -> bool:
    """Whether the last change to a file was a write of some bytes."""
    after = change.entry.after
    return bool(after and is_file(after) and after.size and after.modified == _time_of(change))


def _new_bytes(change: Difference, old_stamps: set[tuple[int, int, int]]) -> int:
    """How many bytes the change took to write. A file with an old stamp was only moved."""
    before, after = change.entry.before, change.entry.after
    if not (after and stat.S_ISREG(after.mode)) or after.stamp in old_stamps:
        return 0
    return after.size - (before.size if before and change.entry.is_appended else 0)


def _session_of(pid: int) -> int:
    with suppress(OSError):
        return os.getsid(pid)
    return pid


def _command(pid: int) -> list[str]:
    with suppress(OSError, psutil.Error):
        return psutil.Process(pid).cmdline()
    return []


def _state(pid: int) -> str:
    with suppress(psutil.Error):
        return psutil.Process(pid).status()
    return psutil.STATUS_ZOMBIE


def _cpu_seconds(pid: int) -> float | None:
    with suppress(OSError, psutil.Error):
        if sys.platform == "linux":
            # The id that clock_getcpuclockid(3) gives. /proc counts only whole ticks.
            return time.clock_gettime(~pid << 3 | 2)
        return sum(psutil.Process(pid).cpu_times()[:2])
    return None


def _written(counters: int) -> int:
    with suppress(OSError, IndexError):
        return int(os.pread(counters, 512, 0).partition(b"wchar:")[2].split()[0])
    return 0


def _written_by_reaped(pid: int) -> int:
    """The bytes of a process that none of its live threads has written."""
    with suppress(OSError):
        threads = [f"task/{each}/io" for each in os.listdir(f"/proc/{pid}/task")]
        counts = []
        for name in ("io", *threads):
            with open(f"/proc/{pid}/{name}", "rb", buffering=0) as file:
                counts.append(_written(file.fileno()))
        return counts[0] - sum(counts[1:])
    return 0
