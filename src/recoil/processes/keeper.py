"""The server's handle on a keeper, the process that owns one tree of the user's processes."""

import asyncio
import logging
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from typing import NamedTuple, Protocol

from recoil.processes.channel import Channel, ChannelClosed, Message
from recoil.sandbox.running import RunningSandbox

# A keeper only scans /proc and signals. One that takes longer has been stopped.
_ANSWER_SECONDS = 10

logger = logging.getLogger(__name__)


class Ended(NamedTuple):
    """The outcome of ending a process's tree."""

    # The commands of the other processes that were killed, with "" for a fork of the interpreter.
    commands: Sequence[str] = ()
    has_survivors: bool = False


class Keeper(Protocol):
    """What the server can ask of a keeper. Process ids are those inside the sandbox."""

    can_fork: bool
    # Whether the keeper is a subreaper. If not, it cannot see woken kernels and checkpoints exit.
    adopts_orphans: bool
    # Once the keeper has ended, whatever is left of its tree is about to be killed.
    ended: bool
    # The host's id of the process that the launcher started, an ancestor of the whole tree.
    root_pid: int
    pid: int
    sandbox: RunningSandbox

    def watch(self, pid: int) -> asyncio.Future[int | None]:
        """The exit code of `pid`, or None if it cannot be known."""

    async def interrupt(self, pid: int, seconds: float) -> None:
        """Ctrl-C for `pid` and for what it started in the last `seconds`."""

    async def end(self, pid: int, *, daemons: bool = False, older_than: int = 0) -> Ended:
        """Kill `pid` and what it started; with `daemons`, all that belongs to no other holder.

        Orphans that started before the process `older_than` survive.
        """

    def trace(self, pid: int, link: int) -> None:
        """Have the keeper checkpoint `pid` with its threads. Takes ownership of `link`."""

    def hold(self, holder: "KeeperUser") -> None: ...

    def release(self, holder: "KeeperUser") -> None:
        """Remove a holder. The keeper's whole tree ends when the last one is removed."""

    @property
    def holders(self) -> Collection["KeeperUser"]: ...


class KeeperUser(Protocol):
    """A live process or a frozen copy, which needs its keeper."""

    pid: int
    keeper: Keeper
    frozen: bool


class ForkedKeeper:
    """A keeper that a template has forked, reached through its channel."""

    can_fork = adopts_orphans = True

    def __init__(
        self,
        channel: Channel,
        root_pid: int,
        sandbox: RunningSandbox,
        reuse: Callable[["ForkedKeeper"], bool],
    ) -> None:
        """`reuse` is called when the last holder has gone, and says whether it took the keeper."""
        self._reuse = reuse
        self.root_pid = root_pid
        self.sandbox = sandbox
        self.pid = 0
        self.ended = False
        self.holders: set[KeeperUser] = set()
        self._channel = channel
        self._exits: dict[int, asyncio.Future[int | None]] = {}
        channel.on_message = self._on_message
        channel.on_close = self._on_close

    def watch(self, pid: int) -> asyncio.Future[int | None]:
        future = self._exits[pid] = asyncio.get_running_loop().create_future()
        if self.ended:
            self._give_up_watching()
        self._channel.send({"op": "watch", "pid": pid})
        return future

    async def interrupt(self, pid: int, seconds: float) -> None:
        await self._ask({"op": "interrupt", "pid": pid, "seconds": seconds})

    async def end(self, pid: int, *, daemons: bool = False, older_than: int = 0) -> Ended:
        spare = [holder.pid for holder in self.holders if holder.pid != pid]
        request = {"pid": pid, "spare": spare, "daemons": daemons, "older_than": older_than}
        reply = await self._ask({"op": "end", **request})
        return Ended([str(each) for each in reply.get("ended", ())], bool(reply.get("kept")))

    def trace(self, pid: int, link: int) -> None:
        self._channel.send({"op": "trace", "pid": pid}, [link])

    def hold(self, holder: KeeperUser) -> None:
        self.holders.add(holder)

    def release(self, holder: KeeperUser) -> None:
        self.holders.discard(holder)
        if self.holders:
            return
        if self.ended or not self._reuse(self):
            self._channel.close()

    def fork_next(self, runner_fd: int) -> None:
        """Kill what is left of the tree, and fork a new runner that talks on `runner_fd`."""
        self._give_up_watching()
        self._channel.send({"op": "next"}, [runner_fd])

    async def _ask(self, message: Message) -> Message:
        """Send a request and return its reply, which is empty if the keeper has ended or hangs."""
        try:
            with suppress(ChannelClosed):
                async with asyncio.timeout(_ANSWER_SECONDS):
                    return await self._channel.request(message)
        except TimeoutError:
            self._channel.close()
        return {}

    def _on_message(self, message: Message) -> None:
        if message["op"] == "hello":
            self.pid, self.adopts_orphans = int(message["pid"]), bool(message["adopts"])
        elif message["op"] == "error":
            logger.warning("A checkpoint was lost to an error:\n%.4000s", message["text"])
        elif future := self._exits.pop(message["pid"], None):
            future.set_result(int(message["code"]))

    def _on_close(self) -> None:
        self.ended = True
        self._give_up_watching()

    def _give_up_watching(self) -> None:
        while self._exits:
            self._exits.popitem()[1].set_result(None)
