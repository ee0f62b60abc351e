"""The keeper's side of checkpoints that keep their threads.

A copy is a clone of the kernel, made while all its threads are stopped. It never runs. To wake it,
the tracer clones it again, and recreates each thread in the clone from that thread's snapshot.

Each checkpoint is one generator for its whole life, so that the keeper can serve other requests
meanwhile. It yields what it waits for: a descriptor and a time limit, or None for a thread's stop.
"""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]
import os
import select
import time
from collections.abc import Callable, Container, Generator, Iterable
from typing import TYPE_CHECKING, Any, TypeVar

from ..processor.current import cpu
from ..processor.tracee import Unready
from ..protocol.wire import Message, Wire
from .process_tree import read_small, send
from .ptrace import Snapshot, Thread

if TYPE_CHECKING:
    Wait = tuple[int | None, float | None] | None
    Value = TypeVar("Value")
    Task = Generator[Wait, None, Value]

_CLONE_PTRACE, _CLONE_PARENT_SETTID, _CLONE_CHILD_CLEARTID = 0x2000, 0x100000, 0x200000
_SIBLING = 0x8000 | _CLONE_PTRACE | _signal.SIGCHLD
# As pthread_create: the same memory, folder, descriptors, handlers and group.
_THREAD = 0x50F00 | _CLONE_PTRACE | _CLONE_CHILD_CLEARTID
_POLL_SECONDS = 0.001
# A thread in an uninterruptible call, as on a slow disk, stops only when that returns.
_STOP_SECONDS = 2
# How long the main thread may wait for held threads: when none can move, and in any case.
_DEADLOCK_POLLS, _HOLD_SECONDS = 50, 10


class _PeerClosed(OSError):
    """The kernel or the server has closed its socket, which is how a checkpoint normally ends."""


class Tracer:
    """Takes, holds and wakes the traced checkpoints of one keeper."""

    def __init__(self, report: Callable[[str], None]) -> None:
        """`report` gets the traceback of any error that ends a checkpoint before its time."""
        self._report = report
        self._tasks: dict[Task[None], Wait] = {}
        # Tasks that only wait for a descriptor, as each idle checkpoint does. An epoll watches
        # them, so that a turn of the keeper's loop costs the same however many there are.
        self._sleeping: dict[int, Task[None]] = {}
        self._epoll: select.epoll | None = None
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
        fds = [fd for fd, _ in waits if fd is not None]
        return [*fds, self._epoll.fileno()] if self._epoll else fds, min(limits, default=None)

    def advance(self, readable: Container[int]) -> None:
        if self._epoll and self._epoll.fileno() in readable:
            for fd, _ in self._epoll.poll(0):
                self._epoll.unregister(fd)
                self._tasks[self._sleeping.pop(fd)] = None
        for task, wait in list(self._tasks.items()):
            if not wait or wait[0] in readable or wait[1] is not None:
                try:
                    self._schedule(task, next(task))
                except Exception as error:
                    del self._tasks[task]
                    if not isinstance(error, (_PeerClosed, ConnectionError)):
                        import traceback

                        self._report(traceback.format_exc())

    def _schedule(self, task: Task[None], wait: Wait) -> None:
        if wait and wait[0] is not None and wait[1] is None:
            self._epoll = self._epoll or select.epoll()
            self._epoll.register(wait[0], select.EPOLLIN)
            self._sleeping[wait[0]] = task
            del self._tasks[task]
        else:
            self._tasks[task] = wait

    def note_status(self, tid: int, status: int) -> None:
        """Take the wait status of a thread or process that the keeper has reaped."""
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
        while self._sleeping:
            self._sleeping.popitem()[1].close()
        if self._epoll:
            self._epoll.close()
            self._epoll = None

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
                except OSError:  # An exception from a signal handler has ended the kernel's wait.
                    pass
                yield from kernel.release()
                while (yield from _receive(link)):  # Closing first could kill it by SIGPIPE.
                    pass
            servers_end.close()
            assert copy
            yield from copy.close_descriptors("recoils")  # After the reply: no cell waits.
            while True:
                yield from copy.wake((yield from _receive(own_end)), link)
        finally:
            if copy:
                copy.end()
            for wire in (link, servers_end, own_end):
                wire.close()


class _Process:
    """The threads of one process, which are stopped and released together."""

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
        """Keep the other threads stopped until the main thread's next message, and return that.

        If the main thread blocks on a lock, another thread holds it. The others then run, but each
        only up to its next input or output.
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
            blocked = call.startswith(b"%d " % cpu.FUTEX)
            if not blocked:  # A woken kernel may be held for as long as its files take.
                deadline = time.monotonic() + _HOLD_SECONDS
            elif not self.contended:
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

    def fork(self, flags: int = 0, clear_tid_at: int = 0) -> Task[_Process]:
        """Clone a stopped sibling that has only the main thread, and dies if the keeper does."""
        arguments = cpu.clone_arguments(_SIBLING | flags, 0, clear_tid_at)
        pid = yield from _checked(self.threads[self.pid].call(cpu.CLONE, *arguments))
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
        """Handle each thread's stop. Returns whether some thread is still running."""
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
    """One checkpoint: a stopped clone of a kernel, and a snapshot of each of its threads.

    `plan` has the addresses and descriptors that the kernel sends from `checkpoint.traced`.
    """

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
        yield from self._process.threads[self.pid].call(cpu.SETSID)
        yield from self.close_descriptors("users")

    def close_descriptors(self, whose: str) -> Task[None]:
        """Replace the user's descriptors, or Recoil's, by placeholders with the same numbers."""
        main = self._process.threads[self.pid]
        for fd, flags in self._plan[whose]:
            yield from _checked(main.call(cpu.DUP3, self._plan["placeholder"], fd, flags))

    def wake(self, request: Message, link: Wire) -> Task[None]:
        try:
            woken = yield from self._process.fork(_CLONE_CHILD_CLEARTID, self._plan["clear_tid_at"])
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
        """Recreate the threads, and release the main one. Returns each one's old and new id."""
        plan, main = self._plan, woken.threads[woken.pid]
        for address in plan["pid_at"]:
            main.write(address, woken.pid.to_bytes(4, "little"))
        yield from main.call(cpu.SETSID)
        threads = [main]
        (_, old_main), *others = self._snapshots.items()
        for tid, old in others:
            # A recursive, error-checking or write lock names its owner by glibc's copy of the id.
            # So that copy stays as it is, unless the thread cannot be holding one.
            renamed = _CLONE_PARENT_SETTID if old.parked and tid not in plan["python"] else 0
            # Each thread has these two fields at the same distance from its thread pointer.
            shift = old.thread_pointer - old_main.thread_pointer
            places = (plan["own_tid_at"] + shift, plan["clear_tid_at"] + shift)
            arguments = cpu.clone_arguments(_THREAD | renamed, *places)
            made = yield from _checked(main.call(cpu.CLONE, *arguments))
            threads.append((yield from woken.adopt(made)))
        yield from _together(map(Thread.become, threads, self._snapshots.values()))
        main.detach()
        return [(tid, thread.tid) for tid, thread in zip(self._snapshots, threads)]


def _receive(wire: Wire) -> Task[Message]:
    while not wire.ready():
        yield wire.fd, None
    message = wire.receive()
    if message is None:
        raise _PeerClosed("the peer has gone")
    return message


def _checked(call: Task[int]) -> Task[int]:
    result = yield from call
    if result < 0:
        raise Unready(os.strerror(-result).lower())
    return result


def _together(tasks: Iterable[Task[Any]]) -> Task[list[Any]]:
    """Run every task to its end, even if one fails, so that no thread is left in mid-call."""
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
    """Has the process a shared, writable mapping of a file?

    SQLite's `-shm` index does not count, since a lock call comes before each write to it.
    """
    with open(f"/proc/{pid}/maps", "rb") as maps:
        shared = [line for line in maps if b" rw-s " in line and b" /" in line]
    return any(not line.endswith((b" (deleted)\n", b"-shm\n")) for line in shared)
