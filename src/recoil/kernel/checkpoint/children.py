"""Child processes, which a woken kernel does not have: in a fork they are still its parent's."""

from __future__ import annotations

import errno
import os
import sys
from collections.abc import Callable
from typing import Any

from .. import libc

# By class: a function that mends an instance, and returns what that has lost.
Repairs = dict[str, Callable[[Any], "str | None"]]

KILLED = -9
_LOST_CHILD = "its child process"
# What a call gives on a connection that is no more.
_CUT_OFF = (errno.EBADF, errno.ECHILD, errno.EINVAL, errno.ENOTSOCK)


def forget_helpers() -> None:
    """These start again on demand."""
    for module in ("multiprocessing", "joblib.externals.loky.backend"):
        tracker = getattr(sys.modules.get(module + ".resource_tracker"), "_resource_tracker", None)
        if tracker and tracker._fd is not None:
            os.close(tracker._fd)
            tracker._fd = tracker._pid = None
    server = getattr(sys.modules.get("multiprocessing.forkserver"), "_forkserver", None)
    if server and server._forkserver_pid is not None:
        os.close(server._forkserver_alive_fd)
        server.__init__()
    if process := sys.modules.get("multiprocessing.process"):
        process._children.clear()
    if loky := sys.modules.get("joblib.externals.loky.reusable_executor"):
        vars(loky)["_executor"] = None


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
    future.set_exception(_work_lost())
    return "its unfinished work"


def renew_pool(pool: Any) -> str | None:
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
        result._success, result._value = False, _work_lost()
        result._event.set()
    return "its unfinished work" if pending else None


def _work_lost() -> Exception:
    return RuntimeError("This work was under way when the session was restored; submit it again.")


def _end_thread(thread: Any) -> None:
    """If it is alive, it ends quietly as soon as it is back in Python."""
    if thread.is_alive() and (raise_in := libc.function("PyThreadState_SetAsyncExc")):
        raise_in(libc.Long(thread.ident), libc.Long(id(SystemExit)))


def _disown_popen(child: Any) -> str | None:
    if child.returncode is not None or not child._child_created:
        return None
    child.returncode = KILLED
    # A thread that is waiting for it would take a missing child for one that succeeded.
    child._handle_exitstatus = lambda *_, **__: None
    return _LOST_CHILD


def _disown_process(process: Any) -> str | None:
    if process._popen is None:
        return None
    process._parent_pid = os.getpid()
    if process._popen.returncode is not None:
        return None
    process._popen.returncode = KILLED
    return _LOST_CHILD


def _disown_async_process(transport: Any) -> str | None:
    """Where asyncio's watcher lives on, it reports the exit, and need not warn of it."""
    if transport.get_returncode() is not None:
        return None
    pid = transport.get_pid()
    sys.modules["asyncio.log"].logger.addFilter(lambda record: record.args != (pid,))
    return _LOST_CHILD


def _disown_executor(pool: Any) -> None:
    """Its manager would otherwise kill the workers, which may be another session's."""
    if manager := pool._executor_manager_thread:
        pool._processes.clear()
        _end_thread(manager)
        wakeup = manager.thread_wakeup
        try:
            wakeup.wakeup()
        except OSError:  # Its pipe is lost, and a finalizer would print the same error.
            wakeup.wakeup = lambda: None


def _disown_pool(pool: Any) -> None:
    if pool._state == "RUN" and hasattr(pool._outqueue, "_writer"):
        for thread in (pool._worker_handler, pool._task_handler, pool._result_handler):
            _end_thread(thread)
        pool._taskqueue.put(None)
        pool._outqueue._writer.close()


def _disown_loader(loader: Any) -> None:
    loader._iterator = None  # Persistent workers start again with the next pass.


def _retire_executor(pool: Any) -> str | None:
    pending = [item.future for item in pool._pending_work_items.values()]
    pool._pending_work_items.clear()
    if (queue := pool._call_queue) and queue._thread and queue._thread.is_alive():
        queue._buffer.clear()
        queue._finalize_close(queue._buffer, queue._notempty)
    return next(filter(None, [fail_future(future) for future in pending]), None)


def _renew_executor(pool: Any) -> str | None:
    loss = _retire_executor(pool)
    if not pool._shutdown_thread:
        per_child = getattr(pool, "_max_tasks_per_child", None)
        sys.modules["concurrent.futures.process"].ProcessPoolExecutor.__init__(
            pool,
            pool._max_workers,
            pool._mp_context,
            pool._initializer,
            pool._initargs,
            **({"max_tasks_per_child": per_child} if per_child else {}),
        )
    return loss


def _renew_process_pool(pool: Any) -> str | None:
    is_threads = isinstance(pool, sys.modules["multiprocessing.pool"].ThreadPool)
    return None if is_threads else renew_pool(pool)


# While other threads are held, so that none acts on what it finds.
DISOWNING: Repairs = {
    "asyncio.base_subprocess.BaseSubprocessTransport": _disown_async_process,
    "concurrent.futures.process.ProcessPoolExecutor": _disown_executor,
    "joblib.externals.loky.process_executor.ProcessPoolExecutor": _disown_executor,
    "multiprocessing.pool.Pool": _disown_pool,
    "multiprocessing.process.BaseProcess": _disown_process,
    "subprocess.Popen": _disown_popen,
    "torch.utils.data.DataLoader": _disown_loader,
}
# Once they run.
RENEWING: Repairs = {
    "concurrent.futures.process.ProcessPoolExecutor": _renew_executor,
    "joblib.externals.loky.process_executor.ProcessPoolExecutor": _retire_executor,
    "multiprocessing.pool.Pool": _renew_process_pool,
}
