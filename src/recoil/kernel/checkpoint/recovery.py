"""Repairing a woken kernel, which has no children, no connections, and perhaps no threads."""

from __future__ import annotations

import _io
import _socket
import _thread
import sys
from typing import Any

from ..hooks.imports import standard_library
from ..libraries import known
from . import children, objects, threads
from .restore_state import RestoreState

_SHARED_MEMORY = (b"/dev/zero", b"/dev/shm/", b"/SYSV")


def run(state: RestoreState, namespace: dict[str, Any]) -> list[Any]:
    """Repair what can be repaired, let the threads go on, and name what is lost.

    A variable comes as its name and what it lost, and anything else as words.
    """
    lost_threads = [] if state.keeps_threads else state.threads
    lost = [
        f"thread {thread.name!r}" for thread in lost_threads if not threads.is_of_a_pool(thread)
    ]
    if not (lost_threads or state.released.broken or _may_have_children(state)):
        state.resume_threads()
        return lost
    # Asked first, since a thread that the repair ends forgets what it was running.
    had_pool = any(map(threads.is_of_a_pool, state.threads)) and "multiprocessing" in sys.modules
    with standard_library:
        casualties, broken = _repair(state)
    casualties |= {id(thread): "its thread" for thread in lost_threads}
    for value in namespace.values() if lost else ():
        if type(value) is _thread.LockType and value.locked():
            casualties[id(value)] = "locked, perhaps by a lost thread"
    named = _name_holders(namespace, casualties, broken)
    # The pipes of a process pool that was started again are no loss.
    return named + lost + sorted(set(broken.values()) - ({"a pipe"} if had_pool else set()))


def shares_memory() -> bool:
    """Whether shared memory is mapped, which no checkpoint copies.

    Semaphores do not count, since every process pool has some.
    """
    try:
        with open("/proc/self/maps", "rb") as listing:
            paths = [line.split(None, 5)[-1] for line in listing if b" rw-s " in line]
    except OSError:
        return False
    return any(p.startswith(_SHARED_MEMORY) and not p.startswith(b"/dev/shm/sem.") for p in paths)


def _repair(state: RestoreState) -> tuple[dict[int, str], dict[int, str]]:
    """Repair pools, loops and processes. Returns the losses by object's id, and by descriptor."""
    disown, replace_threads, renew = map(known.by_class, ("DISOWN", "REPLACE_THREADS", "RENEW"))
    instances = objects.of_python_classes({*disown, *replace_threads, *renew, *_FUTURES})
    for forget in known.hooks("forget_helpers").values():
        forget()
    casualties = _apply(instances, disown)
    if state.keeps_threads:
        children.quieten(state.threads)
    else:
        casualties |= _apply(instances, replace_threads)
    broken = {fd: what for fd, what in state.released.still_broken().items() if what}
    state.resume_threads()
    casualties |= _apply(instances, renew)
    if state.threads and not state.keeps_threads:
        casualties |= _apply(instances, _FUTURES)
    return casualties, broken


def _may_have_children(state: RestoreState) -> bool:
    if state.keeps_threads:  # Even a process that has ended remembers its parent's id.
        return state.had_children or "multiprocessing.popen_fork" in sys.modules
    return "subprocess" in sys.modules or "multiprocessing" in sys.modules


def _apply(instances: objects.Instances, repairs: children.Repairs) -> dict[int, str]:
    """Returns what each object that cannot be repaired has lost, by the object's id."""
    casualties = {}
    for kind, repair in repairs.items():
        for each in instances[kind]:
            try:
                loss = repair(each)
            except Exception as error:
                loss = f"its workers ({type(error).__name__} on restarting them)"
            if loss:
                casualties[id(each)] = loss
    return casualties


_FUTURES: children.Repairs = {"concurrent.futures._base.Future": children.fail_future}


def _name_holders(
    namespace: dict[str, Any], casualties: dict[int, str], broken: dict[int, str]
) -> list[Any]:
    """The variables that hold something lost. Takes what it names out of `broken`."""
    descriptors = dict(broken)

    def loss_of(each: Any) -> str | None:
        if id(each) not in casualties and issubclass(type(each), (_io.FileIO, _socket.socket)):
            broken.pop(fd := objects.descriptor_of(each), None)
            return descriptors.get(fd)
        return casualties.get(id(each))

    return list(objects.holders(namespace, loss_of).items()) if casualties or broken else []
