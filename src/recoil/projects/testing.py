"""Running the project's tests with its own runner, and saying briefly what failed."""

import asyncio
import json
import os
import re
import shlex
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Self

from recoil.errors import ErrorCode, RecoilError
from recoil.model.notices import projects as project_notices
from recoil.output.transcript import Transcript
from recoil.processes.launch import Completed, Script
from recoil.processes.process import describe_exit
from recoil.projects import junit
from recoil.projects.tool_runner import ToolOutcome, ToolProgram, ToolRunner, printed
from recoil.projects.warm_runs import TestProcesses
from recoil.sandbox.layout import is_within
from recoil.sandbox.policy import Policy

# Past this many, failures get a line each, so that the first ones survive the cap on a reply.
_DETAILED_FAILURES = 8
_TRACEBACK_LINES = 30
_CAPTURED_LINES = 10
_LINE_CHARS = 300
# pytest's exit statuses.
_ABORTED = (2, 3)
_NO_TESTS = 5
_COLD = "--cold"
_DRIVER = Path(__file__).resolve().with_name("unittest_driver.py")

_PYTEST_OPTIONS = (
    "--tb=short",
    "--color=no",
    "--no-header",
    "--override-ini=junit_family=xunit1",  # The family that names each test's file and line.
    "--override-ini=junit_logging=all",
    "--override-ini=junit_log_passing_tests=false",
)
# What the runners print that the report says better. The rest (warnings, coverage) is kept.
_REPEATED = re.compile(
    r"^=+ (?:FAILURES|ERRORS|short test summary info) =+\n(?s:.*?)"
    r"(?=^=+ (?:warnings summary|tests coverage|slowest|PASSES|short test)|^-+ coverage|^!+ |\Z)"
    r"|^=+ test session starts =+$"
    r"|^(?:collecting \.\.\. )?collected \d+ items?\b.*"
    r"|^(?:\S.*\.py )?[.FEsxXu,]+(?: *\[ *\d+%\])?$"
    r"|^-+ generated xml file: .*"
    r"|^(?:=+ )?(?:\d+ [a-z]*(?:ed|error|warning)|no tests ran)[\w ,]* in [\d.]+s.*"
    r"|^-{70}\nRan \d+ tests? in .*\n\n.*",
    re.MULTILINE,
)


@dataclass(frozen=True)
class Runner:
    """The program that runs a project's tests.

    `kind` is "pytest", "django", "unittest", or "command", whose output is its result.
    """

    kind: str
    words: tuple[str, ...] = ()

    @classmethod
    def choose(cls, tools: ToolRunner) -> Self:
        if command := tools.services.settings.test_command:
            return cls._of_command(command)
        files, installed = tools.settings, tools.installed
        uses_pytest = "pytest" in installed and (
            "pytest-django" in installed
            or files.find("pytest")
            or any(map(tools.has, ("conftest.py", "tests/conftest.py")))
        )
        if not uses_pytest and "django" in installed and tools.has("manage.py"):
            return cls("django", ("manage.py", "test"))
        return cls("pytest" if "pytest" in installed else "unittest")

    @classmethod
    def _of_command(cls, command: str) -> Self:
        try:
            words = shlex.split(command)
        except ValueError as error:
            cause = f"The test command {command!r} cannot be split into words: {error}."
            raise RecoilError(ErrorCode.INVALID_ARGUMENT, cause, "Correct the setting.") from error
        match words:
            case ["pytest", *rest] | ["python" | "python3", "-m", "pytest", *rest]:
                return cls("pytest", tuple(rest))
            case ["python" | "python3", file, "test", *rest] if file.endswith("manage.py"):
                return cls("django", (file, "test", *rest))
        return cls("command", tuple(words))

    @property
    def label(self) -> str:
        return self.kind if self.kind in ("pytest", "unittest") else shlex.join(self.words)


class TestRun:
    """One run of a project's tests, from the command line to the summary."""

    def __init__(self, tools: ToolRunner, processes: TestProcesses, transcript: Transcript) -> None:
        self._tools, self._processes, self._transcript = tools, processes, transcript
        self.runner = Runner.choose(tools)
        self._args = [arg for arg in tools.request.args if arg != _COLD]
        self._prompts = not {"--pdb", "--trace"}.isdisjoint([*self.runner.words, *self._args])
        self._collected = 0

    async def run(self) -> ToolOutcome:
        tools, runner = self._tools, self.runner
        if runner.kind == "command":
            return await self._run_command()
        started = time.monotonic()
        with tools.report_path() as path:
            completed = await (self._pytest if runner.kind == "pytest" else self._unittest)(path)
            results = await asyncio.to_thread(
                lambda: junit.parse(tools.read_report(path), tools.project)
            )
        code, output = completed.exit_code, printed(completed)
        notices = tools.settings.notices("pytest") if runner.kind == "pytest" else []
        if results is None:
            # --help and --version may succeed without results; a test's os._exit(0) may not.
            if code == 0 and not {"-h", "--help", "--version"}.isdisjoint(self._args):
                return ToolOutcome(True, output)
            return ToolOutcome(
                False, output, (*notices, project_notices.no_test_results(code=code))
            )
        seconds = time.monotonic() - started
        summary = f"{_counts(results)} in {seconds:.1f} s ({runner.label})"
        if results.ran < self._collected and (code or results.ran):
            summary = f"Aborted after {results.ran} of {self._collected} tests: {summary}"
        elif runner.kind == "pytest" and code in _ABORTED:
            summary = f"Aborted: {summary}"
        if self._prompts:  # The agent has read all of it at the prompts.
            output = ""
        text = await asyncio.to_thread(_text, summary, results, output, tools.services.masker.mask)
        if code == _NO_TESTS or not (runner.kind == "pytest" or results.counts):
            return ToolOutcome(False, text, (*notices, project_notices.no_tests()))
        return ToolOutcome(code == 0, text, tuple(notices))

    async def _run_command(self) -> ToolOutcome:
        if self._prompts:
            raise RecoilError(
                ErrorCode.INVALID_ARGUMENT,
                "Only pytest and manage.py can give a prompt, and the test command is neither.",
                "Leave out --pdb.",
            )
        program = ToolProgram(self.runner.label, self.runner.words)
        completed = await self._tools.run(program, [*self._args, *self._tools.targets()])
        how = describe_exit(completed.exit_code)
        ending = project_notices.command_ended(label=program.label, how=how)
        return ToolOutcome(completed.exit_code == 0, printed(completed), (ending,))

    async def _pytest(self, report: Path) -> Completed:
        tools, settings = self._tools, self._tools.settings
        options = [*_PYTEST_OPTIONS]
        file = settings.find("pytest")
        if file and not is_within(file, settings.access.folders(write=True)):
            # Its folder cannot be pytest's root, which pytest lists and keeps its cache in.
            top = file.parent if settings.can_read(file) else tools.project
            options += ["-c", str(file), "--rootdir=.", f"--confcutdir={top}", "-o", "testpaths="]
        # The report's path comes last, so that a second one in `args` cannot take it away.
        options += [*self.runner.words, *self._args, f"--junit-xml={report}"]
        isolating = ("-c", os.devnull, "--rootdir=.", "--confcutdir=.")
        start = partial(self._start, Script(module="pytest"))
        program = ToolProgram("pytest", (), isolating, start=start)
        return await tools.run(program, [*tools.targets(), *options])

    async def _unittest(self, report: Path) -> Completed:
        start = partial(self._start, Script(_DRIVER, in_working_folder=True))
        request = {"targets": self._tools.targets(), "django": self.runner.words}
        program = ToolProgram("unittest", (), read=(_DRIVER,), start=start)
        return await self._tools.run(program, [str(report), json.dumps(request), *self._args])

    async def _start(self, script: Script, args: Sequence[str], policy: Policy) -> Completed:
        completed, self._collected = await self._processes.run(
            replace(self._tools.launch, policy=policy),
            replace(script, args=tuple(args), tests=True, prompts=self._prompts),
            self._transcript,
            # A warm run may have to start again, which would lose the debugger's place.
            warm=not (self._prompts or _COLD in self._tools.request.args),
        )
        return completed


def _text(summary: str, results: junit.Results, output: str, mask: Callable[[str], str]) -> str:
    rest = re.sub(r"\n{2,}", "\n", _REPEATED.sub("", mask(output))).strip()
    return "\n\n".join(filter(None, [summary, *_failures(results.failures, mask), rest]))


def _counts(results: junit.Results) -> str:
    counts = [
        f"{count} {kind}{'s' if kind == 'error' and count > 1 else ''}"
        for kind in ("failed", "error", "passed", "skipped", "xfailed")
        if (count := results.counts[kind])
    ]
    return ", ".join(counts) or "No tests ran"


def _failures(failures: tuple[junit.FailedTest, ...], mask: Callable[[str], str]) -> list[str]:
    """Describe the failed tests.

    Text is masked before it is shortened, since half of a secret would not be recognised.
    """
    blocks = []
    for failure in failures[:_DETAILED_FAILURES]:
        lines = [_heading(failure), *_shorten(mask(failure.traceback), _TRACEBACK_LINES)]
        if failure.captured:
            lines += ["Captured output:", *_shorten(mask(failure.captured), _CAPTURED_LINES)]
        blocks.append("\n".join(lines))
    brief = (f"{_heading(f)}: {_cause(mask(f.traceback))}" for f in failures[_DETAILED_FAILURES:])
    return [*blocks, "\n".join(brief)]


def _heading(failure: junit.FailedTest) -> str:
    place = f" at {failure.place}" if failure.place else ""
    return f"{failure.kind.upper()} {failure.test}{place}"


def _cause(traceback: str) -> str:
    lines = traceback.splitlines() or [""]
    return next((line[1:].strip() for line in lines if line.startswith("E ")), lines[-1])[:120]


def _shorten(text: str, limit: int) -> list[str]:
    """Keep both ends of a text: a traceback starts in the test and ends at the cause."""
    lines = [line for line in text.splitlines() if line.strip(" ^~")]
    if len(lines) > limit:
        head = limit // 3
        lines[head : head - limit] = [f"... ({len(lines) - limit} lines left out)"]
    return [line if len(line) <= _LINE_CHARS else f"{line[:_LINE_CHARS]}..." for line in lines]
