"""One thread under ptrace: stopping it unnoticed, reading its state, and making calls in it.

Nothing here waits. A method that needs the thread to run is a generator, which yields until the
keeper has reaped the thread's next stop. What depends on the processor is in `kernel/processor`.
"""

from __future__ import annotations

import os
import time
from collections.abc import Container, Generator

from .. import libc
from ..processor.current import cpu
from ..processor.tracee import Tracee, Unready

_CONT, _DETACH, _SYSCALL = 7, 17, 24
_SETOPTIONS, _SEIZE, _INTERRUPT = 0x4200, 0x4206, 0x4207
_GETSIGMASK, _SETSIGMASK, _GET_RSEQ = 0x420A, 0x420B, 0x420F
_TRACESYSGOOD, _EXITKILL, _SYSCALL_STOP = 1, 1 << 20, 0x85
_PR_SET_NAME, _SS_DISABLE = 15, 2
# Below the stack's red zone, where a signal frame could go at any time.
_SCRATCH_OFFSET = 256
# The register that has the timeout, both of futex and of epoll_wait.
_TIMEOUT = cpu.ARGUMENTS[3]


class Snapshot:
    """The state that Linux keeps for a stopped thread, which a fork would lose."""

    registers: list[int]
    register_sets: dict[int, bytes]
    name: bytes
    mask: int
    robust_list: list[int]
    rseq: list[int]
    signal_stack: bytes
    processors: set[int]
    # The thread waits for work with no time limit, so it is taken to hold no lock.
    parked: bool

    @property
    def thread_pointer(self) -> int:
        return cpu.thread_pointer(self.registers, self.register_sets)


class Thread:
    """A thread that the keeper traces from time to time.

    The object lasts from one checkpoint to the next, since a system call that one stop has
    interrupted no longer shows its number or its deadline at the next.
    """

    def __init__(self, tid: int, syscall_at: int) -> None:
        """`syscall_at` is the address of a system call instruction in the thread's memory."""
        self.tid = tid
        self.attached = self.stopped = False
        # The wait status that the keeper has reaped, until `advance` or `call` handles it.
        self.status: int | None = None
        self._tracee = Tracee(tid)
        self._registers = cpu.Registers(self._tracee)
        self._syscall_at = syscall_at
        # The thread's own signal mask, while `call` has blocked every signal.
        self._mask: int | None = None
        self._until_io = False
        # The timeout in milliseconds that an epoll_wait was restarted with, and its deadline.
        self._timeout = (0, 0.0)
        self._snapshot = Snapshot()
        # What `snapshot` will find if the thread does not run before then.
        self._unchanged: object = None

    def seize(self) -> bool:
        self.attached = self._tracee.try_request(_SEIZE, 0, _TRACESYSGOOD)
        self.stopped, self.status = False, None
        self.interrupt()
        return self.attached

    def interrupt(self) -> None:
        self._until_io = False
        if self.attached and not self.stopped:
            self._registers.before_interrupt()
            self._tracee.try_request(_INTERRUPT)

    def end_with_tracer(self) -> None:
        self._tracee.request(_SETOPTIONS, 0, _TRACESYSGOOD | _EXITKILL)

    def run_until_io(self) -> None:
        """Let the thread compute and take locks, up to a call that could reach a descriptor."""
        self._until_io = True
        self._put_back()
        self._resume(0)

    def advance(self, retrying: Container[int] = ()) -> None:
        """Handle the thread's stop, if it has one. Those in `retrying` repeat a wait on EINTR."""
        status, self.status = self.status, None
        if status is None:
            return
        if signal := _signal_of(status):
            if not self._until_io:
                self._tracee.request(_INTERRUPT)  # Any stop uses up the earlier request.
            self._resume(signal)
            return
        registers = self._registers
        registers.read(os.WSTOPSIG(status) == _SYSCALL_STOP)
        if self._until_io and (not registers.at_entry or registers.call in cpu.INTERNAL_CALLS):
            self._resume(0)
        elif registers.needs_another_stop():
            self._until_io = False
            self._tracee.request(_INTERRUPT)
            self._tracee.try_request(_CONT)
        else:
            self.stopped = True
            if registers.failed_by_stop():
                self._hide_interruption(self.tid in retrying)

    def detach(self) -> None:
        try:
            self._put_back()
            self._tracee.request(_DETACH)
        except OSError:  # The thread has been killed.
            pass
        self.attached = self.stopped = False

    def call(self, number: int, *arguments: int) -> Generator[None, None, int]:
        """Make a system call in the stopped thread, with its signals blocked."""
        padded = (*arguments, 0, 0, 0, 0, 0, 0)[:6]
        stops = self._registers.start_call(number, padded, self._syscall_at)
        if self._mask is None:
            self._mask = self._read_mask()
            self._tracee.request(_SETSIGMASK, 8, libc.words(1, -1))
        signal = 0
        while stops:
            self._resume(signal)
            while self.status is None:
                if not self.attached:
                    raise Unready("a thread ended")
                yield
            status, self.status = self.status, None
            signal = _signal_of(status)
            if os.WSTOPSIG(status) == _SYSCALL_STOP and (stops := stops - 1):
                self._registers.enter_call(number)
        self.stopped = True
        return self._registers.result()

    def snapshot(self) -> Generator[None, None, Snapshot]:
        sleeps = self._tracee.sleeps()
        registers, vectors = self._registers.for_new_thread(), self._registers.preserved_vectors()
        # A thread that has not run has slept twice since: in its call again, and for this stop.
        if (registers, vectors, sleeps) != self._unchanged:
            self._snapshot = yield from self._read_state(registers)
            sleeps += 2
        self._unchanged = registers, vectors, sleeps + 2
        return self._snapshot

    def become(self, snapshot: Snapshot) -> Generator[None, None, None]:
        """Give this new thread an old one's state, from which it continues when it is released."""
        self._registers.replace(snapshot.registers, snapshot.register_sets)
        scratch = snapshot.registers[cpu.STACK_POINTER] - _SCRATCH_OFFSET
        yield from self.call(cpu.SET_ROBUST_LIST, *snapshot.robust_list)
        if snapshot.rseq[0]:
            yield from self.call(cpu.RSEQ, *snapshot.rseq)
        if snapshot.name != self._read_name():
            self.write(scratch, snapshot.name + b"\0")
            yield from self.call(cpu.PRCTL, _PR_SET_NAME, scratch)
        if not snapshot.signal_stack[8] & _SS_DISABLE:
            self.write(scratch, snapshot.signal_stack)
            yield from self.call(cpu.SIGALTSTACK, scratch)
        if snapshot.processors != os.sched_getaffinity(self.tid):
            os.sched_setaffinity(self.tid, snapshot.processors)
        self._mask = snapshot.mask

    def write(self, address: int, data: bytes) -> None:
        self._tracee.write(address, data)

    def _read_state(self, registers: list[int]) -> Generator[None, None, Snapshot]:
        state = Snapshot()
        state.registers, state.name, state.mask = registers, self._read_name(), self._read_mask()
        call = self._registers.call
        state.parked = (call, registers[_TIMEOUT]) == (cpu.FUTEX, 0) or call in cpu.EPOLL_WAITS
        state.processors = os.sched_getaffinity(self.tid)
        state.register_sets = self._registers.read_sets()
        found = libc.words(3)
        libc.syscall(cpu.GET_ROBUST_LIST, self.tid, found, libc.address_of(found) + 8)
        state.robust_list = found[:2]
        self._tracee.request(_GET_RSEQ, 24, found)
        state.rseq = [found[0], found[1] & 0xFFFFFFFF, 0, found[1] >> 32 & 0xFFFFFFFF]
        scratch = registers[cpu.STACK_POINTER] - _SCRATCH_OFFSET
        yield from self.call(cpu.SIGALTSTACK, 0, scratch)
        state.signal_stack = self._tracee.read(scratch, 24)
        return state

    def _hide_interruption(self, retries: bool) -> None:
        """Restart a wait that the stop has made fail with EINTR, as Linux does with other calls."""
        values = self._registers.values
        milliseconds = values[_TIMEOUT] & 0xFFFFFFFF
        if self._registers.call in cpu.EPOLL_WAITS and 0 < milliseconds < 1 << 31:
            if retries:  # Only the thread itself knows how much of its time is left.
                return
            # A later stop recognises the shortened timeout, so that it keeps the same deadline.
            given, deadline = self._timeout
            if milliseconds != given:
                deadline = time.monotonic() + milliseconds / 1000
            values[_TIMEOUT] = max(int((deadline - time.monotonic()) * 1000), 1)
            self._timeout = values[_TIMEOUT], deadline
        self._registers.restart_failed_call()

    def _put_back(self) -> None:
        """Restore the registers and the signal mask that `call` has changed."""
        mask, self._mask = self._mask, None
        if mask is not None:
            self._registers.put_back()
            self._tracee.request(_SETSIGMASK, 8, libc.words(1, mask))

    def _resume(self, signal: int) -> None:
        self.stopped = False
        self._tracee.try_request(_SYSCALL, 0, signal)

    def _read_mask(self) -> int:
        mask = libc.words(1)
        self._tracee.request(_GETSIGMASK, 8, mask)
        return int(mask[0])

    def _read_name(self) -> bytes:
        return self._tracee.read_proc("comm")[:-1]


def _signal_of(status: int) -> int:
    """The signal that a stopped thread was about to get, or 0."""
    signal = os.WSTOPSIG(status)
    return 0 if status >> 16 or signal == _SYSCALL_STOP else signal
