"""Ending as the interpreter would, without the slow teardown of every module."""

from __future__ import annotations

import _io
import _signal  # type: ignore[import-not-found]
import atexit
import gc
import os
import sys
from collections.abc import Callable, Iterable
from typing import Any, NoReturn

from . import libc, writers
from .cell import tracebacks
from .checkpoint import descriptors
from .protocol.server_connection import to_server

_BUFFERED = frozenset((_io.TextIOWrapper, _io.BufferedWriter, _io.BufferedRandom))
# How long the end of a session waits for threads that are no daemons.
_JOIN_SECONDS = 0.5


def exit_code(error: BaseException | None) -> int:
    """Report `error` as the interpreter does when it ends a program."""
    if error is None:
        return 0
    if isinstance(error, SystemExit):
        if error.code is None or isinstance(error.code, int):
            return (error.code or 0) & 0xFF
        _quietly(lambda: print(error.code, file=sys.stderr))
    elif sys.excepthook is sys.__excepthook__:
        text = tracebacks.render(error)
        _quietly(lambda: sys.stderr.write(text))
    else:
        _quietly(lambda: sys.excepthook(type(error), tracebacks.trim(error), error.__traceback__))
    return 1


def end_session(namespace: dict[str, Any], *, run_finalizers: bool) -> NoReturn:
    """Close the kernel's files and exit. Flushing comes first: the server's wait is limited."""
    writers.flush()
    if writers.any_open() or not to_server.wire.carries_descriptors:
        to_server.wire.send({"op": "closing_files"})
    if run_finalizers:
        if hasattr(_signal, "setitimer"):
            _signal.signal(_signal.SIGALRM, _signal.default_int_handler)
            _signal.setitimer(_signal.ITIMER_REAL, _JOIN_SECONDS)
            _quietly(lambda: sys.modules["threading"]._shutdown())
            _signal.signal(_signal.SIGALRM, _signal.SIG_IGN)
        atexit._run_exitfuncs()
    finish_files()
    if run_finalizers:
        flush_files()
        finalize([namespace])
    leave(0)


def run_exit_handlers() -> None:
    if threading := sys.modules.get("threading"):
        _quietly(lambda: threading._shutdown())
    atexit._run_exitfuncs()


def finalize(namespaces: Iterable[dict[str, Any]]) -> None:
    """Drop the variables of `namespaces`, so that their objects close and flush themselves."""
    for namespace in namespaces:
        # Data goes first: its finalizers may still need the functions and modules.
        for name, value in list(namespace.items()):
            if not (callable(value) or type(value) is type(sys) or str(name).startswith("__")):
                namespace[name] = None
        value = None
    gc.collect()


def leave(code: int) -> NoReturn:
    """Flush all files, tell the server, and exit at once."""
    flush_files()
    try:
        # The server need not wait while the system frees this process's memory.
        if not to_server.in_fork and to_server.wire.carries_descriptors:
            for fd in descriptors.listed(without=to_server.own_descriptors):
                os.close(fd)
            to_server.wire.send({"op": "exit", "code": code})
    finally:
        os._exit(code)


def flush_files() -> None:
    for stream in [each for each in gc.get_objects() if type(each) in _BUFFERED]:
        _quietly(stream.flush)
    writers.flush_output()
    libc.flush_streams()


def finish_files(after_cell: int = -1) -> None:
    """Close the archives and HDF5 files that changed after that cell, so that they can be read."""
    writers.flush()
    if fds := writers.changed_after(after_cell):
        from .checkpoint import archives

        archives.finish(fds, report=after_cell >= 0)
        writers.flush()


def _quietly(function: Callable[[], object]) -> None:
    try:
        function()
    except BaseException:
        pass
