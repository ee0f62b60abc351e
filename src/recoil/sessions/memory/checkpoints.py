"""A session's past states, and the frozen copies that hold some of them."""

import os
import socket
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Self

from recoil.base.tool_calls import ToolCall
from recoil.config import Settings
from recoil.environments.resolver import ResolvedEnvironment
from recoil.errors import ErrorCode, RecoilError
from recoil.kernel.protocol import wire
from recoil.processes.channel import Message
from recoil.processes.keeper import Keeper

MAX_NAMED = 32


@dataclass(eq=False, slots=True, repr=False)
class State:
    """The session after `cell` or, without one, at its start or after `set_env`."""

    parent: Self | None
    cell: int | None
    env: Mapping[str, str]
    calls: Sequence[ToolCall] = ()

    def lineage(self) -> Iterator[Self]:
        """This state, then each earlier one."""
        state: Self | None = self
        while state:
            yield state
            state = state.parent

    def cells(self) -> Iterator[int]:
        return (state.cell for state in self.lineage() if state.cell is not None)

    @property
    def latest_cell(self) -> int | None:
        return self.cell or next(self.cells(), None)

    def describe(self) -> str:
        cell = self.latest_cell
        return "at its start" if cell is None else f"after cell {cell}"


@dataclass(frozen=True)
class KernelOrigin:
    """What a kernel was started from; its checkpoints inherit it."""

    prepared: ResolvedEnvironment
    settings: Settings
    version: str


class Checkpoint:
    """Lasts until its last user drops it; closing its socket ends the copy."""

    frozen = True

    def __init__(
        self, message: Message, keeper: Keeper, state: State, origin: KernelOrigin
    ) -> None:
        self.pid = int(message["pid"])
        # Set if it is a fork that may have left threads behind.
        self.why_not_traced = str(message.get("why_not_traced", ""))
        self.lost_threads = [str(name) for name in message.get("lost_threads", ())]
        # It had native threads that a woken copy would wait for in vain.
        self.needs_transplant = bool(message.get("needs_transplant"))
        self.keeper = keeper
        self.state = state
        self.origin = origin
        self._fd: int = message["fds"].pop()
        self._users = 1
        keeper.hold(self)
        if self.why_not_traced:  # It keeps this socket open itself until it hears that it arrived.
            self._write(b"\0")

    def share(self) -> Self:
        self._users += 1
        return self

    def drop(self) -> None:
        self._users -= 1
        if not self._users:
            os.close(self._fd)
            self.keeper.release(self)

    def send(self, message: Message, descriptors: Sequence[int]) -> None:
        self._write(wire.frame({**message, "fds": len(descriptors)}), wire.attach(descriptors))

    def _write(self, data: bytes, attached: Sequence[tuple[int, int, bytes]] = ()) -> None:
        """Does nothing if the copy has ended."""
        with suppress(OSError), socket.socket(fileno=os.dup(self._fd)) as connection:
            connection.sendmsg([data], attached, socket.MSG_DONTWAIT)


class Checkpoints:
    """One session's automatic checkpoints, oldest first, and its named ones."""

    def __init__(self) -> None:
        self.automatic: list[Checkpoint] = []
        self.named: dict[str, Checkpoint] = {}

    def __iter__(self) -> Iterator[Checkpoint]:
        return iter([*self.named.values(), *self.automatic])

    def add(self, checkpoint: Checkpoint, steps_kept: int) -> None:
        """Keeps the present state and `steps_kept` earlier ones."""
        if self.automatic and self.automatic[-1].state is checkpoint.state:
            self.automatic.pop().drop()
        self.automatic.append(checkpoint)
        while len(self.automatic) > (steps_kept and steps_kept + 1):
            self.automatic.pop(0).drop()

    def check_room_for(self, name: str) -> None:
        if name not in self.named and len(self.named) >= MAX_NAMED:
            raise RecoilError(
                ErrorCode.LIMIT_ERROR,
                f"A session keeps at most {MAX_NAMED} named checkpoints.",
                f"Use one of the names again: {', '.join(self.named)}.",
            )

    def name(self, name: str, checkpoint: Checkpoint) -> None:
        if earlier := self.named.pop(name, None):
            earlier.drop()
        self.named[name] = checkpoint

    def along(self, state: State) -> list[Checkpoint]:
        """The checkpoints of `state` and of the states before it, newest first."""
        by_state = {each.state: each for each in self}
        return [by_state[each] for each in state.lineage() if each in by_state]

    def keep_only_before(self, state: State) -> None:
        lineage = set(state.lineage())
        for checkpoint in [each for each in self.automatic if each.state not in lineage]:
            self.automatic.remove(checkpoint)
            checkpoint.drop()

    def forget(self, checkpoint: Checkpoint) -> None:
        if checkpoint in self.automatic:
            self.automatic.remove(checkpoint)
            checkpoint.drop()
        for name in [name for name, each in self.named.items() if each is checkpoint]:
            self.named.pop(name).drop()

    def shed(self, present: State) -> str | None:
        """Drop the oldest, named ones last and never the newest. Returns its name, or ""."""
        newest = next(iter(self.along(present)), None)
        for checkpoint in self.automatic:
            if checkpoint is not newest and checkpoint not in self.named.values():
                self.forget(checkpoint)
                return ""
        for name, checkpoint in self.named.items():
            if checkpoint is not newest:
                self.forget(checkpoint)
                return name
        return None

    def copy(self) -> "Checkpoints":
        other = Checkpoints()
        other.automatic = [each.share() for each in self.automatic]
        other.named = {name: each.share() for name, each in self.named.items()}
        return other

    def clear(self) -> None:
        for checkpoint in self:
            checkpoint.drop()
        self.automatic, self.named = [], {}
