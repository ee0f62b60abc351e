"""A session's answer to a command, before it is formatted as text."""

from dataclasses import dataclass

from recoil.base.tool_calls import ToolCall
from recoil.errors import ErrorCode
from recoil.model.notices import Notice
from recoil.model.results import CellError, FileOutcome, Image, Status
from recoil.model.values import PackedValue


@dataclass(frozen=True)
class Excerpt:
    """The characters from `start` to `end` of a cell's output.

    `head` has all of them or, if there are too many, `head` and `tail` have the two ends.
    """

    start: int
    end: int
    head: str
    tail: str = ""
    cell: int | None = None
    # The earlier cell that `cell` has run again, if the output differs from that cell's.
    reruns: int | None = None


@dataclass(frozen=True)
class CommandResult:
    """The outcome of a command, as data. `render.replies.to_result` formats it."""

    status: Status = Status.OK
    notices: tuple[Notice, ...] = ()
    session: str | None = None
    cell: int | None = None
    output: tuple[Excerpt, ...] = ()
    images: tuple[Image, ...] = ()
    code: ErrorCode | None = None
    error: CellError | None = None
    # The part of `output` that is the traceback.
    traceback: Excerpt | None = None
    calls: tuple[ToolCall, ...] = ()
    # Whether `output` is a page, which must join up with the next exactly.
    paged: bool = False
    value: PackedValue | None = None
    files: FileOutcome | None = None
