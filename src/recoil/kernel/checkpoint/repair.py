"""Putting a woken kernel right: it has no threads, no children and no connections."""

from __future__ import annotations

import _io
import _socket
import _thread
import os
import sys

from ..hooks.imports import standard_library
from . import objects

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from .freezing import RestoreState

_KILLED = -9
_POOL_THREADS = ("concurrent.futures.", "joblib.", "multiprocessing.", "tqdm.")


def run(restore_state: RestoreState, namespace: dict[str, Any]) -> list[str]:
    """Repair what can be repaired, and name the rest."""
    released = restore_state.released
    lost = [f"thread {t.name!r}" for t in restore_state.threads if not _belongs_to_a_pool(t)]
    if not (restore_state.threads or released.broken or _may_have_children()):
        return lost
    with standard_library:
        _forget_helper_processes()
        casualties = _apply_repairs(had_threads=bool(restore_state.threads))
        broken = released.still_broken()
        casualties.update({id(thread): "its thread" for thread in restore_state.threads})
        for value in namespace.values() if lost else ():
            if type(value) is _thread.LockType and value.locked():
                casualties[id(value)] = "locked, perhaps by a lost thread"
        named = _name_holders(namespace, casualties, broken)
    # The pipes of a process pool that was started again are no loss.
    had_pool = (
        any(map(_belongs_to_a_pool, restore_state.threads)) and "multiprocessing" in sys.modules
    )
    return named + lost + sorted(set(broken.values()) - ({"a pipe"} if had_pool else set()))


def _may_have_children() -> bool:
    return "subprocess" in sys.modules or "multiprocessing" in sys.modules


def _belongs_to_a_pool(thread: Any) -> bool:
    owners = (type(thread).__module__, getattr(getattr(thread, "_target", None), "__module__", ""))
    return any(str(owner).startswith(_POOL_THREADS) for owner in owners)


def _forget_helper_processes() -> None:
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


def _apply_repairs(*, had_threads: bool) -> dict[int, str]:
    """Returns what each object that cannot be repaired has lost, by the object's id."""
    repairs: list[tuple[str, Callable[[Any], str | None]]] = [
        ("asyncio.selector_events.BaseSelectorEventLoop", _renew_loop),
        ("asyncio.base_subprocess.BaseSubprocessTransport", _end_async_process),
        ("concurrent.futures.thread.ThreadPoolExecutor", _renew_thread_pool),
        ("concurrent.futures.process.ProcessPoolExecutor", _renew_process_pool),
        ("multiprocessing.pool.Pool", _renew_multiprocessing_pool),
        ("multiprocessing.process.BaseProcess", _end_multiprocessing_child),
        ("subprocess.Popen", _end_child),
    ]
    if had_threads:
        repairs.append(("concurrent.futures._base.Future", _fail_future))
    casualties = {}
    instances = objects.by_class(kind for kind, _ in repairs)
    for kind, repair in repairs:
        for each in instances[kind]:
            try:
                loss = repair(each)
            except Exception as error:
                loss = f"its workers ({type(error).__name__} on restarting them)"
            if loss:
                casualties[id(each)] = loss
    return casualties


def _renew_loop(loop: Any) -> str | None:
    if loop.is_closed():
        return None
    stale = (loop._selector, loop._ssock, loop._csock)
    loop._selector = type(loop._selector)()
    if loop._signal_handlers:
        sys.modules["signal"].set_wakeup_fd(-1)
    loop._make_self_pipe()
    if loop._signal_handlers:
        sys.modules["signal"].set_wakeup_fd(loop._csock.fileno())
    for each in stale:
        each.close()
    if loop.is_running():  # Closed, it refuses work at once; open, it would never do it.
        loop._thread_id = None
        loop.close()
        return "its thread"
    for transport in list(loop._transports.values()):
        transport.abort()
    return None


def _end_async_process(transport: Any) -> str | None:
    if transport.get_returncode() is not None:
        return None
    transport._process_exited(_KILLED)
    for pipe in transport._pipes.values():
        pipe.pipe.close()
    return "its child process"


def _renew_thread_pool(pool: Any) -> None:
    pool._threads = set()
    pool._work_queue = type(pool._work_queue)()
    pool._idle_semaphore = type(pool._idle_semaphore)(0)


def _renew_process_pool(pool: Any) -> None:
    if pool._shutdown_thread:
        return
    per_child = getattr(pool, "_max_tasks_per_child", None)
    sys.modules["concurrent.futures.process"].ProcessPoolExecutor.__init__(
        pool,
        pool._max_workers,
        pool._mp_context,
        pool._initializer,
        pool._initargs,
        **({"max_tasks_per_child": per_child} if per_child else {}),
    )


def _renew_multiprocessing_pool(pool: Any) -> str | None:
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


def _end_multiprocessing_child(process: Any) -> str | None:
    if process._popen is None:
        return None
    process._parent_pid = os.getpid()
    if process._popen.returncode is not None:
        return None
    process._popen.returncode = _KILLED
    return "its child process"


def _end_child(child: Any) -> str | None:
    if child.returncode is not None or not child._child_created:
        return None
    child.returncode = _KILLED
    return "its child process"


def _work_lost() -> Exception:
    return RuntimeError("This work was under way when the session was restored; submit it again.")


def _fail_future(future: Any) -> str | None:
    if future.done():
        return None
    future.set_exception(_work_lost())
    return "its unfinished work"


def _name_holders(
    namespace: dict[str, Any], casualties: dict[int, str], broken: dict[int, str]
) -> list[str]:
    """Name the variables that hold something lost. Takes what it names out of `broken`."""
    if not casualties and not broken:
        return []
    named = []
    unnamed = dict(broken)
    for name, value in list(namespace.items()):
        losses = []
        for each in () if name.startswith("__") else objects.within(value):
            if id(each) in casualties:
                losses.append(casualties[id(each)])
            elif issubclass(type(each), (_io.FileIO, _socket.socket)):
                fd = objects.descriptor_of(each)
                if fd in unnamed:
                    losses.append(unnamed[fd])
                    broken.pop(fd, None)
        if losses:
            named.append(f"`{name}` ({losses[0]})")
    return named
