"""What the other threads of this process mean for a fork."""

from __future__ import annotations

import os
import sys
import time

from .. import libc
from ..supervise.process_tree import read_small

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_TASKS = "/proc/self/task"
_SAMPLE_SECONDS = 0.0005
_OMP_PAUSE_SOFT = 1
# Their threads have no names of their own, and do not come back in a fork.
_UNSAFE_MODULES = ("duckdb", "grpc", "jax", "onnxruntime", "polars", "tensorflow", "zmq")
_openmp_pauses: list[Any] = []
_modules_when_searched = 0


def thread_fingerprint() -> bytes | None:
    """None unless this thread is alone, but for an allocator's thread that is asleep.

    Two equal answers mean that the other thread did not run, or take a lock, in between.
    """
    try:
        count = os.stat(_TASKS).st_nlink - 2  # "." and ".."
    except OSError:
        return None
    if count != 2:
        return b"" if count == 1 else None
    other = set(os.listdir(_TASKS)) - {str(os.getpid())}
    status = read_small(f"{_TASKS}/{other.pop()}/status") if len(other) == 1 else b""
    if not status.startswith(b"Name:\tjemalloc") or b"State:\tS" not in status:
        return None
    return status[status.find(b"\nvoluntary_ctxt_switches") :]


def python_threads() -> list[Any]:
    """The threads that Python code started and that are still alive."""
    threading = sys.modules.get("threading")
    active = list(getattr(threading, "_active", {}).values())
    return [t for t in active if type(t).__name__ not in ("_MainThread", "_DummyThread")]


def wait_until_idle(seconds: float) -> list[str]:
    """The names of the threads that are still at work after `seconds`.

    A fork hangs if another thread is inside OpenBLAS, and copies any lock that such a thread holds.
    """
    deadline = time.monotonic() + seconds
    while others := python_threads():
        time.sleep(_SAMPLE_SECONDS)  # A thread that waits for the interpreter lock looks idle.
        busy = [thread.name for thread in others if _is_running(thread.native_id)]
        if not busy or time.monotonic() >= deadline:
            return busy
    return []


def _is_running(native_id: int) -> bool:
    return read_small(f"{_TASKS}/{native_id}/stat").rpartition(b")")[2].startswith(b" R")


def pause_openmp() -> None:
    """Stop GNU OpenMP's threads, which a fork would wait for. They start again on demand."""
    global _modules_when_searched
    if len(sys.modules) != _modules_when_searched and os.path.isdir(_TASKS):
        _modules_when_searched = len(sys.modules)
        with open("/proc/self/maps", "rb") as maps:
            paths = {line[line.index(b"/") : -1] for line in maps if b"/libgomp" in line}
        found = (libc.function("omp_pause_resource_all", os.fsdecode(path)) for path in paths)
        _openmp_pauses[:] = filter(None, found)
    for pause in _openmp_pauses:
        pause(_OMP_PAUSE_SOFT)


def unsafe_native_threads() -> bool:
    """Does a library count on threads that a fork lacks? Ask just after a fork.

    By then OpenBLAS has stopped its own. jemalloc and Arrow start theirs again in a fork.
    """
    if not os.path.isdir(_TASKS):
        return any(name in sys.modules for name in _UNSAFE_MODULES)
    for _ in range(3):  # A thread that was told to stop stays listed for a moment.
        if not _unexplained_threads():
            return False
        time.sleep(_SAMPLE_SECONDS)
    return True


def _unexplained_threads() -> bool:
    known = {str(os.getpid()), *(str(thread.native_id) for thread in python_threads())}
    names = [read_small(f"{_TASKS}/{task}/comm") for task in set(os.listdir(_TASKS)) - known]
    names = [name for name in names if name and not name.startswith((b"jemalloc", b"arrow"))]
    arrow = sys.modules.get("pyarrow.lib")
    if not names or not arrow or any(name in sys.modules for name in _UNSAFE_MODULES):
        return bool(names)
    unnamed = names.count(read_small("/proc/self/comm"))
    return unnamed < len(names) or unnamed > arrow.cpu_count() + arrow.io_thread_count() + 1
