"""Forking the kernel without the user's code noticing: no handler, warning or SIGCHLD."""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]
import os
import sys
from collections.abc import Callable

from .. import libc

_NO_FORK_WARNING = ("ignore", None, DeprecationWarning, None, 0)
# On macOS, Python's own handlers have to close the kqueues that a fork does not inherit.
_c_fork = libc.function("fork") if sys.platform == "linux" else None
_bare_fork = libc.function("_Fork") if sys.platform == "linux" else None  # since glibc 2.34


def with_all_handlers() -> int:
    """`os.fork`, without the warning that Python gives when there are threads."""
    filters = getattr(sys.modules.get("warnings"), "filters", [])
    filters.insert(0, _NO_FORK_WARNING)
    try:
        return os.fork()
    finally:
        if filters and filters[0] is _NO_FORK_WARNING:
            del filters[0]


def with_c_handlers() -> int:
    """Fork with the handlers of C libraries, which need them to cope with losing their threads.

    Those of `os.register_at_fork` run only if Python is about to lose threads too.
    """
    if _c_fork and len(sys._current_frames()) == 1:
        return _call(_c_fork)
    return with_all_handlers()


def with_no_handlers() -> int:
    """Fork a process that has never lost a thread, and has one."""
    return _call(_bare_fork) if _bare_fork else with_c_handlers()


def _call(function: Callable[[], int]) -> int:
    pid = function() & 0xFFFFFFFF  # It returns a C int.
    if pid >> 31:
        raise OSError("the system refused another process")
    return pid


def orphan(first: Callable[[], int], second: Callable[[], int]) -> bool:
    """Fork twice, so that the keeper adopts the new process. True in that process."""
    with HiddenChild(first) as child:
        if not child:
            try:
                if not second():
                    return True
            except BaseException:
                pass
            os._exit(0)
    return False


class HiddenChild:
    """Forks a child and reaps it, unseen by `os.wait` and by a SIGCHLD handler."""

    def __init__(self, fork: Callable[[], int]) -> None:
        self._fork = fork

    def __enter__(self) -> int:
        self._pid = 0
        self._handler = _signal.getsignal(_signal.SIGCHLD)
        if callable(self._handler):
            _signal.signal(_signal.SIGCHLD, _signal.SIG_DFL)
        try:
            self._pid = self._fork()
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
