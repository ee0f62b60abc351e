"""Finding out about the kernel's other threads, which decide how it can be copied."""

from __future__ import annotations

import _thread
import os
import sys
import time
from typing import Any

from .. import libc
from ..supervise.process_tree import read_small
from ..system import LINUX

_TASKS = "/proc/self/task"
_SAMPLE_SECONDS = 0.0005
_OMP_PAUSE_SOFT = 1
_THREAD_BASIC_INFO, _BASIC_INFO_INTS, _RUN_STATE_OFFSET, _TH_STATE_RUNNING = 3, 10, 24, 1
# Their threads have no names of their own, and do not come back in a fork.
_UNSAFE_MODULES = ("duckdb", "grpc", "jax", "onnxruntime", "polars", "tensorflow", "zmq")
_POOL_MODULES = ("concurrent.futures.", "joblib.", "multiprocessing.", "tqdm.")
# By part of a library's path: how many modules there were at the last search, and what it found.
_functions: dict[bytes, tuple[int, list[Any]]] = {}
_may_be_openblas = True


class Busy(Exception):
    """A thread keeps a copy from being made just now. The message says what it is doing."""


class Untraceable(Exception):
    """This kernel's threads cannot be kept in a copy. The message says why."""


def fingerprint_if_alone() -> bytes | None:
    """As `fingerprint`, but first stops OpenBLAS's threads if they may be the only others.

    It starts them again on demand, and a copy without threads costs much less.
    """
    global _may_be_openblas
    found = fingerprint()
    if found is None and _may_be_openblas and not _thread._count():
        if not any(name in sys.modules for name in (*_UNSAFE_MODULES, "torch")):
            for stop in _find_functions(b"openblas", "blas_thread_shutdown_"):
                stop()
            time.sleep(_SAMPLE_SECONDS)  # A thread that has ended stays listed for a moment.
            found = fingerprint()
        _may_be_openblas = found is not None
    return found


def fingerprint() -> bytes | None:
    """A mark of the other threads' state. None unless there are none but jemalloc's, asleep.

    Two equal marks mean that jemalloc's thread did not run, or take a lock, in between.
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


def is_of_a_pool(thread: Any) -> bool:
    owners = (type(thread).__module__, getattr(getattr(thread, "_target", None), "__module__", ""))
    return any(str(owner).startswith(_POOL_MODULES) for owner in owners)


def at_work() -> list[str]:
    """The names of the user's own threads, and of pools' threads that are in the user's code."""
    frames = sys._current_frames()
    names = []
    for thread in python_threads():
        frame = frames.get(thread.ident)
        while frame and str(frame.f_globals.get("__name__")).startswith(
            (*_POOL_MODULES, "threading", "queue", "selectors")
        ):
            frame = frame.f_back
        if frame or not is_of_a_pool(thread):
            names.append(thread.name)
    return names


def wait_until_idle(seconds: float) -> list[str]:
    """The names of the threads that are still at work after `seconds`.

    A fork hangs if another thread is inside OpenBLAS, and copies any lock that such a thread holds.
    """
    deadline = time.monotonic() + seconds
    while others := python_threads():
        time.sleep(_SAMPLE_SECONDS)  # A thread that waits for the interpreter lock looks idle.
        busy = [thread.name for thread in others if _is_running(thread)]
        if not busy or time.monotonic() >= deadline:
            return busy
    return []


def _is_running(thread: Any) -> bool:
    if port_of := libc.function("pthread_mach_thread_np"):  # macOS
        info, count = libc.words(_BASIC_INFO_INTS // 2), libc.words(1, _BASIC_INFO_INTS)
        port = libc.Long(port_of(libc.Long(thread.ident)))
        libc.function("thread_info")(port, _THREAD_BASIC_INFO, info, count)
        return libc.int_at(libc.address_of(info) + _RUN_STATE_OFFSET) == _TH_STATE_RUNNING
    stat = read_small(f"{_TASKS}/{thread.native_id}/stat")
    return stat.rpartition(b")")[2].startswith(b" R")


def pause_openmp() -> None:
    """Stop GNU OpenMP's threads, which a fork would wait for. They start again on demand."""
    for pause in _find_functions(b"/libgomp", "omp_pause_resource_all"):
        pause(_OMP_PAUSE_SOFT)


def _find_functions(library: bytes, name: str) -> list[Any]:
    """The function `name` of each loaded library that has `library` in its path."""
    modules, found = _functions.get(library, (0, []))
    if modules != len(sys.modules) and sys.platform == "linux":
        with open("/proc/self/maps", "rb") as maps:
            lines = [line for line in maps if library in line and b" r-xp " in line]
        paths = {os.fsdecode(line[line.index(b"/") : -1]) for line in lines}
        found = [function for path in paths if (function := libc.function(name, path))]
        _functions[library] = len(sys.modules), found
    return found


def unsafe_native_threads() -> bool:
    """Whether a library depends on threads that a fork lacks. Call this just after a fork.

    By then OpenBLAS has stopped its own. jemalloc and Arrow start theirs again in a fork.
    """
    if not LINUX:
        # Once libdispatch has had threads, as for NumPy's Accelerate, using it crashes a fork.
        used_dispatch = libc.function("_dispatch_is_multithreaded")
        unsafe = any(name in sys.modules for name in (*_UNSAFE_MODULES, "torch"))
        return unsafe or bool(used_dispatch and used_dispatch() & 0xFF)
    for _ in range(3):  # A thread that was told to stop stays listed for a moment.
        if not _unexplained_threads():
            return False
        time.sleep(_SAMPLE_SECONDS)
    return True


def native_names() -> list[bytes]:
    """The names of the threads that libraries started."""
    known = {str(os.getpid()), *(str(thread.native_id) for thread in python_threads())}
    return [read_small(f"{_TASKS}/{task}/comm") for task in set(os.listdir(_TASKS)) - known]


def _unexplained_threads() -> bool:
    names = [
        name for name in native_names() if name and not name.startswith((b"jemalloc", b"arrow"))
    ]
    arrow = sys.modules.get("pyarrow.lib")
    if not names or not arrow or any(name in sys.modules for name in _UNSAFE_MODULES):
        return bool(names)
    unnamed = names.count(read_small("/proc/self/comm"))
    return unnamed < len(names) or unnamed > arrow.cpu_count() + arrow.io_thread_count() + 1
