"""System calls and registers on x86-64 Linux. `aarch64` has the same names."""

from __future__ import annotations

from .tracee import Tracee, Unready

CLONE, CLOSE, DUP3, FUTEX, PRCTL, SETSID, TEE, TGKILL = 56, 3, 292, 202, 157, 112, 276, 234
GET_ROBUST_LIST, SET_ROBUST_LIST, RSEQ, SIGALTSTACK = 274, 273, 334, 131
EPOLL_CREATE, EPOLL_CTL, EVENTFD, TIMERFD_CREATE, TIMERFD_SETTIME = 291, 233, 290, 283, 286
EPOLL_WAITS = (232, 281)
_RESTART_SYSCALL = 219
# Calls that reach nothing outside the process: memory, sleep, signal masks, ids, locks, exit.
INTERNAL_CALLS = frozenset(
    (9, 10, 11, 12, 13, 14, 24, 25, 28, 35, 39, 60, 98, 186, FUTEX, 204, 219, 228, 230, 318)
)
SYSCALL_INSTRUCTION = b"\x0f\x05"
INSTRUCTION_ALIGNMENT = 1
# Of `data` in a `struct epoll_event`, which is packed here.
EPOLL_DATA_OFFSET = 4

# Places in user_regs_struct. _CALL is orig_rax: the call under way, or -1.
_R10, _RAX, _CALL, _RIP, STACK_POINTER, _FS_BASE, _COUNT = 7, 10, 15, 16, 19, 21, 27
ARGUMENTS = (14, 13, 12, _R10, 9, 8)
# The xsave area, and the byte and bit in it that say that AMX tiles are in use.
_XSTATE, _AMX_BYTE, _AMX_BIT = 0x202, 514, 4
_EINTR, _ENOSYS, _RESTART_UNLESS_HANDLED, _RESTART_BLOCK = -4, -38, -514, -516
_RESTARTS = (-512, -513, _RESTART_UNLESS_HANDLED, _RESTART_BLOCK)


def clone_arguments(flags: int, parent_tid_at: int, clear_tid_at: int) -> tuple[int, ...]:
    return flags, 0, parent_tid_at, clear_tid_at


def has_shadow_stack() -> bool:
    with open("/proc/self/status", "rb") as status:
        return b"x86_Thread_features:\tshstk" in status.read()


def thread_pointer(values: list[int], sets: dict[int, bytes]) -> int:
    return values[_FS_BASE]


class Registers:
    """One traced thread's registers, and how a stop shows the system call that it is in."""

    def __init__(self, tracee: Tracee) -> None:
        # The general registers, as `put_back` will write them.
        self.values: list[int] = []
        # The number of the system call that the thread is in, or -1.
        self.call = -1
        self.at_entry = False
        self._tracee = tracee
        # The address and number of the call that restart_syscall stands for.
        self._restarted = (0, 0)

    def before_interrupt(self) -> None:
        """Note what a stop would hide of the thread's call: nothing here."""

    def read(self, at_syscall_stop: bool) -> None:
        values = self.values = self._tracee.read_general(_COUNT)
        self.call = values[_CALL]
        self.at_entry = at_syscall_stop and values[_RAX] == _ENOSYS
        if values[_RAX] == _RESTART_BLOCK and self.call != _RESTART_SYSCALL:
            self._restarted = values[_RIP] - len(SYSCALL_INSTRUCTION), self.call

    def needs_another_stop(self) -> bool:
        """Every kind of stop shows all the registers here."""
        return False

    def failed_by_stop(self) -> bool:
        """Has the stop made a wait fail with EINTR?"""
        return self.values[_RAX] == _EINTR and self.call not in (-1, CLOSE)

    def restart_failed_call(self) -> None:
        self.values[_RAX] = _RESTART_UNLESS_HANDLED
        self._tracee.write_general(self.values)

    def for_new_thread(self) -> list[int]:
        """Values with which another thread would make this one's call from the start."""
        values = self._rewound()
        if values[_RAX] == _RESTART_SYSCALL and values[_RIP] == self._restarted[0]:
            values[_RAX] = self._restarted[1]
        return values

    def preserved_vectors(self) -> bytes:
        """The vector registers that a waiting thread may have values in: none here."""
        return b""

    def read_sets(self) -> dict[int, bytes]:
        """The registers beyond the general ones, by ELF note type."""
        state = bytearray(self._tracee.read_set(_XSTATE))
        if self.call < 0 and state[_AMX_BYTE] & _AMX_BIT:
            raise Unready("a thread is using matrix registers")  # A new one has no room for them.
        state[_AMX_BYTE] &= ~_AMX_BIT
        return {_XSTATE: bytes(state)}

    def replace(self, values: list[int], sets: dict[int, bytes]) -> None:
        """Give the thread another's registers. The general ones take effect at `put_back`."""
        self.values = list(values)
        for kind, data in sets.items():
            self._tracee.write_set(kind, data)

    def start_call(self, number: int, arguments: tuple[int, ...], syscall_at: int) -> int:
        """Set the thread up to make a call. Returns how many syscall stops lead to its result."""
        values = list(self.values)
        for place, value in zip(ARGUMENTS, arguments):
            values[place] = value
        if self.at_entry:  # Cancelling its own call would trip the seccomp filter, so swap it.
            values[_CALL], stops = number, 1
            self.values, self.at_entry = self._rewound(), False
        else:
            values[_RAX], values[_CALL], values[_RIP] = number, -1, syscall_at
            stops = 2
        self._tracee.write_general(values)
        return stops

    def enter_call(self, number: int) -> None:
        """At the entry of the call from `start_call`, which needs no correction here."""

    def result(self) -> int:
        return self._tracee.read_general(_COUNT)[_RAX]

    def put_back(self) -> None:
        self._tracee.write_general(self.values)

    def _rewound(self) -> list[int]:
        values = list(self.values)
        if values[_CALL] >= 0 and (self.at_entry or values[_RAX] in _RESTARTS):
            values[_RAX] = values[_CALL]
            values[_RIP] -= len(SYSCALL_INSTRUCTION)
        values[_CALL] = -1
        return values
