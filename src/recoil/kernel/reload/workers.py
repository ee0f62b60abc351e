"""Replacing worker processes, which keep the code that they imported before a reload."""

from __future__ import annotations

import gc
import os
import sys
from typing import Any

from ..hooks import imports

_POOLS = ("multiprocessing.pool.Pool", "multiprocess.pool.Pool")
_THREAD_POOLS = ("multiprocessing.pool.ThreadPool", "multiprocess.pool.ThreadPool")
_EXECUTOR = "concurrent.futures.process.ProcessPoolExecutor"
_LOKY = ("joblib.externals.loky", "loky")
_LOKY_EXECUTORS = tuple(f"{package}.process_executor.ProcessPoolExecutor" for package in _LOKY)
_LOADER = "torch.utils.data.DataLoader"
_REMOTE = {"distributed.client.Client": "Dask", "ipyparallel.client.client.Client": "IPython"}


def renew(modules: list[Any]) -> list[str]:
    """Give each idle pool new workers. Returns the processes that still run the old `modules`."""
    for module in modules:
        try:  # Bytecode is checked by size and whole seconds, which misses a quick edit.
            os.unlink(vars(module).get("__cached__") or "")
        except OSError:
            pass
    if sys.modules.keys().isdisjoint(("multiprocessing", "multiprocess")):
        return []
    classes = (*_POOLS, _EXECUTOR, *_LOKY_EXECUTORS, _LOADER, *_REMOTE)
    everything = gc.get_objects()
    examples = {type(each): each for each in everything}
    kinds = {kind for kind, each in examples.items() if imports.is_instance(each, *classes)}
    found = [each for each in everything if type(each) in kinds]
    everything.clear()
    examples.clear()
    for pool in found:
        if imports.is_instance(pool, _LOADER) and getattr(pool, "_iterator", None):
            pool._iterator._shutdown_workers()
            pool._iterator = None  # Persistent workers start again with the next pass.
    old = _children()
    for pool in found:
        if imports.is_instance(pool, *_POOLS) and not imports.is_instance(pool, *_THREAD_POOLS):
            _renew_pool(pool)
        elif imports.is_instance(pool, _EXECUTOR):
            _renew_executor(pool)
        elif imports.is_instance(pool, *_LOKY_EXECUTORS):
            _renew_loky(pool)
    left = [f"child process {child.name}" for child in old if child.is_alive()]
    left += [
        f"the workers of {name}"
        for cls, name in _REMOTE.items()
        if any(imports.is_instance(each, cls) and each.scheduler for each in found)
    ]
    if getattr(sys.modules.get("ray"), "is_initialized", bool)():
        left.append("the workers of Ray")
    server = getattr(sys.modules.get("multiprocessing.forkserver"), "_forkserver", None)
    if server and server._forkserver_pid and set(server._preload_modules) - {"__main__"}:
        left.append("the modules that multiprocessing's fork server has preloaded")
    return left


def _children() -> list[Any]:
    modules = filter(None, map(sys.modules.get, ("multiprocessing", "multiprocess")))
    return [child for module in modules for child in module.active_children()]


def _renew_pool(pool: Any) -> None:
    if pool._state != "RUN" or pool._cache:
        return
    settings = (pool._processes, pool._initializer, pool._initargs, pool._maxtasksperchild)
    pool.close()
    pool.join()
    pool._terminate()
    base: Any = next(each for each in type(pool).__mro__ if f"{each.__module__}.Pool" in _POOLS)
    base.__init__(pool, *settings, pool._ctx)


def _renew_executor(pool: Any) -> None:
    if pool._shutdown_thread or pool._pending_work_items or not pool._processes:
        return
    settings = (pool._max_workers, pool._mp_context, pool._initializer, pool._initargs)
    per_child = getattr(pool, "_max_tasks_per_child", None)
    pool.shutdown()
    sys.modules["concurrent.futures.process"].ProcessPoolExecutor.__init__(
        pool, *settings, **({"max_tasks_per_child": per_child} if per_child else {})
    )


def _renew_loky(pool: Any) -> None:
    """A worker that is sent None leaves, as after its idle timeout, and loky starts another."""
    if pool._flags.shutdown or pool._pending_work_items:
        return
    with pool._processes_management_lock:
        workers = list(pool._processes.values())
        for _ in workers:
            pool._call_queue.put(None)
    _wait_until(lambda: not pool._processes and not any(each.is_alive() for each in workers))


def _wait_until(is_done: Any, seconds: float = 10.0) -> None:
    import time

    deadline = time.monotonic() + seconds
    while not is_done() and time.monotonic() < deadline:
        time.sleep(0.005)
