"""The steps of a replay."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Protocol

from recoil.model.command_result import CommandResult
from recoil.model.commands import Poll, Run
from recoil.model.notices import Notice
from recoil.model.results import FileOutcome, Progress, Status
from recoil.sessions.memory.checkpoints import State


@dataclass(frozen=True)
class Rerun:
    """A cell to run in place of the earlier `cell`."""

    cell: int
    command: Run
    # Any other status stops the replay.
    expected: Status = Status.OK
    # What the earlier cell took from outside the session. A replay stops before such a cell.
    obstacle: tuple[str, ...] = ()
    # False for a step that an action made, such as loading a save.
    has_code: bool = True
    # Whether the caller has asked for this very cell, and so wants to see its output.
    is_chosen: bool = False


@dataclass(frozen=True)
class EnvUpdate:
    """Environment variables that `set_env` had set between two cells."""

    variables: Mapping[str, str]


@dataclass
class ReplayPlan:
    """What a replay is to run, and what there is to say of the move that came before."""

    steps: list[Rerun | EnvUpdate]
    notices: list[Notice] = field(default_factory=list)
    files: FileOutcome | None = None
    # Whether the reply leaves out the outputs that are as they were.
    shows_only_changes: bool = False


@dataclass(frozen=True)
class StoppedReplay:
    """The steps that a replace has left undone, for the next replace to go on with."""

    state: State
    last_cell: int
    steps: list[Rerun | EnvUpdate]


class PollableReplay(Protocol):
    """A replay, as far as a poll needs to know it."""

    outcome: CommandResult

    def includes(self, cell: int | None) -> bool: ...

    async def poll(self, command: Poll, on_progress: Progress | None) -> CommandResult: ...
