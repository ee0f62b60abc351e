"""Helpers for the libraries' repairs of a woken kernel, which has lost its child processes.

In a fork, those processes still run, and belong to the parent session.
"""

from __future__ import annotations

import errno
import sys
from collections.abc import Callable
from typing import Any

from .. import libc

# By class: a function that mends an instance, and returns what that has lost.
Repairs = dict[str, Callable[[Any], "str | None"]]

KILLED = -9
LOST_CHILD = "its child process"
# What a call gives on a connection that is no more.
_CUT_OFF = (errno.EBADF, errno.ECHILD, errno.EINVAL, errno.ENOTSOCK)


def quieten(threads: list[Any]) -> None:
    """A thread that fails on a lost child or connection prints nothing: the reply names it."""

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
