"""Security, style and complexity findings, from ruff's rules. The code is never run."""

import asyncio
import json
import re
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from recoil.base.text import counted
from recoil.errors import ErrorCode, RecoilError
from recoil.projects.linting import inputs, own_ruff
from recoil.projects.outline import Definition, outline
from recoil.projects.tool_runner import MAX_REPORT_BYTES, ToolRunner, printed, relative
from recoil.workspace.files import Files

# McCabe's own threshold for a function that should be split.
COMPLEX = 10
_SHOWN_FUNCTIONS = 10
_SCORE = re.compile(r"`(.+)` is too complex \((\d+) > ")
_OPTIONS = (
    "--no-cache",
    "--no-fix",
    "--no-fix-only",
    "--exit-zero",
    "--output-format=json-lines",
    # The rules of bandit, pycodestyle, pyflakes, bugbear, pep8-naming and mccabe.
    "--select=S,E,W,F,B,N,C901",
    # With a threshold of 0, and no comment heeded, every function is reported with its score.
    "--config=lint.mccabe.max-complexity=0",
    "--ignore-noqa",
    "--per-file-ignores=test*.py:S101,*_test.py:S101,conftest.py:S101",
    "--config=extend-exclude=['*.ipynb']",
)


@dataclass(frozen=True, order=True)
class Finding:
    """One of ruff's findings, with its place."""

    path: str
    line: int
    column: int
    code: str
    message: str

    def __str__(self) -> str:
        return f"{self.path}:{self.line}:{self.column}: {self.code} {self.message}"


@dataclass(frozen=True)
class Function:
    """A function's place and complexity.

    `complexity` is McCabe's. `type` is "function" or "method".
    """

    name: str
    complexity: int
    lineno: int
    endline: int
    type: str


@dataclass
class Analysis:
    """The findings of one `analyze`, by section.

    `errors` are syntax errors and unreadable files, for which other findings are missing.
    """

    errors: list[Finding] = field(default_factory=list)
    security: list[Finding] = field(default_factory=list)
    style: list[Finding] = field(default_factory=list)
    complexity: dict[str, list[Function]] = field(default_factory=dict)

    def __str__(self) -> str:
        blocks = [_section("Could not be analysed", self.errors)] if self.errors else []
        blocks += [_section("Security", self.security), self._ranking()]
        return "\n\n".join([*blocks, _section("Style", self.style)])

    def _ranking(self) -> str:
        functions = [(f, path) for path, found in self.complexity.items() for f in found]
        functions.sort(key=lambda pair: -pair[0].complexity)
        over = sum(f.complexity > COMPLEX for f, _ in functions)
        lines = [
            f"{path}:{f.lineno}-{f.endline}: {f.type} {f.name} has complexity {f.complexity}"
            for f, path in functions[: max(over, _SHOWN_FUNCTIONS)]
        ]
        heading = f"Complexity: {over} of {counted(len(functions), 'function')} above {COMPLEX}"
        return "\n".join([heading, *lines])


async def analyze(tools: ToolRunner, files: Files) -> Analysis:
    """Run ruff's rules on a snippet or on files.

    A snippet is judged on its own; files, with the project's line length and exclusions.
    """
    ruff, is_snippet = own_ruff(), tools.request.code is not None
    with tools.report_path() as path:
        options = [*_OPTIONS, f"--output-file={path}", *tools.request.args, *inputs(tools)]
        completed = None if is_snippet else await tools.run(ruff, ["check", *options])
        # The project's settings may be for another version of ruff, and matter little here.
        if completed is None or completed.exit_code:
            completed = await tools.run(ruff, ["check", *ruff.isolating, *options])
        report = await asyncio.to_thread(tools.read_report, path)
    if completed.exit_code:
        cause = f"The analysis did not finish: {printed(completed) or 'ruff was stopped'}."
        raise RecoilError(ErrorCode.EXECUTION_ERROR, cause, "Check `paths` and `args`.")
    if report is None:
        cause = f"The findings take more than {MAX_REPORT_BYTES} bytes."
        raise RecoilError(ErrorCode.LIMIT_ERROR, cause, "Analyse fewer `paths`.")
    try:
        return await asyncio.to_thread(_sort_findings, report, tools, files)
    except (ValueError, LookupError, TypeError, RecursionError) as error:
        raise RecoilError(
            ErrorCode.EXECUTION_ERROR, "ruff's report is damaged.", "Check `args`, and try again."
        ) from error


def _sort_findings(report: bytes, tools: ToolRunner, files: Files) -> Analysis:
    analysis = Analysis()
    scores = defaultdict(list)
    found = (_finding(json.loads(line), tools.project) for line in report.splitlines())
    for finding in sorted(found):
        if finding.code == "C901":
            scores[finding.path].append(finding)
        elif finding.code in ("invalid-syntax", "E902"):
            analysis.errors.append(finding)
        elif re.fullmatch(r"S\d+", finding.code):
            analysis.security.append(finding)
        else:
            analysis.style.append(finding)
    for path, findings in scores.items():
        definitions = outline(_source(path, tools, files))
        analysis.complexity[path] = [_function(finding, definitions) for finding in findings]
    return analysis


def _finding(raw: dict[str, Any], project: Path) -> Finding:
    shown, start = relative(Path(raw["filename"]), project), raw["location"]
    code = raw["code"] or "invalid-syntax"
    return Finding(str(shown), start["row"], start["column"], code, raw["message"])


def _source(path: str, tools: ToolRunner, files: Files) -> bytes:
    if tools.request.code is not None:
        return tools.request.code.encode(errors="backslashreplace")
    try:
        with files.open(tools.project / path) as file:
            return file.read(MAX_REPORT_BYTES)
    except RecoilError:  # A link out of the allowed folders, or a file that has just gone.
        return b""


def _function(finding: Finding, definitions: dict[int, Definition]) -> Function:
    name, score = _SCORE.findall(finding.message)[0]
    found = definitions.get(finding.line, Definition("function", 0, finding.line))
    return Function(name, int(score), finding.line, found.endline, found.type)


def _section(title: str, findings: list[Finding]) -> str:
    return "\n".join([f"{title}: {counted(len(findings), 'finding')}", *map(str, findings)])
