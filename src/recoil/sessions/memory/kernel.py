"""The server's side of a kernel: starting one, waking one from a checkpoint, and talking to it."""

import asyncio
import signal
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import Self

from recoil.environments.resolver import ResolvedEnvironment
from recoil.errors import ErrorCode, RecoilError
from recoil.processes.channel import Channel, ChannelClosed, Message, close_all
from recoil.processes.process import Process, Streams
from recoil.sessions.memory.checkpoints import Checkpoint, KernelOrigin, State
from recoil.sessions.services import Services

# A fork of tens of gigabytes takes about a second. One that takes this long is stuck.
_FORK_SECONDS = 15
_WAKE_SECONDS = 20
_WAKING_SECONDS = 5
_FAULTS = {getattr(signal, f"SIG{name}", None) for name in ("ABRT", "BUS", "ILL", "SEGV", "TRAP")}
# Time for exit handlers, and more once the kernel has said that files are still open.
_EXIT_SECONDS = 1.0
_CLOSE_FILES_SECONDS = 15.0


class Kernel:
    process: Process

    def __init__(self, streams: Streams, origin: KernelOrigin, state: State) -> None:
        self.origin = origin
        # What its memory holds, which is what a checkpoint taken now is of.
        self.state = state
        self.on_checkpoint: Callable[[Checkpoint], None] = Checkpoint.drop
        self.on_skipped: Callable[[str], None] = lambda obstacle: None
        self.stuck = False
        self.woken_from: Checkpoint | None = None
        # Until when an end without any request counts as a crash on waking.
        self._waking_until = self._ended_at = 0.0
        # Had it a file open for writing when its last cell ended?
        self.has_writers = False
        self._closing_files = False
        # The seconds that it was given to close its files, if those did not do.
        self.overran = 0.0
        self._streams = replace(streams, on_message=self._on_message)
        self._pass_on = streams.on_message
        self._next_state = state
        self._idle = asyncio.Event()
        self._fork_deadline: asyncio.TimerHandle | None = None

    @classmethod
    async def start(
        cls,
        services: Services,
        prepared: ResolvedEnvironment,
        streams: Streams,
        state: State,
        imports: tuple[str, ...] = (),
    ) -> Self:
        kernel = cls(streams, KernelOrigin(prepared, services.settings, ""), state)
        kernel.process = await services.launcher.start_kernel(
            prepared.launch.with_variables(state.env),
            kernel._streams,
            imports=imports,
        )
        kernel.origin = replace(kernel.origin, version=kernel.process.version)
        kernel.process.channel.on_reply = kernel._on_reply
        kernel.process.active_since = None
        return kernel

    @classmethod
    async def wake(
        cls, services: Services, checkpoint: Checkpoint, streams: Streams, **request: object
    ) -> tuple[Self, Message]:
        """The kernel and its first reply. ChannelClosed if the copy cannot be woken.

        `request` has `fork`, or `ask`: the only request to a kernel that resumes nothing.
        """
        if checkpoint.keeper.ended:
            raise ChannelClosed
        kernel = cls(streams, checkpoint.origin, checkpoint.state)
        channel, theirs = Channel.pair()
        process = kernel.process = Process(checkpoint.keeper, channel)
        descriptors = [theirs, *process.connect(kernel._streams).values()]
        if needs_waiter := not checkpoint.keeper.adopts_orphans:
            descriptors.append(process.connect_waiter())
        request.update(repair=not checkpoint.needs_transplant, needs_waiter=needs_waiter)
        checkpoint.send(request, descriptors)
        close_all(descriptors)
        services.launcher.processes.add(process)
        channel.on_reply = kernel._on_reply
        try:
            async with asyncio.timeout(_WAKE_SECONDS):
                reply = await channel.next_reply()
        except BaseException as error:
            await asyncio.shield(kernel.kill())
            raise ChannelClosed if isinstance(error, TimeoutError) else error from None
        process.active_since = None
        kernel.has_writers = bool(reply.get("has_writers"))
        kernel.woken_from, kernel._waking_until = checkpoint, time.monotonic() + _WAKING_SECONDS
        process.ended.add_done_callback(kernel._on_end)
        return kernel, reply

    @property
    def alive(self) -> bool:
        return not self.process.channel.closed

    @property
    def faulted(self) -> bool:
        return self.process.ended.done() and -(self.process.ended.result() or 0) in _FAULTS

    @property
    def crashed_on_waking(self) -> bool:
        """Did it end by itself, soon after it woke and before it took any request?"""
        code = self.process.ended.result() if self.process.ended.done() else None
        by_itself = code is not None and (code >= 0 or self.faulted)
        return by_itself and self._ended_at < self._waking_until

    async def request(self, message: Message, leads_to: State | None = None) -> Message:
        """One at a time. ChannelClosed if the kernel ends first."""
        self._next_state = leads_to or self.state
        self.process.active_since = time.monotonic()
        self._idle.clear()
        channel, sent = self.process.channel, self.process.channel.sent
        try:
            reply = await channel.request(message)
        finally:
            if not (channel.last_unread and channel.sent == sent + 1):
                self._waking_until = 0
            self.process.active_since = None
            self._idle.set()
        self.has_writers = bool(reply.get("has_writers", self.has_writers))
        if "failure" in reply:
            raise RecoilError(
                ErrorCode.SESSION_ERROR,
                f"The session could not do that: {reply['failure']}.",
                "If its code has patched the standard library, undo that or restart the session.",
            )
        return reply

    async def request_within(
        self, seconds: float, message: Message, leads_to: State | None = None
    ) -> Message:
        """A kernel that takes longer is killed, which ends in ChannelClosed."""
        deadline = asyncio.get_running_loop().call_later(seconds, self._kill_stuck)
        try:
            return await self.request(message, leads_to)
        finally:
            deadline.cancel()

    async def replies_within(self, seconds: float) -> bool:
        """True too if it ends within that time."""
        with suppress(TimeoutError):
            await asyncio.wait_for(self._idle.wait(), seconds)
        return self._idle.is_set()

    def checkpoint_soon(self) -> None:
        self.process.channel.send({"op": "nothing", "checkpoint": True})

    async def interrupt(self, cell: int) -> None:
        self.process.channel.send({"op": "interrupt", "cell": cell})
        await self.process.interrupt()

    async def cause_of_end(self) -> str:
        if self.process.exceeded:
            return f"was ended because {self.process.exceeded}"
        return "stopped answering" if self.stuck else await self.process.cause_of_end()

    async def finish_files(self, after_cell: int) -> None:
        """Close the archives that later cells wrote to, which a kill would leave unreadable."""
        if self.has_writers:
            with suppress(ChannelClosed, RecoilError):
                request = {"op": "finish_files", "after_cell": after_cell}
                await self.request_within(_CLOSE_FILES_SECONDS, request)
            self.overran = _CLOSE_FILES_SECONDS if self.stuck else 0.0

    async def exit(self, *, finalize: bool) -> bool:
        """False unless it finishes its files and, with `finalize`, runs its exit handlers."""
        self.on_checkpoint = Checkpoint.drop
        try:
            if not self.alive:
                return False
            self.process.channel.send({"op": "exit", "finalize": finalize})
            if self.process.active_since:
                await self.process.interrupt()
            ended = await self.process.ends_within(_EXIT_SECONDS)
            if not ended and self._closing_files:
                ended = await self.process.ends_within(_CLOSE_FILES_SECONDS)
                self.overran = 0.0 if ended else _CLOSE_FILES_SECONDS
            return ended
        finally:
            await asyncio.shield(self.kill())

    async def kill(self) -> None:
        try:
            await self.process.kill()
        finally:
            self._clear_fork_deadline()
            self.process.close()

    def _on_end(self, _: object) -> None:
        self._ended_at = time.monotonic()

    def _on_reply(self) -> None:
        self.process.drain_output()
        self.state = self._next_state

    def _on_message(self, message: Message) -> None:
        operation = message["op"]
        if operation == "frozen":
            self._clear_fork_deadline()
            self.on_checkpoint(Checkpoint(message, self.process.keeper, self.state, self.origin))
        elif operation == "freezing":
            self._clear_fork_deadline()
            self._fork_deadline = asyncio.get_running_loop().call_later(
                _FORK_SECONDS, self._kill_stuck
            )
        elif operation == "trace":
            self.process.keeper.trace(self.process.pid, message["fds"].pop())
        elif operation == "skipped":
            self.on_skipped(str(message["obstacle"]))
        elif operation == "unfrozen":
            self._clear_fork_deadline()
        elif operation == "closing_files":
            self._closing_files = True
        elif operation == "woken" and not self.process.pid:
            self.process.identify(int(message["pid"]))
        else:
            self._pass_on(message)

    def _clear_fork_deadline(self) -> None:
        if self._fork_deadline:
            self._fork_deadline.cancel()
            self._fork_deadline = None

    def _kill_stuck(self) -> None:
        self.stuck = True
        self._killing = asyncio.create_task(self.process.kill())
