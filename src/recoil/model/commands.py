"""What can be asked of a runtime or a session.

A command's type parameter is the type of its answer. A command checks its own arguments when it is
made, so the tools, the library, the command line, the page and Ray all get the same checks.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar, Generic, TypeVar

from recoil.model.command_result import CommandResult
from recoil.model.events import Actor
from recoil.model.results import Entry, Inventory, SessionInfo, Variables
from recoil.model.validation import (
    check_at_most_one,
    check_name,
    check_positive,
    check_sizes,
    check_variables,
)
from recoil.model.values import PackedValue

DEFAULT_SESSION = "default"
DEFAULT_TIMEOUT_SECONDS = 600

Answer = TypeVar("Answer")

# The commands by the name of their action. Declaring a command with `action=` adds its row.
ACTIONS: dict[str, type["Command[Any]"]] = {}


@dataclass(frozen=True)
class Command(Generic[Answer]):
    """A request, as data.

    A command with an `action` can be named by a caller, and is written to the audit log. One that
    is `read_only` changes nothing, so an argument that it does not use is harmless.
    """

    action: ClassVar[str | None] = None
    read_only: ClassVar[bool] = False

    actor: Actor = field(default="agent", kw_only=True)

    def __init_subclass__(cls, action: str | None = None, read_only: bool = False) -> None:
        super().__init_subclass__()
        cls.action, cls.read_only = action, read_only
        if action:
            ACTIONS[action] = cls


# Sessions as a whole


@dataclass(frozen=True)
class CreateSession(Command[str], action="create"):
    """Make a session and start its interpreter. The answer is the session's name."""

    name: str | None = None
    project: str | None = None
    environment: str | None = None
    env: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class ListSessions(Command[Inventory], action="list", read_only=True):
    """List the runtime's sessions and jobs, and the project's saves."""


@dataclass(frozen=True)
class Close(Command[None], action="close"):
    """End the session or job, and all its processes."""


@dataclass(frozen=True)
class Restart(Command[CommandResult], action="restart"):
    """Start an empty interpreter, and then run the cells in `replay` again."""

    replay: tuple[int, ...] = ()
    wait: float | None = None


@dataclass(frozen=True)
class Start(Command[None]):
    """Start the interpreter, if no cell has started it yet."""


@dataclass(frozen=True)
class Describe(Command[SessionInfo]):
    """Tell the session's state, interpreter and checkpoints."""


@dataclass(frozen=True)
class TakeNotices(Command[CommandResult]):
    """Fetch the notices that would otherwise come with the next cell."""


# Cells


@dataclass(frozen=True)
class Run(Command[CommandResult], action="run"):
    """Run a cell."""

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
class Poll(Command[CommandResult], action="poll"):
    """Wait again for a cell, or answer its prompt with `stdin`."""

    cell: int | None = None
    wait: float | None = None
    timeout: float | None = None
    stdin: str | None = None

    def __post_init__(self) -> None:
        check_sizes(None, self.stdin)


@dataclass(frozen=True)
class Interrupt(Command[CommandResult], action="interrupt"):
    """Stop one cell, or else the running cell and the queue."""

    cell: int | None = None


@dataclass(frozen=True)
class ReadOutput(Command[CommandResult], action="output", read_only=True):
    """Read a page of a cell's full output."""

    cell: int | None = None
    offset: int = 0


@dataclass(frozen=True)
class ReadHistory(Command[list[Entry]], action="history", read_only=True):
    """List the cells that led to the present state."""

    with_output: bool = False
    # Also the cells that had built the saves which were resumed.
    with_resumed: bool = False


@dataclass(frozen=True)
class Reload(Command[CommandResult], action="reload"):
    """Bring edited project modules up to date, as a cell that can be undone."""

    wait: float | None = None


@dataclass(frozen=True)
class Export(Command[CommandResult], action="export"):
    """Write the history as a notebook, a script or a report."""

    path: str


# Variables


@dataclass(frozen=True)
class ListVariables(Command[Variables], action="variables", read_only=True):
    """Describe each variable in brief, or the one called `name` in detail."""

    name: str | None = None


@dataclass(frozen=True)
class Inspect(Command[dict[str, Any]]):
    """Describe the variables even while a cell runs. With `offset`, give a table's rows."""

    name: str | None = None
    offset: int | None = None


@dataclass(frozen=True)
class SetValues(Command[None], action="set"):
    """Copy values from the calling program into variables."""

    values: Mapping[str, Any]


@dataclass(frozen=True)
class GetValue(Command[PackedValue], action="get", read_only=True):
    """Copy a variable's value to the calling program."""

    name: str


@dataclass(frozen=True)
class SetEnv(Command[CommandResult], action="set_env"):
    """Set environment variables, now and after a restart."""

    env: Mapping[str, str]

    def __post_init__(self) -> None:
        check_variables(self.env)


@dataclass(frozen=True)
class Save(Command[CommandResult], action="save"):
    """Write the variables to disk."""

    name: str


@dataclass(frozen=True)
class Resume(Command[CommandResult], action="resume"):
    """Load saved variables. A session that does not exist is made, in `project`."""

    name: str
    project: str | None = None
    environment: str | None = None


# Going back


@dataclass(frozen=True)
class Planned:
    """The arguments with which the page shows a plan first, and then has that very plan done."""

    # Only refuse what could not be done, and answer with the plan for files.
    dry_run: bool = field(default=False, kw_only=True)
    # Refuse unless the plan for files still has this fingerprint.
    plan: str | None = field(default=None, kw_only=True)


@dataclass(frozen=True)
class Replace(Run, Planned, action="replace"):
    """Go back to before `cell`, run `code` in its place, and run the later cells again.

    With no `code`, the cell runs again as it was.
    """

    cell: int = field(kw_only=True)

    def __post_init__(self) -> None:
        check_positive(self.cell, "replace")
        check_sizes(self.code, self.stdin)


@dataclass(frozen=True)
class Undo(Command[CommandResult], Planned, action="undo"):
    """Go back to before the last `steps` cells, or to before `cell` began."""

    steps: int = 1
    cell: int | None = None
    files: bool = False
    # Refuse unless this is still the latest cell in memory.
    from_cell: int | None = None

    def __post_init__(self) -> None:
        check_positive(self.steps, "steps")
        check_positive(self.cell, "cell")
        check_at_most_one(steps=None if self.steps == 1 else self.steps, cell=self.cell)


@dataclass(frozen=True)
class Redo(Command[CommandResult], Planned, action="redo"):
    """Return to what the last undo, restore, replace or adopt left."""


@dataclass(frozen=True)
class NameCheckpoint(Command[CommandResult], action="checkpoint"):
    """Keep the present state under a name."""

    name: str

    def __post_init__(self) -> None:
        check_name(self.name, "checkpoint")


@dataclass(frozen=True)
class Restore(Command[CommandResult], Planned, action="restore"):
    """Return to a named checkpoint."""

    name: str
    files: bool = False


@dataclass(frozen=True)
class Fork(Command[str], action="fork"):
    """Make a new session with a copy of the present state. The answer is the fork's name."""

    name: str | None = None
    # Whether it gets its own files. None gives it those where that is possible.
    files: bool | None = None


@dataclass(frozen=True)
class Adopt(Command[CommandResult], Planned, action="adopt"):
    """Take the memory and files of the fork `name`, and close it.

    With `path`, or from a fork that has ended, take only files.
    """

    name: str
    path: str | None = None


@dataclass(frozen=True)
class ChoiceOfSteps:
    """The arguments that choose steps. With none of them, the choice is the latest step."""

    cell: int | None = None
    path: str | None = None
    # All steps since this cell began, or with 0 since the session did.
    since: int | None = field(default=None, kw_only=True)
    # All steps since this checkpoint.
    name: str | None = field(default=None, kw_only=True)
    # The steps with these ids.
    step_ids: tuple[str, ...] = field(default=(), kw_only=True)

    def __post_init__(self) -> None:
        check_positive(self.since or None, "since")
        check_at_most_one(cell=self.cell, since=self.since, name=self.name)

    @property
    def chooses_steps(self) -> bool:
        return bool(self.cell or self.name or self.step_ids) or self.since is not None


@dataclass(frozen=True)
class ListChanges(Command[CommandResult], ChoiceOfSteps, action="changes", read_only=True):
    """List the net change that steps made to files. With a file's `path`, show a diff."""

    offset: int = 0


@dataclass(frozen=True)
class Revert(Command[CommandResult], ChoiceOfSteps, Planned, action="revert"):
    """Put back the files that steps changed. Memory stays."""

    # More paths, beside `path`.
    paths: tuple[str, ...] = field(default=(), kw_only=True)
