"""Repairing the objects that stand for child processes, which a woken kernel does not have."""

from __future__ import annotations

import errno
import sys
from collections.abc import Callable
from typing import Any

from .. import libc

# By the name of a class: a function that repairs an instance, and returns what it has lost.
Repairs = dict[str, Callable[[Any], "str | None"]]

KILLED = -9
LOST_CHILD = "its child process"
# The errors of a call on a connection or a child that is gone.
_CUT_OFF = (errno.EBADF, errno.ECHILD, errno.EINVAL, errno.ENOTSOCK)


def quieten(threads: list[Any]) -> None:
    """Silence the threads that fail on a lost child or connection, which the reply names."""

    def quietly(report: Callable[[Any], None]) -> Callable[[Any], None]:
        def report_others(thread: Any) -> None:
            error = sys.exc_info()[1]
            cut_off = isinstance(error, OSError) and error.errno in _CUT_OFF
            if not (cut_off or isinstance(error, (ConnectionError, EOFError))):
                report(thread)

        return report_others

    for thread in threads:
        if thread._invoke_excepthook.__name__ != "report_others":
            thread._invoke_excepthook = quietly(thread._invoke_excepthook)


def fail_future(future: Any) -> str | None:
    """Fail a future whose worker is gone, so that nobody waits for it for ever."""
    if future.done():
        return None
    future.set_exception(work_lost())
    return "its unfinished work"


def work_lost() -> Exception:
    return RuntimeError("This work was under way when the session was restored; submit it again.")


def end_thread(thread: Any) -> None:
    """Make a live thread end quietly, as soon as it runs Python code again."""
    if thread.is_alive() and (raise_in := libc.function("PyThreadState_SetAsyncExc")):
        raise_in(libc.Long(thread.ident), libc.Long(id(SystemExit)))
