"""Scopes that own background tasks, so that no task is lost, fails unseen or outlives its owner.

Unlike `asyncio.TaskGroup`, a scope is not tied to one block of one task, and a failed task does not
cancel the others: a fault in one call must not end a server.
"""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any, Self, TypeVar

_Value = TypeVar("_Value")
_OnEnd = Callable[[asyncio.Task[Any]], object]
_logger = logging.getLogger("recoil")


class TaskScope:
    """The unfinished tasks of one owner. It is true while there are any.

    The owner ends it with `wait` or `close`. Leaving `async with` closes it.
    """

    def __init__(self) -> None:
        # With each task, what to call at its end. A done callback for each would cost more.
        self._tasks: dict[asyncio.Task[Any], tuple[_OnEnd, ...]] = {}

    def __bool__(self) -> bool:
        return bool(self._tasks)

    def start(self, work: Coroutine[Any, Any, _Value], *on_end: _OnEnd) -> asyncio.Task[_Value]:
        """Run `work` in the background. If it fails, the exception is logged."""
        return self.start_for_result(work, _log_failure, *on_end)

    def start_for_result(
        self, work: Coroutine[Any, Any, _Value], *on_end: _OnEnd
    ) -> asyncio.Task[_Value]:
        """Run `work` in the background. The caller reads its result or its exception.

        Each of `on_end` is called with the ended task, even if that was cancelled before it began.
        """
        task = asyncio.create_task(work)
        self._tasks[task] = on_end
        task.add_done_callback(self._remove)
        return task

    async def finish(self, work: Coroutine[Any, Any, _Value]) -> _Value:
        """Await `work`. If the caller is cancelled, `work` still runs to its end in this scope."""
        return await asyncio.shield(self.start_for_result(work))

    def repeat(self, seconds: float, check: Callable[[], object]) -> None:
        """Call or await `check` now, and again `seconds` after each end. Failures are logged."""
        self.start(_repeat(seconds, check))

    def cancel(self) -> None:
        for task in self._tasks:
            task.cancel()

    async def wait(self, timeout: float | None = None) -> None:
        """Wait for the tasks that are running now to end, for `timeout` seconds at most."""
        if others := self._tasks.keys() - {asyncio.current_task()}:
            await asyncio.wait(others, timeout=timeout)

    async def close(self, timeout: float | None = None) -> None:
        """Cancel the tasks, and wait for them to end."""
        self.cancel()
        await self.wait(timeout)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    def _remove(self, task: asyncio.Task[Any]) -> None:
        for call in self._tasks.pop(task):
            call(task)


async def wait_for_any(*futures: asyncio.Future[Any]) -> None:
    """Wait until one of `futures` is done. None of them is cancelled."""
    await asyncio.wait(futures, return_when=asyncio.FIRST_COMPLETED)


async def _repeat(seconds: float, check: Callable[[], object]) -> None:
    while True:
        try:
            if isinstance(pending := check(), Awaitable):
                await pending
        except Exception:
            _logger.exception("A periodic check failed")
        await asyncio.sleep(seconds)


def _log_failure(task: asyncio.Task[Any]) -> None:
    if not task.cancelled() and (error := task.exception()):
        _logger.error("A background task failed", exc_info=error)
