"""The keeper: the parent of one session's kernels and checkpoints, or of one program.

It runs none of the user's code. It reports exits, delivers signals (process ids differ inside a
PID namespace), and ends its whole tree when the server's socket closes, however the server ended.
"""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]
import os
import time

from . import family
from .wire import Wire

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import NoReturn

    from .wire import Message

# A woken kernel can end before the server asks to watch it.
_REMEMBERED_EXITS = 64
# Start times are counted in hundredths of a second.
_START_TIME_SLACK = 0.011


def fork_runner(keeper_fd: int, runner_fd: int) -> None:
    """Become a keeper. Returns only in its first child."""
    os.setsid()
    children = family.Children()
    try:
        runner = os.fork()
    except OSError:
        os._exit(0)
    if not runner:
        children.forget()
        os.close(keeper_fd)
        os.setsid()
        return
    os.close(runner_fd)
    _Keeper(Wire(keeper_fd), children).serve()


class _Keeper:
    def __init__(self, wire: Wire, children: family.Children) -> None:
        self._wire = wire
        self._children = children
        self._watched: set[int] = set()
        self._exits: dict[int, int] = {}

    def serve(self) -> NoReturn:
        try:
            for number in (_signal.SIGINT, _signal.SIGTERM, _signal.SIGHUP):
                _signal.signal(number, _signal.SIG_IGN)
            self._wire.send({"op": "hello", "pid": os.getpid()})
            while True:
                if self._wire.ready(None, also=self._children.exit_fd):
                    message = self._wire.receive()
                    if message is None:
                        break
                    getattr(self, "_" + message["op"])(message)
                self._report_exits()
        finally:
            for pid in self._watched:
                family.send(-pid, _signal.SIGKILL)
            self._children.end_all()
            os._exit(0)

    def _report_exits(self) -> None:
        self._exits.update(self._children.reap())
        for pid in self._watched & self._exits.keys():
            self._watched.remove(pid)
            self._wire.send({"op": "exit", "pid": pid, "code": self._exits.pop(pid)})
        for pid in list(self._exits)[:-_REMEMBERED_EXITS]:
            del self._exits[pid]

    def _watch(self, message: Message) -> None:
        self._watched.add(message["pid"])

    def _interrupt(self, message: Message) -> None:
        """Ctrl-C for a process and what it started lately; earlier cells' children carry on."""
        pid = message["pid"]
        clock = getattr(time, "CLOCK_BOOTTIME", time.CLOCK_MONOTONIC)
        since = time.clock_gettime(clock) - message["seconds"] - _START_TIME_SLACK
        members = family.branches(lambda child: child.session == pid)
        if not members:
            family.send(-pid, _signal.SIGINT)
        for member in members:
            if member.pid == pid or (member.session == pid and member.started >= since):
                family.send(member.pid, _signal.SIGINT)
        self._wire.send({"op": "reply"})

    def _end(self, message: Message) -> None:
        """Kill a process with all it started. Given `spare`, kill every other branch as well."""
        pid, spare = message["pid"], message["spare"]
        family.send(-pid, _signal.SIGSTOP)  # Its children stay findable while it lives.
        family.end_branches(
            lambda child: child.session == pid or (spare is not None and child.pid not in spare)
        )
        family.send(-pid, _signal.SIGKILL)
        self._wire.send({"op": "reply"})
