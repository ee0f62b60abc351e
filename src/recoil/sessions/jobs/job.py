"""Jobs: scripts, installs and test runs, which are polled and interrupted like a session's cell."""

from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass
from typing import Any

from recoil.errors import ErrorCode, RecoilError
from recoil.file_undo.steps import START
from recoil.model import commands
from recoil.model.command_result import CommandResult
from recoil.model.commands import Answer, Command
from recoil.model.notices import Notice
from recoil.model.results import CellError, Progress, SessionInfo, Status
from recoil.output.transcript import Transcript
from recoil.sessions.cells.cell import Cell
from recoil.sessions.cells.queue import CellQueue, QueueCommand
from recoil.sessions.interface import Pollable, RunningJob, Session
from recoil.sessions.services import Services


@dataclass(frozen=True)
class Outcome:
    """How a job's work ended. `text`, if given, takes the place of the progress it wrote."""

    status: Status = Status.OK
    text: str | None = None
    notices: Sequence[Notice] = ()
    code: ErrorCode | None = None
    # For a caller that waits for the end.
    value: Any = None
    # The exception that ended a script.
    error: CellError | None = None


# Gets the job's name and a transcript to write to. It is cancelled to interrupt it or at its
# timeout, and may raise RecoilError.
Work = Callable[[str, Transcript], Awaitable[Outcome]]


@dataclass(frozen=True)
class JobSpec:
    """What a job is made from."""

    # The start of its name, such as "script" or "test".
    kind: str
    work: Work
    # What the event log shows in the place of a cell's code.
    title: str = ""
    wait: float | None = None
    timeout: float = commands.DEFAULT_TIMEOUT_SECONDS
    # False for a caller that cannot answer a prompt.
    interactive: bool = True
    # The session whose step the job is, and whose files the job works on.
    session: Session | None = None


class Job(Pollable):
    """Work in processes of its own, with one cell that holds its output and its time limit."""

    def __init__(self, services: Services, name: str, number: int, spec: JobSpec) -> None:
        super().__init__(services, name)
        # What `work` returned or raised, once it has.
        self.outcome: Outcome | RecoilError | None = None
        self._spec = spec
        command = commands.Run(spec.title, spec.wait, spec.timeout, interactive=spec.interactive)
        self._queue = CellQueue(services, name, services.history.jobs, number)
        self.cell = self._queue.drive(self._queue.add(command), self._do)

    @property
    def busy(self) -> bool:
        return bool(self._queue.tasks)

    @property
    def last_used(self) -> float:
        return self._queue.idle_since

    async def first_report(self, on_progress: Progress | None) -> CommandResult:
        return await self._queue.first_report(self.cell, on_progress)

    async def _carry_out(self, command: Command[Answer], on_progress: Progress | None) -> Answer:
        answer: Any = None
        if isinstance(command, commands.Describe):
            answer = SessionInfo(self.name, self.cell.status.value, 1)
        elif isinstance(command, QueueCommand):
            answer = await self._queue.carry_out(command, on_progress)
        elif isinstance(command, commands.Close):
            self.closed = True
            self.cell.stop(Status.INTERRUPTED)
            await self._queue.tasks.wait()
        else:
            raise not_a_session(self.name)
        return answer  # type: ignore[no-any-return]

    @asynccontextmanager
    async def _listed_as_running(self) -> AsyncIterator[None]:
        """Let the job's session stop it, should the session go back to before it began."""
        running = self._spec.session.running_jobs if self._spec.session else {}
        began_at = self._spec.session.step_owner.position if self._spec.session else START
        running[self.name] = RunningJob(began_at, lambda: self.send(commands.Interrupt()))
        try:
            yield
        finally:
            del running[self.name]

    async def _do(self, cell: Cell) -> None:
        workspace, session = self.services.workspace, self._spec.session
        owner = session.step_owner if session else None
        recorded = workspace.file_watch.job(
            workspace.history, self.name, owner, lambda said: cell.transcript.notice(said)
        )
        async with self._listed_as_running(), cell.slot, recorded:
            cell.begin()
            try:
                outcome = self.outcome = await self._spec.work(self.name, cell.transcript)
            except RecoilError as error:
                self.outcome = error
                cell.write_to(self.services.new_transcript())
                raise
            if outcome.text is not None:
                cell.write_to(self.services.new_transcript())
                cell.transcript.write_text(outcome.text)
        for notice in outcome.notices:
            cell.transcript.notice(notice)
        cell.error = outcome.error
        cell.finish(outcome.status, outcome.code)


def not_a_session(name: str) -> RecoilError:
    return RecoilError(
        ErrorCode.SESSION_ERROR,
        f"{name!r} is a job, which can only be polled, paged through or interrupted.",
        "Use a session for that.",
    )
