"""The cells of one session or job: sending, polling, interrupting and paging through them."""

import asyncio
import time
from collections import deque
from collections.abc import Callable, Coroutine
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

from recoil.base.bounded import BoundedDict
from recoil.base.requesters import requester_has_left
from recoil.base.tasks import TaskScope
from recoil.errors import ErrorCode, RecoilError
from recoil.event_log.log import EventLog
from recoil.model.command_result import CommandResult, Excerpt
from recoil.model.commands import Interrupt, Poll, ReadOutput, Run
from recoil.model.events import CellQueued
from recoil.model.notices import Notice
from recoil.model.notices import cells as cell_notices
from recoil.model.notices import output as output_notices
from recoil.model.results import Progress, Status
from recoil.output.log import OutputLog
from recoil.output.transcript import masked_notice
from recoil.render.replies import page_chars
from recoil.sessions.cells.archive import Archive
from recoil.sessions.cells.cell import Cell, Phase
from recoil.sessions.services import Services

_MAX_UNREPORTED_CELLS = 128
_MAX_CANCELLED_NOTICES = 5
# Enough for an interrupt to be ignored, and for the state to be restored after the kill.
_STOP_SECONDS = 25

_Value = TypeVar("_Value")
QueueCommand = Poll | Interrupt | ReadOutput


class CellQueue:
    """The unfinished cells of one session or job, and the commands that poll or stop them.

    A job's queue has one cell. All jobs share one event log, where that cell has the number
    `job_number`.
    """

    def __init__(
        self, services: Services, name: str, log: EventLog, job_number: int | None = None
    ) -> None:
        self.archive = Archive(name)
        self.last_used = time.monotonic()
        # The unfinished cells, in order of turn.
        self.active: dict[int, Cell] = {}
        self.tasks = TaskScope()
        self._services = services
        self._name = name
        self._log = log
        self._job_number = job_number
        # Finished cells whose end the agent has not seen.
        self._unreported = BoundedDict[int, Cell](_MAX_UNREPORTED_CELLS)
        # The number of the last cell that the agent sent.
        self._agents_last = 0
        # Notices of cells that a cancelled call interrupted, for the agent's next report.
        self._cancelled: deque[Notice] = deque(maxlen=_MAX_CANCELLED_NOTICES)
        self._masked: set[int] = set()

    @property
    def current(self) -> Cell | None:
        return next(iter(self.active.values()), None)

    @property
    def idle_since(self) -> float:
        current = self.current
        if current and current.phase is Phase.AT_PROMPT:
            return max(self.last_used, current.prompted_at)
        return time.monotonic() if self.tasks else self.last_used

    @property
    def limit(self) -> int:
        return self._services.settings.max_output_chars

    def add(self, command: Run, *, reruns: int | None = None) -> Cell:
        services, job = self._services, self._job_number
        number = self.archive.last_number = self.archive.last_number + 1
        cell = Cell(self._name, number, command, self._log, job or number, services.admission)
        code = services.masker.mask(command.code)
        if code != command.code:
            self._masked.add(number)
        if reruns:
            self.archive.reruns[number] = reruns
        cell.emit(CellQueued(cell.key, code, self._name if job else None, reruns))
        cell.write_to(services.new_transcript())
        self.active[number] = cell
        if command.actor == "agent":
            self._agents_last = number
        return cell

    def drive(self, cell: Cell, work: Callable[[Cell], Coroutine[Any, Any, None]]) -> Cell:
        """Start `work`, which finishes `cell`. A stop cancels it, unless it sets `on_stop`."""
        task = self.tasks.start_for_result(work(cell), partial(self._after_work, cell))
        cell.on_stop = task.cancel
        return cell

    def spawn(self, work: Coroutine[Any, Any, _Value]) -> asyncio.Task[_Value]:
        """Run `work` apart from its caller, whose cancellation must not leave it half done."""
        return self.tasks.start_for_result(work, self._note_use)

    def retire(self, cell: Cell, *, reported: bool = False) -> None:
        """Move a finished cell to the archive."""
        if self.active.pop(cell.number, None) is None:
            return
        self.archive.add(cell, self._log, masked=cell.number in self._masked)
        self._masked.discard(cell.number)
        if not reported:
            self._unreported[cell.number] = cell

    def say(self, *notices: Notice) -> CommandResult:
        """A result that has only these notices, with secrets masked."""
        masked = tuple(masked_notice(each, self._services.masker) for each in notices)
        return CommandResult(notices=masked, session=self._name)

    async def first_report(self, cell: Cell, on_progress: Progress | None) -> CommandResult:
        """Wait for a cell that was just sent. Cancelling interrupts it."""
        try:
            return await self._await_report(cell, cell.command, on_progress)
        except asyncio.CancelledError:
            self.stop_for_cancelled_call(cell)
            raise

    def stop_for_cancelled_call(self, cell: Cell) -> None:
        """Interrupt `cell`, unless its call was only cancelled because the connection has gone."""
        if not (requester_has_left() or cell.finished):
            self._cancelled.append(cell_notices.call_cancelled(cell=cell.number))
            cell.stop(Status.INTERRUPTED)

    def count_as_reported(self, cell: Cell) -> None:
        """Archive a finished cell, and keep a later poll from reporting the cell."""
        self.retire(cell)
        self._unreported.pop(cell.number, None)

    async def carry_out(self, command: QueueCommand, on_progress: Progress | None) -> CommandResult:
        self.last_used = time.monotonic()
        if isinstance(command, Poll):
            return await self._poll(command, on_progress)
        if isinstance(command, Interrupt):
            return await self._interrupt(command)
        return self._read_output(command)

    async def _poll(self, command: Poll, on_progress: Progress | None) -> CommandResult:
        number = self._number(command.cell)
        cell = self.active.get(number) or self._unreported.get(number)
        if command.stdin is not None:
            # Only an agent may answer a cell's prompt before it is shown.
            is_ahead = not self._job_number and command.actor == "agent"
            if cell is None or cell.finished or not (is_ahead or cell.status == Status.INPUT):
                raise RecoilError(
                    ErrorCode.INVALID_ARGUMENT,
                    "No cell is waiting for input.",
                    "Send stdin together with the code that reads it.",
                )
            await cell.supply(command.stdin, command.actor)
        if cell is None:
            return self._report_again(number, asked_for=command.cell is not None)
        if command.timeout is not None:
            cell.set_timeout(command.timeout)
        return await self._await_report(cell, command, on_progress)

    async def _interrupt(self, command: Interrupt) -> CommandResult:
        if command.cell is not None and command.cell not in self.active:
            self.archive.status(command.cell)
        targets = [each for each in self.active.values() if command.cell in (None, each.number)]
        if not targets:
            return self.say(cell_notices.nothing_running(cell=command.cell))
        for target in reversed(targets):
            target.stop(Status.INTERRUPTED)
        for target in targets:
            await target.wait(_STOP_SECONDS)
        dropped = [target.number for target in targets[1:]]
        extra = [cell_notices.dequeued(cells=dropped)] if dropped else []
        report = targets[0].report(command.actor, self.limit, *extra, peek=True)
        # The interrupt itself worked, even if the cell had just failed.
        return replace(report, status=Status.INTERRUPTED, code=None) if report.code else report

    def _read_output(self, command: ReadOutput) -> CommandResult:
        number, offset = self._number(command.cell), command.offset
        log, notices = self._output_of(number), []
        if offset > log.length:
            raise RecoilError(
                ErrorCode.INVALID_ARGUMENT,
                f"Cell {number} has {log.length:,} characters of output.",
                "Pass an offset up to that.",
            )
        if offset in log.dropped:
            notices.append(
                output_notices.output_dropped(start=log.dropped.start, end=log.dropped.stop)
            )
            offset = log.dropped.stop
        page = log.excerpt(offset, page_chars(self.limit, 1 + len(notices))).head
        if offset + len(page) < log.length:
            page = page[: page.rfind("\n", len(page) // 2) + 1 or None]
            end = offset + len(page)
            notices.append(
                output_notices.more_output(
                    session=self._name, cell=number, offset=end, count=log.length - end
                )
            )
        output = (Excerpt(offset, offset + len(page), page, cell=number),)
        return CommandResult(Status.OK, tuple(notices), self._name, number, output, paged=True)

    @property
    def has_unreported(self) -> bool:
        return bool(self.active) or self._number(None) in self._unreported

    async def _await_report(
        self, cell: Cell, command: Run | Poll, on_progress: Progress | None
    ) -> CommandResult:
        await cell.wait(command.wait, on_progress)
        self.last_used = time.monotonic()
        first, behind = self.current, []
        if cell.finished and command.actor == "agent":
            self.count_as_reported(cell)
        elif not cell.finished and first and first is not cell:
            at_prompt = first.phase is Phase.AT_PROMPT
            behind.append(cell_notices.behind(cell=first.number, at_prompt=at_prompt))
        report = cell.report(command.actor, cell.command.output_chars or self.limit, *behind)
        if self._cancelled and command.actor == "agent":
            report = replace(report, notices=(*self._cancelled, *report.notices))
            self._cancelled.clear()
        return report

    def _number(self, given: int | None) -> int:
        """The cell that a command means. By default that is the agent's own, not the user's."""
        if given is not None:
            return given
        own = (number for number, cell in self.active.items() if cell.command.actor == "agent")
        if self._agents_last in self._unreported:
            return next(own, self._agents_last)
        return next(own, next(iter(self.active), self.archive.last_number))

    def _note_use(self, _: asyncio.Task[Any]) -> None:
        self.last_used = time.monotonic()

    def _after_work(self, cell: Cell, task: asyncio.Task[None]) -> None:
        self._note_use(task)
        error = None if task.cancelled() else task.exception()
        if error is not None and not cell.finished:
            cell.fail(RecoilError.wrapping(error))
        elif not cell.finished:
            if not cell.started:
                cell.transcript.notice(cell_notices.never_started(cell=cell.number))
            cell.finish(cell.stop_reason or Status.INTERRUPTED)
        self.retire(cell)

    def _report_again(self, number: int, *, asked_for: bool) -> CommandResult:
        if not number and not asked_for:
            return self.say(cell_notices.nothing_ran())
        status = self.archive.status(number)
        said = output_notices.already_reported(session=self._name, cell=number, status=status.value)
        code = ErrorCode.EXECUTION_ERROR if status.is_failure else None
        return CommandResult(status, (said,), self._name, number, code=code)

    def _output_of(self, number: int) -> OutputLog:
        if cell := self.active.get(number):
            cell.transcript.flush()
            return cell.transcript.log
        if number in self.archive.long_outputs:
            return self.archive.long_outputs[number]
        entry, log = self.archive.entry(number), OutputLog(self._services.spill_folder)
        log.append(entry.output + entry.result)
        return log
