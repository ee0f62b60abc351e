"""The reply of `executePython`: the same facts as structured content and as text."""

from collections.abc import Sequence
from typing import Any

from recoil.base.tool_calls import ToolCall
from recoil.model.results import Result, Status
from recoil.server.tool import Reply

_HEADLINES = {Status.OK: "SUCCESS", Status.TIMEOUT: "TIMEOUT"}


def reply(
    result: Result, stdout: str = "", stderr: str = "", ms: int = 0, calls: Sequence[ToolCall] = ()
) -> Reply:
    """Build the reply.

    `stderr` ends with the traceback, and `calls` are those that reached a server.
    """
    success, names = result.status is Status.OK, [call.long_name for call in calls]
    # Some clients show the model only the structured content, so notices go there too.
    error = stderr if success else Result(output=stderr, notices=result.notices).text
    notices = result.notices if success else ()
    structured = {
        "success": success,
        "output": stdout,
        "error": error or None,
        "executionTimeMs": ms,
        "toolCallsMade": names,
        "toolCallSummary": [_totals(name, calls) for name in dict.fromkeys(names)],
        **({"notices": list(notices)} if notices else {}),
    }
    sections = {
        "Stdout": stdout.removesuffix("\n") or "(none)",
        "Stderr": error.removesuffix("\n") or "(none)",
        "Duration": f"{ms}ms",
        "Tool Calls": "\n".join(f"- {name}" for name in names) or "None",
    }
    text = f"Status: {_HEADLINES.get(result.status, 'FAILURE')}"
    for title, content in sections.items():
        text += f"\n{title}:\n  " + content.replace("\n", "\n  ")
    return Reply([Result(output=text, notices=notices).text], result, structured)


def _totals(name: str, calls: Sequence[ToolCall]) -> dict[str, Any]:
    calls = [call for call in calls if call.long_name == name]
    successes = sum(call.ok for call in calls)
    milliseconds = sum(call.seconds for call in calls) * 1000
    return {
        "toolName": name,
        "callCount": len(calls),
        "successCount": successes,
        "errorCount": len(calls) - successes,
        "totalDurationMs": round(milliseconds, 3),
        "averageDurationMs": round(milliseconds / len(calls), 3),
    }
