"""A session's past states, and the frozen copies that hold some of them."""

import copy
import os
import socket
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Self

from recoil.base.tool_calls import ToolCall
from recoil.config import Settings
from recoil.environments.resolver import ResolvedEnvironment
from recoil.errors import ErrorCode, RecoilError
from recoil.kernel.protocol import wire
from recoil.model.notices import Notice
from recoil.model.notices import checkpoints as checkpoint_notices
from recoil.processes.channel import Message
from recoil.processes.checkpoint_memory import Weights
from recoil.processes.keeper import Keeper
from recoil.processes.launch import ForkRoot
from recoil.sessions.memory import thinning

MAX_NAMED = 32
# How many earlier states are kept unless the `checkpoints` setting gives a count.
DEFAULT_STEPS = 200
# Of those, this many are kept whatever they cost, up to the session's memory limit.
RECENT_STEPS = 8


@dataclass(eq=False, slots=True, repr=False)
class State:
    """One point in a session's past: after `cell` or, without one, its start or a `set_env`."""

    parent: Self | None
    cell: int | None
    env: Mapping[str, str]
    calls: Sequence[ToolCall] = ()
    # What else the cell has used that no undo takes back, such as "input".
    outside: Collection[str] = ()
    # Whether an action has made this state, so that its cell has no code to run again.
    is_action: bool = False
    # The number of states before this one.
    depth: int = field(init=False)

    def __post_init__(self) -> None:
        self.depth = self.parent.depth + 1 if self.parent else 0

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
    # The fork whose files it works on, or None for the real ones.
    root: ForkRoot | None


class Checkpoint:
    """A frozen copy of a kernel. Its users are counted, and the last `drop` ends the copy."""

    frozen = True

    def __init__(
        self, message: Message, keeper: Keeper, state: State, origin: KernelOrigin
    ) -> None:
        self.pid = int(message["pid"])
        # Why its threads could not be kept. Empty if it is an exact copy.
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
        if origin.root:
            origin.root.retain()
        if self.why_not_traced:  # Such a copy holds this socket open until it gets a receipt.
            self._write(b"\0")

    @property
    def is_dropped(self) -> bool:
        return not self._users

    def share(self) -> Self:
        self._users += 1
        return self

    def for_state(self, state: State) -> Self:
        """The same frozen copy as a checkpoint of `state`, with users of its own."""
        other = copy.copy(self)
        other.state, other._fd, other._users = state, os.dup(self._fd), 1
        self.keeper.hold(other)
        if self.origin.root:
            self.origin.root.retain()
        return other

    def drop(self) -> None:
        self._users -= 1
        if not self._users:
            os.close(self._fd)
            self.keeper.release(self)
            if self.origin.root:
                self.origin.root.release()

    def send(self, message: Message, descriptors: Sequence[int]) -> None:
        """Ask the copy to fork a kernel that uses `descriptors`."""
        self._write(wire.frame({**message, "fds": len(descriptors)}), wire.attach(descriptors))

    def _write(self, data: bytes, attached: Sequence[tuple[int, int, bytes]] = ()) -> None:
        """Send without waiting. It does nothing if the copy has ended."""
        with suppress(OSError), socket.socket(fileno=os.dup(self._fd)) as connection:
            connection.sendmsg([data], attached, socket.MSG_DONTWAIT)


class Checkpoints:
    """The checkpoints that one session keeps. It owns one use of each entry.

    The monitor decides how much memory they may take, and this class which of them to drop.
    """

    def __init__(self, present: Callable[[], State], say: Callable[[Notice], None]) -> None:
        self._present = present
        self._say = say
        # False if the `checkpoints` setting gives a count, which no budget then lowers.
        self._has_budget = True
        # Those of the present state and the states before it, oldest first.
        self.automatic: list[Checkpoint] = []
        self.named: dict[str, Checkpoint] = {}
        self.redo: Checkpoint | None = None
        # Automatic ones of states that a move has left, oldest first. A redo needs them again.
        self._left: list[Checkpoint] = []
        self._must_prune = False

    def __iter__(self) -> Iterator[Checkpoint]:
        redo = [self.redo] if self.redo else []
        return iter([*self.named.values(), *redo, *self._left, *self.automatic])

    def add(self, checkpoint: Checkpoint, steps_kept: int | None) -> None:
        """Keep a checkpoint of the present state, and at most `steps_kept` earlier ones."""
        if self.automatic and self.automatic[-1].state is checkpoint.state:
            self.automatic.pop().drop()
        self.automatic.append(checkpoint)
        self._has_budget = steps_kept is None
        steps = DEFAULT_STEPS if steps_kept is None else steps_kept
        while len(self.automatic) > (steps and steps + 1):
            self.automatic.pop(0).drop()

    def check_room_for(self, name: str) -> None:
        if name not in self.named and len(self.named) >= MAX_NAMED:
            raise RecoilError(
                ErrorCode.LIMIT_ERROR,
                f"A session keeps at most {MAX_NAMED} named checkpoints.",
                f"Use one of the names again: {', '.join(self.named)}.",
            )

    def name(self, name: str, checkpoint: Checkpoint) -> None:
        """Keep `checkpoint` under `name`. This takes over the caller's use of it."""
        if earlier := self.named.pop(name, None):
            earlier.drop()
        self.named[name] = checkpoint

    def keep_for_redo(self, checkpoint: Checkpoint | None) -> None:
        """Keep `checkpoint` like a named one, and the automatic ones that led to it.

        This takes over the caller's use of it, and drops the one that was kept before. Call it
        after the move and before the next cell: until then nothing that was left is dropped.
        """
        if self.redo:
            self.redo.drop()
        self.redo, self._must_prune = checkpoint, True

    def of(self, state: State) -> Checkpoint | None:
        """The checkpoint that holds `state`, if one is kept. The caller gets no use of it."""
        return {each.state: each for each in self}.get(state)

    def along(self, state: State) -> list[Checkpoint]:
        """The checkpoints of `state` and of the states before it, newest first."""
        by_state = {each.state: each for each in self}
        return [by_state[each] for each in state.lineage() if each in by_state]

    def follow(self, present: State) -> None:
        """Note that the session has moved to `present`."""
        lineage = set(present.lineage())
        known = sorted([*self._left, *self.automatic], key=lambda each: each.state.depth)
        self._left = [each for each in known if each.state not in lineage]
        self.automatic = [each for each in known if each.state in lineage]
        self._must_prune = True

    def prune(self) -> None:
        """Drop the automatic checkpoints that lead neither to the present nor to `redo`."""
        if self._must_prune:
            self._must_prune = False
            wanted = set(self.redo.state.lineage()) if self.redo else set()
            left, self._left = self._left, [each for each in self._left if each.state in wanted]
            for checkpoint in left:
                if checkpoint.state not in wanted:
                    checkpoint.drop()

    def forget(self, checkpoint: Checkpoint) -> None:
        """Stop keeping `checkpoint`, in whichever ways it is kept."""
        self._forget_automatic(checkpoint)
        for name in [name for name, each in self.named.items() if each is checkpoint]:
            self.named.pop(name).drop()
        if self.redo is checkpoint:
            self.keep_for_redo(None)

    def kept(self) -> list[Checkpoint]:
        return list(dict.fromkeys(self))

    def newest(self) -> Checkpoint | None:
        """The checkpoint that a crash would return to."""
        return next(iter(self.along(self._present())), None)

    def optional(self) -> list[Checkpoint]:
        """The automatic ones that are kept only within a budget: all but the most recent."""
        old = [*self._left, *self.automatic[: -RECENT_STEPS - 1]]
        return self._unnamed(old) if self._has_budget else []

    def thin(self, weights: Weights, excess: int) -> int:
        """Drop optional ones until their weights add up to `excess`. Returns their weight."""
        optional = {each: weights.get(each, 0) for each in self.optional()}
        lines = [line for line in (self.automatic.copy(), self._left.copy()) if line]
        candidates = [
            [thinning.Candidate(each.state.depth, optional.get(each)) for each in line]
            for line in lines
        ]
        dropped = 0
        for number, place in thinning.least_useful_first(candidates):
            if dropped >= excess:
                break
            dropped += weights.get(lines[number][place], 0)
            self._forget_automatic(lines[number][place])
        return dropped

    def shed(self, weights: Weights, excess: int) -> bool:
        """Drop some to get below a memory limit. False if only the newest is left.

        The optional ones go first, then the other automatic ones from the oldest, then the one
        for redo, and last the largest named one.
        """
        if self.optional():
            self.thin(weights, excess)
            return True
        newest, dropped = self.newest(), 0
        automatic = [e for e in self._unnamed([*self._left, *self.automatic]) if e is not newest]
        for checkpoint in automatic:
            if dropped < excess:
                dropped += weights.get(checkpoint, 0)
                self._forget_automatic(checkpoint)
        if automatic:
            return True
        named = [each for each in self.named.values() if each is not newest]
        if self.redo and self.redo is not newest and self.redo not in named:
            chosen = self.redo
        elif named:
            chosen = max(named, key=lambda each: weights.get(each, 0))
        else:
            return False
        for name in [name for name, each in self.named.items() if each is chosen]:
            self._say(checkpoint_notices.checkpoint_dropped(name=name))
        if chosen is self.redo:
            self._say(checkpoint_notices.redo_dropped())
        self.forget(chosen)
        return True

    def shed_oldest(self) -> bool:
        """Drop one automatic checkpoint that a single undo does not need. False if none can go."""
        for checkpoint in self._unnamed([*self._left, *self.automatic[:-2]]):
            self._forget_automatic(checkpoint)
            return True
        return False

    def inherit(self, parent: "Checkpoints") -> None:
        """Start a fork with its parent's checkpoints, and nothing to redo."""
        self.automatic = [each.share() for each in parent.automatic]
        self.named = {name: each.share() for name, each in parent.named.items()}

    def clear(self) -> None:
        for checkpoint in self:
            checkpoint.drop()
        self.automatic, self._left, self.named, self.redo = [], [], {}, None

    def _unnamed(self, checkpoints: list[Checkpoint]) -> list[Checkpoint]:
        """Those that are kept in no other way, so that dropping one ends it."""
        named = {self.redo, *self.named.values()}
        return [each for each in checkpoints if each not in named]

    def _forget_automatic(self, checkpoint: Checkpoint) -> None:
        for kept in (self.automatic, self._left):
            if checkpoint in kept:
                kept.remove(checkpoint)
                checkpoint.drop()
