"""One cell's life, from the queue to its end, and how much of it each reader has seen."""

import asyncio
import time
from collections import deque
from collections.abc import Callable
from dataclasses import replace
from enum import IntEnum, auto

from recoil.audit.calls import current_correlation_id
from recoil.base.admission import Admission, Slot
from recoil.base.tool_calls import tally
from recoil.errors import ErrorCode, RecoilError
from recoil.event_log.log import EventLog
from recoil.model import events
from recoil.model.command_result import CommandResult
from recoil.model.commands import Run
from recoil.model.events import Actor
from recoil.model.notices import Notice, failure
from recoil.model.notices import cells as cell_notices
from recoil.model.notices import sandbox as sandbox_notices
from recoil.model.results import CellError, Progress, Status
from recoil.model.values import PackedValue
from recoil.output.transcript import Answer, Transcript
from recoil.render.errors import advice_of

_PROGRESS_SECONDS = 1.0
_LONGEST_SLEEP_SECONDS = 3600
# How often a running cell's output goes to the event log.
_PUBLISH_SECONDS = 0.25


class Phase(IntEnum):
    """Where a cell is in its life. WITHDRAWN is a queued cell that has been told to stop."""

    QUEUED = auto()
    WITHDRAWN = auto()
    RUNNING = auto()
    AT_PROMPT = auto()
    STOPPING = auto()
    FINISHED = auto()


# What each step makes of each phase. A step that is not listed is ignored.
_NEXT: dict[tuple[Phase, str], Phase] = {
    (Phase.QUEUED, "begin"): Phase.RUNNING,
    (Phase.QUEUED, "stop"): Phase.WITHDRAWN,
    (Phase.WITHDRAWN, "begin"): Phase.STOPPING,
    (Phase.RUNNING, "ask"): Phase.AT_PROMPT,
    (Phase.RUNNING, "stop"): Phase.STOPPING,
    (Phase.AT_PROMPT, "ask"): Phase.AT_PROMPT,
    (Phase.AT_PROMPT, "answer"): Phase.RUNNING,
    (Phase.AT_PROMPT, "stop"): Phase.STOPPING,
    **{(phase, "finish"): Phase.FINISHED for phase in Phase if phase is not Phase.FINISHED},
}


class Cell:
    """One run of code: its phase, timeout, standard input and output.

    `key` is its number in the event log. That differs from `number` only for a job, since all jobs
    share one log.
    """

    def __init__(
        self, session: str, number: int, command: Run, log: EventLog, key: int, admission: Admission
    ) -> None:
        self.session = session
        self.number = number
        self.command = command
        self.key = key
        self.correlation_id = current_correlation_id.get()
        self.slot = Slot(admission)
        self.phase = Phase.QUEUED
        self.error_code: ErrorCode | None = None
        self.error: CellError | None = None
        self.value: PackedValue | None = None
        # What it has used from outside the session, besides tools. A replace stops before it.
        self.outside: set[str] = set()
        # The status that a stop was asked with, and what the cell's runner does to stop it.
        self.stop_reason: Status | None = None
        self.on_stop: Callable[[], object] = lambda: None
        # The sequence numbers of its first and latest events.
        self.first_event = self.last_event = -1
        self.prompted_at = 0.0
        self._log = log
        self._outcome = Status.RUNNING
        self.timeout = command.timeout
        self._spent = 0.0
        self._running_since: float | None = None
        self._timer: asyncio.TimerHandle | None = None
        self._stdin = deque(() if command.stdin is None else [command.stdin])
        self._prompt: Answer | None = None
        self._waiters: list[asyncio.Future[None]] = []
        # By reader: the characters, images and notices that it has been given.
        self._cursors: dict[Actor, tuple[int, int, int]] = {}

    @property
    def status(self) -> Status:
        return Status.INPUT if self.phase is Phase.AT_PROMPT else self._outcome

    @property
    def started(self) -> bool:
        return self.phase not in (Phase.QUEUED, Phase.WITHDRAWN)

    @property
    def finished(self) -> bool:
        return self.phase is Phase.FINISHED

    def emit(self, event: events.Event, actor: Actor | None = None) -> None:
        self.last_event = self._log.append(event, actor or self.command.actor)
        if self.first_event < 0:
            self.first_event = self.last_event

    def write_to(self, transcript: Transcript) -> None:
        """Make `transcript` the place for its output, and start every reader at its beginning."""
        self.transcript, transcript.ask = transcript, self.ask
        transcript.attach(self.key, self.emit)
        self._cursors.clear()

    def begin(self) -> None:
        self._step("begin")
        self.emit(events.CellStarted(self.key))
        self._run_clock()

    def set_timeout(self, seconds: float) -> None:
        self.timeout = seconds
        if self._running_since is not None:
            self._run_clock()

    def ask(self, answer: Answer, *, is_secret: bool = False) -> None:
        """Wait at a prompt, unless its answer is at hand or nobody can give one."""
        if not self.command.interactive or (self.phase, "ask") not in _NEXT:
            answer(None)
        elif self._stdin:
            self.outside.add("input")
            answer(self._stdin.popleft())
        else:
            self._step("ask")
            self.outside.add("input")
            self._prompt, self.prompted_at = answer, time.monotonic()
            self._pause_clock()
            self.slot.give_back()  # The answer may never come, so other cells get the slot.
            self.transcript.publish()
            self.emit(events.InputRequested(self.key, is_secret))
            self._wake_waiters()

    async def supply(self, text: str, actor: Actor) -> None:
        """Answer the cell's prompt for input, or keep `text` for its next prompt."""
        if self.phase is Phase.AT_PROMPT:
            await self.slot.take()
        if self._prompt and self._step("answer"):
            answer, self._prompt = self._prompt, None
            self.emit(events.InputGiven(self.key), actor)
            self._run_clock()
            answer(text)
        elif self.finished:
            self.slot.give_back()
        else:
            self._stdin.append(text)

    def end_prompt(self) -> None:
        """Answer a waiting prompt with end of file."""
        answer, self._prompt = self._prompt, None
        if answer:
            answer(None)

    def stop(self, reason: Status) -> None:
        """Ask the cell to stop. `reason` becomes its status, unless it finishes first."""
        if self._step("stop"):
            self.stop_reason = reason
            self.on_stop()

    def fail(self, error: RecoilError) -> None:
        if advice := advice_of(error, sandbox_notices.blocked):
            # As a notice of its own, it can be put to the user as a question.
            self.transcript.notice(failure(RecoilError(error.code, error.cause, "")))
            self.transcript.notice(advice)
        else:
            self.transcript.notice(failure(error))
        self.finish(Status.ERROR, error.code)

    def finish(
        self,
        status: Status,
        code: ErrorCode | None = None,
        *,
        in_memory: bool = False,
        after: int | None = None,
    ) -> None:
        """End the cell, and log its outcome.

        `in_memory` says whether the session's state includes its effects, and `after` is the cell
        that it ran on top of.
        """
        self._step("finish")
        self._pause_clock()
        self.end_prompt()  # One of its threads may still wait for input.
        transcript = self.transcript
        transcript.finish()
        transcript.publish(final=True)
        if status is Status.TIMEOUT:
            transcript.notice(cell_notices.timeout(seconds=self.timeout))
        if transcript.calls:
            transcript.notice(cell_notices.tool_calls(tally=tally(transcript.calls)))
        self._outcome = status
        self.error_code = code or (ErrorCode.EXECUTION_ERROR if status.is_failure else None)
        self.on_stop = lambda: None
        sizes = transcript.log.length, transcript.result_start
        seconds = round(self._spent, 4)
        self.emit(
            events.CellFinished(self.key, status, seconds, *sizes, self.error, in_memory, after)
        )
        transcript.detach()
        self._wake_waiters()

    async def wait(self, seconds: float | None, on_progress: Progress | None = None) -> None:
        """Wait until the cell finishes or prompts for input, for `seconds` at most."""
        start = time.monotonic()
        left = float("inf") if seconds is None else seconds
        end = start + left
        while self.status is Status.RUNNING and left > 0:
            await self._changed(
                min(left, _PROGRESS_SECONDS if on_progress else _LONGEST_SLEEP_SECONDS)
            )
            left = end - time.monotonic()
            if on_progress and self.status is Status.RUNNING and left > 0:
                await on_progress(time.monotonic() - start, self.transcript.last_line)

    async def wait_for_end(self) -> None:
        while not self.finished:
            await self._changed(_LONGEST_SLEEP_SECONDS)

    def report(
        self, reader: Actor, chars: int, *extra: Notice, peek: bool = False
    ) -> CommandResult:
        """The output and notices that `reader` has not seen, with at most `chars` of each end.

        With `peek`, they still count as unseen afterwards.
        """
        transcript, log = self.transcript, self.transcript.log
        if not self.finished:
            transcript.flush()
        seen, images, notices = self._cursors.get(reader, (0, 0, 0))
        if seen and transcript.result_start == seen + 1 and log.read(seen, seen + 1) == "\n":
            seen += 1  # It only ends a prompt that was already shown.
        if not peek:
            self._cursors[reader] = log.length, len(transcript.images), len(transcript.notices)
        report = CommandResult(
            self.status,
            (*transcript.notices[notices:], *self._next_step(), *extra),
            self.session,
            self.number,
            (log.excerpt(seen, chars, self.number),),
            tuple(transcript.images[images:]),
            self.error_code,
            self.error,
            calls=tuple(transcript.calls),
            value=self.value,
        )
        if self.error and transcript.result_start is not None:
            return replace(report, traceback=log.excerpt(transcript.result_start, chars))
        return report

    def _step(self, step: str) -> bool:
        following = _NEXT.get((self.phase, step))
        self.phase = following or self.phase
        return following is not None

    def _next_step(self) -> tuple[Notice, ...]:
        if self.finished:
            return ()
        if self.phase is Phase.AT_PROMPT:
            return (cell_notices.waits_for_input(session=self.session, cell=self.number),)
        left = self._seconds_left()
        deadline = time.time() + left if left < float("inf") else None
        return (
            cell_notices.unfinished(
                session=self.session, cell=self.number, started=self.started, deadline=deadline
            ),
        )

    def _seconds_left(self) -> float:
        if not self.timeout or self._running_since is None or self.stop_reason:
            return float("inf")
        return self.timeout - self._spent - (time.monotonic() - self._running_since)

    def _run_clock(self) -> None:
        self._pause_clock()
        self._running_since = time.monotonic()
        delay = min(self._seconds_left(), _PUBLISH_SECONDS)
        self._timer = asyncio.get_running_loop().call_later(delay, self._tick)

    def _tick(self) -> None:
        if not self._log.is_full:
            self.transcript.publish()
        if self._seconds_left() <= 0:
            self.stop(Status.TIMEOUT)
        self._run_clock()

    def _pause_clock(self) -> None:
        if self._running_since is not None:
            self._spent += time.monotonic() - self._running_since
            self._running_since = None
        if self._timer:
            self._timer.cancel()
            self._timer = None

    async def _changed(self, seconds: float) -> None:
        loop = asyncio.get_running_loop()
        waiter = loop.create_future()
        self._waiters.append(waiter)
        timer = loop.call_later(seconds, _resolve, waiter)
        try:
            await waiter
        finally:
            timer.cancel()
            self._waiters.remove(waiter)

    def _wake_waiters(self) -> None:
        for waiter in self._waiters:
            _resolve(waiter)


def _resolve(waiter: asyncio.Future[None]) -> None:
    if not waiter.done():
        waiter.set_result(None)
