"""What happens in a session. Every text in an event is already masked."""

from dataclasses import dataclass
from typing import Literal

from recoil.model.notices import Notice
from recoil.model.results import CellError, Status
from recoil.model.results import Display as Display

Actor = Literal["agent", "user"]


@dataclass(frozen=True)
class SessionOpened:
    name: str
    project: str
    # For a fork: the log of its parent, which holds the cells up to `last_cell`.
    parent: str | None = None
    last_cell: int = 0


@dataclass(frozen=True)
class KernelStarted:
    python: str
    version: str
    environment: str


@dataclass(frozen=True)
class CellQueued:
    cell: int
    code: str
    # In the log of jobs: the job's name, such as "script-3".
    job: str | None = None


@dataclass(frozen=True)
class CellStarted:
    cell: int


@dataclass(frozen=True)
class Output:
    """Text that replaces all from `offset` on. Of a long output, the log has only the ends."""

    cell: int
    offset: int
    text: str


@dataclass(frozen=True)
class InputRequested:
    cell: int


@dataclass(frozen=True)
class InputGiven:
    cell: int


@dataclass(frozen=True)
class Noticed:
    cell: int | None
    notice: Notice


@dataclass(frozen=True)
class CellFinished:
    cell: int
    status: Status
    seconds: float
    # Of the whole output, and where the final value or the traceback starts in it.
    length: int
    result_offset: int | None = None
    error: CellError | None = None
    # Whether memory now holds its effects, and the latest cell that it held before.
    in_memory: bool = False
    after: int | None = None


@dataclass(frozen=True)
class StateMoved:
    """Memory is now as it was after `cell` or, with None, at the start."""

    cause: Literal["undo", "restore", "restart", "crash", "fork"]
    cell: int | None


@dataclass(frozen=True)
class SessionClosed:
    pass


Event = (
    SessionOpened
    | KernelStarted
    | CellQueued
    | CellStarted
    | Output
    | Display
    | InputRequested
    | InputGiven
    | Noticed
    | CellFinished
    | StateMoved
    | SessionClosed
)


@dataclass(frozen=True)
class Record:
    """An event in its log. `time` is in seconds since the epoch."""

    sequence: int
    time: float
    actor: Actor
    event: Event
