"""System calls and registers on ARM64 Linux. `x86_64` has the same names, and describes them.

ptrace differs here in four ways that matter:

- At a syscall stop, x7 shows whether it is the entry or the exit, and its real value is hidden.
- At any other stop, a call that will restart is already rewound, and none is marked as under way.
- A call's result overwrites its first argument.
- Any system call clears the SVE registers beyond their low 128 bits.
"""

from __future__ import annotations

from .. import libc
from .tracee import Tracee, Unready

CLONE, CLOSE, DUP3, FUTEX, PRCTL, SETSID, TEE, TGKILL = 220, 57, 24, 98, 167, 157, 77, 131
GET_ROBUST_LIST, SET_ROBUST_LIST, RSEQ, SIGALTSTACK = 100, 99, 293, 132
EPOLL_CREATE, EPOLL_CTL, EVENTFD, TIMERFD_CREATE, TIMERFD_SETTIME = 20, 21, 19, 85, 86
EPOLL_WAITS = (22,)
_GETPID, _RESTART_SYSCALL = 172, 128
INTERNAL_CALLS = frozenset(
    (93, FUTEX, 101, 113, 115, 123, 124, 128, 134, 135, 165, 172, 178, 214, 215, 216, 222, 226)
) | {233, 278}
SYSCALL_INSTRUCTION = b"\x01\x00\x00\xd4"
INSTRUCTION_ALIGNMENT = 4
EPOLL_DATA_OFFSET = 8

# Places in user_pt_regs.
_X0, _X7, _NUMBER, STACK_POINTER, _PC, _PSTATE, _COUNT = 0, 7, 8, 31, 32, 33, 34
ARGUMENTS = (0, 1, 2, 3, 4, 5)
# Set after an indirect branch. With branch protection, only a landing pad may then run.
_BRANCH_TYPE = 0xC00
_FPSIMD, _TLS, _SYSTEM_CALL, _SVE, _STREAMING_SVE, _ZA = 2, 0x401, 0x404, 0x405, 0x40B, 0x40C
# Where the machine has them: both sets of pointer-authentication keys, the tagged-address control,
# which keys are enabled, the FP8 mode, and the permission overlay.
_OPTIONAL_SETS = (0x407, 0x408, 0x409, 0x40A, 0x40E, 0x40F)
_HEADER_BYTES, _FLAGS_OFFSET = 16, 12
_EINTR = -4
_PR_GET_SHADOW_STACK_STATUS = 74
_AT_HWCAP, _HWCAP_SVE, _AT_HWCAP2, _HWCAP2_SME = 16, 1 << 22, 26, 1 << 23

_getauxval = libc.function("getauxval")
# The SVE set includes the FPSIMD registers, and the thread's vector length.
_VECTORS = _SVE if _getauxval(libc.Long(_AT_HWCAP)) & _HWCAP_SVE else _FPSIMD
_HAS_MATRICES = _getauxval(libc.Long(_AT_HWCAP2)) & _HWCAP2_SME


def clone_arguments(flags: int, parent_tid_at: int, clear_tid_at: int) -> tuple[int, ...]:
    return flags, 0, parent_tid_at, 0, clear_tid_at


def has_shadow_stack() -> bool:
    status = libc.words(1)
    libc.syscall(PRCTL, _PR_GET_SHADOW_STACK_STATUS, status, 0, 0, 0)
    return bool(status[0] & 1)


def thread_pointer(values: list[int], sets: dict[int, bytes]) -> int:
    return int.from_bytes(sets[_TLS][:8], "little")


class Registers:
    """One traced thread's registers, and how a stop shows the system call that it is in."""

    def __init__(self, tracee: Tracee) -> None:
        self.values: list[int] = []
        self.call = -1
        self.at_entry = False
        self._tracee = tracee
        self._restarted = (0, 0)
        self._at_syscall_stop = False
        # The first argument of a call that `needs_another_stop` has cancelled.
        self._cancelled_argument: int | None = None
        # The vector registers from before the first `start_call`, until `put_back`.
        self._vectors: bytes | None = None
        self._may_be_redirected = False
        # From `before_interrupt`: the count of sleeps, the call, and its arguments, SP and PC.
        self._wait: tuple[int, int, list[int]] = (-1, -1, [])

    def before_interrupt(self) -> None:
        """If the stop makes a wait fail, its first argument is lost. /proc shows it until then."""
        sleeps = self._tracee.sleeps()
        number, *words = self._tracee.read_proc("syscall").split() or [b""]
        if number.isdigit() and int(number) != CLOSE:
            signed = [(int(word, 16) + 2**63) % 2**64 - 2**63 for word in words]
            self._wait = sleeps, int(number), signed

    def read(self, at_syscall_stop: bool) -> None:
        values = self.values = self._tracee.read_general(_COUNT)
        self._at_syscall_stop = at_syscall_stop
        self.at_entry = at_syscall_stop and not values[_X7]
        if self._cancelled_argument is not None:
            values[_X0], self._cancelled_argument = self._cancelled_argument, None
            values[_PC] -= len(SYSCALL_INSTRUCTION)
            self._tracee.write_general(values)
        before_call = not at_syscall_stop and self._is_syscall(values[_PC])
        self.call = values[_NUMBER] if at_syscall_stop or before_call else -1
        if before_call and self.call != _RESTART_SYSCALL:
            self._restarted = values[_PC], self.call

    def needs_another_stop(self) -> bool:
        """True at a syscall stop. A call that has yet to run is put off until after that stop."""
        if self.at_entry:  # Cancelling it would trip the seccomp filter, so swap it.
            self._set_call(_GETPID)
            self._cancelled_argument = self.values[_X0]
        return self._at_syscall_stop

    def failed_by_stop(self) -> bool:
        """False if the wait began as the thread was being stopped. It then sees the EINTR."""
        values, (sleeps, number, arguments) = self.values, self._wait
        found = [values[_NUMBER], *values[1:6], values[STACK_POINTER], values[_PC]]
        is_same_call = found == [number, *arguments[1:]]
        if values[_X0] != _EINTR or not is_same_call or self._tracee.sleeps() != sleeps + 1:
            return False
        self.call = number
        return True

    def restart_failed_call(self) -> None:
        self.values[_X0] = self._wait[2][0]
        self.values[_PC] -= len(SYSCALL_INSTRUCTION)
        self._tracee.write_general(self.values)

    def for_new_thread(self) -> list[int]:
        values = list(self.values)
        if values[_NUMBER] == _RESTART_SYSCALL and values[_PC] == self._restarted[0]:
            values[_NUMBER] = self._restarted[1]
        return values

    def preserved_vectors(self) -> bytes:
        """Functions preserve v8 to v15 here, so even a waiting thread has values in them."""
        return self._tracee.read_set(_VECTORS)

    def read_sets(self) -> dict[int, bytes]:
        self._refuse_matrices()
        sets = {_TLS: self._tracee.read_set(_TLS, 16), _VECTORS: self.preserved_vectors()}
        for kind in _OPTIONAL_SETS:
            try:
                sets[kind] = self._tracee.read_set(kind, 64)
            except OSError:
                continue
        return sets

    def replace(self, values: list[int], sets: dict[int, bytes]) -> None:
        self.values, self.call = list(values), -1
        for kind, data in sets.items():
            self._tracee.write_set(kind, data)
        self._vectors = sets[_VECTORS]

    def start_call(self, number: int, arguments: tuple[int, ...], syscall_at: int) -> int:
        values = list(self.values)
        values[: len(arguments)], values[_NUMBER] = arguments, number
        values[_PSTATE] &= ~_BRANCH_TYPE
        # From a rewound call's own address, Linux redirects to restart_syscall if that call needs
        # it to keep its deadline. Nothing else shows that need, so the first call starts there.
        self._may_be_redirected = self._vectors is None and self.call >= 0
        if not (self._may_be_redirected and self._is_syscall(values[_PC])):
            values[_PC] = syscall_at
        if self._vectors is None:
            self._refuse_matrices()
            self._vectors = self.preserved_vectors()
        self._write(values)
        return 2

    def enter_call(self, number: int) -> None:
        if self._may_be_redirected and self._tracee.read_general(_COUNT)[_NUMBER] != number:
            self.values[_NUMBER] = _RESTART_SYSCALL
            self._set_call(number)

    def result(self) -> int:
        return self._tracee.read_general(_COUNT)[_X0]

    def put_back(self) -> None:
        vectors, self._vectors = self._vectors, None
        self._write(self.values)
        if vectors:
            self._tracee.write_set(_VECTORS, vectors)

    def _write(self, values: list[int]) -> None:
        self._tracee.write_general(values)
        self._set_call(-1)  # Or Linux could take x0 for a result that asks for a restart.

    def _set_call(self, number: int) -> None:
        self._tracee.write_set(_SYSTEM_CALL, (number & 0xFFFFFFFF).to_bytes(4, "little"))

    def _is_syscall(self, address: int) -> bool:
        try:
            return self._tracee.read(address, 4) == SYSCALL_INSTRUCTION
        except OSError:  # Code may be mapped for execution only.
            return False

    def _refuse_matrices(self) -> None:
        """SME's streaming mode and ZA storage are not copied, and a system call ends the first."""
        if _HAS_MATRICES:
            streaming = self._tracee.read_set(_STREAMING_SVE, _HEADER_BYTES)[_FLAGS_OFFSET] & 1
            size = int.from_bytes(self._tracee.read_set(_ZA, _HEADER_BYTES)[:4], "little")
            if streaming or size > _HEADER_BYTES:
                raise Unready("a thread is using matrix registers")
