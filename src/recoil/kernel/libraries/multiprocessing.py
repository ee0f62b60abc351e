"""`multiprocessing`: processes and pools that a checkpoint lost, or a reload outdated."""

from __future__ import annotations

import os
import sys
from typing import Any

from ..checkpoint.children import KILLED, LOST_CHILD, end_thread, work_lost


def forget_helpers() -> None:
    forget_tracker("multiprocessing.resource_tracker")
    server = getattr(sys.modules.get("multiprocessing.forkserver"), "_forkserver", None)
    if server and server._forkserver_pid is not None:
        os.close(server._forkserver_alive_fd)
        server.__init__()
    if process := sys.modules.get("multiprocessing.process"):
        process._children.clear()


def forget_tracker(module: str) -> None:
    tracker = getattr(sys.modules.get(module), "_resource_tracker", None)
    if tracker and tracker._fd is not None:
        os.close(tracker._fd)
        tracker._fd = tracker._pid = None


def _disown_process(process: Any) -> str | None:
    if process._popen is None:
        return None
    process._parent_pid = os.getpid()
    if process._popen.returncode is not None:
        return None
    process._popen.returncode = KILLED
    return LOST_CHILD


def _disown_pool(pool: Any) -> None:
    if pool._state == "RUN" and hasattr(pool._outqueue, "_writer"):
        for thread in (pool._worker_handler, pool._task_handler, pool._result_handler):
            end_thread(thread)
        pool._taskqueue.put(None)
        pool._outqueue._writer.close()


def _renew_pool(pool: Any) -> str | None:
    if pool._state != "RUN":
        return None
    pending = list(pool._cache.values())
    pool._terminate.cancel()
    pools = sys.modules["multiprocessing.pool"]
    settings = (pool._processes, pool._initializer, pool._initargs)
    if isinstance(pool, pools.ThreadPool):
        pools.ThreadPool.__init__(pool, *settings)
    else:
        pools.Pool.__init__(pool, *settings, pool._maxtasksperchild, pool._ctx)
    for result in pending:
        result._success, result._value = False, work_lost()
        result._event.set()
    return "its unfinished work" if pending else None


def _renew_process_pool(pool: Any) -> str | None:
    is_threads = isinstance(pool, sys.modules["multiprocessing.pool"].ThreadPool)
    return None if is_threads else _renew_pool(pool)


def _replace_idle_workers(pool: Any) -> None:
    is_threads = isinstance(pool, sys.modules["multiprocessing.pool"].ThreadPool)
    if pool._state == "RUN" and not (pool._cache or is_threads):
        pool.close()
        pool.join()
        pool._terminate()
        pool._state = "RUN"
        _renew_pool(pool)


DISOWN = {
    "multiprocessing.pool.Pool": _disown_pool,
    "multiprocessing.process.BaseProcess": _disown_process,
}
REPLACE_THREADS = {"multiprocessing.pool.ThreadPool": _renew_pool}
RENEW = {"multiprocessing.pool.Pool": _renew_process_pool}
AFTER_RELOAD = {"multiprocessing.pool.Pool": _replace_idle_workers}
