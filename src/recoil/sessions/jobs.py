"""Jobs: scripts, installs and test runs, which are polled and interrupted like a session's cell."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from recoil.errors import ErrorCode, RecoilError
from recoil.model.results import Progress, Result, SessionInfo, Status
from recoil.output.transcript import Transcript
from recoil.sessions.cell import Cell
from recoil.sessions.host import CellHost
from recoil.sessions.services import Services


@dataclass(frozen=True)
class Outcome:
    """How a job's work ended. `text`, if given, takes the place of the progress it wrote."""

    status: Status = Status.OK
    text: str | None = None
    notices: tuple[str, ...] = ()
    code: ErrorCode | None = None


# Gets the job's name and a transcript to write to. It is cancelled to interrupt it or at its
# timeout, and may raise RecoilError.
Work = Callable[[str, Transcript], Awaitable[Outcome]]


class Job(CellHost):
    def __init__(self, services: Services, name: str, work: Work, timeout: float) -> None:
        super().__init__(services, name)
        self._cell = self._new_cell("", timeout)
        self._drive(self._cell, self._do(work))

    @property
    def finished(self) -> bool:
        return self._cell.finished

    @property
    def has_more(self) -> bool:
        """Is there anything that its first report did not show?"""
        return not self._cell.reported or self._cell.was_cut

    async def report(self, wait: float | None, on_progress: Progress | None) -> Result:
        return await self.first_report(self._cell, wait, on_progress)

    async def info(self) -> SessionInfo:
        return SessionInfo(self.name, self._cell.status.value, 1)

    async def _do(self, work: Work) -> None:
        cell = self._cell
        async with self._services.admission:
            cell.begin()
            try:
                outcome = await work(self.name, cell.transcript)
            except RecoilError:
                self._drop_progress()
                raise
        if outcome.text is not None:
            self._drop_progress()
            cell.transcript.write_text(outcome.text)
        for notice in outcome.notices:
            cell.transcript.notice(notice)
        cell.finish(outcome.status, outcome.code)

    def _drop_progress(self) -> None:
        self._cell.transcript.log.close()
        self._cell.replace_transcript(self._services.new_transcript())

    def _supply(self, cell: Cell | None, text: str) -> None:
        super()._supply(None, text)

    async def _shut_down(self) -> None:
        self._cell.stop(Status.INTERRUPTED)
        if self._tasks:
            await asyncio.wait(self._tasks)
