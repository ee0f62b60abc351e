"""A session on this machine."""

import time
from dataclasses import replace
from pathlib import Path
from typing import Any

from recoil.model import commands
from recoil.model.commands import Answer, Command
from recoil.model.results import Progress
from recoil.sessions.context import SessionContext

# Importing these modules fills the table of handlers.
from recoil.sessions.handlers import cells, files, going_back, lifecycle, variables  # noqa: F401
from recoil.sessions.handlers.table import HANDLERS, current_progress
from recoil.sessions.interface import Session, SessionDirectory, SessionSpec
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
        context = self._context
        answer: Any
        if isinstance(command, commands.Close):
            self.closed = True
        if isinstance(command, commands.Fork):
            answer = await context.between_cells(lambda: self._fork(command))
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
        fork = LocalSession(self.services, self._registry, spec, self)
        try:
            async with fork._context.runner.turn:
                checkpoint = await timeline.freeze()
                try:
                    await fork._context.timeline.branch_from(timeline, checkpoint)
                finally:
                    checkpoint.drop()
                fork._context.log_move("fork", command)
        except BaseException:
            await fork.close()
            raise
        return name
