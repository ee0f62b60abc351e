"""The reply of `executePython`: the same facts as structured content and as text."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from recoil.base.tool_calls import ToolCall
from recoil.model.results import Result, Status
from recoil.server.tool import Reply

_HEADLINES = {Status.OK: "SUCCESS", Status.TIMEOUT: "TIMEOUT"}


@dataclass(frozen=True)
class Report:
    """`error` is stderr, then the traceback. `calls` are those that reached a server."""

    result: Result
    output: str = ""
    error: str = ""
    milliseconds: int = 0
    calls: Sequence[ToolCall] = ()

    def reply(self) -> Reply:
        result, names = self.result, [call.long_name for call in self.calls]
        success = result.status is Status.OK
        # Some clients show the model only the structured content, so notices go there too.
        error = self.error if success else Result(output=self.error, notices=result.notices).text
        notices = result.notices if success else ()
        structured = {
            "success": success,
            "output": self.output,
            "error": error or None,
            "executionTimeMs": self.milliseconds,
            "toolCallsMade": names,
            "toolCallSummary": _summary(self.calls),
            **({"notices": list(notices)} if notices else {}),
        }
        sections = [
            f"Status: {_HEADLINES.get(result.status, 'FAILURE')}",
            _section("Stdout", self.output.removesuffix("\n") or "(none)"),
            _section("Stderr", error.removesuffix("\n") or "(none)"),
            _section("Duration", f"{self.milliseconds}ms"),
            _section("Tool Calls", "\n".join(f"- {name}" for name in names) or "None"),
        ]
        text = Result(output="\n".join(sections), notices=notices).text
        return Reply([text], result, structured)


def _section(title: str, text: str) -> str:
    return f"{title}:\n  " + text.replace("\n", "\n  ")


def _summary(calls: Sequence[ToolCall]) -> list[dict[str, Any]]:
    by_name = defaultdict(list)
    for call in calls:
        by_name[call.long_name].append(call)
    return [_totals(name, made) for name, made in by_name.items()]


def _totals(name: str, calls: Sequence[ToolCall]) -> dict[str, Any]:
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
