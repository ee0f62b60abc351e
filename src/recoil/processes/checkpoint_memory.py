"""Knowing how much memory a session's checkpoints take, without measuring them all each time.

The exact figure is the sum of proportional set sizes (PSS), and reading one walks the process's
page tables. But a checkpoint never gains a page. So an account keeps an upper bound, adds each new
checkpoint to it once, and measures all of them again only when that bound is too high.
"""

import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, Protocol

from recoil.processes.keeper import KeeperUser
from recoil.processes.table import Share, memory_share, resident_bytes

# Each optional checkpoint is a process, and a descriptor in the server.
_MOST_OPTIONAL = 1000
_SHARE_OF_SYSTEM_LIMITS = 4

# The PSS of each checkpoint, in bytes.
Weights = Mapping[Any, int]


class CheckpointOwner(Protocol):
    """A session's checkpoints, as the monitor sees them."""

    def kept(self) -> Sequence[KeeperUser]:
        """All of them, each once."""

    def newest(self) -> KeeperUser | None:
        """The checkpoint that a crash would return to, which is never dropped."""

    def optional(self) -> Sequence[KeeperUser]:
        """The old automatic ones, which are kept only within a budget."""

    def thin(self, weights: Weights, excess: int) -> int:
        """Drop optional ones until their weights add up to `excess`. Returns their weight."""

    def shed(self, weights: Weights, excess: int) -> bool:
        """Drop some to get below a limit, the least valuable first. False if none can go."""

    def shed_oldest(self) -> bool:
        """Drop one automatic checkpoint that a single undo does not need. False if none can go."""


class Account:
    """What is known of the memory of one session's checkpoints."""

    def __init__(self, owner: CheckpointOwner) -> None:
        self.owner = owner
        # At least the size of all pages that the measured checkpoints have, each counted once.
        self.bound = 0
        self.shares: dict[KeeperUser, Share] = {}
        # The optional checkpoints that were last found to fit their budget.
        self.fitting: set[KeeperUser] = set()

    def unmeasured(self, pids: Mapping[KeeperUser, int]) -> dict[KeeperUser, int]:
        return {copy: pid for copy, pid in pids.items() if copy not in self.shares}

    def quick_bound(self, pids: Mapping[KeeperUser, int]) -> int:
        """An upper bound for the checkpoints with these host ids, which walks no page table."""
        if not pids:
            return 0
        return self.bound + sum(sum(resident_bytes(pid)) for pid in self.unmeasured(pids).values())

    def add(self, shares: Mapping[KeeperUser, Share], live: Share, *, is_all: bool) -> None:
        """Take in a measurement of the new checkpoints or, with `is_all`, of all of them."""
        if is_all:
            self.bound, self.shares = 0, {}
        if shares:
            # A page that is new in these is shared only among them and the live processes.
            self.bound += sum(share.proportional for share in shares.values())
            self.bound += live.proportional - live.private
        kept = set(self.owner.kept())
        self.shares = {c: share for c, share in {**self.shares, **shares}.items() if c in kept}
        # Without PSS, as on macOS, pages that only checkpoints share are in none of those figures.
        self.bound = max([self.bound, *(share.resident for share in self.shares.values())])

    def weights(self) -> Weights:
        return {copy: share.proportional for copy, share in self.shares.items()}

    def optional_bound(self) -> int:
        """At least the memory that dropping all optional checkpoints would free."""
        optional = set(self.owner.optional())
        others = (share.resident for copy, share in self.shares.items() if copy not in optional)
        return self.bound - max(others, default=0) if optional else 0

    def optional_cost(self) -> int:
        """A closer bound than `optional_bound`, valid right after all were measured."""
        weights = self.weights()
        return min(self.optional_bound(), sum(weights.get(c, 0) for c in self.owner.optional()))


def measure(
    live: Sequence[int], copies: Mapping[KeeperUser, int]
) -> tuple[Share, dict[KeeperUser, Share]]:
    """The share of the live processes together, and of each checkpoint. Call it in a thread."""
    shares = [memory_share(pid, is_kernel=pid == live[0]) for pid in live]
    together = Share(*map(sum, zip(Share(0, 0, 0), *shares, strict=True)))
    return together, {copy: memory_share(pid) for copy, pid in copies.items()}


def most_optional() -> int:
    """How many optional checkpoints one server may keep, for all its sessions together."""
    limits = []
    if os.name == "posix":
        import resource

        limits = [resource.getrlimit(n)[0] for n in (resource.RLIMIT_NOFILE, resource.RLIMIT_NPROC)]
    with suppress(OSError, ValueError):  # a container's limit, or the word "max"
        limits.append(int(Path("/sys/fs/cgroup/pids.max").read_bytes()))
    return min([_MOST_OPTIONAL, *(n // _SHARE_OF_SYSTEM_LIMITS for n in limits if n >= 0)])


def fair_share(amounts: Sequence[int], total: int) -> int:
    """The highest cap on each of `amounts` with which they add up to at most `total`."""
    for index, amount in enumerate(sorted(amounts)):
        cap = total // (len(amounts) - index)
        if amount > cap:
            return cap
        total -= amount
    return max(amounts, default=0)
