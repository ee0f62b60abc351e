"""Without fork, each runner is an interpreter of its own, and the server is its keeper."""

import asyncio
import os
import signal
import sys
from contextlib import suppress

from recoil.processes.interpreter import Interpreter
from recoil.processes.keeper import Ended, KeeperUser
from recoil.processes.table import host_pid, process_tree
from recoil.sandbox.running import RunningSandbox


class NoForkKeeper:
    """The `Keeper` interface for one interpreter that the server has started and signals itself."""

    can_fork = adopts_orphans = False
    ended = False
    pid = 0
    interpreter: Interpreter

    def __init__(self) -> None:
        self.holders: set[KeeperUser] = set()
        self.root_pid = 0
        self.sandbox = RunningSandbox()

    def watch(self, pid: int) -> asyncio.Future[int | None]:
        self.root_pid = self.interpreter.pid
        return self.interpreter.lifetime

    async def interrupt(self, pid: int, seconds: float) -> None:
        with suppress(OSError):
            if sys.platform == "win32":
                os.kill(self.root_pid, signal.CTRL_BREAK_EVENT)
            elif self._is_running and (member := host_pid(self.interpreter.pid, pid)):
                # Not its ancestors: they belong to the sandbox, which would end.
                os.kill(member, signal.SIGINT)

    async def end(self, pid: int, *, daemons: bool = False, older_than: int = 0) -> Ended:
        self._kill()
        return Ended()

    def trace(self, pid: int, link: int) -> None:
        os.close(link)

    def hold(self, holder: KeeperUser) -> None:
        self.holders.add(holder)

    def release(self, holder: KeeperUser) -> None:
        self.holders.discard(holder)
        self._kill()

    def _kill(self) -> None:
        for member in list(process_tree(self.interpreter.pid)) if self._is_running else ():
            with suppress(OSError):
                os.kill(member, getattr(signal, "SIGKILL", signal.SIGTERM))

    @property
    def _is_running(self) -> bool:
        return bool(self.interpreter.pid) and not self.interpreter.lifetime.done()
