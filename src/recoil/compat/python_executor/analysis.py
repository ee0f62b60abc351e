"""`analyze_code`: Recoil's findings, under the keys that bandit, pylint and radon gave them."""

from dataclasses import asdict
from typing import TYPE_CHECKING

from recoil.compat.jobs import TimeLimit, complete
from recoil.compat.json_tools import Body, JsonTools
from recoil.compat.python_executor.venvs import InVenvArguments
from recoil.output.transcript import Transcript
from recoil.server.tool import Call, Tool
from recoil.sessions.validation import check_sizes

if TYPE_CHECKING:
    from recoil.projects.analysis import Analysis, Finding


class AnalyzeArguments(InVenvArguments):
    code: str
    enable_security: bool = True
    enable_style: bool = True
    enable_complexity: bool = True


def tool(declare: JsonTools) -> Tool[AnalyzeArguments]:
    description = "Check code for security risks, style and complexity, without running it."
    return declare.tool("analyze_code", description, AnalyzeArguments, _analyze)


async def _analyze(call: Call, arguments: AnalyzeArguments) -> Body:
    from recoil.projects.tool_runner import ProjectRequest

    runtime = call.runtime
    check_sizes(arguments.code, None)

    async def analyze(_: str, __: Transcript) -> "Analysis":
        return await runtime.projects.analyze(
            runtime.settings.project, ProjectRequest(code=arguments.code)
        )

    found = await complete(call, "analysis", analyze, TimeLimit())
    errors = [_style(finding, "error") for finding in found.errors]
    security = {
        "results": [_risk(finding) for finding in found.security],
        "stats": {"total": len(found.security)},
    }
    style = [*errors, *(_style(finding, "warning") for finding in found.style)]
    complexity = {path: [asdict(each) for each in ones] for path, ones in found.complexity.items()}
    return {
        "security": security if arguments.enable_security else None,
        "style": style if arguments.enable_style else None,
        "complexity": complexity if arguments.enable_complexity else None,
        # Code that does not parse has no other findings, and must not pass for safe.
        **({"errors": errors} if errors else {}),
    }


def _risk(finding: "Finding") -> Body:
    return {
        "test_id": finding.code.replace("S", "B", 1),  # ruff keeps bandit's numbers.
        "issue_text": finding.message,
        "filename": finding.path,
        "line_number": finding.line,
        "col_offset": finding.column - 1,
    }


def _style(finding: "Finding", kind: str) -> Body:
    return {
        "type": kind,
        "message-id": finding.code,
        "message": finding.message,
        "path": finding.path,
        "line": finding.line,
        "column": finding.column - 1,
    }
