"""The server's handle on one kernel, script or command."""

import asyncio
import signal
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import dataclass, field

import anyio

from recoil.processes.channel import Channel, Message
from recoil.processes.keeper import Keeper
from recoil.processes.pipes import OutputPipe, Sink

# C code can put off an interrupt for ever, so a kill follows after this long.
INTERRUPT_GRACE_SECONDS = 2.0
# A channel closes a moment before its process's exit is reported. If no report comes, the user's
# code closed the channel, or replaced the program.
_EXIT_REPORT_SECONDS = 1.0
# Freeing tens of gigabytes takes this long.
_DEATH_SECONDS = 10.0

# Set by a job, to be told of every process that the job starts.
process_observer: ContextVar[Callable[["Process"], None] | None] = ContextVar(
    "process_observer", default=None
)


@dataclass(frozen=True)
class Streams:
    """Where a process's input comes from and its output goes. Without `stderr`, both are merged."""

    stdout: Sink
    stderr: Sink | None = None
    stdin: bytes = b""
    on_message: Callable[[Message], None] = lambda message: None
    # Called as each reply arrives, after the output that came before it.
    on_reply: Callable[[], None] | None = None
    # Gets, and then owns, the socket of each tool call that the code makes.
    on_tool_call: Callable[[int], None] | None = None
    # Called with the process before it runs anything.
    on_connect: Callable[["Process"], None] | None = field(default_factory=process_observer.get)


class Process:
    """A process in the sandbox, with its control channel and the pipes for its output."""

    # True while it is a woken checkpoint that is held, and so has started no process.
    frozen = False

    def __init__(self, keeper: Keeper, channel: Channel) -> None:
        self.keeper = keeper
        self.channel = channel
        self.pid = 0
        self.version = ""
        self.closed = False
        self.active_since: float | None = time.monotonic()
        # If the monitor has killed the process: a clause that names the limit that it exceeded.
        self.exceeded: str | None = None
        # The commands of the other processes that `kill` has ended with it.
        self.ended_with: list[str] = []
        self.ended: asyncio.Future[int | None] = asyncio.get_running_loop().create_future()
        # If set, its Python code reports each change to a file, and waits for the answer.
        self.on_file_change: Callable[[Message], None] | None = None
        # If set, it is awaited before the start of a program that reports no such changes.
        self.before_unreported_start: Callable[[], Awaitable[None]] | None = None
        self._pipes: list[OutputPipe] = []
        self._tool_call_socket: Channel | None = None
        self._waiter: Channel | None = None
        keeper.hold(self)

    def connect(self, streams: Streams) -> dict[str, int]:
        """Connect `streams`, and return the process's ends of them, by name."""

        def on_message(message: Message) -> None:
            if message["op"] == "exit":
                self._on_exit(int(message["code"]))
            else:
                streams.on_message(message)

        def on_request(message: Message) -> None:
            if message["op"] == "file" and self.on_file_change:
                self.on_file_change(message)
            elif streams.on_tool_call:
                streams.on_tool_call(message["fds"].pop())

        def on_reply() -> None:
            if streams.on_reply:
                self.drain_output()
                streams.on_reply()

        self.channel.on_message, self.channel.on_reply = on_message, on_reply
        if streams.on_connect:
            streams.on_connect(self)
        descriptors = {}
        for name, sink in (("stdout", streams.stdout), ("stderr", streams.stderr)):
            if sink is not None:
                self._pipes.append(OutputPipe(sink))
                descriptors[name] = self._pipes[-1].write_fd
        if self.keeper.can_fork and streams.on_tool_call:
            self._tool_call_socket, descriptors["tool_calls"] = Channel.pair()
            self._tool_call_socket.on_message = on_request
        return descriptors

    def connect_waiter(self) -> int:
        """A descriptor for `waiter.py`, which reports the exit where the keeper cannot see it."""
        self._waiter, theirs = Channel.pair()
        self._waiter.on_message = lambda message: self._on_exit(int(message["code"]))
        return theirs

    def identify(self, pid: int) -> None:
        self.pid = pid
        self.keeper.watch(pid).add_done_callback(lambda done: self._on_exit(done.result()))

    def _on_exit(self, code: int | None) -> None:
        self.channel.drain()
        self.drain_output()
        if not self.ended.done():
            self.ended.set_result(code)
        self.channel.close()

    def drain_output(self) -> None:
        for pipe in self._pipes:
            pipe.drain()

    async def interrupt(self) -> None:
        await self.keeper.interrupt(self.pid, time.monotonic() - (self.active_since or 0))

    async def ends_within(self, seconds: float) -> bool:
        if not self.ended.done():
            await asyncio.wait([self.ended], timeout=seconds)
        return self.ended.done()

    async def kill(self, *, keep_older_than: int = 0) -> None:
        """Kill the process and its descendants, and its daemons unless a fork may own them.

        Without such a fork, orphans that started before the process `keep_older_than` survive.
        """
        alone = all(holder.frozen for holder in self.keeper.holders if holder is not self)
        if self.pid:
            older_than = keep_older_than if alone else 0
            ended = await self.keeper.end(self.pid, daemons=alone, older_than=older_than)
            self.ended_with += ended.commands
            if ended.has_survivors:  # Its pipes stay open for them, until their last writer ends.
                self.drain_output()
                self._pipes = []
            await self.ends_within(_DEATH_SECONDS)
        self._on_exit(None)

    async def cause_of_end(self) -> str:
        """How the process ended, as in "was killed by SIGSEGV". Call it once the channel closed."""
        if not await self.ends_within(_EXIT_REPORT_SECONDS):
            return "closed or broke its channel to Recoil"
        return describe_exit(self.ended.result())

    async def wait(self) -> int | None:
        """Wait for the exit code, and close the process. Cancelling interrupts, then kills it."""
        try:
            return await asyncio.shield(self.ended)
        except asyncio.CancelledError:
            with anyio.CancelScope(shield=True):
                await self.interrupt()
                await self.ends_within(INTERRUPT_GRACE_SECONDS)
                await self.kill()
            raise
        finally:
            self.close()

    def close(self) -> None:
        if self.closed:
            return
        self.closed = True
        self.channel.close()
        for pipe in self._pipes:
            pipe.close()
        for channel in filter(None, (self._tool_call_socket, self._waiter)):
            channel.close()
        self.keeper.release(self)


def describe_exit(code: int | None) -> str:
    if code is None:
        return "was killed"
    if code >= 0:
        return f"exited with code {code}"
    with suppress(ValueError):
        return f"was killed by {signal.Signals(-code).name} (signal {-code})"
    return f"was killed by signal {-code}"
