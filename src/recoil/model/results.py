"""The values that sessions give back. All are plain data."""

import base64
import json
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from enum import StrEnum

from recoil.errors import ErrorCode

NOTICE_PREFIX = "[recoil] "

# Takes the seconds waited so far, and the last line of output.
Progress = Callable[[float, str], Awaitable[None]]


class Status(StrEnum):
    OK = "ok"
    ERROR = "error"
    RUNNING = "running"
    INPUT = "input"
    INTERRUPTED = "interrupted"
    TIMEOUT = "timeout"
    CRASHED = "crashed"

    @property
    def is_failure(self) -> bool:
        return self in (Status.ERROR, Status.TIMEOUT, Status.CRASHED)


@dataclass(frozen=True)
class Image:
    data: bytes
    mime: str

    @property
    def base64(self) -> str:
        return base64.b64encode(self.data).decode()


@dataclass(frozen=True)
class CellError:
    """The exception that ended a cell."""

    type: str
    message: str
    # The line of the cell that was running.
    line: int | None = None
    # What an ImportError or a NameError did not find.
    name: str | None = None
    traceback: str = ""


@dataclass(frozen=True)
class Result:
    """`output` is what the code showed, and `notices` is what Recoil has to say."""

    status: Status = Status.OK
    output: str = ""
    notices: tuple[str, ...] = ()
    images: tuple[Image, ...] = ()
    session: str | None = None
    cell: int | None = None
    code: ErrorCode | None = None

    @property
    def text(self) -> str:
        if not self.notices:
            return self.output
        lines = [NOTICE_PREFIX + line for notice in self.notices for line in notice.splitlines()]
        separator = "\n" if self.output and not self.output.endswith("\n") else ""
        return self.output + separator + "\n".join(lines)


@dataclass(frozen=True)
class Variable:
    name: str
    type: str
    size: str
    preview: str


@dataclass(frozen=True)
class Variables:
    listed: tuple[Variable, ...]
    total: int


@dataclass(frozen=True)
class SessionInfo:
    name: str
    # "idle", "running" or "input"; a finished job gives its status.
    state: str
    cells: int
    project: str | None = None
    python: str | None = None
    version: str | None = None
    checkpoints: tuple[str, ...] = ()
    node: str | None = None


def call_text(tool: str, **arguments: str | int) -> str:
    """A tool call as notices spell it: `python(session="work", cell=3)`."""
    spelled = (f"{key}={json.dumps(value, ensure_ascii=False)}" for key, value in arguments.items())
    return f"{tool}({', '.join(spelled)})"
