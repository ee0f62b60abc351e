"""Running the project's tests in a fresh process, and saying briefly what failed."""

import asyncio
import json
import os
import re
import time
from collections.abc import Callable
from importlib import resources
from pathlib import Path

from recoil.projects import junit
from recoil.projects.tool_runner import Outcome, ToolProgram, ToolRunner, printed, read_report

# Past this many, failures get a line each, so that the first ones survive the cap on a reply.
_DETAILED_FAILURES = 8
_TRACEBACK_LINES = 30
_CAPTURED_LINES = 10
_LINE_CHARS = 300
_NO_TESTS = 5  # pytest's exit status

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


async def run_tests(
    bench: ToolRunner, python: Path, *, has_pytest: bool, mask: Callable[[str], str]
) -> Outcome:
    targets, args = bench.targets(), bench.request.args
    started = time.monotonic()
    with bench.report_path() as path:
        if has_pytest:
            # The report's path comes last, so that a second one in `args` cannot take it away.
            options = [*_PYTEST_OPTIONS, *args, f"--junit-xml={path}"]
            isolating = ("-c", os.devnull, "--rootdir=.", "--confcutdir=.")
            runner = ToolProgram("pytest", (str(python), "-u", "-m", "pytest"), isolating)
            arguments = [*targets, *options]
        else:
            driver = resources.files("recoil.projects").joinpath("unittest_driver.py")
            runner = ToolProgram("unittest", (str(python), "-u", "-c", driver.read_text("utf-8")))
            arguments = [str(path), json.dumps(targets), *args]
        completed = await bench.run(runner, arguments)
        results = await asyncio.to_thread(_results, path, bench.project)
    output = printed(completed)
    if results is None:
        code = completed.exit_code
        ending = f"was ended by signal {-code}" if code < 0 else f"ended with exit status {code}"
        # --help and --version may succeed without results. A test that calls os._exit(0) may not.
        asked = code == 0 and not {"-h", "--help", "--version"}.isdisjoint(args)
        notice = f"The test run {ending} and left no results. Its own output is above."
        return Outcome(asked, output, () if asked else (notice,))

    summary = f"{_counts(results)} in {time.monotonic() - started:.1f} s ({runner.label})"
    text = await asyncio.to_thread(_text, summary, results, output, mask)
    notices = []
    if not has_pytest:
        notices.append(
            "pytest is not in this environment, so only unittest cases ran. "
            "For other tests, add it with `packages install`."
        )
    if completed.exit_code == _NO_TESTS or not (has_pytest or results.counts):
        return Outcome(False, text, (*notices, "No test was found. Check `paths` and `args`."))
    return Outcome(completed.exit_code == 0, text, tuple(notices))


def _results(path: Path, project: Path) -> junit.Results | None:
    return junit.parse(read_report(path) or b"", project)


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


def _failures(failures: tuple[junit.Failure, ...], mask: Callable[[str], str]) -> list[str]:
    """Text is masked before it is shortened, since half of a secret would not be recognised."""
    blocks = []
    for failure in failures[:_DETAILED_FAILURES]:
        lines = [_heading(failure), *_shorten(mask(failure.traceback), _TRACEBACK_LINES)]
        if failure.captured:
            lines += ["Captured output:", *_shorten(mask(failure.captured), _CAPTURED_LINES)]
        blocks.append("\n".join(lines))
    brief = (f"{_heading(f)}: {_cause(mask(f.traceback))}" for f in failures[_DETAILED_FAILURES:])
    return [*blocks, "\n".join(brief)]


def _heading(failure: junit.Failure) -> str:
    place = f" at {failure.place}" if failure.place else ""
    return f"{failure.kind.upper()} {failure.test}{place}"


def _cause(traceback: str) -> str:
    lines = traceback.splitlines() or [""]
    return next((line[1:].strip() for line in lines if line.startswith("E ")), lines[-1])[:120]


def _shorten(text: str, limit: int) -> list[str]:
    """Both ends: a traceback starts in the test and ends at the cause."""
    lines = [line for line in text.splitlines() if line.strip(" ^~")]
    if len(lines) > limit:
        head = limit // 3
        lines[head : head - limit] = [f"... ({len(lines) - limit} lines left out)"]
    return [line if len(line) <= _LINE_CHARS else f"{line[:_LINE_CHARS]}..." for line in lines]
