"""joblib: the pool of processes (loky's) that it reuses from one call to the next."""

from __future__ import annotations

import sys
import time
from typing import Any

from .concurrent import disown_executor, retire_executor
from .multiprocessing import forget_tracker

_EXIT_SECONDS = 10.0


def forget_helpers() -> None:
    forget_tracker("joblib.externals.loky.backend.resource_tracker")
    if loky := sys.modules.get("joblib.externals.loky.reusable_executor"):
        vars(loky)["_executor"] = None


def _replace_idle_workers(pool: Any) -> None:
    """A worker that is sent None leaves, as after its idle timeout, and loky starts another."""
    if pool._flags.shutdown or pool._pending_work_items:
        return
    with pool._processes_management_lock:
        workers = list(pool._processes.values())
        for _ in workers:
            pool._call_queue.put(None)
    deadline = time.monotonic() + _EXIT_SECONDS
    while (pool._processes or any(w.is_alive() for w in workers)) and time.monotonic() < deadline:
        time.sleep(0.005)


_EXECUTOR = "joblib.externals.loky.process_executor.ProcessPoolExecutor"
DISOWN = {_EXECUTOR: disown_executor}
RENEW = {_EXECUTOR: retire_executor}
AFTER_RELOAD = {_EXECUTOR: _replace_idle_workers}
