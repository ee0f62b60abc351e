"""Checkpoints: frozen forks of the kernel, which fork again to become a kernel."""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]
import _socket
import gc
import os
import sys
import time

from .. import libc
from ..protocol.server_connection import to_server
from ..protocol.wire import Wire, frame
from . import descriptors, threads

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from ..protocol.wire import Message

_NO_FORK_WARNING = ("ignore", None, DeprecationWarning, None, 0)
_SETTLE_POLL_SECONDS = 0.00005
_settling = 0


class RestoreState:
    """What a woken kernel needs to put itself right."""

    def __init__(self) -> None:
        random = sys.modules.get("random")
        self._random: Any = getattr(random, "_inst", None)
        self._random_state = self._random and self._random.getstate()
        self.threads = threads.python_threads()
        self.request: Message = {}
        self.released: descriptors.SavedDescriptors

    def restore_random(self) -> None:
        if self._random:
            self._random.setstate(self._random_state)


def freeze() -> RestoreState | None:
    """Hand the server a checkpoint. Returns None here, and again in each kernel woken from it."""
    users = descriptors.listed(without=to_server.own_descriptors)
    thread_fingerprint = threads.thread_fingerprint() if libc.can_clone_sibling else None
    # A collection in the copy would run finalizers, and so remove the kernel's temporary files.
    collecting = gc.isenabled()
    gc.disable()
    try:
        return (
            _freeze_by_fork(users)
            if thread_fingerprint is None
            else _freeze_by_clone(users, thread_fingerprint)
        )
    finally:
        if collecting:
            gc.enable()


def _freeze_by_clone(users: list[int], thread_fingerprint: bytes) -> RestoreState | None:
    """Each page that either side writes is copied, so both do as little as they can."""
    global _settling
    holds_nothing = users == [0, 1, 2] and to_server.has_own_streams()
    servers_end, copys_end = _socket.socketpair()
    try:
        pid = libc.clone_sibling()
        if not pid:
            servers_end.close()
            return _sleep(copys_end, users, None, release_first=not holds_nothing)
        _settling = pid
        if not thread_fingerprint or threads.thread_fingerprint() == thread_fingerprint:
            to_server.wire.send(
                {"op": "frozen", "pid": pid, "fragile": False}, [servers_end.fileno()]
            )
            return None
    finally:
        servers_end.close()
        copys_end.close()
    settle()
    return _freeze_by_fork(users)


def settle() -> None:
    """Wait until the newest copy has let go of the user's descriptors and left this session."""
    global _settling
    try:
        while _settling and os.getsid(_settling) == to_server.pid:
            time.sleep(_SETTLE_POLL_SECONDS)
    except OSError:  # It has ended.
        pass
    _settling = 0


def _freeze_by_fork(users: list[int]) -> RestoreState | None:
    restore_state = RestoreState()
    to_server.wire.send({"op": "freezing"})
    threads.pause_openmp()
    servers_end, copys_end = Wire.pair()
    try:
        if _fork_orphan():
            servers_end.close()
            return _sleep(copys_end.socket, users, restore_state, release_first=True)
        copys_end.close()
        # The next cell must not start while the copy still holds the user's descriptors.
        ready = servers_end.receive()
        if ready is None:
            raise OSError("the copy ended at once")
        message = {"op": "frozen", "pid": ready["pid"], "fragile": threads.unsafe_native_threads()}
        to_server.wire.send(message, [servers_end.fd])
        return None
    finally:
        servers_end.close()
        copys_end.close()


def _sleep(
    connection: Any, users: list[int], restore_state: RestoreState | None, *, release_first: bool
) -> RestoreState:
    """Returns only in a woken kernel. Ends without flushing or finalizing anything."""
    try:
        released = descriptors.SavedDescriptors(users, to_server.output) if release_first else None
        to_server.wire.close()
        os.setsid()
        connection.setblocking(True)
        if restore_state:
            connection.send(frame({"pid": os.getpid()}))
        if connection.recv(1, _socket.MSG_PEEK):
            restore_state = restore_state or RestoreState()
            restore_state.released = released or descriptors.SavedDescriptors(
                users, to_server.output
            )
            to_server.detach()
            wire = Wire(connection.detach())
            while request := wire.receive():
                if _fork_orphan():
                    os.setsid()
                    wire.close()
                    restore_state.request = request
                    return restore_state
                for fd in request["fds"]:
                    os.close(fd)
    except BaseException:
        pass
    os._exit(0)


def _fork_orphan() -> bool:
    """Fork twice, so that the keeper adopts the new process. True in that process."""
    with HiddenChild() as child:
        if not child:
            try:
                if not quiet_fork():
                    return True
            except BaseException:
                pass
            os._exit(0)
    return False


class HiddenChild:
    """Fork a child and reap it, unseen by `os.wait` and by a SIGCHLD handler."""

    def __enter__(self) -> int:
        self._pid = 0
        self._handler = _signal.getsignal(_signal.SIGCHLD)
        if callable(self._handler):
            _signal.signal(_signal.SIGCHLD, _signal.SIG_DFL)
        try:
            self._pid = quiet_fork()
        except BaseException:
            self.__exit__()
            raise
        return self._pid

    def __exit__(self, *_: object) -> None:
        try:
            if self._pid:
                os.waitpid(self._pid, 0)
        except ChildProcessError:  # The user's code ignores SIGCHLD.
            pass
        if callable(self._handler):
            _signal.signal(_signal.SIGCHLD, self._handler)
            if _has_ended_child():  # one of the user's, meanwhile
                _signal.raise_signal(_signal.SIGCHLD)


def _has_ended_child() -> bool:
    try:
        return bool(os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT))
    except (ChildProcessError, AttributeError):  # macOS has no waitid before Python 3.13.
        return False


def quiet_fork() -> int:
    """Fork without the warning that Python gives when there are threads."""
    filters = getattr(sys.modules.get("warnings"), "filters", [])
    filters.insert(0, _NO_FORK_WARNING)
    try:
        return os.fork()
    finally:
        if filters and filters[0] is _NO_FORK_WARNING:
            del filters[0]
