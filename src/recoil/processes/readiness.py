"""Callbacks for when a descriptor can be read or written."""

import asyncio
import sys
from collections.abc import Callable

from recoil.base.tasks import TaskScope

# Windows cannot wait on an anonymous pipe, so there it is tried this often.
_POLL_SECONDS = 0.005

Stop = Callable[[], object]


def when_readable(fd: int, callback: Callable[[], object]) -> Stop:
    if sys.platform == "win32":
        return _poll(callback)
    loop = asyncio.get_running_loop()
    loop.add_reader(fd, callback)
    return lambda: loop.remove_reader(fd)


def when_writable(fd: int, callback: Callable[[], object]) -> Stop:
    if sys.platform == "win32":
        return _poll(callback)
    loop = asyncio.get_running_loop()
    loop.add_writer(fd, callback)
    return lambda: loop.remove_writer(fd)


def _poll(callback: Callable[[], object]) -> Stop:
    tasks = TaskScope()
    tasks.repeat(_POLL_SECONDS, callback)
    return tasks.cancel
