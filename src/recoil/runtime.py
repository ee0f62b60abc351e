"""The library's entry point: the public face of a runtime."""

import os
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any

from recoil.audit.calls import AuditedCall
from recoil.base.paths import Paths
from recoil.config import Configuration
from recoil.core import RuntimeCore
from recoil.model import commands
from recoil.model.command_result import CommandResult
from recoil.model.commands import DEFAULT_SESSION, DEFAULT_TIMEOUT_SECONDS, Command
from recoil.model.results import Progress, Result, SessionInfo
from recoil.placement import open_placed
from recoil.render.replies import to_result
from recoil.sessions.interface import Pollable, Session
from recoil.sessions.jobs.scripts import Program


class Runtime:
    """The sessions and scripts of one project. Get one from `open_runtime`."""

    def __init__(self, core: RuntimeCore) -> None:
        self._core = core

    async def create_session(
        self,
        name: str | None = None,
        *,
        project: str | Path | None = None,
        environment: str | None = None,
        env: Mapping[str, str] | None = None,
        on_stderr: Callable[[bytes], None] | None = None,
        functions: Mapping[str, Callable[..., Any]] | None = None,
    ) -> Session:
        """Make a session and start its interpreter. Without `name` it gets a unique one."""
        with self._audited("session", action="create", session=name):
            return await self._core.create_session(
                name,
                project=project,
                environment=environment,
                env=env,
                on_stderr=on_stderr,
                functions=functions,
            )

    def session(self, name: str = DEFAULT_SESSION) -> Session:
        """The session called `name`. The default one is created on first use."""
        return self._core.session(name)

    def pollable(self, name: str = DEFAULT_SESSION) -> Pollable:
        """The session or job called `name`, such as a script that has outlasted its `wait`."""
        return self._core.pollable(name)

    async def list_sessions(self) -> list[SessionInfo]:
        """Describe each session, and each job that still has output to fetch."""
        return await self._core.list_sessions()

    async def run_script(
        self,
        path: str | Path | None = None,
        *,
        module: str | None = None,
        code: str | None = None,
        command: str | None = None,
        args: Sequence[str] = (),
        stdin: str | None = None,
        env: Mapping[str, str] | None = None,
        environment: str | None = None,
        session: str | None = None,
        wait: float | None = None,
        timeout: float = DEFAULT_TIMEOUT_SECONDS,
        on_progress: Progress | None = None,
    ) -> Result:
        """Run a Python program or a shell `command` in a fresh process, as a step of `session`."""
        with self._audited("script", code=code or command) as call:
            program = Program(path, module, code, args, stdin, env or {}, command)
            result = await self._core.run_script(
                program, environment, session, wait, timeout, on_progress
            )
            call.answered(result)
            return result

    async def changes(
        self,
        session: str | None = None,
        cell: int | None = None,
        *,
        since: int | None = None,
        name: str | None = None,
        path: str | None = None,
        offset: int = 0,
    ) -> Result:
        """List what a step, by default the latest, did to files. With `path`, show a diff."""
        return await self._request(
            session, commands.ListChanges(cell, path, offset, since=since, name=name)
        )

    async def revert(
        self,
        session: str | None = None,
        cell: int | None = None,
        *,
        since: int | None = None,
        name: str | None = None,
        path: str | None = None,
    ) -> Result:
        """Put those files, or just `path`, back as they were. Memory stays."""
        return await self._request(session, commands.Revert(cell, path, since=since, name=name))

    async def close(self) -> None:
        """End every session and job. Leaving the `open_runtime` block does this too."""
        await self._core.close()

    async def _request(self, session: str | None, command: Command[CommandResult]) -> Result:
        result = await self._core.send(session, command)
        return to_result(result, self._core.settings.max_output_chars)

    def _audited(self, tool: str, **details: object) -> AuditedCall:
        return AuditedCall(self._core.shared.audit, tool, via="library", **details)


@asynccontextmanager
async def open_runtime(
    project: str | os.PathLike[str] | None = None,
    *,
    home: str | os.PathLike[str] | None = None,
    **settings: object,
) -> AsyncIterator[Runtime]:
    """Open a runtime; leaving the block ends all its processes.

    `settings` are the flags of `recoil serve`, as in `network="on"`. `home` is as `RECOIL_HOME`.
    """
    given = {
        key: value for key, value in {"project": project, **settings}.items() if value is not None
    }
    async with open_placed(Configuration(Paths.locate(home), given)) as core:
        yield Runtime(core)
