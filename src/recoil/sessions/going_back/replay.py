"""Running cells again, one after another, for `replace` and for `restart` with `replay`."""

import asyncio
import math
import time
from collections import deque
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import replace

from recoil.errors import RecoilError
from recoil.model import commands
from recoil.model.command_result import CommandResult
from recoil.model.notices import Notice, failure
from recoil.model.notices import replay as notices
from recoil.model.results import Progress, Status
from recoil.sessions.cells.cell import Cell
from recoil.sessions.context import SessionContext
from recoil.sessions.going_back.replay_reply import ReplayReply
from recoil.sessions.going_back.reruns import EnvUpdate, ReplayPlan, Rerun, StoppedReplay


class Replay:
    """A run of several cells that keeps the session's turn from its first move to its last cell.

    A caller waits for a replay as for one cell, and polls it in the same way.
    """

    def __init__(
        self, session: SessionContext, command: commands.Replace | commands.Restart
    ) -> None:
        self.outcome = CommandResult()
        self._session, self._actor = session, command.actor
        self._plan = ReplayPlan([])
        self._reply = ReplayReply(session, command)
        self._current: Cell | None = None
        # Whether the reply shows the current cell's output only if that has changed.
        self._is_current_compared = False
        self._is_finished = False
        self._advanced = asyncio.Event()

    def includes(self, cell: int | None) -> bool:
        """Whether a poll of `cell` asks for this replay. One that names no cell does."""
        running = self._current.number if self._current else None
        return cell in (None, running, *(new for _, new in self._reply.ran))

    async def start(
        self,
        prepare: Callable[[], Awaitable[ReplayPlan]],
        wait: float | None,
        on_progress: Progress | None,
    ) -> CommandResult:
        """Call `prepare` between cells, run its plan, and report within `wait` seconds of that."""
        session = self._session
        session.adding_cells += 1
        work = session.queue.spawn(session.between_cells(lambda: self._run(prepare)))
        work.add_done_callback(self._end)
        try:
            await self._advanced.wait()
            if self._is_finished:
                work.result()  # A refusal is the caller's to see.
            return await self._report(wait, on_progress)
        except asyncio.CancelledError:
            if self._current:
                session.queue.stop_for_cancelled_call(self._current)
            raise

    async def poll(self, command: commands.Poll, on_progress: Progress | None) -> CommandResult:
        if self._current and not self._current.finished:
            if command.stdin is not None:
                await self._current.supply(command.stdin, command.actor)
            if command.timeout is not None:
                self._current.set_timeout(command.timeout)
        return await self._report(command.wait, on_progress)

    async def _report(self, wait: float | None, on_progress: Progress | None) -> CommandResult:
        """The outcome of the whole replay or, after `wait` seconds, how far it has come."""
        deadline = math.inf if wait is None else time.monotonic() + wait
        while not self._is_finished:
            cell, left = self._current, deadline - time.monotonic()
            if cell is None or cell.finished:
                self._advanced.clear()
                await self._advanced.wait()
            elif left <= 0 or cell.status is Status.INPUT:
                return self._report_progress(cell)
            else:
                await cell.wait(left, on_progress)
        if self._session.unreported_replay is self:
            self._session.unreported_replay = None
        return self.outcome

    async def _run(self, prepare: Callable[[], Awaitable[ReplayPlan]]) -> None:
        session = self._session
        self._plan = await prepare()
        if self._actor == "agent":
            session.unreported_replay = self
        steps, last = deque(self._plan.steps), CommandResult(session=session.name)
        stop: Notice | None = None
        while steps and not (stop or session.closed):
            step = steps[0]
            if isinstance(step, Rerun) and step.obstacle:
                stop = self._explain_obstacle(step, steps)
            elif isinstance(step, EnvUpdate):
                try:
                    await session.update_env(step.variables, checkpoint=True)
                    steps.popleft()
                except RecoilError as error:
                    stop, last = failure(error), replace(last, status=Status.ERROR, code=error.code)
            else:
                steps.popleft()
                report = await self._run_cell(step)
                if report.status is not step.expected:
                    last, stop = report, self._explain_failure(step, report, steps)
                elif not self._plan.shows_only_changes or step.is_chosen:
                    last = replace(report, status=Status.OK, code=None, error=None)
        if steps and self._plan.shows_only_changes:
            number = session.queue.archive.last_number
            session.stopped_replay = StoppedReplay(session.timeline.state, number, list(steps))
        self.outcome = self._reply.finish(self._plan, last, stop)

    async def _run_cell(self, step: Rerun) -> CommandResult:
        session, queue = self._session, self._session.queue
        cell = queue.add(replace(step.command, actor=self._actor), reruns=step.cell)
        self._current = queue.drive(cell, session.runner.run_in_turn)
        self._is_current_compared = self._plan.shows_only_changes and not step.is_chosen
        self._advanced.set()
        await cell.wait_for_end()
        queue.count_as_reported(cell)
        report = cell.report(self._actor, queue.limit)
        self._reply.add(step.cell, cell.number, report, only_if_changed=self._is_current_compared)
        return report

    def _explain_obstacle(self, step: Rerun, steps: deque[Rerun | EnvUpdate]) -> Notice:
        cells = _cells_of(steps)
        return notices.stopped_before(
            session=self._session.name,
            cell=step.cell,
            obstacle=step.obstacle,
            can_run=step.has_code,
            later=cells[1:],
        )

    def _explain_failure(
        self, step: Rerun, report: CommandResult, steps: deque[Rerun | EnvUpdate]
    ) -> Notice:
        assert report.cell
        return notices.stopped_at(
            session=self._session.name,
            cell=report.cell,
            was=step.cell,
            later=_cells_of(steps),
            can_go_on=self._plan.shows_only_changes,
        )

    def _report_progress(self, cell: Cell) -> CommandResult:
        total = len(_cells_of(self._plan.steps))
        report = cell.report(self._actor, self._session.queue.limit, peek=self._is_current_compared)
        progress = notices.replaying(done=len(self._reply.ran), total=total)
        return replace(report, notices=(progress, *report.notices))

    def _end(self, work: asyncio.Task[None]) -> None:
        self._is_finished = True
        self._session.adding_cells -= 1
        self._advanced.set()
        if not work.cancelled() and (error := work.exception()):
            failed = RecoilError.wrapping(error)
            said = (*self._plan.notices, failure(failed))
            self.outcome = CommandResult(Status.ERROR, said, self._session.name, code=failed.code)


def _cells_of(steps: Iterable[Rerun | EnvUpdate]) -> list[int]:
    return [step.cell for step in steps if isinstance(step, Rerun)]
