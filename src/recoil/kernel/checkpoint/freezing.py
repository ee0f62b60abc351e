"""Checkpoints: choosing how to copy the kernel, and the copies that are plain forks."""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]
import _socket
import _thread
import gc
import os
import sys
import time
from collections.abc import Callable
from typing import Any

from .. import libc
from ..hooks.imports import KERNEL_FOLDER, START_VARIABLES
from ..protocol.server_connection import to_server
from ..protocol.wire import Wire, frame
from . import descriptors, forking, memory, threads
from .restore_state import RestoreState as RestoreState

_SETTLE_POLL_SECONDS = 0.00005
# Another try often finds a thread elsewhere, so tracing gets at least this long.
_TRACE_SECONDS = 0.2
_RECEIPT_SECONDS = 30
_PYTHON, _WAITER = sys.executable, KERNEL_FOLDER + "supervise/waiter.py"
_settling = 0


def freeze(settle_seconds: float) -> RestoreState | None:
    """Hand the server a checkpoint. Returns None here, and again in each kernel woken from it.

    Raises `threads.Busy` if other threads stay in the way for `settle_seconds`.
    """
    # A collection in the copy would run finalizers, and so remove the kernel's temporary files.
    # In a woken kernel it would close descriptors that are yet to be restored.
    collecting, woken = gc.isenabled(), None
    gc.disable()
    try:
        woken = _freeze(settle_seconds)
        return woken
    finally:
        if woken:
            woken.collecting = collecting
        elif collecting:
            gc.enable()


def _freeze(settle_seconds: float) -> RestoreState | None:
    memory.heap.trim_kernel(copy_runs=True)
    if libc.can_clone_sibling and (fingerprint := threads.fingerprint_if_alone()) is not None:
        try:
            return _freeze_by_clone(fingerprint)
        except threads.Busy:
            pass
    try:
        return _freeze_by_trace(max(settle_seconds, _TRACE_SECONDS))
    except threads.Untraceable as error:
        why_not_traced = str(error)
    if busy := threads.wait_until_idle(settle_seconds):
        raise threads.Busy(f"thread {busy[0]!r} is busy, and {why_not_traced}")
    return _freeze_by_fork(why_not_traced)


def _freeze_by_trace(seconds: float) -> RestoreState | None:
    """Have the keeper copy the kernel with all its threads, trying for that long."""
    if not libc.can_clone_sibling:
        raise threads.Untraceable("keeping threads needs Linux on x86-64 or ARM64, and ctypes")
    from . import traced

    memory.heap.trim_kernel(copy_runs=False)
    deadline = time.monotonic() + seconds
    while True:
        try:
            return traced.freeze()
        except threads.Busy:
            if time.monotonic() >= deadline:
                raise


def _freeze_by_clone(fingerprint: bytes) -> RestoreState | None:
    """Copy a kernel that has one thread, with a single `clone`.

    Each page that either side then writes is copied, so both do as little as they can.
    """
    global _settling
    holds_nothing = to_server.only_standard_streams_open() and to_server.has_own_streams()
    users = [0, 1, 2] if holds_nothing else descriptors.listed(without=to_server.own_descriptors)
    servers_end, copys_end = _socket.socketpair()
    try:
        pid = libc.clone_sibling()
        if not pid:
            servers_end.close()
            fork = forking.with_c_handlers if fingerprint else forking.with_no_handlers
            return _sleep(copys_end, users, None, not holds_nothing, fork)
        _settling = pid
        if not fingerprint or threads.fingerprint() == fingerprint:
            to_server.wire.send({"op": "frozen", "pid": pid}, [servers_end.fileno()])
            return None
    finally:
        servers_end.close()
        copys_end.close()
    settle()
    raise threads.Busy("the allocator's thread ran meanwhile")


def settle() -> None:
    """Wait until the newest copy has let go of the user's descriptors and left this session."""
    global _settling
    try:
        while _settling and os.getsid(_settling) == to_server.pid:
            time.sleep(_SETTLE_POLL_SECONDS)
    except OSError:  # It has ended.
        pass
    _settling = 0


def _freeze_by_fork(why_not_traced: str) -> RestoreState | None:
    """Copy the kernel with the C library's `fork`, which leaves its other threads behind."""
    users = descriptors.listed(without=to_server.own_descriptors)
    restore_state = RestoreState()
    to_server.wire.send({"op": "freezing"})
    threads.pause_openmp()
    servers_end, copys_end = Wire.pair()
    try:
        fork = forking.with_c_handlers
        if forking.orphan(fork, fork):
            return _sleep(copys_end.socket, users, restore_state, True, fork, servers_end)
        copys_end.close()
        # The next cell must not start while the copy still holds the user's descriptors.
        ready = servers_end.receive()
        if ready is None:
            raise OSError("the copy ended at once")
        message = {
            "op": "frozen",
            "pid": ready["pid"],
            "why_not_traced": why_not_traced,
            "needs_transplant": threads.unsafe_native_threads(),
            "lost_threads": [t.name for t in restore_state.threads if not threads.is_of_a_pool(t)],
        }
        to_server.wire.send(message, [servers_end.fd])
        return None
    finally:
        servers_end.close()
        copys_end.close()


def _sleep(
    connection: Any,
    users: list[int],
    restore_state: RestoreState | None,
    release_first: bool,
    fork: Callable[[], int],
    servers_end: Wire | None = None,
) -> RestoreState:
    """Be a checkpoint: `fork` a kernel for each request on `connection`, and return in that kernel.

    When the connection closes, the checkpoint ends without flushing or finalizing anything.
    """
    try:
        released = descriptors.SavedDescriptors(users, to_server.output) if release_first else None
        to_server.wire.close()
        os.setsid()
        connection.setblocking(True)
        if servers_end:
            connection.send(frame({"pid": os.getpid()}))
            # macOS destroys a socket that is open nowhere while it is in transit.
            connection.settimeout(_RECEIPT_SECONDS)
            connection.recv(1)
            connection.settimeout(None)
            servers_end.close()
        memory.heap.trim_copy()
        if connection.recv(1, _socket.MSG_PEEK):
            restore_state = restore_state or RestoreState()
            restore_state.released = released or descriptors.SavedDescriptors(
                users, to_server.output
            )
            wire = Wire(connection.detach())
            while request := wire.receive():
                # Only a second session is a fork to the user's code, whose handlers then run.
                if forking.orphan(fork, forking.with_all_handlers if request["fork"] else fork):
                    wire.close()
                    if request["needs_waiter"]:
                        _leave_a_waiter(request["fds"].pop(), fork)
                    os.setsid()
                    if threading := sys.modules.get("threading"):
                        threading.main_thread()._native_id = _thread.get_native_id()
                    restore_state.request = request
                    return restore_state
                for fd in request["fds"]:
                    os.close(fd)
    except BaseException:
        pass
    os._exit(0)


def _leave_a_waiter(fd: int, fork: Callable[[], int]) -> None:
    """Go on in a child, whose exit this process reports on `fd` in place of the keeper."""
    if pid := fork():
        _signal.signal(_signal.SIGCHLD, _signal.SIG_DFL)
        # A new program lets go of this memory.
        os.dup2(fd, 0)
        for other in descriptors.listed(without=[0]):
            os.close(other)
        os.execve(_PYTHON, [_PYTHON, "-IS", _WAITER, str(pid)], START_VARIABLES)
    os.close(fd)
