"""The loop behind top-level `await`. It lasts, so that tasks outlive their cell."""

from __future__ import annotations

import contextvars
from asyncio import AbstractEventLoop, CancelledError, SelectorEventLoop, Task, all_tasks, events
from collections.abc import Coroutine
from contextlib import suppress
from typing import Any

from ..protocol.wire import Wire

_new_event_loop = events.new_event_loop
_set_event_loop = events.set_event_loop


class _Outcome:
    """The value or the exception with which a cell's coroutine ended."""

    done = False
    value: Any = None
    error: BaseException | None = None
    context: contextvars.Context | None = None


class EventLoop:
    """A session's asyncio loop, which runs awaiting cells and, between cells, their tasks."""

    def __init__(self) -> None:
        self._loop: AbstractEventLoop | None = None
        # Whether background tasks may have run since the last checkpoint.
        self.has_run = False

    def current(self) -> AbstractEventLoop:
        if self._loop is None or self._loop.is_closed() or self._loop.is_running():
            self._loop = _make_loop()
        return self._loop

    def run(self, cell: Coroutine[Any, Any, Any]) -> Any:
        loop = self.current()
        events._set_running_loop(None)
        with suppress(Exception):
            _set_event_loop(loop)
        outcome = _Outcome()
        task = Task(_record(cell, outcome), loop=loop)
        task.add_done_callback(lambda _: loop.stop())
        stopped_by = self._drive(loop, task)
        for variable, value in (outcome.context or {}).items():
            variable.set(value)
        error = outcome.error
        if not outcome.done:
            cell.close()
            error = CancelledError()
        if stopped_by and isinstance(error, CancelledError):
            # Shows where the cell was waiting, not where the loop was.
            raise stopped_by.with_traceback(error.__traceback__)
        if error is not None:
            raise error
        return outcome.value

    def _drive(self, loop: AbstractEventLoop, task: Task[None]) -> BaseException | None:
        stopped_by: BaseException | None = None
        while not task.done():  # The user's code may stop the loop early.
            try:
                loop.run_forever()
            except (KeyboardInterrupt, SystemExit) as error:
                stopped_by = error
                task.cancel()
            except BaseException:
                self._loop = None  # It is broken; the next cell gets a new one.
                raise
        return stopped_by

    def has_work(self) -> bool:
        """Whether a task, callback, connection or signal handler is waiting on the loop."""
        loop: Any = self._loop
        if loop is None or loop.is_closed():
            return False
        try:
            is_watching = len(loop._selector.get_map()) > 1 or loop._signal_handlers
            return bool(loop._ready or loop._scheduled or is_watching or all_tasks(loop))
        except AttributeError:  # Another kind of loop, such as uvloop's, does not tell.
            return True

    def task_names(self) -> list[str]:
        """Words for each unfinished task."""
        tasks = all_tasks(self._loop) if self._loop else ()
        return sorted(f"task {getattr(each.get_coro(), '__name__', '')}".strip() for each in tasks)

    def run_until_message(self, wire: Wire) -> None:
        """Let background tasks run while the kernel has nothing else to do."""
        loop = self._loop
        if loop is None or loop.is_closed() or loop.is_running() or not wire.carries_descriptors:
            return
        self.has_run |= self.has_work()
        try:
            loop.add_reader(wire.fd, loop.stop)
            try:
                while not wire.ready():
                    loop.run_forever()
            finally:
                loop.remove_reader(wire.fd)
        except Exception:
            self._loop = None


def _make_loop() -> AbstractEventLoop:
    """Make a loop of the kind that the user's policy chooses, unless that policy is broken."""
    try:
        return _new_event_loop()
    except Exception:
        return SelectorEventLoop()


async def _record(cell: Coroutine[Any, Any, Any], outcome: _Outcome) -> None:
    try:
        outcome.value = await cell
    except BaseException as error:
        outcome.error = error
    outcome.done = True
    outcome.context = contextvars.copy_context()
