"""Without fork, each runner is an interpreter of its own, and the server is its keeper."""

import asyncio
import os
import signal
import sys
from collections.abc import Collection
from contextlib import suppress

from recoil.processes.interpreter import Interpreter
from recoil.processes.keeper import KeeperUser
from recoil.processes.table import identify


class NoForkKeeper:
    can_fork = adopts_orphans = False
    ended = False
    pid = 0
    interpreter: Interpreter

    def __init__(self) -> None:
        self.holders: set[KeeperUser] = set()
        self.root_pid = 0

    def watch(self, pid: int) -> asyncio.Future[int | None]:
        self.root_pid = self.interpreter.pid
        return self.interpreter.lifetime

    async def interrupt(self, pid: int, seconds: float) -> None:
        with suppress(OSError):
            if sys.platform == "win32":
                os.kill(self.root_pid, signal.CTRL_BREAK_EVENT)
                return
            # Not its ancestors: they belong to the sandbox, which would end.
            for member in self._members():
                if (identity := identify(member)) and identity.own_pid == pid:
                    os.kill(member, signal.SIGINT)

    async def end(self, pid: int, spare: Collection[int] | None) -> None:
        self._kill()

    def trace(self, pid: int, link: int) -> None:
        os.close(link)

    def hold(self, holder: KeeperUser) -> None:
        self.holders.add(holder)

    def release(self, holder: KeeperUser) -> None:
        self.holders.discard(holder)
        self._kill()

    def _kill(self) -> None:
        for member in self._members():
            with suppress(OSError):
                os.kill(member, getattr(signal, "SIGKILL", signal.SIGTERM))

    def _members(self) -> list[int]:
        import psutil

        if not self.interpreter.pid or self.interpreter.lifetime.done():
            return []
        with suppress(psutil.Error):
            root = psutil.Process(self.interpreter.pid)
            return [member.pid for member in (root, *root.children(recursive=True))]
        return []
