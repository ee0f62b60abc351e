"""The server's side of a kernel: starting one, waking one from a checkpoint, and talking to it."""

import asyncio
import os
import signal
import time
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from enum import Enum, auto
from pathlib import Path
from typing import Protocol, Self, TypeVar

from recoil.base.tasks import TaskScope
from recoil.environments.resolver import ResolvedEnvironment
from recoil.errors import ErrorCode, RecoilError
from recoil.kernel.protocol import messages
from recoil.model.notices import Notice
from recoil.model.notices import checkpoints as checkpoint_notices
from recoil.processes.channel import Channel, ChannelClosed, Message, close_all
from recoil.processes.message_checks import conforms
from recoil.processes.process import Process, Streams
from recoil.sessions.memory.checkpoints import Checkpoint, KernelOrigin, State
from recoil.sessions.services import Services

# A fork of tens of gigabytes takes about a second. One that takes this long is stuck.
_FORK_SECONDS = 15
_FREEZE_SECONDS = 30
_WAKE_SECONDS = 20
# A kernel that dies this soon after waking, before any request, counts against its checkpoint.
_PROBATION_SECONDS = 5
# Time for exit handlers, and the longer time for closing files.
_EXIT_SECONDS = 1.0
CLOSE_FILES_SECONDS = 15.0

_Reply = TypeVar("_Reply")


def _signals(*names: str) -> set[int]:
    return {getattr(signal, name) for name in names if hasattr(signal, name)}


_FAULTS = _signals("SIGABRT", "SIGBUS", "SIGILL", "SIGSEGV", "SIGTRAP")
_TIMER_SIGNALS = _signals("SIGALRM", "SIGVTALRM", "SIGPROF")


class Phase(Enum):
    """What the server has last asked of a kernel. `Kernel.alive` says whether it still runs."""

    HELD = auto()  # Woken, but it has run no code of the user's and reopened no file.
    WOKEN = auto()  # Running again, and it has read no request yet.
    IDLE = auto()
    BUSY = auto()
    EXITING = auto()
    CLOSING_FILES = auto()  # Exiting with files open, which earns it more time.
    STUCK = auto()  # Killed for missing a deadline.
    KILLED = auto()


_ENDINGS = {Phase.EXITING, Phase.STUCK, Phase.KILLED}
# The phases that may follow each one. Any other change is ignored, so an ending is final.
_NEXT_PHASES: dict[Phase, set[Phase]] = {
    Phase.HELD: {Phase.WOKEN, Phase.BUSY, *_ENDINGS},
    Phase.WOKEN: {Phase.BUSY, *_ENDINGS},
    Phase.IDLE: {Phase.BUSY, *_ENDINGS},
    Phase.BUSY: {Phase.IDLE, Phase.WOKEN, *_ENDINGS},
    Phase.EXITING: {Phase.CLOSING_FILES, Phase.STUCK, Phase.KILLED},
    Phase.CLOSING_FILES: {Phase.STUCK, Phase.KILLED},
    Phase.STUCK: set(),
    Phase.KILLED: set(),
}


@dataclass(frozen=True)
class Replied:
    """The outcome of a request that the kernel answered."""

    message: Message


class NoReply(Enum):
    """The outcome of a request whose kernel ended first."""

    NEVER_READ = auto()  # The request had no effect, so it can be sent to another kernel.
    DIED = auto()  # It ended, or broke the protocol, after it may have acted.


class KernelOwner(Protocol):
    """Owns a kernel's background tasks, and receives what it says about its checkpoints."""

    tasks: TaskScope

    def on_checkpoint(self, kernel: "Kernel", checkpoint: Checkpoint) -> None:
        """Must call `share` on the checkpoint to keep it."""

    def on_checkpoint_skipped(self, kernel: "Kernel", obstacle: str) -> None: ...

    def on_rewrite(self, kernel: "Kernel", size: int, is_repeated: bool) -> None:
        """The last cell rewrote `size` bytes in place, which the newest checkpoint now shares."""


class Kernel:
    """One kernel process, which takes one request at a time."""

    process: Process

    def __init__(
        self,
        streams: Streams,
        owner: KernelOwner,
        origin: KernelOrigin,
        state: State,
        woken_from: Checkpoint | None = None,
    ) -> None:
        self.origin = origin
        # The state that its memory holds, and so the state of a checkpoint taken now.
        self.state = state
        self.phase = Phase.HELD if woken_from else Phase.IDLE
        self.woken_from = woken_from
        # The last checkpoint that it took, which may have been dropped since.
        self.newest_checkpoint: Checkpoint | None = None
        # Whether it had a file open for writing when its last cell ended.
        self.has_writers = False
        self._streams = streams
        self._owner = owner
        self._next_state = state
        self._arrived_at = self._ended_at = 0.0
        # While `freeze` waits: the checkpoints that have come meanwhile.
        self._requested: list[Checkpoint] | None = None
        self._idle = asyncio.Event()
        self._fork_deadline: asyncio.TimerHandle | None = None

    @classmethod
    async def start(
        cls,
        services: Services,
        prepared: ResolvedEnvironment,
        streams: Streams,
        owner: KernelOwner,
        state: State,
        imports: tuple[str, ...] = (),
    ) -> Self:
        """Start an empty kernel, which has already imported the modules in `imports`."""
        origin = KernelOrigin(prepared, services.settings, "", services.launcher.root)
        kernel = cls(streams, owner, origin, state)
        kernel.process = await services.launcher.start_kernel(
            prepared.launch.with_variables(state.env),
            replace(streams, on_message=kernel._on_message, on_reply=kernel._on_reply),
            imports=imports,
        )
        kernel.origin = replace(kernel.origin, version=kernel.process.version)
        kernel.process.active_since = None
        return kernel

    @classmethod
    async def wake(
        cls,
        services: Services,
        checkpoint: Checkpoint,
        streams: Streams,
        owner: KernelOwner,
        *,
        fork: bool = False,
        ask: bool = False,
    ) -> Self:
        """Wake a copy of `checkpoint` and hold it. Raises ChannelClosed if it cannot be woken.

        Call `arrive` or `kill` next. With `ask`, send one request instead, which ends the copy.
        With `fork`, the checkpoint's open files belong to another session.
        """
        if checkpoint.keeper.ended:
            raise ChannelClosed
        origin = replace(checkpoint.origin, root=services.launcher.root)
        kernel = cls(streams, owner, origin, checkpoint.state, checkpoint)
        if not ask:  # Making a root can fail, which must come before anything has changed.
            close_all(await kernel._open_new_root(checkpoint))
        channel, theirs = Channel.pair()
        process = kernel.process = Process(checkpoint.keeper, channel)
        own = replace(
            streams, on_message=kernel._on_message, on_reply=kernel._on_reply, on_connect=None
        )
        descriptors = [theirs, *process.connect(own).values()]
        if needs_waiter := not checkpoint.keeper.adopts_orphans:
            descriptors.append(process.connect_waiter())
        request = {"fork": fork, "repair": not checkpoint.needs_transplant}
        request |= {"needs_waiter": needs_waiter, **({"ask": True} if ask else {})}
        checkpoint.send(request, descriptors)
        close_all(descriptors)
        services.launcher.processes.add(process)
        process.identify((await kernel._reply_on_waking(messages.Started))["pid"])
        process.active_since, process.frozen = None, not ask
        process.ended.add_done_callback(kernel._on_end)
        return kernel

    async def arrive(self, *, timers: bool = True) -> messages.Arrived:
        """Let a held kernel reopen its files and run. Returns its account of what was lost.

        Raises ChannelClosed if it dies. Without `timers`, interval timers stay cancelled.
        """
        self.process.frozen = False
        if self._streams.on_connect:
            self._streams.on_connect(self.process)
        assert self.woken_from
        root = await self._open_new_root(self.woken_from)
        self.process.channel.send({"op": "arrive", **messages.Arrive(timers=timers)}, root)
        reply = await self._reply_on_waking(messages.Arrived)
        self._enter(Phase.WOKEN)
        self._arrived_at = time.monotonic()
        self.has_writers = reply["has_writers"]
        return reply

    async def _open_new_root(self, checkpoint: Checkpoint) -> list[int]:
        """The root to move to, if `checkpoint` was taken on other files than this kernel's."""
        sandbox = checkpoint.keeper.sandbox
        if self.origin.root is checkpoint.origin.root:
            return []
        if sandbox.root is None:
            raise ChannelClosed
        return [await self.origin.root.open(sandbox) if self.origin.root else os.dup(sandbox.root)]

    @property
    def alive(self) -> bool:
        return not self.process.channel.closed

    @property
    def faulted(self) -> bool:
        """Whether it died of a signal such as SIGSEGV."""
        return -(self._exit_code or 0) in _FAULTS

    @property
    def died_of_timer(self) -> bool:
        return -(self._exit_code or 0) in _TIMER_SIGNALS

    @property
    def crashed_on_waking(self) -> bool:
        """Whether it ended by itself, soon after it woke and before it read any request."""
        by_itself = self._exit_code is not None and (self._exit_code >= 0 or self.faulted)
        is_soon = self._ended_at < self._arrived_at + _PROBATION_SECONDS
        return self.phase is Phase.WOKEN and by_itself and is_soon

    async def request(
        self, message: Message, leads_to: State | None = None, descriptors: Sequence[int] = ()
    ) -> Replied | NoReply:
        """Send a request, and wait with no time limit. A reply makes `leads_to` its state."""
        channel, before = self.process.channel, self.phase
        self._next_state = leads_to or self.state
        self._enter(Phase.BUSY)
        self.process.active_since = time.monotonic()
        self._idle.clear()
        number, after = channel.sent + 1, Phase.IDLE
        try:
            reply = await channel.request(message, descriptors)
        except ChannelClosed:
            if not (channel.last_unread and channel.sent == number):
                return NoReply.DIED
            after = before
            return NoReply.NEVER_READ
        finally:
            self._enter(after)
            self.process.active_since = None
            self._idle.set()
        if conforms(reply, messages.Failure):
            raise RecoilError(
                ErrorCode.SESSION_ERROR,
                f"The session could not do that: {reply['failure']}.",
                "If its code has patched the standard library, undo that or restart the session.",
            )
        if (shape := messages.REPLIES.get(message["op"])) and not conforms(reply, shape):
            channel.close()
            return NoReply.DIED
        self.has_writers = bool(reply.get("has_writers", self.has_writers))
        return Replied(reply)

    async def request_within(
        self,
        seconds: float,
        message: Message,
        leads_to: State | None = None,
        descriptors: Sequence[int] = (),
    ) -> Message:
        """The reply. Raises ChannelClosed if the kernel ends, or is killed for taking longer."""
        deadline = asyncio.get_running_loop().call_later(seconds, self._kill_stuck)
        try:
            outcome = await self.request(message, leads_to, descriptors)
        finally:
            deadline.cancel()
        if isinstance(outcome, NoReply):
            raise ChannelClosed
        return outcome.message

    async def replies_within(self, seconds: float) -> bool:
        """Whether the request under way is answered, or the kernel ends, within that time."""
        with suppress(TimeoutError):
            await asyncio.wait_for(self._idle.wait(), seconds)
        return self._idle.is_set()

    async def freeze(self) -> Checkpoint:
        """A checkpoint of this moment, which the caller must drop. It may be the newest one."""
        requested = self._requested = []
        try:
            for reuse in (True, False):
                request = {"op": "freeze", **messages.Freeze(reuse=reuse)}
                if obstacle := (await self.request_within(_FREEZE_SECONDS, request))["obstacle"]:
                    break
                newest = self.newest_checkpoint
                if newest and newest.state is self.state and not newest.is_dropped:
                    return newest.share()
            raise RecoilError(
                ErrorCode.SESSION_ERROR,
                f"The session cannot be copied now: {obstacle}.",
                "Let that finish or stop it, then try again; or use save.",
            )
        finally:
            self._requested = None
            for checkpoint in requested:
                checkpoint.drop()

    def checkpoint_soon(self) -> None:
        """Ask for an automatic checkpoint, without waiting for it."""
        self.process.channel.send({"op": "nothing", "checkpoint": True})

    def unshare_pages(self) -> None:
        """Have it copy the pages that its last cell rewrote, until the next request comes."""
        self.process.channel.send({"op": "unshare"})

    async def interrupt(self, cell: int) -> None:
        self.process.channel.send({"op": "interrupt", "cell": cell})
        await self.process.interrupt()

    async def cause_of_end(self) -> str:
        """How it ended, as in "was killed by SIGSEGV"."""
        if self.process.exceeded:
            return f"was ended because {self.process.exceeded}"
        if self.phase is Phase.STUCK:
            return "stopped answering"
        return await self.process.cause_of_end()

    async def release_files(
        self, paths: Collection[Path | str], replaced: Collection[Path | str] = ()
    ) -> list[Notice]:
        """Close, without writing, the handles that new contents of these files would spoil.

        Paths are absolute and free of links. Appenders and idle SQLite connections stay open, so
        rewrite their files in place, or list in `replaced` those that will be removed or swapped.
        """
        files = messages.ReleaseFiles(paths=[*map(str, paths)], replaced=[*map(str, replaced)])
        request = {"op": "release_files", **files}
        lost = (await self.request_within(CLOSE_FILES_SECONDS, request))["lost"]
        return [checkpoint_notices.did_not_survive(lost=lost)] if lost else []

    async def finish_files(self, after_cell: int) -> None:
        """Close the archives that later cells wrote to, which a kill would leave unreadable."""
        if self.has_writers:
            with suppress(ChannelClosed, RecoilError):
                request = {"op": "finish_files", "after_cell": after_cell}
                await self.request_within(CLOSE_FILES_SECONDS, request)

    async def exit(self, *, finalize: bool) -> bool:
        """Have it close its files and end; with `finalize`, run its exit handlers too.

        Returns whether it did so in time. Its phase is STUCK if closing files took too long.
        """
        try:
            if not self.alive:
                return False
            self._enter(Phase.EXITING)
            self.process.channel.send({"op": "exit", "finalize": finalize})
            if self.process.active_since:
                await self.process.interrupt()
            ended = await self.process.ends_within(_EXIT_SECONDS)
            if not ended and self.phase is Phase.CLOSING_FILES:
                ended = await self.process.ends_within(CLOSE_FILES_SECONDS)
                if not ended:
                    self._enter(Phase.STUCK)
            return ended
        finally:
            await self.kill()

    async def kill(self, sparing_before: Checkpoint | None = None) -> None:
        """End it with the processes that it started, even if the caller is cancelled.

        Background processes that it left behind before `sparing_before` was taken go on.
        """
        self._enter(Phase.KILLED)
        await self._owner.tasks.finish(self._kill(sparing_before))

    async def _kill(self, limit: Checkpoint | None) -> None:
        try:
            is_near = limit and limit.keeper is self.process.keeper and not limit.needs_transplant
            await self.process.kill(keep_older_than=limit.pid if limit and is_near else 0)
        finally:
            self._clear_fork_deadline()
            self.process.close()

    @property
    def _exit_code(self) -> int | None:
        return self.process.ended.result() if self.process.ended.done() else None

    def _enter(self, phase: Phase) -> None:
        if phase in _NEXT_PHASES[self.phase]:
            self.phase = phase

    async def _reply_on_waking(self, shape: type[_Reply]) -> _Reply:
        try:
            async with asyncio.timeout(_WAKE_SECONDS):
                reply = await self.process.channel.next_reply()
            if not conforms(reply, shape):
                raise ChannelClosed
            return reply
        except BaseException as error:
            await self.kill()
            raise ChannelClosed if isinstance(error, TimeoutError) else error from None

    def _on_end(self, _: object) -> None:
        self._ended_at = time.monotonic()

    def _on_reply(self) -> None:
        self.state = self._next_state

    def _on_message(self, message: Message) -> None:
        match message["op"]:
            case "frozen":
                self._clear_fork_deadline()
                self._on_frozen(Checkpoint(message, self.process.keeper, self.state, self.origin))
            case "freezing":
                self._clear_fork_deadline()
                loop = asyncio.get_running_loop()
                self._fork_deadline = loop.call_later(_FORK_SECONDS, self._kill_stuck)
            case "unfrozen":
                self._clear_fork_deadline()
            case "trace":
                self.process.keeper.trace(self.process.pid, message["fds"].pop())
            case "skipped":
                self._owner.on_checkpoint_skipped(self, message["obstacle"])
            case "rewrote":
                self._owner.on_rewrite(self, message["bytes"], message["repeated"])
            case "closing_files":
                self._enter(Phase.CLOSING_FILES)
            case _:
                self._streams.on_message(message)

    def _on_frozen(self, checkpoint: Checkpoint) -> None:
        self.newest_checkpoint = checkpoint
        if self._requested is not None:
            self._requested.append(checkpoint.share())
        try:
            self._owner.on_checkpoint(self, checkpoint)
        finally:
            checkpoint.drop()

    def _clear_fork_deadline(self) -> None:
        if self._fork_deadline:
            self._fork_deadline.cancel()
            self._fork_deadline = None

    def _kill_stuck(self) -> None:
        self._enter(Phase.STUCK)
        self._owner.tasks.start(self.process.kill())
