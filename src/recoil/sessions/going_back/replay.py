"""Running cells again, one after another, for `replace` and for `restart` with `replay`."""

import asyncio
import math
import time
from collections import deque
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass, field, replace

from recoil.errors import RecoilError
from recoil.file_undo.history import brief
from recoil.kernel.protocol.limits import MAX_IMAGES
from recoil.model import commands
from recoil.model.command_result import CommandResult
from recoil.model.events import Actor
from recoil.model.notices import Notice, failure
from recoil.model.notices import files as file_notices
from recoil.model.notices import replay as notices
from recoil.model.results import FileOutcome, Progress, Status
from recoil.sessions.cells.cell import Cell
from recoil.sessions.context import SessionContext
from recoil.sessions.going_back.reruns import EnvUpdate, Rerun, StoppedReplay

# A reply has room for at least this much of each output that it shows.
_CHARS_PER_OUTPUT = 600


@dataclass
class ReplayPlan:
    """What a replay is to run, and what there is to say of the move that came before."""

    steps: list[Rerun | EnvUpdate]
    notices: list[Notice] = field(default_factory=list)
    files: FileOutcome | None = None
    # Whether the reply leaves out the outputs that are as they were.
    shows_only_changes: bool = False


class Replay:
    """A run of several cells that keeps the session's turn from its first move to its last cell.

    A caller waits for a replay as for one cell, and polls it in the same way.
    """

    def __init__(self, session: SessionContext, actor: Actor) -> None:
        self.actor = actor
        self.current: Cell | None = None
        self.is_finished = False
        self._session = session
        self._plan = ReplayPlan([])
        self._advanced = asyncio.Event()
        # Pairs of an earlier cell's number, and that of the cell which has run in its place.
        self._ran: list[tuple[int, int]] = []
        self._changed: list[tuple[int, int]] = []
        self._shown: list[CommandResult] = []
        self._hidden: list[int] = []
        self._is_current_compared = False
        self._notices: list[Notice] = []
        self.outcome = CommandResult()

    def includes(self, cell: int | None) -> bool:
        """Whether a poll of `cell` asks for this replay. One that names no cell does."""
        running = self.current.number if self.current else None
        return cell in (None, running, *(new for _, new in self._ran))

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
            if self.is_finished:
                work.result()  # A refusal is the caller's to see.
            return await self._report(wait, on_progress)
        except asyncio.CancelledError:
            if self.current:
                session.queue.stop_for_cancelled_call(self.current)
            raise

    async def poll(self, command: commands.Poll, on_progress: Progress | None) -> CommandResult:
        if self.current and not self.current.finished:
            if command.stdin is not None:
                await self.current.supply(command.stdin, command.actor)
            if command.timeout is not None:
                self.current.set_timeout(command.timeout)
        return await self._report(command.wait, on_progress)

    async def _report(self, wait: float | None, on_progress: Progress | None) -> CommandResult:
        """The outcome of the whole replay or, after `wait` seconds, how far it has come."""
        deadline = math.inf if wait is None else time.monotonic() + wait
        while not self.is_finished:
            cell, left = self.current, deadline - time.monotonic()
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
        if self.actor == "agent":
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
        self.outcome = self._conclude(last, stop)

    async def _run_cell(self, step: Rerun) -> CommandResult:
        session, queue = self._session, self._session.queue
        cell = queue.add(replace(step.command, actor=self.actor), reruns=step.cell)
        self.current = queue.drive(cell, session.runner.run_in_turn)
        self._is_current_compared = self._plan.shows_only_changes and not step.is_chosen
        self._advanced.set()
        await cell.wait_for_end()
        queue.count_as_reported(cell)
        report = cell.report(self.actor, queue.limit)
        self._ran.append((step.cell, cell.number))
        self._notices += [each for each in report.notices if each not in self._notices]
        if self._is_current_compared:
            if queue.archive.has_same_output(step.cell, cell.number):
                return report
            self._changed.append((step.cell, cell.number))
            labelled = (replace(part, reruns=step.cell) for part in report.output)
            self._shown.append(replace(report, output=tuple(labelled)))
        elif report.images or any(part.head for part in report.output):
            self._shown.append(report)
        if len(self._shown) > max(queue.limit // _CHARS_PER_OUTPUT, 2):
            # The last output stays, since a failure's traceback is there.
            self._hidden.append(self._shown.pop(-2).cell or 0)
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

    def _conclude(self, last: CommandResult, stop: Notice | None) -> CommandResult:
        session = self._session
        plan = _without_files_made_again(session, self._plan)
        changed = self._changed if plan.shows_only_changes else None
        summary = [notices.replayed(ran=self._ran, changed=changed, hidden=self._hidden)]
        summary = summary if self._ran else []
        ending = [stop] if stop else []
        said = session.done(
            commands.TakeNotices(actor=self.actor), *plan.notices, *summary, *ending
        )
        own = len(plan.notices) + len(summary)
        return replace(
            last,
            output=tuple(
                part for each in self._shown for part in each.output if part.head or part.reruns
            ),
            images=tuple(image for each in self._shown for image in each.images)[-MAX_IMAGES:],
            notices=(*said.notices[:own], *self._notices, *said.notices[own:]),
            files=plan.files,
        )

    def _report_progress(self, cell: Cell) -> CommandResult:
        total = len(_cells_of(self._plan.steps))
        report = cell.report(self.actor, self._session.queue.limit, peek=self._is_current_compared)
        progress = notices.replaying(done=len(self._ran), total=total)
        return replace(report, notices=(progress, *report.notices))

    def _end(self, work: asyncio.Task[None]) -> None:
        self.is_finished = True
        self._session.adding_cells -= 1
        self._advanced.set()
        if not work.cancelled() and (error := work.exception()):
            failed = RecoilError.wrapping(error)
            said = (*self._plan.notices, failure(failed))
            self.outcome = CommandResult(Status.ERROR, said, self._session.name, code=failed.code)


def _without_files_made_again(session: SessionContext, plan: ReplayPlan) -> ReplayPlan:
    """Keep the reply from calling a file removed when the cells have written that file again."""
    if plan.files is None:
        return plan
    disk = session.services.workspace.history.disk
    paths = {str(disk.project / name): name for name in plan.files.removed}
    removed = [paths[path] for path, version in disk.look(paths).items() if version is None]
    files, said = replace(plan.files, removed=removed), []
    for notice in plan.notices:
        if not notice.is_a(file_notices.files_reverted):
            said.append(notice)
        elif files != FileOutcome():
            said.append(replace(notice, fields={**notice.fields, "removed": brief(removed)}))
    return replace(plan, notices=said, files=files)


def _cells_of(steps: Iterable[Rerun | EnvUpdate]) -> list[int]:
    return [step.cell for step in steps if isinstance(step, Rerun)]
