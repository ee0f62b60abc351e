"""What can be asked of a session. A command's type parameter is the type of its answer."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

from recoil.model.command_result import CommandResult
from recoil.model.events import Actor
from recoil.model.results import Entry, SessionInfo, Variables
from recoil.model.values import PackedValue

DEFAULT_TIMEOUT_SECONDS = 600

Answer = TypeVar("Answer")


@dataclass(frozen=True)
class Command(Generic[Answer]):
    actor: Actor = field(default="agent", kw_only=True)


@dataclass(frozen=True)
class Run(Command[CommandResult]):
    code: str
    wait: float | None = None
    timeout: float = DEFAULT_TIMEOUT_SECONDS
    stdin: str | None = None
    # False for a caller that is a program: prompts get end of file, and there are no magics.
    interactive: bool = True
    # Code that each new interpreter runs once, unseen, before a cell that has it.
    preamble: str = ""
    # How much of each end of the output to report, in place of `max_output_chars`.
    output_chars: int | None = None
    # Whether to report the final value itself, besides its text.
    wants_value: bool = False


@dataclass(frozen=True)
class Poll(Command[CommandResult]):
    cell: int | None = None
    wait: float | None = None
    timeout: float | None = None
    stdin: str | None = None


@dataclass(frozen=True)
class Interrupt(Command[CommandResult]):
    cell: int | None = None


@dataclass(frozen=True)
class ReadOutput(Command[CommandResult]):
    cell: int | None = None
    offset: int = 0


@dataclass(frozen=True)
class Describe(Command[SessionInfo]):
    pass


@dataclass(frozen=True)
class Close(Command[None]):
    pass


@dataclass(frozen=True)
class Start(Command[None]):
    pass


@dataclass(frozen=True)
class TakeNotices(Command[CommandResult]):
    pass


@dataclass(frozen=True)
class ReadHistory(Command[list[Entry]]):
    with_output: bool = True
    # Also the cells that had built the saves which were resumed.
    with_resumed: bool = False


@dataclass(frozen=True)
class ListVariables(Command[Variables]):
    name: str | None = None


@dataclass(frozen=True)
class Inspect(Command[dict[str, Any]]):
    """The variables, even while a cell runs. With `offset`, a table's rows from there on."""

    name: str | None = None
    offset: int | None = None


@dataclass(frozen=True)
class SetValues(Command[None]):
    values: Mapping[str, Any]


@dataclass(frozen=True)
class GetValue(Command[PackedValue]):
    name: str


@dataclass(frozen=True)
class SetEnv(Command[CommandResult]):
    variables: Mapping[str, str]


@dataclass(frozen=True)
class Restart(Command[CommandResult]):
    replay: tuple[int, ...] = ()
    wait: float | None = None


@dataclass(frozen=True)
class Undo(Command[CommandResult]):
    steps: int = 1
    # Refuse unless this is still the latest cell in memory.
    from_cell: int | None = None
    # Only refuse what could not be undone, and change nothing.
    dry_run: bool = False
    files: bool = False


@dataclass(frozen=True)
class NameCheckpoint(Command[CommandResult]):
    name: str


@dataclass(frozen=True)
class Restore(Command[CommandResult]):
    name: str
    files: bool = False


@dataclass(frozen=True)
class Fork(Command[None]):
    name: str


@dataclass(frozen=True)
class Save(Command[CommandResult]):
    name: str


@dataclass(frozen=True)
class Resume(Command[CommandResult]):
    name: str


@dataclass(frozen=True)
class Export(Command[CommandResult]):
    path: str
