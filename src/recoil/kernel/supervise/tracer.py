"""The keeper's side of checkpoints that keep their threads.

A copy is a clone of the kernel, made while all its threads are stopped. It never runs. To wake it,
the tracer clones it again and gives the clone a thread for each one that was noted.

Each checkpoint is one generator, from its making to its end, so the keeper goes on answering. It
yields what it waits for: a descriptor with a time limit, or nothing if it is a thread's stop.
"""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]
import os
import time
from collections.abc import Container, Generator, Iterable
from typing import TYPE_CHECKING, Any, TypeVar

from ..protocol.wire import Message, Wire
from .process_tree import read_small, send
from .ptrace import FUTEX, Snapshot, Thread, Unready

if TYPE_CHECKING:
    Wait = tuple[int | None, float | None] | None
    Value = TypeVar("Value")
    Task = Generator[Wait, None, Value]

_CLONE, _SETSID, _DUP3 = 56, 112, 292
_CLONE_PTRACE, _CLONE_PARENT_SETTID, _CLONE_CHILD_CLEARTID = 0x2000, 0x100000, 0x200000
_SIBLING = 0x8000 | _CLONE_PTRACE | _signal.SIGCHLD
# As pthread_create: the same memory, folder, descriptors, handlers and group.
_THREAD = 0x50F00 | _CLONE_PTRACE | _CLONE_CHILD_CLEARTID
_POLL_SECONDS = 0.001
# A thread in an uninterruptible call, as on a slow disk, stops only when that returns.
_STOP_SECONDS = 2
# How long the main thread may wait for held threads: when none can move, and in any case.
_DEADLOCK_POLLS, _HOLD_SECONDS = 50, 10


class Tracer:
    def __init__(self) -> None:
        self._tasks: dict[Task[None], Wait] = {}
        self._kernels: dict[int, _Process] = {}
        self._attached: dict[int, Thread] = {}
        # A new thread can stop before the call that made it has returned its id.
        self._early_stops: dict[int, int] = {}

    def take_checkpoint(self, pid: int, link: Wire) -> None:
        self._attached = {tid: each for tid, each in self._attached.items() if each.attached}
        self._tasks[self._keep_checkpoint(pid, link)] = None

    def awaited(self) -> tuple[list[int], float | None]:
        """The descriptors to wait for, and for how long."""
        waits = [wait for wait in self._tasks.values() if wait]
        limits = [seconds for _, seconds in waits if seconds is not None]
        return [fd for fd, _ in waits if fd is not None], min(limits, default=None)

    def advance(self, readable: Container[int]) -> None:
        for task, wait in list(self._tasks.items()):
            if not wait or wait[0] in readable or wait[1] is not None:
                try:
                    self._tasks[task] = next(task)
                except Exception:  # It is over, or its kernel has gone.
                    del self._tasks[task]

    def note_status(self, tid: int, status: int) -> None:
        thread = self._attached.get(tid)
        if not os.WIFSTOPPED(status):
            self._kernels.pop(tid, None)
            if thread:
                self._attached.pop(tid).attached = False
        elif thread and thread.attached:
            thread.status = status
        else:
            self._early_stops[tid] = status

    def close(self) -> None:
        while self._tasks:
            self._tasks.popitem()[0].close()

    def register(self, thread: Thread) -> None:
        thread.attached, thread.status = True, self._early_stops.pop(thread.tid, None)
        self._attached[thread.tid] = thread

    def _keep_checkpoint(self, pid: int, link: Wire) -> Task[None]:
        copy = None
        servers_end, own_end = Wire.pair()
        try:
            plan = yield from _receive(link)
            kernel = self._kernels.setdefault(pid, _Process(self, pid, plan["syscall_at"]))
            try:
                if kernel.threads_attached():
                    raise Unready("a thread is stuck in a system call")
                kernel.retrying = plan["retrying"]
                copy = _Copy(plan)
                yield from copy.take(kernel, link)
                link.send({"op": "copied", "pid": pid, "copy": copy.pid}, [servers_end.fd])
            except Exception as error:
                lasting = type(error) is not Unready
                try:
                    link.send({"pid": pid, "obstacle": str(error), "lasting": lasting})
                except OSError:  # An exception from a signal handler has made it give up.
                    pass
                yield from kernel.release()
                while (yield from _receive(link)):  # Writing to a closed link could kill it.
                    pass
            servers_end.close()
            assert copy
            yield from copy.give_up("recoils")  # The next cell need not wait for these.
            while True:
                yield from copy.wake((yield from _receive(own_end)), link)
        finally:
            if copy:
                copy.end()
            for wire in (link, servers_end, own_end):
                wire.close()


class _Process:
    """The threads of one process, to be stopped and let go together."""

    def __init__(self, tracer: Tracer, pid: int, syscall_at: int) -> None:
        self.pid = pid
        self.threads: dict[int, Thread] = {}
        self.retrying: Container[int] = ()
        # Did the main thread need a lock, so that the others had to run?
        self.contended = False
        self._tracer = tracer
        self._syscall_at = syscall_at

    def threads_attached(self) -> list[Thread]:
        return [thread for thread in self.threads.values() if thread.attached]

    def stop(self, *, main: bool) -> Task[None]:
        """Stop the other threads and, with `main`, the main one. They may start more meanwhile."""
        deadline = time.monotonic() + _STOP_SECONDS
        for thread in self.threads.values():
            thread.interrupt()
        while self._seize_new(main) or not all(t.stopped for t in self.threads_attached()):
            while self._advance():
                if time.monotonic() > deadline:
                    raise Unready("a thread is stuck in a system call")
                yield None, _STOP_SECONDS

    def attend(self, link: Wire) -> Task[Message]:
        """Hold the other threads until the main one's next message.

        If it blocks on a lock, one of them has that, so they run on, but each only up to its I/O.
        """
        self.contended = False
        deadline, stalls = time.monotonic() + _HOLD_SECONDS, 0
        while True:
            yield link.fd, _POLL_SECONDS
            self._advance()
            while link.ready():
                if (message := (yield from _receive(link)))["pid"] == self.pid:
                    return message
            call = read_small(f"/proc/{self.pid}/syscall")
            blocked = call.startswith(b"%d " % FUTEX)
            if blocked and not self.contended:
                self.contended = True
                for thread in self.threads_attached():
                    thread.run_until_io()
            stalls = stalls + 1 if blocked and not self._can_move() else 0
            if not call or stalls > _DEADLOCK_POLLS or (blocked and time.monotonic() > deadline):
                raise Unready("a thread holds a lock during its input or output")

    def release(self) -> Task[None]:
        for thread in self.threads.values():
            thread.interrupt()
        while self.threads_attached():
            for thread in self.threads_attached():
                try:
                    thread.advance(self.retrying)
                except OSError:  # It has been killed.
                    continue
                if thread.stopped:
                    thread.detach()
            if self.threads_attached():
                yield None

    def adopt(self, tid: int) -> Task[Thread]:
        """Wait for the first stop of a thread that was made under the tracer."""
        thread = self.threads[tid] = Thread(tid, self._syscall_at)
        self._tracer.register(thread)
        while self._advance():
            yield None
        return thread

    def fork(self, flags: int = 0, *arguments: int) -> Task[_Process]:
        """A stopped sibling with only the main thread, which must never run if the keeper dies."""
        pid = yield from _checked(self.threads[self.pid].call(_CLONE, _SIBLING | flags, *arguments))
        sibling = _Process(self._tracer, pid, self._syscall_at)
        (yield from sibling.adopt(pid)).end_with_tracer()
        return sibling

    def _seize_new(self, main: bool) -> bool:
        tasks = f"/proc/{self.pid}/task"
        held = sum(thread.attached or tid == self.pid for tid, thread in self.threads.items())
        if not os.stat(tasks).st_nlink - 2 == held == len(self.threads):
            tids = map(int, os.listdir(tasks))
            self.threads = {t: self.threads.get(t) or Thread(t, self._syscall_at) for t in tids}
        new = [t for t in self.threads.values() if not t.attached and (main or t.tid != self.pid)]
        for thread in new:
            if thread.seize():
                self._tracer.register(thread)
            elif self._state(thread) not in b"ZX":
                raise OSError("ptrace is denied, or a debugger is attached")
        return any(thread.attached for thread in new)

    def _advance(self) -> bool:
        """True while some thread has not stopped."""
        moving = self.threads_attached()
        for thread in moving:
            thread.advance(self.retrying)
        return not all(thread.stopped for thread in moving)

    def _can_move(self) -> bool:
        held = self.threads_attached()
        free = [thread for thread in held if not thread.stopped]
        return len(free) == len(held) or any(self._state(thread) != b"S" for thread in free)

    def _state(self, thread: Thread) -> bytes:
        stat = read_small(f"/proc/{self.pid}/task/{thread.tid}/stat")
        return stat.rpartition(b") ")[2][:1]


class _Copy:
    """`plan` has what only the kernel knows: see `checkpoint.traced`."""

    def __init__(self, plan: Message) -> None:
        self.pid = 0
        self._plan = plan
        self._snapshots: dict[int, Snapshot] = {}

    def take(self, kernel: _Process, link: Wire) -> Task[None]:
        yield from kernel.stop(main=False)
        link.send({"op": "held", "pid": kernel.pid})
        self._plan.update((yield from kernel.attend(link)))
        yield from kernel.stop(main=True)
        if kernel.contended and _maps_a_file_for_writing(kernel.pid):
            # At a wake, they would have to run before the mapping is checked.
            raise Unready("a thread is busy while a file is mapped for writing")
        threads = sorted(kernel.threads_attached(), key=lambda thread: thread.tid != kernel.pid)
        snapshots = yield from _together([thread.snapshot() for thread in threads])
        self._snapshots = {thread.tid: each for thread, each in zip(threads, snapshots)}
        self._process = yield from kernel.fork()
        self.pid = self._process.pid
        yield from kernel.release()
        yield from self._process.threads[self.pid].call(_SETSID)
        yield from self.give_up("users")

    def give_up(self, whose: str) -> Task[None]:
        """Swap the user's descriptors, or Recoil's, for a placeholder."""
        main = self._process.threads[self.pid]
        for fd, flags in self._plan[whose]:
            yield from _checked(main.call(_DUP3, self._plan["placeholder"], fd, flags))

    def wake(self, request: Message, link: Wire) -> Task[None]:
        try:
            clear_at = next(iter(self._snapshots.values())).tls + self._plan["clear_offset"]
            woken = yield from self._process.fork(_CLONE_CHILD_CLEARTID, 0, 0, clear_at)
            try:
                tids = yield from self._revive(woken)
                link.send({**request, "pid": woken.pid, "tids": tids}, request["fds"])
            except BaseException:
                send(woken.pid, _signal.SIGKILL)
                raise
        finally:
            for fd in request["fds"]:
                os.close(fd)
        try:
            yield from woken.attend(link)
        except Unready:  # A thread that now meets a placeholder gets an error, and harms nothing.
            if "ask" in request:
                send(woken.pid, _signal.SIGKILL)
        yield from woken.release()

    def end(self) -> None:
        if self.pid and self._process.threads_attached():
            send(self.pid, _signal.SIGKILL)

    def _revive(self, woken: _Process) -> Task[list[tuple[int, int]]]:
        """Returns each thread's old and new id. Only the main thread runs afterwards."""
        plan, main = self._plan, woken.threads[woken.pid]
        for address in plan["pid_at"]:
            main.write(address, woken.pid.to_bytes(4, "little"))
        yield from main.call(_SETSID)
        threads = [main]
        for tid, old in list(self._snapshots.items())[1:]:
            # A recursive, error-checking or write lock names its owner by glibc's copy of the id.
            # So that copy stays as it is, unless the thread cannot be holding one.
            renamed = _CLONE_PARENT_SETTID if old.parked and tid not in plan["python"] else 0
            places = (old.tls + plan["tid_offset"], old.tls + plan["clear_offset"])
            made = yield from _checked(main.call(_CLONE, _THREAD | renamed, 0, *places))
            threads.append((yield from woken.adopt(made)))
        yield from _together(map(Thread.become, threads, self._snapshots.values()))
        main.detach()
        return [(tid, thread.tid) for tid, thread in zip(self._snapshots, threads)]


def _receive(wire: Wire) -> Task[Message]:
    while not wire.ready():
        yield wire.fd, None
    message = wire.receive()
    if message is None:
        raise OSError("the peer has gone")
    return message


def _checked(call: Task[int]) -> Task[int]:
    result = yield from call
    if result < 0:
        raise Unready(os.strerror(-result).lower())
    return result


def _together(tasks: Iterable[Task[Any]]) -> Task[list[Any]]:
    """Run all to their end, even if one fails, so that none leaves its thread in mid-call."""
    pending = dict(enumerate(tasks))
    results: list[Any] = [None] * len(pending)
    failure = None
    while pending:
        for index, task in list(pending.items()):
            try:
                next(task)
                continue
            except StopIteration as stop:
                results[index] = stop.value
            except (Unready, OSError) as error:
                failure = error
            del pending[index]
        if pending:
            yield None
    if failure:
        raise failure
    return results


def _maps_a_file_for_writing(pid: int) -> bool:
    """SQLite's index does not count, since a lock call comes before each write to it."""
    with open(f"/proc/{pid}/maps", "rb") as maps:
        shared = [line for line in maps if b" rw-s " in line and b" /" in line]
    return any(not line.endswith((b" (deleted)\n", b"-shm\n")) for line in shared)
