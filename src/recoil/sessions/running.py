"""Running a session's cells in turn, and seeing each through to its end."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from pathlib import Path
from typing import TypeVar

from recoil.base.tool_calls import Caller
from recoil.errors import ErrorCode, RecoilError
from recoil.model.results import Progress, Result, Status, call_text
from recoil.processes.channel import ChannelClosed, Message
from recoil.processes.pipes import Sink
from recoil.processes.process import INTERRUPT_GRACE_SECONDS, Streams
from recoil.sessions.advice import advise
from recoil.sessions.cell import DEFAULT_TIMEOUT_SECONDS, Cell
from recoil.sessions.checkpoints import State
from recoil.sessions.history import Journal
from recoil.sessions.host import CellHost
from recoil.sessions.kernel import Kernel
from recoil.sessions.services import Services
from recoil.sessions.timeline import Timeline
from recoil.sessions.validation import check_sizes

MAX_QUEUED_CELLS = 1000
NOT_ROLLED_BACK = "Files and the outside world are not rolled back."
# How long an action waits for the cells before it, so that calls sent together keep their order.
_TURN_SECONDS = 5

_Value = TypeVar("_Value")


class CellRunner(CellHost):
    def __init__(
        self,
        services: Services,
        name: str,
        project: Path,
        environment: str | None,
        env: Mapping[str, str],
        journal: Journal | None = None,
        on_stderr: Sink | None = None,
    ) -> None:
        """With `on_stderr`, that gets the error stream, which is otherwise part of the output."""
        super().__init__(services, name, journal)
        services.masker.learn(env)
        # Decides which upstream tools the cells to come may call, in place of the settings.
        self.allowed_tools: Callable[[str, str], bool] | None = None
        # That of the running cell; between cells, it gathers output and notices for the next.
        self._transcript = services.new_transcript()
        self._running: Cell | None = None
        self._turn = asyncio.Lock()
        streams = Streams(
            self._on_output, on_stderr, on_message=self._on_message, on_tool_call=self._on_call
        )
        self._timeline = Timeline(services, project, environment, env, streams, self._on_notice)

    async def run(
        self,
        code: str,
        *,
        wait: float | None = None,
        timeout: float = DEFAULT_TIMEOUT_SECONDS,
        stdin: str | None = None,
        on_progress: Progress | None = None,
    ) -> Result:
        """Run a cell until it ends or prompts, or `wait` passes. Cancelling interrupts it."""
        return await self.first_report(self.submit(code, timeout, stdin), wait, on_progress)

    def submit(self, code: str, timeout: float, stdin: str | None = None) -> Cell:
        """Queue a cell without waiting for it."""
        self._touch()
        check_sizes(code, stdin)
        if len(self._active) > MAX_QUEUED_CELLS:
            raise RecoilError(
                ErrorCode.LIMIT_ERROR,
                f"Session {self.name!r} already has {MAX_QUEUED_CELLS:,} cells waiting.",
                "Wait for them, or interrupt the session.",
            )
        cell = self._new_cell(code, timeout)
        if stdin is not None:
            cell.supply(stdin)
        self._drive(cell, self._take_turn(cell))
        return cell

    async def _take_turn(self, cell: Cell) -> None:
        async with self._turn, self._services.admission:
            kernel = await self._timeline.ready(cell.code)
            if not self._transcript.is_empty:
                cell.replace_transcript(self._transcript)
            self._transcript, self._running = cell.transcript, cell
            try:
                cell.begin()
                status, code = await self._execute(cell, kernel)
            finally:
                self._transcript, self._running = self._services.new_transcript(), None
            cell.finish(status, code)
            self._file_away(cell)

    async def _execute(
        self, cell: Cell, kernel: Kernel, *, may_retry: bool = True
    ) -> tuple[Status, ErrorCode | None]:
        timeline, channel = self._timeline, kernel.process.channel
        after = State(timeline.state, cell.number, timeline.state.env)
        request = {"op": "run", "cell": cell.number, "code": cell.code, "preamble": cell.preamble}
        stopping: list[asyncio.Task[bool]] = []
        cell.on_stop = lambda: stopping.append(self._spawn(self._stop(cell, kernel)))
        if cell.stop_reason:
            cell.on_stop()
        sent = channel.sent
        try:
            reply = await kernel.request({**request, "checkpoint": timeline.automatic}, after)
        except ChannelClosed:
            reply = None
        cell.on_stop = lambda: None
        # A cell can pass a limit and end between two of the monitor's looks.
        if reply and reply.get("check_memory"):
            await self._services.monitor.check(kernel.process)
        if reply is not None and not reply.keys() >= {"ok", "text", "notices"}:
            channel.close()
            reply = None
        if kernel.process.exceeded or timeline.kernel is not kernel:
            reply = None
        # No signal may be on its way when the next cell starts.
        killed = bool(stopping) and await stopping[0]
        if reply is not None:
            after.calls = cell.transcript.calls or ()
            timeline.state = after
            return await self._conclude(cell, kernel, reply), None
        if timeline.kernel is not kernel:
            cell.transcript.notice("The session was closed or restarted while this cell ran.")
            return Status.INTERRUPTED, None
        never_started = channel.last_unread and channel.sent == sent + 1
        if never_started and may_retry and not cell.stop_reason:
            return await self._execute(cell, await timeline.ready(), may_retry=False)
        return await self._survive(cell, kernel, killed=killed)

    async def _conclude(self, cell: Cell, kernel: Kernel, reply: Message) -> Status:
        cell.transcript.write_result(str(reply["text"]))
        for notice in reply["notices"]:
            cell.transcript.notice(str(notice))
        if cell.stop_reason is Status.TIMEOUT or (cell.stop_reason and not reply["ok"]):
            cell.transcript.notice(
                "The cell was interrupted; variables keep the values it gave them."
            )
            return cell.stop_reason
        if not reply["ok"]:
            destination = str(reply.get("destination") or "")
            await advise(
                self._services,
                kernel.origin.prepared,
                cell.transcript,
                cell.code,
                destination,
                self._timeline.find_environment,
            )
        return Status.OK if reply["ok"] else Status.ERROR

    async def _survive(
        self, cell: Cell, kernel: Kernel, *, killed: bool
    ) -> tuple[Status, ErrorCode | None]:
        status, before = cell.stop_reason or Status.CRASHED, self._timeline.state
        before.calls = [*before.calls, *cell.transcript.calls]  # for an undo that passes here
        cause = "ignored the interrupt and was killed" if killed else await kernel.cause_of_end()
        cell.transcript.notice(f"During cell {cell.number}, the interpreter {cause}.")
        try:
            await self._timeline.recover()
            cell.transcript.notice(NOT_ROLLED_BACK)
        except RecoilError as error:
            cell.transcript.notice(str(error))
        if kernel.process.exceeded:
            return Status.CRASHED, ErrorCode.LIMIT_ERROR
        return status, None

    async def _stop(self, cell: Cell, kernel: Kernel) -> bool:
        """Interrupt, then kill. True if it came to that."""
        await kernel.interrupt(cell.number)
        if await kernel.replies_within(INTERRUPT_GRACE_SECONDS):
            return False
        await kernel.process.kill()
        return True

    async def _in_turn(self, action: Callable[[], Awaitable[_Value]]) -> _Value:
        """Do `action` between cells. It runs to its end even if the caller is cancelled."""
        self._touch()
        return await asyncio.shield(self._spawn(self._await_turn(action)))

    async def _await_turn(self, action: Callable[[], Awaitable[_Value]]) -> _Value:
        turn = asyncio.ensure_future(self._turn.acquire())
        while not (await asyncio.wait([turn], timeout=_TURN_SECONDS))[0]:
            if self._running:
                turn.cancel()
                raise RecoilError(
                    ErrorCode.SESSION_ERROR,
                    f"Session {self.name!r} is busy with cell {self._running.number}.",
                    f"Wait for it with {call_text('python', session=self.name)}, or interrupt it.",
                )
        try:
            self._touch()
            return await action()
        except ChannelClosed:
            kernel = self._timeline.kernel
            cause = await kernel.cause_of_end() if kernel else "was stopped"
            if kernel:
                await self._timeline.recover()
            raise RecoilError(
                ErrorCode.SESSION_ERROR,
                " ".join([f"The interpreter {cause} while doing that.", *self._take_notices()]),
                "A variable's own code is the likely cause; delete it and try again.",
            ) from None
        finally:
            self._turn.release()

    async def _halt(self) -> None:
        """Empty the queue and end whatever is running, at once."""
        running = self._running
        for cell in reversed(list(self._active.values())):
            if cell is not running:
                cell.stop(Status.INTERRUPTED)
        if self._turn.locked():
            await self._timeline.abandon()

    async def _shut_down(self) -> None:
        await self._halt()
        async with self._turn:
            await self._timeline.close()
        self._transcript.log.close()

    def _report_again(self, number: int, *, asked_for: bool) -> Result:
        """An idle session also hands over what its threads and children have printed since."""
        result = super()._report_again(number, asked_for=asked_for)
        if asked_for or self._turn.locked() or self._transcript.is_empty:
            return result
        cell = self._new_cell("", 0)
        cell.replace_transcript(self._transcript)
        self._transcript = self._services.new_transcript()
        cell.finish(Status.OK)
        result = cell.report(self._limit)
        self._file_away(cell)
        return result

    def _take_notices(self) -> list[str]:
        notices, self._transcript.notices = self._transcript.notices, []
        return notices

    def _on_output(self, data: bytes) -> None:
        self._transcript.write(data)

    def _on_notice(self, *notices: str) -> None:
        for notice in notices:
            self._transcript.notice(notice)

    def _on_call(self, fd: int) -> None:
        request = self._running.correlation_id if self._running else None
        caller = Caller(self.name, self._transcript.calls.append, self.allowed_tools, request)
        self._services.serve_tool_call(fd, caller)

    def _on_message(self, message: Message) -> None:
        kernel, cell = self._timeline.kernel, self._running
        if kernel is None:
            return
        kernel.process.drain_output()
        if message["op"] != "input":
            self._transcript.record(message)
            return

        def answer(text: str | None) -> None:
            kernel.process.channel.send({"op": "answer", "cell": message["cell"], "text": text})

        if cell and cell.number == message["cell"]:
            cell.ask(answer)
        else:
            answer(None)
