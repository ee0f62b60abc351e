"""The keeper: the parent of one session's kernels and checkpoints, or of one program.

It runs none of the user's code. It reports exits, delivers signals (process ids differ inside a
PID namespace), copies kernels that have threads, and ends its whole tree when the server's socket
closes, however the server ended.
"""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]
import os
import select
import time
from typing import TYPE_CHECKING

from ..protocol.wire import Message, Wire
from . import process_tree

if TYPE_CHECKING:
    from .tracer import Tracer

# A woken kernel can end before the server asks to watch it.
_REMEMBERED_EXITS = 64
# Start times are counted in hundredths of a second.
_START_TIME_SLACK = 0.011
_NAMED_PROCESSES = 300
_IGNORED = (_signal.SIGINT, _signal.SIGTERM, _signal.SIGHUP)


class Keeper:
    """The keeper's loop. Each method that starts with `_` and takes a message is a request."""

    def __init__(self, fd: int) -> None:
        os.setsid()
        self._wire = Wire(fd)
        self._children = process_tree.Children()
        self._watched: set[int] = set()
        # Groups to kill at the end. An orphan's exit is never seen here, and its id may be reused.
        self._groups: set[int] = set()
        self._exits: dict[int, int] = {}
        self._tracer: Tracer | None = None
        self._handlers = {number: _signal.signal(number, _signal.SIG_IGN) for number in _IGNORED}

    def serve(self, runner_fd: int) -> int:
        """Fork one runner after another, and serve the server's requests while each lives.

        This returns only in a runner, with the descriptor of that runner's channel.
        """
        try:
            self._wire.send(
                {"op": "hello", "pid": os.getpid(), "adopts": self._children.adopts_orphans}
            )
            while os.fork():
                os.close(runner_fd)
                runner_fd = self._keep_until_next_runner()
                self._end_everything()
        except BaseException:
            self._end_everything()
            os._exit(0)
        self._children.forget()
        self._wire.close()
        os.setsid()
        for number, handler in self._handlers.items():
            _signal.signal(number, handler)
        return runner_fd

    def _keep_until_next_runner(self) -> int:
        readable: dict[int, int] = {}
        while True:
            while self._wire.ready():
                message = self._wire.receive()
                if message is None:
                    raise EOFError
                if message["op"] == "next":
                    return int(message["fds"][0])
                getattr(self, "_" + message["op"])(message)
            self._report_exits()
            if self._tracer:
                self._tracer.advance(readable)
            fds, seconds = self._tracer.awaited() if self._tracer else ([], None)
            poll = select.poll()
            for fd in (self._wire.fd, self._children.exit_fd, *fds):
                poll.register(fd, select.POLLIN)
            readable = dict(poll.poll(None if seconds is None else seconds * 1000))

    def _end_everything(self) -> None:
        if self._tracer:
            self._tracer.close()
        for pid in self._groups:
            process_tree.send(-pid, _signal.SIGKILL)
        self._groups.clear()
        self._watched.clear()
        self._children.end_all()

    def _report_exits(self) -> None:
        self._exits.update(self._children.reap())
        for pid in self._watched & self._exits.keys():
            self._watched.remove(pid)
            self._groups.discard(pid)
            self._wire.send({"op": "exit", "pid": pid, "code": self._exits.pop(pid)})
        for pid in list(self._exits)[:-_REMEMBERED_EXITS]:
            del self._exits[pid]

    def _watch(self, message: Message) -> None:
        self._watched.add(message["pid"])
        self._groups.add(message["pid"])

    def _trace(self, message: Message) -> None:
        if not self._tracer:
            from .tracer import Tracer

            self._tracer = Tracer(lambda text: self._wire.send({"op": "error", "text": text}))
            self._children.on_status = self._tracer.note_status
        self._tracer.take_checkpoint(message["pid"], Wire(message["fds"][0]))

    def _interrupt(self, message: Message) -> None:
        """Ctrl-C for a process and what it started lately; earlier cells' children carry on."""
        pid = message["pid"]
        clock = getattr(time, "CLOCK_BOOTTIME", time.CLOCK_MONOTONIC)
        since = time.clock_gettime(clock) - message["seconds"] - _START_TIME_SLACK
        members = process_tree.branches(lambda child: child.session == pid)
        if not members:
            process_tree.send(-pid, _signal.SIGINT)
        for member in members:
            if member.pid == pid or (member.session == pid and member.started >= since):
                process_tree.send(member.pid, _signal.SIGINT)
        self._wire.send({"op": "reply"})

    def _end(self, message: Message) -> None:
        """Kill a process with all it started, and with `daemons` every branch not in `spare`.

        Orphans that are older than the process `older_than` survive. The reply has the commands of
        the others, with "" for a fork of the interpreter.
        """
        pid, spare = message["pid"], set(message["spare"])
        own_command, target = process_tree.command_of(os.getpid()), process_tree.look_up(pid)
        limit = process_tree.look_up(message["older_than"]) if message["older_than"] else None
        was_alive = bool(target and target.alive)
        kept: set[int] = set()

        def is_chosen(child: process_tree.ProcessInfo) -> bool:
            is_old = limit and (child.started, child.pid) < (limit.started, limit.pid)
            if (
                is_old
                and was_alive
                and child.pid != pid
                and process_tree.command_of(child.pid) not in (own_command, "")
            ):
                kept.add(child.pid)
            return child.pid not in kept and (child.session == pid or message["daemons"])

        if limit:  # Before the kill, which makes orphans of the process's own children.
            process_tree.branches(is_chosen, spare)
            limit = None
        # Stopped, it keeps its children findable. A signal to its group would reach the kept ones.
        process_tree.send(pid if kept else -pid, _signal.SIGSTOP)
        killed = process_tree.end_subtrees(is_chosen, spare, groups=not kept)
        process_tree.send(pid if kept else -pid, _signal.SIGKILL)
        self._groups.discard(pid)
        commands = []
        for member, command in killed:
            # A checkpoint that is new, or dropped, looks like an orphaned fork.
            is_orphan = member.parent == os.getpid()
            is_copy = command == own_command and is_orphan and (was_alive or member.session != pid)
            if command and member.pid != pid and not is_copy:
                commands.append("" if command == own_command else command)
        self._wire.send({"op": "reply", "ended": commands[:_NAMED_PROCESSES], "kept": len(kept)})
