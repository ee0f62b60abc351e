"""Checkpoints: frozen forks of the kernel, which fork again to become a kernel."""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]
import gc
import os
import sys

from . import descriptors, libc, threads
from .link import link
from .wire import Wire

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from .wire import Message

_NO_FORK_WARNING = ("ignore", None, DeprecationWarning, None, 0)


class Awakening:
    """What a woken kernel needs to put itself right."""

    def __init__(self) -> None:
        random = sys.modules.get("random")
        self._random: Any = getattr(random, "_inst", None)
        self._random_state = self._random and self._random.getstate()
        self.threads = threads.python_threads()
        self.request: Message = {}
        self.released: descriptors.Released

    def restore_random(self) -> None:
        if self._random:
            self._random.setstate(self._random_state)


def freeze(*, may_clone: bool = libc.can_clone_sibling) -> Awakening | None:
    """Hand the server a checkpoint. Returns None here, and again in each kernel woken from it."""
    awakening = Awakening()
    users = descriptors.listed(without=link.own_descriptors())
    dormancy = threads.dormancy() if may_clone else None
    servers_end, copys_end = Wire.pair()
    # A collection in the copy would run finalizers, and so remove the kernel's temporary files.
    collecting = gc.isenabled()
    gc.disable()
    try:
        if dormancy is None:
            link.wire.send({"op": "freezing"})
            threads.pause_openmp()
        if _fork_orphan() if dormancy is None else not libc.clone_sibling():
            servers_end.close()
            _sleep(copys_end, users, awakening)
            return awakening
        copys_end.close()
        disturbed = bool(dormancy) and threads.dormancy() != dormancy
        # The next cell must not start while the copy still holds the user's descriptors.
        ready = servers_end.receive()
        if ready is None:
            raise OSError("the copy ended at once")
        if not disturbed:
            fragile = dormancy is None and threads.unsafe_native_threads()
            message = {"op": "frozen", "pid": ready["pid"], "fragile": fragile}
            link.wire.send(message, [servers_end.fd])
    finally:
        servers_end.close()
        copys_end.close()
        if collecting:
            gc.enable()
    return freeze(may_clone=False) if disturbed else None


def _sleep(wire: Wire, users: list[int], awakening: Awakening) -> None:
    """Returns only in a woken kernel. Ends without flushing or finalizing anything."""
    try:
        os.setsid()
        awakening.released = descriptors.Released(users, link.output)
        link.detach()
        wire.send({"pid": os.getpid()})
        while request := wire.receive():
            if _fork_orphan():
                os.setsid()
                awakening.request = request
                return
            for fd in request["fds"]:
                os.close(fd)
    except BaseException:
        pass
    os._exit(0)


def _fork_orphan() -> bool:
    """Fork twice, so that the keeper adopts the new process. True in that process."""
    with Unnoticed() as child:
        if not child:
            try:
                if not quiet_fork():
                    return True
            except BaseException:
                pass
            os._exit(0)
    return False


class Unnoticed:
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
