"""Holding sessions and scripts to their limits on memory and processes."""

import asyncio
import time
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass
from weakref import WeakKeyDictionary

from recoil.config import Settings
from recoil.config.settings import machine_memory_mb
from recoil.kernel.system import LINUX
from recoil.processes.keeper import KeeperUser
from recoil.processes.process import Process
from recoil.processes.table import Table, proportional_bytes, resident_bytes
from recoil.sandbox.shared_memory import file_bytes

# At a gigabyte a second, a hog gets about 100 MB past its limit.
_BUSY_SECONDS = 0.1
# Threads and children can grow while their session is idle.
_IDLE_SECONDS = 2.0
# A dropped checkpoint needs a moment to give its memory back.
_RELEASE_SECONDS = 0.02
# With thousands of processes a look is slow; this keeps looks to a tenth of the time.
_REST_FACTOR = 9
_MB = 1 << 20


@dataclass
class _Usage:
    process: Process
    live: list[int]
    copies: list[int]
    # Counts shared pages once per process until `exact`.
    size: int = 0
    live_size: int = 0
    # The most that one live process holds. A share would miss a copy that is being made just now.
    largest: int = 0
    exact: bool = False
    # Shared memory that is held as files, beyond what the processes have mapped.
    unmapped: int = 0


class Monitor:
    def __init__(self, settings: Callable[[], Settings]) -> None:
        # Each is the live processes of one launcher.
        self.sources: list[Iterable[Process]] = []
        self._settings = settings
        self._table = Table()
        self._machine_mb = 0
        self._checked: set[Process] = set()
        # The last known size of each, and its size when all together last fitted their limit.
        self._sizes: WeakKeyDictionary[Process, int] = WeakKeyDictionary()
        self._own_sizes: WeakKeyDictionary[Process, int] = WeakKeyDictionary()
        self._fitting: WeakKeyDictionary[Process, int] = WeakKeyDictionary()

    def forget(self, source: Iterable[Process]) -> None:
        self.sources = [each for each in self.sources if each is not source]

    def last_size(self, process: Process) -> int | None:
        """The bytes that it and its children held at the last look, without its checkpoints."""
        return self._own_sizes.get(process)

    async def watch(self) -> None:
        next_full_look = time.monotonic() + _IDLE_SECONDS
        pause = _BUSY_SECONDS
        while True:
            await asyncio.sleep(pause)
            now = time.monotonic()
            processes = self._processes()
            lasting = now - _BUSY_SECONDS / 2
            busy = [p for p in processes if p.active_since and p.active_since < lasting]
            if processes and now >= next_full_look:
                await self._look(processes, is_all=True)
                next_full_look = time.monotonic() + max(_IDLE_SECONDS, _rest(now))
            elif busy:
                await self._look(busy, is_all=False)
            pause = min(max(_BUSY_SECONDS, _rest(now)), _IDLE_SECONDS)

    async def check(self, process: Process) -> None:
        """Look now. If `process` is past a limit, it is killed and says which."""
        self._checked.add(process)
        try:
            await self._look([process], is_all=False)
        finally:
            self._checked.discard(process)

    def _processes(self) -> list[Process]:
        return [
            p
            for source in self.sources
            for p in source
            if p.pid and not p.ended.done() and not p.closed
        ]

    async def _look(self, processes: list[Process], *, is_all: bool) -> None:
        settings = self._settings()
        self._machine_mb = self._machine_mb or machine_memory_mb()
        limit_mb = settings.memory_mb or self._machine_mb // 2
        total_mb = settings.total_memory_mb or self._machine_mb * 3 // 4
        usages = self._measure_all(processes)
        for usage in usages:
            if len(usage.live) > settings.max_processes:
                limit = f"its limit of {settings.max_processes} processes (max_processes)"
                await _end(usage.process, f"it passed {limit}")
            elif usage.largest > limit_mb * _MB or not await self._fit([usage], limit_mb * _MB):
                await _end(
                    usage.process, f"it passed its memory limit of {limit_mb} MB (memory_mb)"
                )
            self._sizes[usage.process] = usage.size
        if sum(self._sizes.get(process, 0) for process in self._processes()) > total_mb * _MB:
            await self._enforce_total(
                usages if is_all else self._measure_all(self._processes()), total_mb
            )

    async def _enforce_total(self, usages: list[_Usage], total_mb: int) -> None:
        usages = [usage for usage in usages if not usage.process.exceeded]
        if not await self._fit(usages, total_mb * _MB):
            worst = max(usages, key=self._kill_priority)
            limit = f"their memory limit of {total_mb} MB (total_memory_mb)"
            await _end(worst.process, f"all sessions together passed {limit}")
        else:
            self._fitting.update((usage.process, usage.size) for usage in usages)
        self._sizes.update((usage.process, usage.size) for usage in usages)

    def _kill_priority(self, usage: _Usage) -> tuple[bool, int]:
        """One that is at work, or was just now, goes before an idle one; then the one that grew."""
        process = usage.process
        at_work = process.active_since is not None or process in self._checked
        return at_work, usage.size - self._fitting.get(process, 0)

    async def _fit(self, usages: list[_Usage], limit: int) -> bool:
        """Drop checkpoints until `usages` fit in `limit` bytes. False if that is not enough."""
        while sum(usage.size for usage in usages) > limit:
            if inexact := [usage for usage in usages if not usage.exact]:
                await asyncio.to_thread(_measure_exactly, inexact)
                continue
            if sum(usage.live_size for usage in usages) > limit:
                return False
            by_copies = sorted(usages, key=lambda usage: usage.live_size - usage.size)
            lighter = next((usage for usage in by_copies if usage.process.shed_copy()), None)
            if lighter is None:
                return False
            await asyncio.sleep(_RELEASE_SECONDS)
            lighter.exact = False
        return True

    def _measure_all(self, processes: list[Process]) -> list[_Usage]:
        self._table.refresh()
        copies = {process: process.copies() for process in processes}
        holders = [*processes, *(copy for each in copies.values() for copy in each)]
        host_pids: dict[KeeperUser, list[int]] = {}
        for root in {holder.keeper.root_pid for holder in holders}:
            self._locate(root, [h for h in holders if h.keeper.root_pid == root], host_pids)
        usages = [
            _Usage(
                process,
                host_pids.get(process, []),
                list({pid for copy in copies[process] for pid in host_pids.get(copy, ())}),
            )
            for process in processes
        ]
        for usage in usages:
            sizes = [resident_bytes(pid) for pid in (*usage.live, *usage.copies)]
            mapped = sum(shared for _, shared in sizes[: len(usage.live)])
            usage.unmapped = max(0, file_bytes(usage.live) - mapped)
            usage.size = sum(anonymous + shared for anonymous, shared in sizes) + usage.unmapped
            self._own_sizes[usage.process] = sum(map(sum, sizes[: len(usage.live)]))
            usage.largest = max((anonymous for anonymous, _ in sizes[: len(usage.live)]), default=0)
        return usages

    def _locate(
        self, root: int, holders: list[KeeperUser], found: dict[KeeperUser, list[int]]
    ) -> None:
        """Find each holder's processes by the host's ids. Daemons count for a live holder."""
        table = self._table
        by_own_pid = {table.identities[pid].own_pid: pid for pid in table.tree(root)}
        for keeper in {holder.keeper for holder in holders}:
            by_pid = {holder.pid: holder for holder in keeper.holders}
            live = [holder for holder in keeper.holders if not holder.frozen]
            branches = table.children.get(by_own_pid.get(keeper.pid, -1), [])
            if not keeper.adopts_orphans:
                branches = sorted({*branches, *self._orphans(keeper.holders, by_own_pid)})
            for branch in branches if keeper.can_fork else table.tree(root)[:1]:
                identity = table.identities[branch]
                owner = by_pid.get(identity.own_pid) or by_pid.get(identity.own_session)
                owner = owner or min(live, key=lambda holder: holder.pid, default=None)
                if owner:
                    found.setdefault(owner, []).extend(table.tree(branch))

    def _orphans(self, holders: Collection[KeeperUser], by_own_pid: dict[int, int]) -> set[int]:
        """Those of `holders`, and the live ones' orphans, that are outside their keeper's tree."""
        identities = self._table.identities
        # Only in a PID namespace do they stay below the root.
        candidates = by_own_pid.values() if 1 in by_own_pid else identities
        own = {holder.pid for holder in holders if holder.pid}
        sessions = {holder.pid for holder in holders if holder.pid and not holder.frozen}
        tops = {pid for pid in candidates if identities[pid].own_pid in own}
        members = {pid for pid in candidates if identities[pid].own_session in sessions}
        below = {pid for top in tops for pid in self._table.tree(top)}
        return tops | {pid for pid in members - below if identities[pid].parent not in members}


async def _end(process: Process, reason: str) -> None:
    process.exceeded = process.exceeded or reason
    await process.kill()


def _rest(since: float) -> float:
    return _REST_FACTOR * (time.monotonic() - since)


def _measure_exactly(usages: list[_Usage]) -> None:
    for usage in usages:
        usage.live_size = sum(map(proportional_bytes, usage.live)) + usage.unmapped
        if not LINUX and usage.live:  # What it shares with its checkpoints is in nobody's figure.
            first = usage.live[0]
            usage.live_size += sum(resident_bytes(first)) - proportional_bytes(first)
        usage.size = usage.live_size + sum(map(proportional_bytes, usage.copies))
        usage.exact = True
