"""What happens in a session. Every text in an event is already masked."""

from dataclasses import dataclass
from typing import Literal

from recoil.model.notices import Notice
from recoil.model.results import CellError, Status
from recoil.model.results import Display as Display

Actor = Literal["agent", "user"]


@dataclass(frozen=True)
class SessionOpened:
    """The first event of a session's log."""

    name: str
    project: str
    # For a fork: the log of its parent, which holds the cells up to `last_cell`.
    parent: str | None = None
    last_cell: int = 0


@dataclass(frozen=True)
class KernelStarted:
    """A new interpreter has started for the session."""

    python: str
    version: str
    environment: str


@dataclass(frozen=True)
class CellQueued:
    """A cell or job was submitted. This is its first event."""

    cell: int
    code: str
    # In the log of jobs: the job's name, such as "script-3".
    job: str | None = None
    # In a replay: the earlier cell that this one stands for.
    reruns: int | None = None


@dataclass(frozen=True)
class CellStarted:
    """A cell has left the queue, and runs."""

    cell: int


@dataclass(frozen=True)
class Output:
    """Text that replaces the cell's output from `offset` on.

    Long output is logged only at its ends.
    """

    cell: int
    offset: int
    text: str


@dataclass(frozen=True)
class InputRequested:
    """A cell waits at a prompt. That of `getpass` is secret."""

    cell: int
    is_secret: bool = False


@dataclass(frozen=True)
class InputGiven:
    """A prompt was answered. The answer is not logged, since it may be a password."""

    cell: int


@dataclass(frozen=True)
class Noticed:
    """Recoil gave a notice, about a cell or else about the session."""

    cell: int | None
    notice: Notice


@dataclass(frozen=True)
class ForkAdopted:
    """`cell` stands for an adoption. The fork's `log` has the cells that built the new memory."""

    cell: int
    log: str


@dataclass(frozen=True)
class CellFinished:
    """A cell has ended. This is its last event."""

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

    cause: Literal["undo", "restore", "redo", "replace", "adopt", "restart", "crash", "fork"]
    cell: int | None


@dataclass(frozen=True)
class SessionClosed:
    """The last event of a session that was closed in good order."""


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
    | ForkAdopted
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
