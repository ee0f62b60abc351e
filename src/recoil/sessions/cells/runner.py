"""Running a session's cells and actions on its kernel, one at a time."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from functools import partial
from typing import Any, TypeVar, cast

from recoil.base.tasks import TaskScope
from recoil.base.tool_calls import Caller
from recoil.environments.dotenv import Dotenv, Loaded, changed_names
from recoil.errors import ErrorCode, RecoilError
from recoil.event_log.log import EventLog
from recoil.file_undo.steps import Position
from recoil.kernel.protocol import messages
from recoil.model.events import KernelStarted, StateMoved
from recoil.model.notices import Notice, failure
from recoil.model.notices import cells as cell_notices
from recoil.model.notices import checkpoints as checkpoint_notices
from recoil.model.notices import environments as environment_notices
from recoil.model.notices import undo as undo_notices
from recoil.model.results import Status
from recoil.model.values import PackedValue
from recoil.processes.channel import ChannelClosed, Message
from recoil.processes.process import INTERRUPT_GRACE_SECONDS, Streams
from recoil.render.errors import AdvisedError
from recoil.sessions.cells.advice import advise_cell, read_error
from recoil.sessions.cells.cell import Cell
from recoil.sessions.cells.network_use import NetworkUse
from recoil.sessions.cells.queue import CellQueue
from recoil.sessions.interface import SessionSpec
from recoil.sessions.memory.checkpoints import State
from recoil.sessions.memory.kernel import Kernel, NoReply, Replied
from recoil.sessions.memory.timeline import Timeline
from recoil.sessions.services import Services

# How long an action waits for the cells before it, so that calls sent together keep their order.
_TURN_SECONDS = 5

_Value = TypeVar("_Value")
_Ending = tuple[Status, ErrorCode | None]


class CellRunner:
    """Takes each cell through a live kernel to its end, and recovers the session from a crash.

    Whoever holds `turn` may use the kernel. Output, notices and questions from the kernel go to the
    running cell, or else to `pending`.
    """

    def __init__(
        self, services: Services, spec: SessionSpec, queue: CellQueue, log: EventLog
    ) -> None:
        watch = services.workspace.file_watch
        self.recorder = watch.recorder(services.workspace.history, spec.step_owner, "cell")
        # The cells that crashed, by the state in which each began.
        self.crashed_after: dict[State, list[int]] = {}
        self._step_owner = spec.step_owner
        streams = Streams(
            self._on_output,
            spec.on_stderr,
            on_message=self._on_message,
            on_tool_call=self._on_call,
            on_connect=partial(watch.adopt, self.recorder),
        )
        announce = partial(services.announce, session=spec.name)
        self.timeline = Timeline(
            services, spec.project, spec.environment, spec.env, streams, self._on_notice, announce
        )
        self.turn = asyncio.Lock()
        self.running: Cell | None = None
        # Output and notices from between cells, which go to the agent's next one.
        self.pending = services.new_transcript()
        self.allowed_tools: Callable[[str, str], bool] | None = None
        self.functions: Mapping[str, Callable[..., Any]] = {}
        # Answers to the running cell's magics, which end with that cell.
        self._answering = TaskScope()
        is_confined = services.launcher.sandbox.name != "off"
        self._network_use = NetworkUse(self._on_network_use, is_confined=is_confined)
        self._transcript = self.pending
        self._services = services
        self._name = spec.name
        self._queue = queue
        self._log = log
        self._logged_kernel: object = None
        # The content of `.env` that a reply last told the agent about.
        self._announced: dict[Dotenv, Loaded] = {}

    async def run(self, cell: Cell) -> None:
        """Wait for the session's turn, then run `cell` and finish it."""
        async with self.turn:
            await self.run_in_turn(cell)

    async def run_in_turn(self, cell: Cell) -> None:
        """Wait for a free slot, then run `cell` and finish it. The caller holds `turn`."""
        async with cell.slot:
            kernel = await self.ready(cell.command.code)
            if cell.command.actor == "agent" and not self.pending.is_empty:
                self.hand_pending_to(cell)
            self._transcript, self.running = cell.transcript, cell
            status = Status.INTERRUPTED
            try:
                self._step_owner.position = Position(cell.number)
                await self.recorder.begin(cell.number, cell.command.code)
                cell.begin()
                status, code = await self._execute(cell, kernel)
            finally:
                await self.recorder.end(cell.transcript.notice, crashed=status is Status.CRASHED)
                self._transcript, self.running = self.pending, None
                self._answering.cancel()
            self.finish(cell, status, code)

    def finish(
        self, cell: Cell, status: Status, code: ErrorCode | None = None, *, reported: bool = False
    ) -> None:
        """End `cell`, noting whether the session's memory holds its effects."""
        state = self.timeline.state
        in_memory = state.cell == cell.number
        after = (state.parent if in_memory and state.parent else state).latest_cell
        cell.finish(status, code, in_memory=in_memory, after=after)
        self._queue.retire(cell, reported=reported)

    async def ready(self, first_cell: str | None = None) -> Kernel:
        """A live kernel. The start of a new interpreter goes into the event log."""
        kernel = await self.timeline.ready(first_cell)
        prepared = kernel.origin.prepared
        if prepared is not self._logged_kernel:
            self._logged_kernel, python = prepared, str(prepared.launch.python)
            self._log.append(
                KernelStarted(python, kernel.origin.version, prepared.environment.name)
            )
        return kernel

    def hand_pending_to(self, cell: Cell) -> None:
        """Give `cell` the output and notices that have come since the last cell."""
        cell.write_to(self.pending)
        self._transcript = self.pending = self._services.new_transcript()

    async def in_turn(self, action: Callable[[], Awaitable[_Value]]) -> _Value:
        """Do `action` between cells. It runs to its end even if the caller is cancelled."""
        return await asyncio.shield(self._queue.spawn(self._await_turn(action)))

    async def halt(self) -> None:
        """Empty the queue and end whatever is running, at once."""
        for cell in reversed(list(self._queue.active.values())):
            if cell is not self.running:
                cell.stop(Status.INTERRUPTED)
        if self.turn.locked():
            await self.timeline.halt()

    async def _execute(self, cell: Cell, kernel: Kernel, *, may_retry: bool = True) -> _Ending:
        """Send `cell` to `kernel`. If that dies before reading it, try once with another."""
        timeline, command = self.timeline, cell.command
        after = State(timeline.state, cell.number, timeline.state.env)
        request = messages.Run(
            cell=cell.number,
            code=command.code,
            preamble=command.preamble,
            checkpoint=timeline.automatic,
        )
        stopping: list[asyncio.Task[bool]] = []
        cell.on_stop = lambda: stopping.append(self._queue.spawn(_stop(cell, kernel)))
        if cell.stop_reason:
            cell.on_stop()
        self._services.access.refresh_git_settings()
        if edits := self._follow_dotenv(kernel, cell):
            request["dotenv"] = edits
        if not command.interactive:
            request["plain"] = True
        if command.wants_value or self.functions:
            request["wants_value"], request["functions"] = command.wants_value, list(self.functions)
        self._network_use.begin(kernel.process, kernel.origin.prepared.launch)
        outcome = await kernel.request({"op": "run", **request}, after)
        self._network_use.end()
        reply = cast(messages.Ran, outcome.message) if isinstance(outcome, Replied) else None
        cell.on_stop = lambda: None
        # A cell can pass a limit and end between two of the monitor's polls.
        if reply and reply["check_memory"]:
            await self._services.monitor.check(kernel.process)
        if kernel.process.exceeded or timeline.kernel is not kernel:
            reply = None
        # No signal may be on its way when the next cell starts.
        killed = bool(stopping) and await stopping[0]
        if reply is not None:
            after.calls, after.outside = cell.transcript.calls or (), cell.outside or ()
            timeline.state = after
            return await self._conclude(cell, kernel, reply), None
        if timeline.kernel is not kernel:
            cell.transcript.notice(cell_notices.closed_meanwhile())
            return Status.INTERRUPTED, None
        if outcome is NoReply.NEVER_READ and may_retry and not cell.stop_reason:
            return await self._execute(cell, await self.ready(), may_retry=False)
        return await self._recover_from_crash(cell, kernel, killed=killed)

    def _follow_dotenv(self, kernel: Kernel, cell: Cell) -> dict[str, str | None]:
        """The values that edits of `.env` give the kernel. The cell's reply names the new ones."""
        dotenv = kernel.origin.prepared.dotenv.seen_through(self._services.access)
        own = self.timeline.state.env
        before, now = self._announced.get(dotenv, dotenv.at_launch), dotenv.current()
        if now is not before:
            self._announced = {dotenv: now}
            names = [name for name in changed_names(before, now) if name not in own]
            edited = [environment_notices.dotenv_edited(names=names)] if names else []
            for notice in (*edited, *now.notices):
                cell.transcript.notice(notice)
        return {name: value for name, value in dotenv.edits().items() if name not in own}

    async def _conclude(self, cell: Cell, kernel: Kernel, reply: messages.Ran) -> Status:
        """Put the kernel's reply into the cell's transcript, and return the cell's status."""
        transcript = cell.transcript
        transcript.write_result(reply["text"])
        for sent in reply["notices"]:
            transcript.record_notice(sent)
        if "value" in reply:
            cell.value = PackedValue.from_reply(reply["value"])
        if not reply["ok"]:
            cell.error = read_error(reply.get("error"), self._services.masker)
        if cell.stop_reason is Status.TIMEOUT or (cell.stop_reason and not reply["ok"]):
            transcript.notice(cell_notices.interrupted())
            return cell.stop_reason
        if advice := await advise_cell(self._services, self.timeline, cell, reply.get("error")):
            transcript.notice(advice)
        return Status.OK if reply["ok"] else Status.ERROR

    async def _recover_from_crash(self, cell: Cell, kernel: Kernel, *, killed: bool) -> _Ending:
        status, before = cell.stop_reason or Status.CRASHED, self.timeline.state
        self.crashed_after.setdefault(before, []).append(cell.number)
        before.calls = [*before.calls, *cell.transcript.calls]  # An undo past here names them.
        cause = "ignored the interrupt and was killed" if killed else await kernel.cause_of_end()
        cell.transcript.notice(checkpoint_notices.crashed(cell=cell.number, cause=cause))
        try:
            await self.timeline.recover()
            cell.transcript.notice(undo_notices.not_rolled_back())
        except RecoilError as error:
            cell.transcript.notice(failure(error))
        self._log.append(StateMoved("crash", self.timeline.state.latest_cell))
        if kernel.process.exceeded:
            return Status.CRASHED, ErrorCode.LIMIT_ERROR
        return status, None

    async def _await_turn(self, action: Callable[[], Awaitable[_Value]]) -> _Value:
        turn = self._queue.spawn(self.turn.acquire())
        while not (await asyncio.wait([turn], timeout=_TURN_SECONDS))[0]:
            if self.running:
                turn.cancel()
                raise AdvisedError(
                    ErrorCode.SESSION_ERROR,
                    f"Session {self._name!r} is busy with cell {self.running.number}.",
                    cell_notices.wait_or_interrupt(session=self._name),
                )
        try:
            return await action()
        except ChannelClosed:
            kernel = self.timeline.kernel
            cause = await kernel.cause_of_end() if kernel else "was stopped"
            if kernel:
                await self.timeline.recover()
            raise AdvisedError(
                ErrorCode.SESSION_ERROR,
                f"The interpreter {cause} while doing that.",
                *self.pending.take_notices(),
                "A variable's own code is the likely cause; delete it and try again.",
            ) from None
        finally:
            self.turn.release()

    async def _answer_magic(self, kernel: Kernel, cell: Cell | None, question: Message) -> None:
        """Answer a kernel that needs IPython's syntax translated, or a package installed."""
        from recoil.sessions.cells.magic_requests import answer

        found = {}
        try:
            if cell and cell.command.interactive:  # The drop-in toolsets run plain Python.
                where = kernel.origin.prepared, cell.command.code, cell.transcript
                found = await answer(self._services, *where, question)
        finally:
            reply = {"op": "answer", "question": question.get("question"), **found}
            kernel.process.channel.send(reply)

    def _on_output(self, data: bytes) -> None:
        self._transcript.write(data)

    def _on_notice(self, *notices: Notice) -> None:
        for each in notices:
            self._transcript.notice(each)

    def _on_network_use(self) -> None:
        """A use between cells counts as the latest cell's, which may have left a thread behind."""
        cell, state = self.running, self.timeline.state
        if cell and cell.number != state.cell:
            cell.outside.add("the network")
        else:
            state.outside = {*state.outside, "the network"}

    def _on_call(self, fd: int) -> None:
        request = self.running.correlation_id if self.running else None
        record = self._transcript.calls.append
        outside = self.running.outside if self.running else set()
        functions = self.functions, partial(outside.add, "a host function")
        caller = Caller(self._name, record, self.allowed_tools, request, *functions)
        self._services.serve_tool_call(fd, caller)

    def _on_message(self, message: Message) -> None:
        kernel, cell = self.timeline.kernel, self.running
        if kernel is None:
            return
        kernel.process.drain_output()
        if message["op"] == "ask":
            self._answering.start(self._answer_magic(kernel, cell, message))
            return
        if message["op"] != "input":
            self._transcript.record(message)
            if "question" in message:  # The kernel waits, so that a display keeps its place.
                kernel.process.channel.send({"op": "answer", "question": message["question"]})
            return

        def answer(text: str | None) -> None:
            kernel.process.channel.send({"op": "answer", "cell": message["cell"], "text": text})

        if cell and cell.number == message["cell"]:
            cell.ask(answer, is_secret=message["secret"])
        else:
            answer(None)


async def _stop(cell: Cell, kernel: Kernel) -> bool:
    """Interrupt the cell, and kill the kernel if it does not stop. True if it was killed."""
    await kernel.interrupt(cell.number)
    if await kernel.replies_within(INTERRUPT_GRACE_SECONDS / 2):
        return False
    # Python handles a signal that comes just before a read only when that read returns.
    cell.end_prompt()
    if await kernel.replies_within(INTERRUPT_GRACE_SECONDS / 2):
        return False
    await kernel.process.kill()
    return True
