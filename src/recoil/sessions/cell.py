"""One cell's life: queued, running, at a prompt, finished; and what callers have seen of it."""

import asyncio
import time
from collections import deque
from collections.abc import Callable
from contextvars import ContextVar
from datetime import UTC, datetime, timedelta

from recoil.base.tool_calls import tally
from recoil.errors import ErrorCode, RecoilError
from recoil.model.results import NOTICE_PREFIX, Progress, Result, Status, call_text
from recoil.output.transcript import Transcript

DEFAULT_TIMEOUT_SECONDS = 600
_PROGRESS_SECONDS = 1.0
_MIN_OUTPUT_CHARS = 300
_MIN_NOTICE_CHARS = 200

# Gives a waiting prompt its text, or end of file.
Answer = Callable[[str | None], None]

# Ties what a cell does to the audit entry of the call that started it.
current_correlation_id: ContextVar[str | None] = ContextVar("correlation_id", default=None)


class Cell:
    def __init__(
        self, session: str, number: int, code: str, timeout: float, transcript: Transcript
    ) -> None:
        self.session = session
        self.number = number
        self.code = code
        self.correlation_id = current_correlation_id.get()
        self.transcript = transcript
        # False gives every prompt end of file, for callers that cannot answer one.
        self.interactive = True
        # Code that each new interpreter runs once, unseen, before a cell that has it.
        self.preamble = ""
        self.status = Status.RUNNING
        self.error_code: ErrorCode | None = None
        self.started = False
        self.finished = False
        self.reported = False
        self.was_cut = False
        # Why it was told to stop, and how its host stops it.
        self.stop_reason: Status | None = None
        self.on_stop: Callable[[], object] = lambda: None
        self._timeout = timeout
        self._spent = 0.0
        self._running_since: float | None = None
        self._timer: asyncio.TimerHandle | None = None
        self._stdin: deque[str] = deque()
        self._prompt: Answer | None = None
        self._waiters: list[asyncio.Future[None]] = []
        self._seen_chars = self._seen_images = self._seen_notices = 0

    def begin(self) -> None:
        self.started = True
        self._run_clock()

    def set_timeout(self, seconds: float) -> None:
        self._timeout = seconds
        if self._running_since is not None:
            self._run_clock()

    def ask(self, answer: Answer) -> None:
        """The code wants input."""
        if self.stop_reason or not self.interactive:
            answer(None)
        elif self._stdin:
            answer(self._stdin.popleft())
        else:
            self._prompt, self.status = answer, Status.INPUT
            self._pause_clock()
            self._wake_waiters()

    def supply(self, text: str) -> None:
        if self._prompt is None:
            self._stdin.append(text)
            return
        answer, self._prompt, self.status = self._prompt, None, Status.RUNNING
        self._run_clock()
        answer(text)

    def stop(self, reason: Status) -> None:
        if not self.finished and self.stop_reason is None:
            self.stop_reason, self.status = reason, Status.RUNNING
            self.on_stop()

    def fail(self, error: RecoilError) -> None:
        self.transcript.notice(str(error))
        self.finish(Status.ERROR, error.code)

    def finish(self, status: Status, code: ErrorCode | None = None) -> None:
        self._pause_clock()
        if self._prompt:  # A thread is still waiting there.
            self._prompt(None)
        self.transcript.finish()
        if status is Status.TIMEOUT:
            self.transcript.notice(
                f"Stopped at its timeout of {self._timeout:g} s. "
                "Pass a larger timeout, or 0 for none."
            )
        if self.transcript.calls:
            self.transcript.notice(f"Tool calls: {tally(self.transcript.calls)}.")
        self.status, self.finished = status, True
        self.error_code = code or (ErrorCode.EXECUTION_ERROR if status.is_failure else None)
        self._prompt, self.on_stop = None, lambda: None
        self._wake_waiters()

    def replace_transcript(self, transcript: Transcript) -> None:
        self.transcript = transcript
        self._seen_chars = self._seen_images = self._seen_notices = 0

    async def wait(self, seconds: float | None, on_progress: Progress | None = None) -> None:
        """Until it finishes or prompts, or `seconds` have passed."""
        start = time.monotonic()
        left = float("inf") if seconds is None else seconds
        end = start + left
        while self.status is Status.RUNNING and left > 0:
            await self._changed(min(left, _PROGRESS_SECONDS if on_progress else 3600))
            left = end - time.monotonic()
            if on_progress and self.status is Status.RUNNING and left > 0:
                await on_progress(time.monotonic() - start, self.transcript.last_line)

    def report(self, limit: int, extra: tuple[str, ...] = (), *, peek: bool = False) -> Result:
        """What is new since the last report, in at most `limit` characters."""
        transcript = self.transcript
        if not self.finished:
            transcript.flush()
        news = transcript.notices[self._seen_notices :]
        if sum(map(len, news)) > limit // 2:
            news = [notice[: max(limit // 2 // len(news), _MIN_NOTICE_CHARS)] for notice in news]
        notices = (*news, *self._next_step(), *extra)
        room = limit - sum(len(NOTICE_PREFIX) + len(notice) + 1 for notice in notices)
        output = transcript.log.excerpt(self._seen_chars, max(room, _MIN_OUTPUT_CHARS), self._gap)
        if transcript.result_start == self._seen_chars + 1 and self._seen_chars:
            output = output.removeprefix("\n")  # It only ended a prompt that was already shown.
        result = Result(
            self.status,
            output.removesuffix("\n"),
            notices,
            tuple(transcript.images[self._seen_images :]),
            self.session,
            self.number,
            self.error_code,
        )
        if not peek:
            self._seen_chars, self.reported = transcript.log.length, self.finished
            self._seen_images, self._seen_notices = len(transcript.images), len(transcript.notices)
        return result

    def _gap(self, offset: int, count: int) -> str:
        self.was_cut = True
        call = call_text(
            "session", action="output", session=self.session, cell=self.number, offset=offset
        )
        return f"{NOTICE_PREFIX}{count:,} characters left out. Read them with {call}."

    def _next_step(self) -> tuple[str, ...]:
        if self.finished:
            return ()
        interrupt = call_text("session", action="interrupt", session=self.session)
        if self.status is Status.INPUT:
            answer = call_text("python", session=self.session, stdin="...")
            return (f"Cell {self.number} waits for input. Answer with {answer}, or {interrupt}.",)
        poll = call_text("python", session=self.session, cell=self.number)
        state = f"is still running, {self._deadline()}" if self.started else "waits for its turn"
        return (f"Cell {self.number} {state}. Wait with {poll}, or stop it with {interrupt}.",)

    def _deadline(self) -> str:
        if not self._timeout or self._running_since is None:
            return "with no deadline"
        left = max(0, self._timeout - self._spent - (time.monotonic() - self._running_since))
        moment = datetime.now(UTC) + timedelta(seconds=left)
        return f"with a deadline in {left:.0f} s ({moment:%H:%M:%S} UTC)"

    def _run_clock(self) -> None:
        self._pause_clock()
        self._running_since = time.monotonic()
        if self._timeout:
            left = self._timeout - self._spent
            self._timer = asyncio.get_running_loop().call_later(left, self.stop, Status.TIMEOUT)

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
