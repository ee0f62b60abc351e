"""The values that sessions give back. All are plain data."""

import base64
import json
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from enum import StrEnum
from functools import cached_property
from typing import Any, ClassVar, Self

from recoil.errors import ErrorCode
from recoil.model.notices import Notice
from recoil.model.values import PackedValue

NOTICE_PREFIX = "[recoil] "
_SIGNATURES = {"image/png": b"\x89PNG\r\n\x1a\n", "image/jpeg": b"\xff\xd8\xff"}

# Takes the seconds waited so far, and the last line of output.
Progress = Callable[[float, str], Awaitable[None]]


class Status(StrEnum):
    """How a cell or job has ended, or that it is still running or waits for input."""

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
    """A PNG or JPEG picture."""

    data: bytes
    mime: str

    __pydantic_config__: ClassVar = {"ser_json_bytes": "base64", "val_json_bytes": "base64"}

    @classmethod
    def of(cls, bundle: Mapping[str, Any]) -> Self | None:
        """The bundle's PNG or JPEG, if it really is one: a bad image fails a model's request."""
        for mime, signature in _SIGNATURES.items():
            with suppress(KeyError, TypeError, ValueError):
                if (data := base64.b64decode(bundle[mime])).startswith(signature):
                    return cls(data, mime)
        return None

    @property
    def base64(self) -> str:
        return base64.b64encode(self.data).decode()


@dataclass(frozen=True)
class Display:
    """A MIME bundle as Jupyter stores it. It stands for `length` characters at `offset`."""

    cell: int
    offset: int
    length: int
    bundle: Mapping[str, Any]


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
class LeftPath:
    """A path that a way back left as it was. `reason` is a keyword, such as "edited"."""

    path: str
    reason: str


@dataclass(frozen=True)
class FileOutcome:
    """What a way back did to files. Paths are relative to the project; a folder's ends in "/"."""

    restored: list[str] = field(default_factory=list)
    removed: list[str] = field(default_factory=list)
    left: list[LeftPath] = field(default_factory=list)
    # The fingerprint of the plan.
    plan: str = field(default="", repr=False, compare=False)


@dataclass(frozen=True)
class Result:
    """The outcome of a cell, a job or an action.

    `output` is what the code showed, and `notices` is what Recoil has to say.
    """

    status: Status = Status.OK
    output: str = ""
    notices: tuple[str, ...] = ()
    images: tuple[Image, ...] = ()
    session: str | None = None
    cell: int | None = None
    code: ErrorCode | None = None
    error: CellError | None = None
    # Set if the call has moved files.
    files: FileOutcome | None = field(default=None, kw_only=True)
    # The data behind `notices`.
    facts: tuple[Notice, ...] = field(default=(), repr=False, compare=False, kw_only=True)
    packed: PackedValue | None = field(default=None, repr=False, compare=False, kw_only=True)

    @cached_property
    def value(self) -> Any:
        """A copy of the final expression's value, or None.

        It is an `Opaque` if it cannot be copied.
        """
        return self.packed.unpack() if self.packed else None

    @property
    def text(self) -> str:
        if not self.notices:
            return self.output
        lines = [NOTICE_PREFIX + line for notice in self.notices for line in notice.splitlines()]
        separator = "\n" if self.output and not self.output.endswith("\n") else ""
        return self.output + separator + "\n".join(lines)


@dataclass(frozen=True)
class Entry:
    """A finished cell. `result` is its value's `repr`, or its traceback."""

    number: int
    code: str
    status: str
    output: str
    result: str
    images: tuple[Image, ...]
    error: CellError | None = None
    displays: tuple[Display, ...] = ()


@dataclass(frozen=True)
class Variable:
    """A variable's name, with its type, size and preview as text."""

    name: str
    type: str
    size: str
    preview: str


@dataclass(frozen=True)
class Variables:
    """The variables that were listed, and how many there are in all."""

    listed: tuple[Variable, ...]
    total: int


@dataclass(frozen=True)
class SessionInfo:
    """The state of a session or job."""

    name: str
    # "idle", "running" or "input"; a finished job gives its status.
    state: str
    cells: int
    project: str | None = None
    python: str | None = None
    version: str | None = None
    checkpoints: tuple[str, ...] = ()
    node: str | None = None
    # The path of its event log.
    log: str | None = None
    # In bytes, with its children and checkpoints, when it was last measured.
    memory: int | None = None
    # For a fork: the session that it was made from, and whether it is kept from the real files.
    parent: str | None = None
    own_files: bool = False


@dataclass(frozen=True)
class SaveInfo:
    """A save on disk."""

    name: str
    # The first thousand. Empty for a save that does not list them.
    variables: tuple[str, ...]
    python: str
    # In seconds since the epoch.
    saved_at: float


@dataclass(frozen=True)
class KeptFork:
    """A fork that has ended with changes to files that nobody has adopted."""

    name: str
    changes: int
    ended_at: float


@dataclass(frozen=True)
class Inventory:
    """A runtime's sessions and jobs, and its project's saves and kept forks."""

    sessions: tuple[SessionInfo, ...]
    saves: tuple[SaveInfo, ...]
    forks: tuple[KeptFork, ...] = ()


def call_text(tool: str, **arguments: str | int) -> str:
    """A tool call as notices spell it: `python(session="work", cell=3)`."""
    spelled = (f"{key}={json.dumps(value, ensure_ascii=False)}" for key, value in arguments.items())
    return f"{tool}({', '.join(spelled)})"
