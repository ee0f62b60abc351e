"""seccomp notification: receiving the calls that a process tree's filter stops, and answering."""

import ctypes
import errno
import fcntl
import logging
import os
import re
import select
import struct
import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

_RECEIVE, _SEND, _ADD_DESCRIPTOR = 0xC0502100, 0xC0182101, 0x40182103
# Early kernels know only this number for ID_VALID, and later ones still accept it.
_IS_VALID = 0x80082102
_SET_FLAGS, _SYNC_WAKE_UP = 0x40082104, 1
_NOTIFICATION = struct.Struct("QIIiIQ6Q")
_REPLACE_DESCRIPTOR = _CONTINUE = 1
_PATH_MAX = 4096
_PIDFD_OPEN, _PIDFD_GETFD = 434, 438
_ONE = ctypes.c_ulong(1)

_libc = ctypes.CDLL(None, use_errno=True)

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class StoppedCall:
    """A system call that waits for its answer. `thread` is its caller, as the server sees it."""

    listener: int
    identity: int
    thread: int
    name: str
    arguments: Sequence[int]

    @property
    def process(self) -> int:
        return int(self.describe("status")["Tgid"])

    def read(self, pointer: int, size: int) -> bytes:
        """Up to `size` bytes of the caller's memory."""
        copy = ctypes.create_string_buffer(size)
        ours, theirs = (struct.pack("2Q", at, size) for at in (ctypes.addressof(copy), pointer))
        if (count := _libc.process_vm_readv(self.thread, ours, _ONE, theirs, _ONE, None)) >= 0:
            return copy.raw[:count]
        # Older Docker profiles deny that call.
        with open(f"/proc/{self.thread}/mem", "rb", buffering=0) as memory:
            return os.pread(memory.fileno(), size, pointer)

    def read_name(self, pointer: int) -> bytes:
        return self.read(pointer, _PATH_MAX).partition(b"\0")[0]

    def is_waiting(self) -> bool:
        """Whether the call still waits. If so, its thread id has not been reused by another."""
        try:
            fcntl.ioctl(self.listener, _IS_VALID, struct.pack("Q", self.identity))
        except OSError:
            return False
        return True

    def describe(self, entry: str) -> dict[str, str]:
        """The numeric fields of one of the caller's files in /proc, such as `status`."""
        details = Path(f"/proc/{self.thread}/{entry}").read_text(errors="replace")
        return dict(re.findall(r"^([\w-]+):\s*(\d+)", details, re.MULTILINE))

    def take(self, descriptor: int) -> int:
        """A copy of one of the caller's descriptors. See `can_take_descriptors`."""
        return take_descriptor(self.process, descriptor, self.is_waiting)

    def give(self, descriptor: int, flags: int, replacing: int | None = None) -> int:
        """Copy one of the server's descriptors to the caller. Returns its number there."""
        how = 0 if replacing is None else _REPLACE_DESCRIPTOR
        fields = (self.identity, how, descriptor, replacing or 0, flags & os.O_CLOEXEC)
        request = bytearray(struct.pack("Q4I", *fields))
        return int(fcntl.ioctl(self.listener, _ADD_DESCRIPTOR, request))


# The call's result; None, to let it run; or slow work that gives one of those.
Answer = int | None | Callable[[], int | None]
Handler = Callable[[StoppedCall], Answer]


def take_descriptor(pid: int, descriptor: int, is_same: Callable[[], bool] = lambda: True) -> int:
    """A copy of another process's descriptor. `is_same` tells that `pid` has not been reused."""
    process = _checked(_libc.syscall(_PIDFD_OPEN, pid, 0))
    try:
        if not is_same():
            raise ProcessLookupError
        return _checked(_libc.syscall(_PIDFD_GETFD, process, descriptor, 0))
    finally:
        os.close(process)


def can_take_descriptors() -> bool:
    """Whether `pidfd_getfd` is allowed. Docker's default seccomp profile denies it."""
    return _libc.syscall(_PIDFD_GETFD, -1, 0, 0) < 0 and ctypes.get_errno() == errno.EBADF


def serve(listener: int, handlers: Mapping[int | None, tuple[str, Handler]]) -> None:
    """Answer, by call number, until the tree has ended. This blocks, so give it a thread.

    Until its call is received, a signal makes the caller fail, so nothing slow runs here.
    """
    with suppress(OSError):  # Linux 6.6 and later can switch straight between the two threads.
        fcntl.ioctl(listener, _SET_FLAGS, _SYNC_WAKE_UP)
    waiting = select.poll()
    waiting.register(listener, select.POLLIN)
    slow: list[threading.Thread] = []
    try:
        while not (events := waiting.poll()[0][1]) & (select.POLLHUP | select.POLLNVAL):
            if not events & select.POLLIN:
                continue
            try:
                notification = fcntl.ioctl(listener, _RECEIVE, bytes(_NOTIFICATION.size))
            except OSError:
                continue  # The caller was interrupted or killed meanwhile.
            identity, thread, _, number, _, _, *arguments = _NOTIFICATION.unpack(notification)
            name, handler = handlers[number]
            if worker := _answer(StoppedCall(listener, identity, thread, name, arguments), handler):
                slow = [*filter(threading.Thread.is_alive, slow), worker]
    finally:
        for worker in slow:
            worker.join()
        os.close(listener)


def watching(before: Callable[[StoppedCall], object]) -> Handler:
    """A handler that tells `watcher` of each call, and lets the call run even if that fails."""

    def attempt(step: Callable[..., object], *arguments: StoppedCall) -> Answer:
        try:
            work = step(*arguments)
        except Exception:
            logger.exception("A watcher of system calls failed")
            return None
        return partial(attempt, work) if callable(work) else None  # type: ignore[return-value]

    return partial(attempt, before)


def _checked(result: int) -> int:
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


def _answer(call: StoppedCall, handler: Handler) -> threading.Thread | None:
    """Run `handler` and send its answer. Returns the worker thread if the answer is slow."""
    result: Answer = 0
    failure = 0
    try:
        result = handler(call)
        if callable(work := result):
            worker = threading.Thread(target=_answer, args=[call, lambda _: work()], daemon=True)
            worker.start()
            return worker
    except OSError as error:
        failure = error.errno or errno.ETIMEDOUT
    except RuntimeError:
        failure = errno.EAGAIN  # The server can start no more threads.
    except (ValueError, KeyError, OverflowError, struct.error):
        failure = errno.EINVAL
    value, flags = (0, _CONTINUE) if result is None else (0 if failure else result, 0)
    with suppress(OSError):
        fcntl.ioctl(
            call.listener, _SEND, struct.pack("QqiI", call.identity, value, -failure, flags)
        )
    return None
