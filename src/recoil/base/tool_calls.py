"""What sessions and upstream servers need to know of each other."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

LONG_NAME_PREFIX = "mcp__"


class StopCell(Exception):
    """A host function raises this to end the cell that called it, with the status "ok"."""


@dataclass(slots=True)
class ToolCall:
    """A call that code made to a tool of another MCP server.

    It is recorded when it arrives and filled in later, since it may outlast its cell.
    """

    server: str
    tool: str
    ok: bool = False
    seconds: float = 0
    # False until it is handed to the server: a call that never was has changed nothing.
    sent: bool = False
    finished: bool = False

    @property
    def name(self) -> str:
        return f"{self.server}.{self.tool}"

    @property
    def long_name(self) -> str:
        return f"{LONG_NAME_PREFIX}{self.server}__{self.tool}"


@dataclass(frozen=True)
class Caller:
    """The cell or script on whose behalf a tool is called."""

    session: str
    record: Callable[[ToolCall], None]
    # Given a server and a tool, decides in place of the `allow_tool` setting.
    allowed: Callable[[str, str], bool] | None = None
    # Of the request that started the code, for the audit log.
    correlation_id: str | None = None
    # The host functions of the program that uses Recoil as a library.
    functions: Mapping[str, Callable[..., Any]] = field(default_factory=dict)
    # Takes note that one of those is called.
    record_function: Callable[[], None] = lambda: None


def tally(calls: Sequence[ToolCall], limit: int = 8) -> str:
    """Count calls by tool, as in "git.git_log x2, fs.read_file (1 failed)"."""
    counts = Counter(call.name for call in calls)
    troubles = Counter(
        (call.name, "failed" if call.finished else "unfinished") for call in calls if not call.ok
    )
    parts = []
    for name, count in counts.most_common(limit):
        kinds = [kind for kind in ("failed", "unfinished") if (name, kind) in troubles]
        remark = ", ".join(f"{troubles[name, kind]} {kind}" for kind in kinds)
        parts.append(name + f" x{count}" * (count > 1) + f" ({remark})" * bool(remark))
    return ", ".join(parts) + (f" and {len(counts) - limit} other tools" * (len(counts) > limit))
