"""Enforces the limits of sessions and scripts, and the memory budget of old checkpoints."""

import asyncio
import time
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass
from enum import IntEnum
from weakref import WeakKeyDictionary

from recoil.config import Settings
from recoil.config.settings import machine_memory_mb
from recoil.kernel.system import LINUX
from recoil.processes import checkpoint_memory
from recoil.processes.checkpoint_memory import Account, fair_share
from recoil.processes.keeper import KeeperUser
from recoil.processes.process import Process
from recoil.processes.table import Table, resident_bytes
from recoil.sandbox.shared_memory import file_bytes

# At a gigabyte a second, a growing process gets about 100 MB past its limit.
_BUSY_SECONDS = 0.1
# Threads and children can grow while their session is idle.
_IDLE_SECONDS = 2.0
# A dropped checkpoint needs a moment to give its memory back.
_RELEASE_SECONDS = 0.02
# With thousands of processes a poll is slow; this keeps polling to a tenth of the time.
_REST_FACTOR = 9
# A budget is less urgent than a limit.
_BUDGET_REST_FACTOR, _LONGEST_BUDGET_PAUSE_SECONDS = 40, 30
_MB = 1 << 20
# A session's optional checkpoints may take this much, or as much as the session itself.
_BUDGET_BYTES = 1 << 30
# Thinning goes this far below a budget, so that it is not due again at once.
_THINNED_TO = 0.8
# Dropping checkpoints to gain less than this part of a limit would hardly put off a kill.
_WORTH_DROPPING = 0.05
# Work that may prove needless must leave memory below this part of its limits.
_SPARE_UP_TO = 0.9


class _Precision(IntEnum):
    """How a size was found. Each is an upper bound, and costs more than the one before."""

    RESIDENT = 0
    NEW_CHECKPOINTS = 1
    EXACT = 2


@dataclass
class _Usage:
    """The memory of one kernel or script with its children and checkpoints, in bytes."""

    process: Process
    account: Account | None
    # The host's process ids.
    live: list[int]
    copies: dict[KeeperUser, int]
    size: int = 0
    precision: _Precision = _Precision.RESIDENT
    # Once exact: the least that would be left if every checkpoint but the newest were dropped.
    floor: int = 0
    # The most that one live process holds. A share would miss a copy that is being made just now.
    largest: int = 0
    # Shared memory that is held as files, beyond what the processes have mapped.
    unmapped: int = 0


class Monitor:
    """Polls the processes of a whole server. At a limit it drops checkpoints, or else kills."""

    def __init__(self, settings: Callable[[], Settings]) -> None:
        # The live processes of each launcher.
        self.sources: list[Iterable[Process]] = []
        self._settings = settings
        self._table = Table()
        self._machine_mb = 0
        self._checked: set[Process] = set()
        self._accounts: dict[Process, Account] = {}
        # How many more checkpoints can be taken before the optional ones have to be counted.
        self._uncounted = 0
        # Each process's last size with and without checkpoints, and when the total last fitted.
        self._sizes: WeakKeyDictionary[Process, int] = WeakKeyDictionary()
        self._own_sizes: WeakKeyDictionary[Process, int] = WeakKeyDictionary()
        self._fitting: WeakKeyDictionary[Process, int] = WeakKeyDictionary()

    def forget(self, source: Iterable[Process]) -> None:
        self.sources = [each for each in self.sources if each is not source]

    def track(self, process: Process, account: Account) -> None:
        """From now on the checkpoints in `account` count towards the memory of `process`."""
        others = self._accounts.items()
        self._accounts = {p: each for p, each in others if each is not account and not p.closed}
        self._accounts[process] = account

    def count_checkpoint(self) -> None:
        """Note a new checkpoint. If the server has too many, the sessions with most are thinned."""
        self._uncounted -= 1
        if self._uncounted >= 0:
            return
        counts = {each.owner: len(each.owner.optional()) for each in self._accounts.values()}
        most = checkpoint_memory.most_optional()
        cap = fair_share(list(counts.values()), int(most * _THINNED_TO))
        for owner, count in counts.items():
            if count > cap:
                owner.thin(dict.fromkeys(owner.optional(), 1), count - cap)
        self._uncounted = most - sum(min(count, cap) for count in counts.values())

    async def has_room(self, process: Process, size: int, *, may_shed: bool) -> bool:
        """Whether `process` can grow by `size` bytes and stay well within the memory limits.

        With `may_shed`, its oldest automatic checkpoints are dropped to make that room.
        """
        limit_mb, total_mb = self._limits_mb()
        others = sum(self._sizes.get(p, 0) for p in self._processes() if p is not process)
        room = min(limit_mb * _MB * _SPARE_UP_TO, total_mb * _MB * _SPARE_UP_TO - others) - size
        (usage,) = self._measure_all([process])
        while usage.size > room:
            if usage.precision < _Precision.EXACT:
                await _refine(usage)
            elif may_shed and usage.account and usage.floor + size <= room:
                if not usage.account.owner.shed_oldest():
                    return False
                await _await_release(usage)
            else:
                return False
        return True

    def last_size(self, process: Process) -> int | None:
        """The bytes that `process` and its children held at the last poll, without checkpoints."""
        return self._own_sizes.get(process)

    async def watch(self) -> None:
        """Run until cancelled. Budgets have their own task, so that they never delay a kill."""
        async with asyncio.TaskGroup() as group:
            group.create_task(self._watch_limits())
            group.create_task(self._watch_budgets())

    async def _watch_budgets(self) -> None:
        pause = _IDLE_SECONDS
        while True:
            await asyncio.sleep(pause)
            began = time.monotonic()
            await self._hold_budgets()
            rest = _BUDGET_REST_FACTOR * (time.monotonic() - began)
            pause = max(_IDLE_SECONDS, min(rest, _LONGEST_BUDGET_PAUSE_SECONDS))

    async def _watch_limits(self) -> None:
        next_full_poll = time.monotonic() + _IDLE_SECONDS
        pause = _BUSY_SECONDS
        while True:
            await asyncio.sleep(pause)
            now = time.monotonic()
            processes = self._processes()
            lasting = now - _BUSY_SECONDS / 2
            busy = [p for p in processes if p.active_since and p.active_since < lasting]
            if processes and now >= next_full_poll:
                await self._poll(processes, is_all=True)
                next_full_poll = time.monotonic() + max(_IDLE_SECONDS, _rest(now))
            elif busy:
                await self._poll(busy, is_all=False)
            pause = min(max(_BUSY_SECONDS, _rest(now)), _IDLE_SECONDS)

    async def check(self, process: Process) -> None:
        """Measure `process` now. If it is past a limit, kill it, and set its `exceeded`."""
        self._checked.add(process)
        try:
            await self._poll([process], is_all=False)
        finally:
            self._checked.discard(process)

    def _processes(self) -> list[Process]:
        return [
            p
            for source in self.sources
            for p in source
            if p.pid and not p.ended.done() and not p.closed
        ]

    def _limits_mb(self) -> tuple[int, int]:
        """The memory limit of one session, and of all together."""
        settings = self._settings()
        self._machine_mb = self._machine_mb or machine_memory_mb()
        limit_mb = settings.memory_mb or self._machine_mb // 2
        return limit_mb, settings.total_memory_mb or self._machine_mb * 3 // 4

    async def _hold_budgets(self) -> None:
        """Thin the optional checkpoints that take more than their session's or the server's."""
        self._accounts = {p: each for p, each in self._accounts.items() if not p.closed}
        optional = {p: set(each.owner.optional()) for p, each in self._accounts.items()}
        due = [p for p, each in self._accounts.items() if not optional[p] <= each.fitting]
        if not due:
            return
        limit_mb, total_mb = self._limits_mb()
        usages = self._measure_all(due)
        for usage in usages:
            await _refine(usage)
        bounds = [account.optional_bound() for account in self._accounts.values()]
        share = fair_share(bounds, total_mb * _MB // 4)
        for usage in usages:
            assert usage.account
            account, own = usage.account, self._own_sizes.get(usage.process, 0)
            budget = min(max(_BUDGET_BYTES, own), limit_mb * _MB // 2, share)
            account.fitting = optional[usage.process]
            if account.optional_bound() > budget:
                if usage.precision < _Precision.EXACT:
                    await _refine(usage)
                if (cost := account.optional_cost()) > budget:
                    account.owner.thin(account.weights(), cost - int(budget * _THINNED_TO))
                    account.fitting = set()  # Their weights only estimate what they have freed.

    async def _poll(self, processes: list[Process], *, is_all: bool) -> None:
        settings = self._settings()
        limit_mb, total_mb = self._limits_mb()
        usages = self._measure_all(processes)
        for usage in usages:
            if len(usage.live) > settings.max_processes:
                limit = f"its limit of {settings.max_processes} processes (max_processes)"
                await _end(usage.process, f"it passed {limit}")
            elif usage.largest > limit_mb * _MB or not await self._fit_one(usage, limit_mb * _MB):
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
        """Sort key for a kill: busy processes before idle ones, and then the one that grew most."""
        process = usage.process
        at_work = process.active_since is not None or process in self._checked
        return at_work, usage.size - self._fitting.get(process, 0)

    async def _fit_one(self, usage: _Usage, limit: int) -> bool:
        """`_fit` for one session, which is measured a second time before the answer is no.

        Processes are read one after another. If one ends meanwhile, its pages count twice.
        """
        return await self._fit([usage], limit) or await self._fit(
            self._measure_all([usage.process]), limit
        )

    async def _fit(self, usages: list[_Usage], limit: int) -> bool:
        """Drop checkpoints until `usages` fit in `limit` bytes. False if that is not enough."""
        while (size := sum(usage.size for usage in usages)) > limit:
            roughest = min(usage.precision for usage in usages)
            if roughest < _Precision.EXACT:
                for usage in usages:
                    if usage.precision == roughest:
                        await _refine(usage)
                continue
            floor = sum(usage.floor for usage in usages)
            if floor > limit or size - floor < limit * _WORTH_DROPPING:
                return floor <= limit
            for usage in sorted(usages, key=lambda usage: usage.floor - usage.size):
                account, excess = usage.account, min(size - limit, usage.size - usage.floor)
                if account and excess > 0 and account.owner.shed(account.weights(), excess):
                    await _await_release(usage)
                    break
            else:
                return False
        return True

    def _measure_all(self, processes: list[Process]) -> list[_Usage]:
        self._table.refresh()
        accounts = {process: self._accounts.get(process) for process in processes}
        copies = {p: each.owner.kept() if each else () for p, each in accounts.items()}
        holders = [*processes, *(copy for each in copies.values() for copy in each)]
        host_pids: dict[KeeperUser, list[int]] = {}
        for root in {holder.keeper.root_pid for holder in holders}:
            self._locate(root, [h for h in holders if h.keeper.root_pid == root], host_pids)
        usages = [
            _Usage(
                process,
                accounts[process],
                host_pids.get(process, []),
                {copy: host_pids[copy][0] for copy in copies[process] if host_pids.get(copy)},
            )
            for process in processes
        ]
        for usage in usages:
            sizes = [resident_bytes(pid) for pid in usage.live]
            usage.unmapped = max(0, file_bytes(usage.live) - sum(shared for _, shared in sizes))
            own = self._own_sizes[usage.process] = sum(map(sum, sizes))
            in_copies = usage.account.quick_bound(usage.copies) if usage.account else 0
            usage.size = own + usage.unmapped + in_copies
            usage.largest = max((anonymous for anonymous, _ in sizes), default=0)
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
        """The host's ids of the holders, and their orphans, that are outside the keeper's tree."""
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


async def _refine(usage: _Usage) -> None:
    """Measure with the next higher precision."""
    account = usage.account
    kept = set(account.owner.kept()) if account else set()
    copies = {copy: pid for copy, pid in usage.copies.items() if copy in kept}
    new = account.unmeasured(copies) if account else {}
    is_all = usage.precision > _Precision.RESIDENT or len(new) == len(copies)
    live, shares = await asyncio.to_thread(
        checkpoint_memory.measure, usage.live, copies if is_all else new
    )
    usage.size = usage.floor = live.proportional + usage.unmapped
    usage.precision = _Precision.EXACT if is_all else _Precision.NEW_CHECKPOINTS
    if account:
        account.add(shares, live, is_all=is_all)
        usage.size += (
            sum(each.proportional for each in shares.values()) if is_all else account.bound
        )
        if (newest := account.owner.newest()) in shares:
            with_newest = live.private + usage.unmapped + shares[newest].resident
            if not LINUX:  # Without PSS, pages that only checkpoints share are in no other figure.
                usage.size = max(usage.size, with_newest)
            usage.floor = min(usage.size, max(usage.floor, with_newest))


async def _await_release(usage: _Usage) -> None:
    """Wait for dropped checkpoints to free their memory, and have the others measured again."""
    await asyncio.sleep(_RELEASE_SECONDS)
    usage.precision = _Precision.NEW_CHECKPOINTS
