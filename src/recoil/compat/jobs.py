"""Waiting for the runtime's jobs to end, for tools whose callers cannot poll."""

from collections.abc import Awaitable, Callable
from contextlib import closing
from dataclasses import dataclass
from typing import TypeVar

from recoil.environments.resolver import ResolvedEnvironment
from recoil.errors import ErrorCode, RecoilError
from recoil.model.results import NOTICE_PREFIX, Result, Status
from recoil.output.transcript import Transcript
from recoil.processes.process import Process, describe_exit
from recoil.server.tool import Call
from recoil.sessions.advice import advise
from recoil.sessions.cell import DEFAULT_TIMEOUT_SECONDS
from recoil.sessions.jobs import Outcome
from recoil.sessions.scripts import Program

# Of each stream, and of a file that is read. These tools cannot page, so it is generous.
MAX_TEXT_CHARS = 10_000_000

_Value = TypeVar("_Value")


class JobFailed(RecoilError):
    """Work that began and then failed or timed out, unlike a call that was refused."""

    def __init__(self, status: Status, error: RecoilError) -> None:
        super().__init__(error.code, error.cause, error.next_step)
        self.status = status


@dataclass(frozen=True)
class TimeLimit:
    """`variable` is the one that sets it, if any."""

    seconds: float = DEFAULT_TIMEOUT_SECONDS
    variable: str = ""

    @property
    def advice(self) -> str:
        other_way = f", or ask the user to raise {self.variable}" if self.variable else ""
        return f"Do less in one call{other_way}."


@dataclass(frozen=True)
class Run:
    """How a program ended. After a failure, `result.notices` say how, and then what to do."""

    result: Result
    stdout: str
    stderr: str
    exit_code: int | None


async def complete(
    call: Call, kind: str, work: Callable[[str, Transcript], Awaitable[_Value]], limit: TimeLimit
) -> _Value:
    """The value of `work`, which runs as a job: admitted, timed, and ended if the call is."""
    values: list[_Value] = []
    errors: list[RecoilError] = []

    async def keep_outcome(name: str, transcript: Transcript) -> Outcome:
        try:
            values.append(await work(name, transcript))
        except RecoilError as error:
            errors.append(error)
        return Outcome(text="")

    job = await call.runtime.run_job(
        kind, keep_outcome, timeout=limit.seconds, on_progress=call.progress
    )
    if values:
        return values[0]
    if errors:
        raise JobFailed(Status.ERROR, errors[0]) if _began(errors[0]) else errors[0]
    if job.status is Status.ERROR:
        raise RecoilError(job.code or ErrorCode.SESSION_ERROR, " ".join(job.notices), "")
    if job.status is Status.TIMEOUT:
        cause = f"Timeout: the {kind} timed out after {limit.seconds * 1000:.0f} ms."
        status, next_step = Status.TIMEOUT, limit.advice
    else:
        status, cause, next_step = Status.ERROR, f"The {kind} was interrupted.", "Call again."
    said = f"{next_step}\n{job.output}".strip()
    raise JobFailed(status, RecoilError(ErrorCode.EXECUTION_ERROR, cause, said))


async def run_program(
    call: Call,
    program: Program,
    prepared: ResolvedEnvironment,
    limit: TimeLimit,
    *,
    merged: bool = False,
) -> Run:
    """With `merged`, stdout holds both streams in the order they were written."""
    runtime = call.runtime
    stdout = runtime.services.new_transcript()
    stderr = None if merged else runtime.services.new_transcript()
    errors = stderr or stdout
    with runtime.scripts.locate(program) as script, closing(stdout.log), closing(errors.log):

        async def work(name: str, _: Transcript) -> Process:
            return await runtime.scripts.execute(program, script, prepared, name, stdout, stderr)

        try:
            process = await complete(call, "script", work, limit)
        except JobFailed as failure:
            result = Result(failure.status, notices=(str(failure),), code=failure.code)
            return Run(result, _whole(stdout), _whole(stderr), None)
        exit_code = process.ended.result()
        if process.exceeded:
            notice = f"The script was ended because {process.exceeded}."
            result = Result(Status.CRASHED, notices=(notice,), code=ErrorCode.LIMIT_ERROR)
        elif exit_code == 0:
            result = Result()
        else:
            await advise(runtime.services, prepared, errors, script.source)
            result = Result(
                Status.ERROR if exit_code and exit_code > 0 else Status.CRASHED,
                notices=(
                    f"The script {describe_exit(exit_code)}.",
                    *prepared.notices,
                    *errors.notices,
                ),
                code=ErrorCode.EXECUTION_ERROR,
            )
        return Run(result, _whole(stdout), _whole(stderr), exit_code)


def describe_gap(_offset: int, count: int) -> str:
    return f"{NOTICE_PREFIX}{count:,} characters left out. Write output of this size to a file."


def _began(error: RecoilError) -> bool:
    return error.code in (ErrorCode.PACKAGE_ERROR, ErrorCode.EXECUTION_ERROR)


def _whole(transcript: Transcript | None) -> str:
    if transcript is None:
        return ""
    transcript.finish()
    return transcript.log.excerpt(0, MAX_TEXT_CHARS, describe_gap)
