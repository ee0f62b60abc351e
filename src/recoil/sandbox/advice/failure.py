"""A traceback in the parts that advice reads, and the notice that advice is given in."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from recoil.model.notices import Notice, notice
from recoil.sandbox.consent import may_offer
from recoil.sandbox.resolved_access import ResolvedAccess

# The end of a traceback holds the error; its start holds the user's own line.
_MAX_CHARS_AT_EACH_END = 15_000
_POINTER = re.compile(r" +([~^]+)")

Advice = Notice | str | None


@dataclass(frozen=True)
class Failure:
    text: str
    # What the exceptions and the programs said.
    messages: str
    # The code that failed, cut down to what the traceback points at.
    source: str
    cwd: Path

    @classmethod
    def read(cls, text: str, cwd: Path) -> Self:
        if len(text) > 2 * _MAX_CHARS_AT_EACH_END:
            text = f"{text[:_MAX_CHARS_AT_EACH_END]}\n{text[-_MAX_CHARS_AT_EACH_END:]}"
        messages: list[str] = []
        source: list[str] = []
        for line in text.splitlines():
            if source and (pointer := _POINTER.fullmatch(line)):
                source[-1] = source[-1][pointer.start(1) : pointer.end(1)]
            elif line.startswith("    "):
                source.append(line)
            elif not line.startswith("  File "):
                messages.append(line)
        return cls(text, "\n".join(messages), "\n".join(source), cwd)


def allow(what: str, resolved: ResolvedAccess, kind: str, value: object) -> Notice:
    """`kind` and `value` are those of `recoil allow`. `offer` says whether a click may allow it."""
    return notice(
        "blocked",
        what=what,
        kind=kind,
        value=str(value),
        command=resolved.allow_command(kind, value),
        project=str(resolved.settings.project),
        offer=may_offer(resolved.paths, kind, str(value)),
    )
