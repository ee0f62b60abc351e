"""A session on this machine."""

import time
from dataclasses import replace
from pathlib import Path
from typing import Any

from recoil.errors import RecoilError
from recoil.forks.relatives import Relatives
from recoil.model import commands
from recoil.model.command_result import CommandResult
from recoil.model.commands import Answer, Command
from recoil.model.notices import Notice
from recoil.model.notices import forks as fork_notices
from recoil.model.results import Progress
from recoil.model.validation import check_name
from recoil.sessions.context import SessionContext

# Importing these modules fills the table of handlers.
from recoil.sessions.handlers import cells, files, going_back, lifecycle, variables  # noqa: F401
from recoil.sessions.handlers.table import HANDLERS, current_progress
from recoil.sessions.interface import Session, SessionDirectory, SessionSpec
from recoil.sessions.memory.checkpoints import Checkpoint
from recoil.sessions.services import Services


class LocalSession(Session):
    """A session whose kernel runs on this machine. It passes each command to its handler."""

    def __init__(
        self,
        services: Services,
        registry: SessionDirectory,
        spec: SessionSpec,
        parent: "LocalSession | None" = None,
    ) -> None:
        super().__init__(services, registry, spec)
        self._spec = spec
        # The forks, and the parent, with which it shares its files.
        self._relatives: Relatives | None = None
        origin = parent._context if parent else None
        self._context: SessionContext = SessionContext(services, spec, origin)
        self._context.runner.functions = self.functions
        self._context.running_jobs = self.running_jobs
        if parent:
            self.functions.update(parent.functions)
            self.allowed_tools = parent.allowed_tools

    @property
    def busy(self) -> bool:
        return bool(self._context.queue.tasks)

    @property
    def last_used(self) -> float:
        return self._context.queue.idle_since

    @property
    def environment_prefix(self) -> Path | None:
        origin = self._context.timeline.origin
        return origin.prepared.environment.prefix if origin else None

    async def _carry_out(self, command: Command[Answer], on_progress: Progress | None) -> Answer:
        adds_cell = isinstance(command, commands.Adopt | commands.SetValues | commands.Resume)
        self._context.adding_cells += adds_cell
        try:
            return await self._dispatch(command, on_progress)
        finally:
            self._context.adding_cells -= adds_cell

    async def _dispatch(self, command: Command[Answer], on_progress: Progress | None) -> Answer:
        context = self._context
        answer: Any
        if isinstance(command, commands.Close):
            self.closed = True
            if self._relatives:
                self._relatives.remove(self.step_owner.id)
        if isinstance(command, commands.Fork):
            answer = await context.between_cells(lambda: self._fork(command))
        elif isinstance(command, commands.Adopt):
            answer = await self._adopt(command)
        else:
            current_progress.set(on_progress)
            answer = await HANDLERS[type(command)](context, command)
        if not isinstance(command, commands.Describe | commands.Inspect):
            context.queue.last_used = time.monotonic()
        return answer  # type: ignore[no-any-return]

    def _on_allowed_tools(self) -> None:
        self._context.runner.allowed_tools = self.allowed_tools

    async def _fork(self, command: commands.Fork) -> str:
        timeline = self._context.timeline
        name = self._registry.unique_name() if command.name is None else command.name
        spec = replace(
            self._spec,
            name=name,
            env=timeline.state.env,
            on_stderr=None,
            step_owner=self.step_owner.fork(name),
        )
        check_name(name, "session")
        checkpoint = await timeline.freeze()
        try:
            services, said = await self._services_for_fork(command, spec, checkpoint)
            fork = await self._add_fork(services, spec)
            try:
                async with fork._context.runner.turn:
                    for notice in said:
                        fork._context.runner.pending.notice(notice)
                    await fork._context.timeline.branch_from(timeline, checkpoint)
                    fork._context.log_move("fork", command)
            except BaseException:
                await fork.close()
                raise
            if services is not self.services and services.fork_files:
                services.fork_files.expect_another(self.services, checkpoint.keeper.sandbox)
        finally:
            checkpoint.drop()
        return name

    async def _services_for_fork(
        self, command: commands.Fork, spec: SessionSpec, checkpoint: Checkpoint
    ) -> tuple[Services, list[Notice]]:
        """Services with the fork's own files, or else this session's and a notice of the reason."""
        if command.files is False:
            return self.services, []
        from recoil.sessions.forks.own_files import OwnFiles, refusal

        origin = self.name, checkpoint.state.latest_cell
        made = await OwnFiles.create(
            self.services, checkpoint.keeper.sandbox, spec.step_owner, *origin
        )
        if isinstance(made, OwnFiles):
            return made.services, []
        if command.files or self.services.fork_files:  # It would spoil what was asked to be apart.
            raise refusal(made)
        return self.services, [fork_notices.fork_cannot_have_files(why=made.cause)]

    async def _add_fork(self, services: Services, spec: SessionSpec) -> "LocalSession":
        if own := services.fork_files:
            own.join()
        try:
            fork = LocalSession(services, self._registry, spec, self)
        except RecoilError:
            if own:
                await own.leave()
            raise
        if services is self.services:
            history = services.workspace.history
            self._relatives = fork._relatives = self._relatives or Relatives(history)
            self._relatives.add(self.step_owner.id, fork.step_owner.id)
        return fork

    async def _adopt(self, command: commands.Adopt) -> CommandResult:
        from recoil.sessions.forks.adopting import adopt

        named = (each for each in self._registry.sessions() if each.name == command.name)
        if isinstance(fork := next(named, None), LocalSession):
            return await adopt(self._context, command, fork._context, fork.close)
        return await adopt(self._context, command, None, None)
