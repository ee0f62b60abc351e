"""What sessions and jobs share: cells that can be polled, interrupted and paged through."""

import asyncio
import time
from collections.abc import Coroutine
from dataclasses import replace
from typing import Any, TypeVar

from recoil.errors import ErrorCode, RecoilError
from recoil.model.results import Progress, Result, SessionInfo, Status, call_text
from recoil.output.log import MEMORY_CHARS, OutputLog
from recoil.sessions.cell import Cell
from recoil.sessions.history import Entry, Journal
from recoil.sessions.services import Services

# The full output of a session's latest long cells is kept, up to these limits.
MAX_LONG_OUTPUTS = 16
MAX_LONG_OUTPUT_BYTES = 256 << 20
_MAX_UNREPORTED_CELLS = 128
_NOTICE_ROOM = 300
# Enough for an interrupt to be ignored, and for the state to be restored after the kill.
_STOP_SECONDS = 25

_Value = TypeVar("_Value")


class CellHost:
    def __init__(self, services: Services, name: str, journal: Journal | None = None) -> None:
        self.name = name
        self.closed = False
        self.last_used = time.monotonic()
        self._services = services
        self._journal = journal or Journal(services.spill_folder)
        self._journal.users += 1
        self._last_number = 0
        # Unfinished cells in order of turn, finished ones that nobody has seen, and all finished.
        self._active: dict[int, Cell] = {}
        self._unreported: dict[int, Cell] = {}
        self._positions: dict[int, int | None] = {}
        self._long_outputs: dict[int, OutputLog] = {}
        self._tasks: set[asyncio.Task[Any]] = set()

    @property
    def busy(self) -> bool:
        return bool(self._tasks)

    async def info(self) -> SessionInfo:
        raise NotImplementedError

    async def poll(
        self,
        cell: int | None = None,
        *,
        wait: float | None = None,
        timeout: float | None = None,
        stdin: str | None = None,
        on_progress: Progress | None = None,
    ) -> Result:
        """Wait again for `cell`, or else the current one, and return what is new."""
        self._touch()
        number = cell if cell is not None else self._current_number()
        found = self._active.get(number) or self._unreported.get(number)
        if stdin is not None:
            self._supply(found, stdin)
        if found is None:
            return self._report_again(number, asked_for=cell is not None)
        if timeout is not None:
            found.set_timeout(timeout)
        return await self._await_report(found, wait, on_progress)

    async def interrupt(self, cell: int | None = None) -> Result:
        """Stop `cell`, or else the running cell and the queue."""
        self._touch()
        if cell is not None and cell not in self._active:
            self._entry(cell)
        targets = [each for each in self._active.values() if cell in (None, each.number)]
        if not targets:
            idle = "Nothing is running." if cell is None else f"Cell {cell} has already finished."
            return self._say(idle)
        for target in reversed(targets):
            target.stop(Status.INTERRUPTED)
        for target in targets:
            await target.wait(_STOP_SECONDS)
        dropped = ", ".join(str(target.number) for target in targets[1:])
        extra = (f"Taken out of the queue: cell {dropped}.",) if dropped else ()
        result = targets[0].report(self._limit, extra, peek=True)
        # The interrupt itself worked, even if the cell had just failed.
        return replace(result, status=Status.INTERRUPTED, code=None) if result.code else result

    async def output(self, cell: int | None = None, offset: int = 0) -> Result:
        """A page of the full output of `cell`, or else of the current one."""
        self._touch()
        number = cell if cell is not None else self._current_number()
        log = self._log_of(number)
        if offset > log.length:
            raise RecoilError(
                ErrorCode.INVALID_ARGUMENT,
                f"Cell {number} has {log.length:,} characters of output.",
                "Pass an offset up to that.",
            )
        notices = []
        if offset in log.dropped:
            notices.append(
                f"Characters {log.dropped.start:,} to {log.dropped.stop:,} were not kept: the "
                "output passed its disk limit. Write output of that size to a file."
            )
            offset = log.dropped.stop
        end = min(offset + self._limit - _NOTICE_ROOM * (1 + len(notices)), log.length)
        end = min(end, log.dropped.start) if log.dropped and offset < log.dropped.start else end
        page = log.read(offset, end)
        if end < log.length and (line_end := page.rfind("\n", len(page) // 2) + 1):
            page, end = page[:line_end], offset + line_end
        if end < log.length:
            call = call_text("session", action="output", session=self.name, cell=number, offset=end)
            notices.append(f"{log.length - end:,} more characters. Go on with {call}.")
        return Result(Status.OK, page, tuple(notices), (), self.name, number)

    async def close(self) -> None:
        if self.closed:
            return
        self.closed = True
        await self._shut_down()
        for log in self._long_outputs.values():
            log.close()
        self._journal.release()

    async def _shut_down(self) -> None:
        raise NotImplementedError

    @property
    def _limit(self) -> int:
        return self._services.settings.max_output_chars

    def _touch(self) -> None:
        self.last_used = time.monotonic()
        if self.closed:
            raise RecoilError(
                ErrorCode.SESSION_ERROR, f"Session {self.name!r} is closed.", "Create another."
            )

    def _say(self, *notices: str) -> Result:
        return Result(notices=tuple(map(self._services.masker.mask, notices)), session=self.name)

    def _spawn(self, work: Coroutine[Any, Any, _Value]) -> asyncio.Task[_Value]:
        """Run `work` apart from its caller, whose cancellation must not leave it half done."""
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._forget)
        return task

    def _forget(self, task: asyncio.Task[Any]) -> None:
        self._tasks.discard(task)
        self.last_used = time.monotonic()

    def _new_cell(self, code: str, timeout: float) -> Cell:
        self._last_number += 1
        cell = Cell(self.name, self._last_number, code, timeout, self._services.new_transcript())
        self._active[cell.number] = cell
        return cell

    def _drive(self, cell: Cell, work: Coroutine[Any, Any, None]) -> None:
        """Have `work` finish `cell`. Until `work` says otherwise, stopping the cell cancels it."""
        task = self._spawn(work)
        cell.on_stop = task.cancel
        task.add_done_callback(lambda _: self._settle(cell, task))

    def _settle(self, cell: Cell, task: asyncio.Task[None]) -> None:
        error = None if task.cancelled() else task.exception()
        if error is not None and not cell.finished:
            cell.fail(RecoilError.wrapping(error))
        elif not cell.finished:
            if not cell.started:
                cell.transcript.notice(f"Cell {cell.number} was stopped before it started.")
            cell.finish(cell.stop_reason or Status.INTERRUPTED)
        self._file_away(cell)

    def _file_away(self, cell: Cell) -> None:
        if self._active.pop(cell.number, None) is None:
            return
        self._positions[cell.number] = self._journal.add(cell)
        if not cell.reported:
            self._unreported[cell.number] = cell
            if len(self._unreported) > _MAX_UNREPORTED_CELLS:
                del self._unreported[next(iter(self._unreported))]
        if cell.transcript.log.length > MEMORY_CHARS:
            self._keep_long_output(cell)

    def _keep_long_output(self, cell: Cell) -> None:
        logs = self._long_outputs
        logs[cell.number] = cell.transcript.log
        while (
            len(logs) > MAX_LONG_OUTPUTS
            or sum(log.spilled_bytes for log in logs.values()) > MAX_LONG_OUTPUT_BYTES
        ):
            logs.pop(next(iter(logs))).close()

    async def first_report(
        self, cell: Cell, wait: float | None, on_progress: Progress | None
    ) -> Result:
        """Wait for a cell that was just sent. Cancelling interrupts it."""
        try:
            return await self._await_report(cell, wait, on_progress)
        except asyncio.CancelledError:
            cell.stop(Status.INTERRUPTED)
            raise

    async def _await_report(
        self, cell: Cell, wait: float | None, on_progress: Progress | None
    ) -> Result:
        await cell.wait(wait, on_progress)
        self.last_used = time.monotonic()
        if cell.finished:
            self._unreported.pop(cell.number, None)
        return cell.report(self._limit, self._blocked_by(cell))

    def _blocked_by(self, cell: Cell) -> tuple[str, ...]:
        first = next(iter(self._active.values()), cell)
        if cell.finished or first is cell:
            return ()
        doing = "waits for input" if first.status is Status.INPUT else "is running"
        return (f"Ahead of it, cell {first.number} {doing}.",)

    def _current_number(self) -> int:
        return next(iter(self._active), self._last_number)

    def _supply(self, cell: Cell | None, text: str) -> None:
        if cell is None or cell.finished:
            raise RecoilError(
                ErrorCode.INVALID_ARGUMENT,
                "No cell is waiting for input.",
                "Send stdin together with the code that reads it.",
            )
        cell.supply(text)

    def _report_again(self, number: int, *, asked_for: bool) -> Result:
        """For a cell whose end has been reported already."""
        if not number and not asked_for:
            return self._say("Nothing has run in this session. Send code.")
        status = Status(self._entry(number).status)
        call = call_text("session", action="output", session=self.name, cell=number)
        notice = f"Cell {number} has finished ({status}), with no new output. {call} has all of it."
        code = ErrorCode.EXECUTION_ERROR if status.is_failure else None
        return Result(status, "", (notice,), (), self.name, number, code)

    def _entry(self, number: int) -> Entry:
        if number not in self._positions:
            known = f"cells 1 to {self._last_number}" if self._last_number else "no cells yet"
            raise RecoilError(
                ErrorCode.INVALID_ARGUMENT,
                f"Session {self.name!r} has no finished cell {number}.",
                f"It has {known}.",
            )
        return self._journal.read(self._positions[number])

    def _log_of(self, number: int) -> OutputLog:
        if cell := self._active.get(number):
            cell.transcript.flush()
            return cell.transcript.log
        if number in self._long_outputs:
            return self._long_outputs[number]
        entry, log = self._entry(number), OutputLog(self._services.spill_folder)
        log.append(entry.output + entry.result)
        return log
