"""`analyze_code`: Recoil's findings, under the keys that bandit, pylint and radon gave them."""

from dataclasses import asdict

from recoil.compat.jobs import complete
from recoil.compat.json_tools import Body
from recoil.compat.python_executor.schemas import Analyze
from recoil.model.validation import check_sizes
from recoil.projects.analysis import Finding
from recoil.projects.tool_runner import ProjectRequest
from recoil.server.tool import ToolContext


async def analyze(call: ToolContext, arguments: Analyze) -> Body:
    check_sizes(arguments.code, None)
    projects, folder = call.runtime.projects, call.runtime.settings.project
    request = ProjectRequest(code=arguments.code)
    found = await complete(call, "analysis", lambda **_: projects.analyze(folder, request))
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


def _risk(finding: Finding) -> Body:
    return {
        "test_id": finding.code.replace("S", "B", 1),  # ruff keeps bandit's numbers.
        "issue_text": finding.message,
        "filename": finding.path,
        "line_number": finding.line,
        "col_offset": finding.column - 1,
    }


def _style(finding: Finding, kind: str) -> Body:
    return {
        "type": kind,
        "message-id": finding.code,
        "message": finding.message,
        "path": finding.path,
        "line": finding.line,
        "column": finding.column - 1,
    }
