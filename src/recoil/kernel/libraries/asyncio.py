"""`asyncio`: event loops and child processes, in a kernel that was woken from a checkpoint."""

from __future__ import annotations

import sys
from typing import Any

from ..checkpoint.children import KILLED, LOST_CHILD


def _disown_async_process(transport: Any) -> str | None:
    """Where asyncio's watcher lives on, it reports the exit, and need not warn of it."""
    if transport.get_returncode() is not None:
        return None
    pid = transport.get_pid()
    sys.modules["asyncio.log"].logger.addFilter(lambda record: record.args != (pid,))
    return LOST_CHILD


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


def _end_async_process(transport: Any) -> None:
    if transport.get_returncode() is None:
        transport._process_exited(KILLED)
        for pipe in transport._pipes.values():
            pipe.pipe.close()


_TRANSPORT = "asyncio.base_subprocess.BaseSubprocessTransport"
DISOWN = {_TRANSPORT: _disown_async_process}
REPLACE_THREADS = {
    "asyncio.selector_events.BaseSelectorEventLoop": _renew_loop,
    _TRANSPORT: _end_async_process,
}
