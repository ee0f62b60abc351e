"""One thread under ptrace, on x86-64 Linux: stopping it unseen, reading it, and calling in it.

Nothing here waits. A method that needs the thread to run is a generator, which yields until the
keeper has reaped the thread's next stop.
"""

from __future__ import annotations

import os
import time
from collections.abc import Container, Generator
from typing import Any

from .. import libc
from .process_tree import read_small

_PTRACE, _GET_ROBUST_LIST, _PROCESS_VM_READV, _PROCESS_VM_WRITEV = 101, 274, 310, 311
_GETREGS, _SETREGS, _DETACH, _SYSCALL = 12, 13, 17, 24
_SETOPTIONS, _GETREGSET, _SETREGSET, _SEIZE, _INTERRUPT = 0x4200, 0x4204, 0x4205, 0x4206, 0x4207
_GETSIGMASK, _SETSIGMASK, _GET_RSEQ = 0x420A, 0x420B, 0x420F
_TRACESYSGOOD, _EXITKILL, _SYSCALL_STOP = 1, 1 << 20, 0x85

# Places in user_regs_struct. _CALL is orig_rax: the call under way, or -1.
_R10, _RAX, _CALL, _RIP, _RSP, _FS_BASE, _REGISTERS = 7, 10, 15, 16, 19, 21, 27
_ARGUMENTS = (14, 13, 12, _R10, 9, 8)
_SYSCALL_BYTES = 2
# Below the red zone, where a signal frame could go at any time.
_SCRATCH_OFFSET = 256
_XSTATE, _XSTATE_WORDS, _XSTATE_FEATURES, _AMX_TILES = 0x202, 2048, 64, 1 << 18

_EINTR, _ENOSYS, _RESTART_UNLESS_HANDLED, _RESTART_BLOCK = -4, -38, -514, -516
_RESTARTS = (-512, -513, _RESTART_UNLESS_HANDLED, _RESTART_BLOCK)
_CLOSE, _SIGALTSTACK, _PRCTL, _RESTART_SYSCALL, _SET_ROBUST_LIST = 3, 131, 157, 219, 273
FUTEX, _RSEQ, _EPOLL_WAITS = 202, 334, (232, 281)
_PR_SET_NAME, _SS_DISABLE = 15, 2
# Calls that reach nothing outside the process: memory, sleep, signal masks, ids, locks, exit.
_INTERNAL_CALLS = frozenset(
    (9, 10, 11, 12, 13, 14, 24, 25, 28, 35, 39, 60, 98, 186, FUTEX, 204, 219, 228, 230, 318)
)


class Unready(Exception):
    """The process cannot be copied at this moment, but may be at the next."""


class Snapshot:
    """What the system knows of a stopped thread, and a fork would lose."""

    registers: list[int]
    name: bytes
    mask: int
    xstate: Any
    xstate_bytes: int
    robust_list: list[int]
    rseq: list[int]
    signal_stack: list[int]
    processors: set[int]
    # It waits for work with no time limit, so it is in the middle of nothing.
    parked: bool

    @property
    def tls(self) -> int:
        return self.registers[_FS_BASE]


class Thread:
    """Outlives each stop, since a call that was interrupted before no longer says what it is."""

    def __init__(self, tid: int, syscall_at: int) -> None:
        self.tid = tid
        self.attached = self.stopped = False
        # The wait status that the keeper has reaped, until it is handled.
        self.status: int | None = None
        self._syscall_at = syscall_at
        self._registers: list[int] = []
        self._mask: int | None = None
        self._confined = self._at_entry = False
        self._interrupted_call = (0, 0)
        self._timeout = (0, 0.0)
        self._snapshot = Snapshot()
        self._unchanged: object = None

    def seize(self) -> bool:
        self.attached = libc.syscall(_PTRACE, _SEIZE, self.tid, 0, _TRACESYSGOOD) >= 0
        self.stopped, self.status = False, None
        self.interrupt()
        return self.attached

    def interrupt(self) -> None:
        self._confined = False
        if self.attached and not self.stopped:
            libc.syscall(_PTRACE, _INTERRUPT, self.tid, 0, 0)

    def end_with_tracer(self) -> None:
        self._ptrace(_SETOPTIONS, 0, _TRACESYSGOOD | _EXITKILL)

    def run_until_io(self) -> None:
        """Let it compute and take locks, until a call that could reach a descriptor."""
        self._confined = True
        self._put_back()
        self._resume(0)

    def advance(self, retrying: Container[int] = ()) -> None:
        """Handle its stop, if it has one. Threads in `retrying` cope with an interrupted wait."""
        status, self.status = self.status, None
        if status is None:
            return
        if signal := _signal_of(status):
            if not self._confined:
                self._ptrace(_INTERRUPT)  # Any stop uses up the earlier request.
            self._resume(signal)
            return
        registers = self._registers = self._read_registers()
        self._at_entry = os.WSTOPSIG(status) == _SYSCALL_STOP and registers[_RAX] == _ENOSYS
        if registers[_RAX] == _RESTART_BLOCK and registers[_CALL] != _RESTART_SYSCALL:
            self._interrupted_call = registers[_RIP] - _SYSCALL_BYTES, registers[_CALL]
        if self._confined and (not self._at_entry or registers[_CALL] in _INTERNAL_CALLS):
            self._resume(0)
            return
        self.stopped = True
        if registers[_RAX] == _EINTR and registers[_CALL] not in (-1, _CLOSE):
            self._hide_interruption(self.tid in retrying)

    def detach(self) -> None:
        try:
            self._put_back()
            self._ptrace(_DETACH)
        except OSError:  # It has been killed.
            pass
        self.attached = self.stopped = False

    def call(self, number: int, *arguments: int) -> Generator[None, None, int]:
        """Make a system call in the stopped thread, with its signals held back."""
        registers = list(self._registers)
        for place, value in zip(_ARGUMENTS, (*arguments, 0, 0, 0, 0, 0, 0)):
            registers[place] = value
        if self._at_entry:  # Cancelling its own call would trip the seccomp filter, so swap it.
            registers[_CALL], stops = number, 1
            self._registers, self._at_entry = self._rewound(), False
        else:
            registers[_RAX], registers[_CALL], registers[_RIP] = number, -1, self._syscall_at
            stops = 2
        if self._mask is None:
            self._mask = self._read_mask()
            self._ptrace(_SETSIGMASK, 8, libc.words(1, -1))
        self._ptrace(_SETREGS, 0, libc.words(_REGISTERS, *registers))
        signal = 0
        while stops:
            self._resume(signal)
            while self.status is None:
                if not self.attached:
                    raise Unready("a thread ended")
                yield
            status, self.status = self.status, None
            stops -= os.WSTOPSIG(status) == _SYSCALL_STOP
            signal = _signal_of(status)
        self.stopped = True
        return self._read_registers()[_RAX]

    def snapshot(self) -> Generator[None, None, Snapshot]:
        status = read_small(f"/proc/{self.tid}/task/{self.tid}/status")
        sleeps = int(status.partition(b"\nvoluntary_ctxt_switches:")[2].split(None, 1)[0])
        registers = self._rewound()
        if registers[_RAX] == _RESTART_SYSCALL and registers[_RIP] == self._interrupted_call[0]:
            registers[_RAX] = self._interrupted_call[1]
        # If it has not run since, it has only gone back to sleep, and been stopped again.
        if (registers, sleeps) != self._unchanged:
            self._snapshot = yield from self._read_state(registers)
            sleeps += 2
        self._unchanged = registers, sleeps + 2
        return self._snapshot

    def become(self, snapshot: Snapshot) -> Generator[None, None, None]:
        """Give a new thread the state of an old one. It goes on from there once it is let go."""
        self._registers = list(snapshot.registers)
        scratch = snapshot.registers[_RSP] - _SCRATCH_OFFSET
        yield from self.call(_SET_ROBUST_LIST, *snapshot.robust_list)
        if snapshot.rseq[0]:
            yield from self.call(_RSEQ, *snapshot.rseq)
        if snapshot.name != self._read_name():
            self.write(scratch, snapshot.name + b"\0")
            yield from self.call(_PRCTL, _PR_SET_NAME, scratch)
        if not snapshot.signal_stack[1] & _SS_DISABLE:
            self.write(scratch, bytes(libc.words(3, *snapshot.signal_stack)))
            yield from self.call(_SIGALTSTACK, scratch)
        area = libc.words(2, libc.address_of(snapshot.xstate), snapshot.xstate_bytes)
        self._ptrace(_SETREGSET, _XSTATE, area)
        if snapshot.processors != os.sched_getaffinity(self.tid):
            os.sched_setaffinity(self.tid, snapshot.processors)
        self._mask = snapshot.mask

    def write(self, address: int, data: bytes) -> None:
        words = libc.words(len(data) // 8 + 1)
        memoryview(words).cast("B")[: len(data)] = data
        self._copy(_PROCESS_VM_WRITEV, words, address, len(data))

    def _read_state(self, registers: list[int]) -> Generator[None, None, Snapshot]:
        state = Snapshot()
        state.registers, state.name, state.mask = registers, self._read_name(), self._read_mask()
        call, timeout = self._registers[_CALL], registers[_R10]
        state.parked = (call, timeout) == (FUTEX, 0) or call in _EPOLL_WAITS
        state.processors = os.sched_getaffinity(self.tid)
        state.xstate = libc.words(_XSTATE_WORDS)
        area = libc.words(2, libc.address_of(state.xstate), 8 * _XSTATE_WORDS)
        self._ptrace(_GETREGSET, _XSTATE, area)
        state.xstate_bytes = area[1]
        if call < 0 and state.xstate[_XSTATE_FEATURES] & _AMX_TILES:
            raise Unready("a thread is using matrix registers")  # A new one has no room for them.
        state.xstate[_XSTATE_FEATURES] &= ~_AMX_TILES
        found = libc.words(3)
        libc.syscall(_GET_ROBUST_LIST, self.tid, found, libc.address_of(found) + 8)
        state.robust_list = found[:2]
        self._ptrace(_GET_RSEQ, 24, found)
        state.rseq = [found[0], found[1] & 0xFFFFFFFF, 0, found[1] >> 32 & 0xFFFFFFFF]
        scratch = registers[_RSP] - _SCRATCH_OFFSET
        yield from self.call(_SIGALTSTACK, 0, scratch)
        self._copy(_PROCESS_VM_READV, found, scratch, 24)
        state.signal_stack = found[:]
        return state

    def _hide_interruption(self, retries: bool) -> None:
        """Some waits fail with EINTR after a stop. Have the system restart them as the others."""
        registers = self._registers
        milliseconds = registers[_R10] & 0xFFFFFFFF
        if registers[_CALL] in _EPOLL_WAITS and 0 < milliseconds < 1 << 31:
            if retries:  # It knows how much of its time is left, and nobody else does.
                return
            # Later stops know the shortened timeout again, so that they cannot put off its end.
            given, deadline = self._timeout
            if milliseconds != given:
                deadline = time.monotonic() + milliseconds / 1000
            registers[_R10] = max(int((deadline - time.monotonic()) * 1000), 1)
            self._timeout = registers[_R10], deadline
        registers[_RAX] = _RESTART_UNLESS_HANDLED
        self._ptrace(_SETREGS, 0, libc.words(_REGISTERS, *registers))

    def _rewound(self) -> list[int]:
        """Its registers, such that it would make the call that it is in once more."""
        registers = list(self._registers)
        if registers[_CALL] >= 0 and (self._at_entry or registers[_RAX] in _RESTARTS):
            registers[_RAX] = registers[_CALL]
            registers[_RIP] -= _SYSCALL_BYTES
        registers[_CALL] = -1
        return registers

    def _put_back(self) -> None:
        """Undo what `call` did."""
        mask, self._mask = self._mask, None
        if mask is not None:
            self._ptrace(_SETREGS, 0, libc.words(_REGISTERS, *self._registers))
            self._ptrace(_SETSIGMASK, 8, libc.words(1, mask))

    def _resume(self, signal: int) -> None:
        self.stopped = False
        libc.syscall(_PTRACE, _SYSCALL, self.tid, 0, signal)

    def _read_registers(self) -> list[int]:
        registers = libc.words(_REGISTERS)
        self._ptrace(_GETREGS, 0, registers)
        return list(registers[:])

    def _read_mask(self) -> int:
        mask = libc.words(1)
        self._ptrace(_GETSIGMASK, 8, mask)
        return int(mask[0])

    def _read_name(self) -> bytes:
        return read_small(f"/proc/{self.tid}/task/{self.tid}/comm")[:-1]

    def _copy(self, call: int, local: Any, address: int, size: int) -> None:
        here, there = libc.words(2, libc.address_of(local), size), libc.words(2, address, size)
        if libc.syscall(call, self.tid, here, 1, there, 1, 0) != size:
            raise OSError("a thread's memory is out of reach")

    def _ptrace(self, request: int, address: int = 0, data: Any = 0) -> None:
        if libc.syscall(_PTRACE, request, self.tid, address, data) < 0:
            raise OSError(f"ptrace request {request:#x} failed")


def _signal_of(status: int) -> int:
    """The signal that a stopped thread was about to get, or 0."""
    signal = os.WSTOPSIG(status)
    return 0 if status >> 16 or signal == _SYSCALL_STOP else signal
