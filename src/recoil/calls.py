"""What sessions and upstream servers need to know of each other."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class ToolCall:
    """A call that code made to a tool of another MCP server."""

    name: str
    ok: bool
    seconds: float = 0
    # False if it was refused before it reached the server, and so changed nothing.
    sent: bool = True


@dataclass(frozen=True)
class Caller:
    """The cell or script on whose behalf a tool is called."""

    session: str
    record: Callable[[ToolCall], None]
    # Narrows, for this caller, what the settings allow.
    allowed: tuple[str, ...] | None = None


def tally(calls: Sequence[ToolCall], limit: int = 8) -> str:
    """As in "git.git_log x2, fs.read_file (1 failed)"."""
    counts = Counter(call.name for call in calls)
    failures = Counter(call.name for call in calls if not call.ok)
    parts = [
        name + (f" x{count}" * (count > 1)) + (f" ({failures[name]} failed)" * (name in failures))
        for name, count in counts.most_common(limit)
    ]
    return ", ".join(parts) + (f" and {len(counts) - limit} other tools" * (len(counts) > limit))
