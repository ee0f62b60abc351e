"""Waiting for the runtime's jobs to end, for tools whose callers cannot poll."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TypeVar

from recoil.environments.resolver import ResolvedEnvironment
from recoil.errors import ErrorCode, RecoilError
from recoil.model.command_result import CommandResult
from recoil.model.commands import DEFAULT_TIMEOUT_SECONDS
from recoil.model.notices import Notice, failure
from recoil.model.results import NOTICE_PREFIX, Result, Status
from recoil.output.transcript import Transcript
from recoil.render.notices import word, word_all
from recoil.render.replies import fit, to_result
from recoil.server.tool import ToolContext
from recoil.sessions.jobs.job import Job, JobSpec, Outcome, Work
from recoil.sessions.jobs.scripts import Program

# The limit for each stream, and for a file that is read. It is high, since these tools cannot page.
MAX_TEXT_CHARS = 10_000_000

_Value = TypeVar("_Value")


class JobFailed(RecoilError):
    """Work that began and then failed or timed out, unlike a call that was refused."""

    def __init__(self, status: Status, error: RecoilError) -> None:
        super().__init__(error.code, error.cause, error.next_step)
        self.status = status


@dataclass(frozen=True)
class TimeLimit:
    """A job's timeout, with the `variable` that sets it, if any."""

    seconds: float = DEFAULT_TIMEOUT_SECONDS
    variable: str = ""


USUAL_LIMIT = TimeLimit()


@dataclass(frozen=True)
class ProgramRun:
    """A finished program. After a failure, `ending` says how it ended and `advice` what to do."""

    result: Result
    stdout: str
    stderr: str
    exit_code: int | None = None
    ending: Notice | None = None
    advice: Sequence[Notice] = ()
    # How many characters at the end of stderr, or of the merged output, are a traceback.
    traceback_chars: int = 0

    @property
    def how_it_ended(self) -> str:
        return word(self.ending) if self.ending else ""


async def complete(
    call: ToolContext,
    kind: str,
    work: Callable[..., Awaitable[_Value]],
    limit: TimeLimit = USUAL_LIMIT,
) -> _Value:
    """Run `work(on_output=...)` as a job, with a slot and a time limit, and return its value."""

    async def with_value(_name: str, transcript: Transcript) -> Outcome:
        return Outcome(text="", value=await work(on_output=transcript.write_text))

    job, report = await _run_job(call, kind, with_value, limit)
    progress = to_result(report, call.runtime.settings.max_output_chars).output
    value: _Value = _outcome(job, kind, limit, progress).value
    return value


async def run_program(
    call: ToolContext,
    program: Program,
    prepared: ResolvedEnvironment,
    limit: TimeLimit,
    *,
    merged: bool = False,
) -> ProgramRun:
    """Run a program to its end. With `merged`, stdout holds both streams in the order written."""
    stderr = None if merged else call.runtime.services.new_transcript()
    work = partial(call.runtime.scripts.run, program, prepared, stderr=stderr)
    job, _ = await _run_job(call, "script", work, limit, str(program))
    streams = _whole(job.cell.transcript), _whole(stderr)
    try:
        outcome = _outcome(job, "script", limit)
    except JobFailed as error:
        return ProgramRun(Result(error.status, code=error.code), *streams, None, failure(error))
    advice, ending = outcome.notices[:-1], outcome.notices[-1] if outcome.notices else None
    result = Result(outcome.status, code=outcome.code)
    errors = stderr or job.cell.transcript
    traceback = errors.log.length - (errors.result_start or 0) if outcome.error else 0
    return ProgramRun(result, *streams, outcome.value, ending, advice, traceback)


def describe_gap(_offset: int, count: int) -> str:
    return f"{NOTICE_PREFIX}{count:,} characters left out. Write output of this size to a file."


async def _run_job(
    call: ToolContext, kind: str, work: Work, limit: TimeLimit, about: str = ""
) -> tuple[Job, CommandResult]:
    spec = JobSpec(kind, work, about, timeout=limit.seconds, interactive=False)
    job, report = await call.runtime.registry.run_job(spec, call.progress)
    await job.close()  # These tools cannot page through it.
    if job.outcome is None and report.status is Status.ERROR:
        said = " ".join(word_all(report.notices))
        raise RecoilError(report.code or ErrorCode.SESSION_ERROR, said, "")
    return job, report


def _outcome(job: Job, kind: str, limit: TimeLimit, progress: str = "") -> Outcome:
    if isinstance(outcome := job.outcome, Outcome):
        return outcome
    if outcome:
        began = outcome.code in (ErrorCode.PACKAGE_ERROR, ErrorCode.EXECUTION_ERROR)
        raise JobFailed(Status.ERROR, outcome) if began else outcome
    if job.cell.status is Status.TIMEOUT:
        cause = f"Timeout: the {kind} timed out after {limit.seconds * 1000:.0f} ms."
        other_way = f", or ask the user to raise {limit.variable}" if limit.variable else ""
        status, next_step = Status.TIMEOUT, f"Do less in one call{other_way}."
    else:
        status, cause, next_step = Status.ERROR, f"The {kind} was interrupted.", "Call again."
    said = f"{next_step}\n{progress}".strip()
    raise JobFailed(status, RecoilError(ErrorCode.EXECUTION_ERROR, cause, said))


def _whole(transcript: Transcript | None) -> str:
    if transcript is None:
        return ""
    transcript.finish()
    return fit(transcript.log.excerpt(0, MAX_TEXT_CHARS), MAX_TEXT_CHARS, describe_gap)
