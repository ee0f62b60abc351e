"""The parts of one local session, which the handlers of its commands work on."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from typing import Any, Literal, TypeVar

from recoil.errors import ErrorCode, RecoilError
from recoil.file_undo.steps import Position
from recoil.model import commands, events
from recoil.model.command_result import CommandResult
from recoil.model.commands import Command
from recoil.model.notices import Notice
from recoil.model.results import Status
from recoil.model.validation import check_sizes
from recoil.sessions.cells.cell import Cell
from recoil.sessions.cells.queue import CellQueue
from recoil.sessions.cells.runner import CellRunner
from recoil.sessions.going_back.bookmarks import Bookmark, Bookmarks
from recoil.sessions.going_back.reruns import PollableReplay, StoppedReplay
from recoil.sessions.interface import RunningJob, SessionSpec
from recoil.sessions.memory.checkpoints import State
from recoil.sessions.services import Services

MAX_QUEUED_CELLS = 1000
_SET_ENV_SECONDS = 60

_Value = TypeVar("_Value")


class SessionContext:
    """A session's queue of cells, its timeline of states, and the event log of both."""

    def __init__(
        self, services: Services, spec: SessionSpec, parent: "SessionContext | None" = None
    ) -> None:
        services.masker.learn(spec.env)
        self.name = spec.name
        self.services = services
        self.step_owner = spec.step_owner
        self.log = services.history.new_log()
        self.queue = CellQueue(services, spec.name, self.log)
        self.runner = CellRunner(services, spec, self.queue, self.log)
        self.timeline = self.runner.timeline
        self.bookmarks = Bookmarks()
        self.running_jobs: Mapping[str, RunningJob] = {}
        # How many actions that will add cells are running, or waiting for their turn.
        self.adding_cells = 0
        # The replay whose end the agent has not seen.
        self.unreported_replay: PollableReplay | None = None
        # The cells that a replace has not run, for the next replace to go on with.
        self.stopped_replay: StoppedReplay | None = None
        self.closed = False
        # The session that this one is a fork of.
        self.parent: str | None = parent.name if parent else None
        # How many forks it is waiting to adopt.
        self.adoptions = 0
        if parent:
            self.queue.archive.inherit(parent.queue.archive)
            self.bookmarks.named = {
                name: Bookmark(each.position) for name, each in parent.bookmarks.named.items()
            }
            self.runner.recorder.ever_open |= parent.runner.recorder.ever_open
        name, origin = services.masker.mask(spec.name), parent.log.path.name if parent else None
        last_cell = self.queue.archive.last_number
        self.log.append(events.SessionOpened(name, str(spec.project), origin, last_cell))

    def submit(self, command: commands.Run) -> Cell:
        """Put a cell in the queue."""
        check_sizes(command.code, command.stdin)
        if len(self.queue.active) > MAX_QUEUED_CELLS:
            raise RecoilError(
                ErrorCode.LIMIT_ERROR,
                f"Session {self.name!r} already has {MAX_QUEUED_CELLS:,} cells waiting.",
                "Wait for them, or interrupt the session.",
            )
        return self.queue.drive(self.queue.add(command), self.runner.run)

    async def between_cells(self, action: Callable[[], Awaitable[_Value]]) -> _Value:
        """Do `action` while no cell runs. It runs to its end even if the caller is cancelled."""

        async def unless_closed() -> _Value:
            if self.closed:
                cause = f"Session {self.name!r} is closed."
                raise RecoilError(ErrorCode.SESSION_ERROR, cause, "Create another.")
            return await action()

        return await self.runner.in_turn(unless_closed)

    async def wait_for_added_cells(self) -> None:
        """Wait for the actions that will add cells, so that cells run in the order of numbers.

        The file history relies on that order.
        """
        while self.adding_cells:
            try:
                await self.between_cells(lambda: asyncio.sleep(0))
            except RecoilError:
                if self.adding_cells:
                    raise

    async def update_env(self, variables: Mapping[str, str], *, checkpoint: bool) -> None:
        """Set environment variables in the kernel, as a new state."""
        self.services.masker.learn(variables)
        timeline, kernel = self.timeline, await self.runner.ready()
        state = State(timeline.state, None, {**timeline.state.env, **variables})
        request = {"variables": dict(variables), "checkpoint": checkpoint and timeline.automatic}
        await kernel.request_within(_SET_ENV_SECONDS, {"op": "set_env", **request}, state)
        timeline.state = state

    def done(self, command: Command[Any], *notices: Notice) -> CommandResult:
        """Make an action's result, with the notices that have come up meanwhile, and log them."""
        result = self.queue.say(*notices, *self.runner.pending.take_notices())
        for each in result.notices:
            self.log.append(events.Noticed(None, each), command.actor)
        return result

    def log_move(self, cause: Literal["restart", "fork"], by: Command[Any]) -> None:
        self.log.append(events.StateMoved(cause, self.timeline.state.latest_cell), by.actor)

    def add_as_cell(self, state: State, comment: str, command: Command[Any]) -> None:
        """Record `state`, which an action has led to, as a cell that can be undone."""
        cell = self.queue.add(commands.Run(comment, actor=command.actor))
        state.cell, state.is_action, self.timeline.state = cell.number, True, state
        self.step_owner.position = max(self.step_owner.position, Position(cell.number))
        self.runner.finish(cell, Status.OK, reported=True)
        if self.timeline.kernel and self.timeline.automatic:
            self.timeline.kernel.checkpoint_soon()
