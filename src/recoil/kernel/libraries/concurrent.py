"""`concurrent.futures`: executors whose workers a checkpoint lost, or a reload outdated."""

from __future__ import annotations

import sys
from typing import Any

from ..checkpoint.children import end_thread, fail_future


def disown_executor(pool: Any) -> None:
    """Stop the manager thread, which would otherwise kill workers that may be another session's."""
    if manager := pool._executor_manager_thread:
        pool._processes.clear()
        end_thread(manager)
        wakeup = manager.thread_wakeup
        try:
            wakeup.wakeup()
        except OSError:  # Its pipe is lost, and a finalizer would print the same error.
            wakeup.wakeup = lambda: None


def retire_executor(pool: Any) -> str | None:
    pending = [item.future for item in pool._pending_work_items.values()]
    pool._pending_work_items.clear()
    if (queue := pool._call_queue) and queue._thread and queue._thread.is_alive():
        queue._buffer.clear()
        queue._finalize_close(queue._buffer, queue._notempty)
    return next(filter(None, [fail_future(future) for future in pending]), None)


def _start_afresh(pool: Any) -> None:
    settings = (pool._max_workers, pool._mp_context, pool._initializer, pool._initargs)
    per_child = getattr(pool, "_max_tasks_per_child", None)
    sys.modules["concurrent.futures.process"].ProcessPoolExecutor.__init__(
        pool, *settings, **({"max_tasks_per_child": per_child} if per_child else {})
    )


def _renew_executor(pool: Any) -> str | None:
    loss = retire_executor(pool)
    if not pool._shutdown_thread:
        _start_afresh(pool)
    return loss


def _replace_idle_workers(pool: Any) -> None:
    if pool._processes and not (pool._shutdown_thread or pool._pending_work_items):
        pool.shutdown()
        _start_afresh(pool)


def _renew_thread_pool(pool: Any) -> None:
    pool._threads = set()
    pool._work_queue = type(pool._work_queue)()
    pool._idle_semaphore = type(pool._idle_semaphore)(0)


_EXECUTOR = "concurrent.futures.process.ProcessPoolExecutor"
DISOWN = {_EXECUTOR: disown_executor}
REPLACE_THREADS = {"concurrent.futures.thread.ThreadPoolExecutor": _renew_thread_pool}
RENEW = {_EXECUTOR: _renew_executor}
AFTER_RELOAD = {_EXECUTOR: _replace_idle_workers}
