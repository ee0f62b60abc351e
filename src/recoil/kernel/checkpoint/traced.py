"""The kernel's side of a checkpoint that keeps its threads. `supervise.tracer` is the keeper's."""

from __future__ import annotations

import os
import sys
from typing import Any

from .. import libc
from ..hooks import imports
from ..processor.current import cpu
from ..protocol.server_connection import to_server
from ..protocol.wire import Message, Wire
from . import descriptors, threads
from .internal_descriptors import InternalDescriptors
from .restore_state import RestoreState
from .threads import Untraceable

_PR_GET_TID_ADDRESS = 40
# The first whose ptrace shows a thread's restartable sequences.
_OLDEST_LINUX = (5, 13)
_GPU_DEVICES = ("/dev/nvidia", "/dev/kfd", "/dev/dri/", "/dev/dxg")
# Beside a busy thread, each system call of the main one costs it a whole switch interval.
_SWITCH_SECONDS = 0.0001
# Where asyncio's holder of the running loop has the process id: after the header and the loop.
_LOOP_PID_OFFSET = object.__basicsize__ + 8
_layout: Message = {}


class WithThreads(RestoreState):
    """A checkpoint's notes when it keeps threads, which stay stopped until `resume_threads`."""

    keeps_threads = True

    def __init__(self, link: Wire, users: list[int], switch_interval: float) -> None:
        super().__init__()
        self.had_children = _has_children()
        self.internal = InternalDescriptors(users)
        others = [fd for fd in users if fd not in self.internal.flags]
        self.released = descriptors.SavedDescriptors(others, to_server.output, release=False)
        self._link = link
        self._switch_interval = switch_interval

    def restore_descriptors(self) -> list[str]:
        threads_by_id = {thread.native_id: thread for thread in _known_threads()}
        for old, new in self.request["tids"]:
            if old in threads_by_id:
                threads_by_id[old]._native_id = new
        self.at_work = threads.at_work()
        self.released.release()
        self.internal.restore()
        lost = super().restore_descriptors()
        if not self.request["fork"]:
            self.internal.listen_again()
        return lost

    def resume_threads(self) -> None:
        self.internal.finish()
        sys.setswitchinterval(self._switch_interval)
        self._link.send({"op": "resume", "pid": os.getpid()})
        self._link.close()
        super().resume_threads()


def freeze() -> RestoreState | None:
    """As `freezing.freeze`. Raises Untraceable, or `threads.Busy` if another try may succeed."""
    _check_support()
    link, keepers_end = Wire.pair()
    placeholder = os.open(os.devnull, os.O_PATH)
    # It is kept in whole microseconds, rounded down.
    switch_interval = sys.getswitchinterval() + 1e-9
    state = None
    try:
        sys.setswitchinterval(_SWITCH_SECONDS)
        to_server.wire.send({"op": "trace"}, [keepers_end.fd])
        keepers_end.close()
        _ask(link, {**_layout, "retrying": _threads_in_selectors()})
        users = descriptors.listed(without={*to_server.own_descriptors, link.fd, placeholder})
        if any(os.readlink(f"/proc/self/fd/{fd}").startswith(_GPU_DEVICES) for fd in users):
            raise Untraceable("a GPU's context cannot be copied")
        state = WithThreads(link, users, switch_interval)
        recoils = {*state.released.outputs, *to_server.own_descriptors} - {-1}
        plan = {
            "placeholder": placeholder,
            "users": _with_flags({*state.released.given_up, *state.internal.flags} - recoils),
            "recoils": _with_flags(recoils),
            "python": [thread.native_id for thread in _known_threads()],
            "pid_at": [_layout["own_tid_at"], *_asyncio_pid_addresses()],
        }
        answer = _ask(link, plan)
        if "tids" in answer:
            state.request = answer
            return state
        try:
            to_server.wire.send({"op": "frozen", "pid": answer["copy"]}, answer["fds"])
        finally:
            os.close(answer["fds"][0])
        return None
    finally:
        os.close(placeholder)
        keepers_end.close()
        if not (state and state.request):
            sys.setswitchinterval(switch_interval)
            link.close()
            if state:
                state.released.close()


def _with_flags(fds: set[int]) -> list[tuple[int, int]]:
    return [(fd, 0 if os.get_inheritable(fd) else os.O_CLOEXEC) for fd in fds]


def _ask(link: Wire, message: Message) -> Message:
    link.send({**message, "pid": os.getpid()})
    while answer := link.receive():
        if "obstacle" in answer:
            raise (Untraceable if answer["lasting"] else threads.Busy)(answer["obstacle"])
        if answer["pid"] == os.getpid():
            return answer
        for fd in answer.get("fds", ()):  # meant for a kernel that was killed as it woke
            os.close(fd)
    raise OSError("the keeper has gone")


def _check_support() -> None:
    if "zmq" in sys.modules and any(name.startswith(b"ZMQbg") for name in threads.native_names()):
        raise Untraceable("ZeroMQ's threads refuse to work in a copy")
    if _layout:
        return
    version = os.uname().release.replace("-", ".").split(".")[:2]
    if tuple(map(int, version)) < _OLDEST_LINUX:
        raise Untraceable("keeping threads needs Linux 5.13 or later")
    if cpu.has_shadow_stack():
        raise Untraceable("shadow stacks cannot be copied")
    own = libc.function("pthread_self")()
    cleared = libc.words(1)
    libc.syscall(cpu.PRCTL, _PR_GET_TID_ADDRESS, cleared)
    # What glibc tells debuggers about the field: its bits, its count and its offset.
    field = libc.symbol("_thread_db_pthread_tid")
    tid_at = own + libc.int_at(field + 8) if field else cleared[0]
    if not (tid_at and libc.symbol("gnu_get_libc_version") and libc.int_at(tid_at) == os.getpid()):
        raise Untraceable("keeping threads needs glibc")
    _layout.update(syscall_at=_find_syscall(), own_tid_at=tid_at, clear_tid_at=cleared[0] or tid_at)
    imports.when_imported("signal", _adapt_pthread_kill)


def _find_syscall() -> int:
    """The address of a system call instruction that no thread ever waits in."""
    address = libc.symbol("getppid")
    while not libc.int_at(address).to_bytes(4, "little").startswith(cpu.SYSCALL_INSTRUCTION):
        address += cpu.INSTRUCTION_ALIGNMENT
    return address


def _adapt_pthread_kill(signal: Any) -> None:
    """glibc goes by its own copy of a thread's id, which a woken Python thread keeps."""
    original = signal.pthread_kill

    def pthread_kill(thread_id: int, signalnum: int, /) -> None:
        tids = [thread.native_id for thread in _known_threads() if thread.ident == thread_id]
        if not tids or libc.syscall(cpu.TGKILL, os.getpid(), tids[0], int(signalnum)) < 0:
            original(thread_id, signalnum)

    signal.pthread_kill = pthread_kill


def _known_threads() -> list[Any]:
    return list(getattr(sys.modules.get("threading"), "_active", {}).values())


def _threads_in_selectors() -> list[int]:
    frames = sys._current_frames() if "selectors" in sys.modules else {}
    idents = {i for i, frame in frames.items() if frame.f_globals.get("__name__") == "selectors"}
    return [thread.native_id for thread in _known_threads() if thread.ident in idents]


def _asyncio_pid_addresses() -> list[int]:
    """Before 3.12, asyncio takes a loop that runs under another process id for not running."""
    if sys.version_info >= (3, 12) or "_asyncio" not in sys.modules:
        return []
    names = ("PyInterpreterState_ThreadHead", "PyThreadState_Next", "_PyThreadState_GetDict")
    first, following, dict_of, get = map(libc.function, (*names, "PyDict_GetItemString"))
    addresses = []
    state = first(libc.Long(libc.function("PyInterpreterState_Main")()))
    while state:
        if holder := get(libc.Long(dict_of(libc.Long(state))), b"__asyncio_running_event_loop__"):
            addresses.append(holder + _LOOP_PID_OFFSET)
        state = following(libc.Long(state))
    return [address for address in addresses if libc.int_at(address) == os.getpid()]


def _has_children() -> bool:
    try:
        os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
    except ChildProcessError:
        return False
    return True
