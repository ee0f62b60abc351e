"""The details of a failure that the advice rules read, and the notice that they return."""

import re
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from recoil.model.notices import Notice
from recoil.model.notices import sandbox as sandbox_notices
from recoil.sandbox.consent import may_offer
from recoil.sandbox.resolved_access import ResolvedAccess

# The end of a report holds the error; its start holds the user's own line.
_MAX_CHARS_AT_EACH_END = 15_000
# Limits on an exception's frames, its chain and each text in them, since code can send any amount.
_MAX_PARTS = 200
_MAX_PART_CHARS = 4096
_POINTER = re.compile(r" +([~^]+)")

Advice = Notice | None


class Error(NamedTuple):
    """An exception, or a line that a program printed. Only an OSError has `errno` and `paths`."""

    message: str
    errno: int | None = None
    paths: tuple[str, ...] = ()


@dataclass
class Failure:
    """What is known about one failure, from its exception and from what was printed."""

    cwd: Path
    # In order. The last error is the one that ended the code.
    errors: list[Error] = field(default_factory=list)
    # The expressions that failed.
    expressions: list[str] = field(default_factory=list)
    # Everything known in words: messages, and the files, functions and lines of frames.
    text: str = ""
    # Where the code was connecting to.
    address: tuple[str, int] | None = None

    @property
    def messages(self) -> str:
        return "\n".join(error.message for error in self.errors)

    @property
    def source(self) -> str:
        return "\n".join(self.expressions)

    def add_printed(self, text: str) -> None:
        """Add the output of other programs, which may hold a traceback, such as pytest's."""
        if len(text) > 2 * _MAX_CHARS_AT_EACH_END:
            text = f"{text[:_MAX_CHARS_AT_EACH_END]}\n{text[-_MAX_CHARS_AT_EACH_END:]}"
        self.text += text
        for line in text.splitlines():
            if self.expressions and (pointer := _POINTER.fullmatch(line)):
                self.expressions[-1] = self.expressions[-1][pointer.start(1) : pointer.end(1)]
            elif line.startswith("    "):
                self.expressions.append(line)
            elif not line.startswith("  File "):
                self.errors.append(Error(line))

    def add_raised(self, details: Any) -> None:
        """Add an exception, as the kernel's `error_details` reports it.

        Code can forge the report.
        """
        with suppress(TypeError, ValueError, LookupError, OverflowError):
            for file, function, line, expression in details["frames"][-_MAX_PARTS:]:
                self.text += _short(f"\n{file} {function} {line}")
                self.expressions.append(_short(expression))
            for message, errno, paths in details["errors"][-_MAX_PARTS:]:
                message = _short(message)
                self.text += f"\n{message}"
                if errno:
                    self.errors.append(Error(message, int(errno), tuple(map(_short, paths))))
                else:
                    self.errors += map(Error, message.splitlines())
            if address := details["address"]:
                self.address = _short(address[0]), int(address[1])


def _short(value: object) -> str:
    return str(value)[:_MAX_PART_CHARS]


def blocked(
    what: str, target: object, resolved: ResolvedAccess, kind: str, value: object = None
) -> Notice:
    """Build the notice that the sandbox blocked the action `what` on `target`.

    The remedy is `recoil allow KIND VALUE`, where `value` defaults to `target`.

    `offer` says whether a click may allow it.
    """
    value = str(value or target)
    return sandbox_notices.blocked(
        what=what,
        target=str(target),
        kind=kind,
        value=value,
        command=resolved.allow_command(kind, value),
        project=str(resolved.settings.project),
        offer=may_offer(resolved.paths, kind, value),
    )
