"""Assembling the parts into one runtime."""

import asyncio
import logging
import os
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import anyio

from recoil.audit import AuditLog
from recoil.base import scratch
from recoil.base.admission import Admission
from recoil.base.paths import private_folder
from recoil.config import Configuration, Settings
from recoil.environments.resolver import EnvironmentResolver, ResolvedEnvironment
from recoil.errors import ErrorCode, RecoilError
from recoil.event_log.store import RuntimeHistory, open_history, remove_expired
from recoil.file_undo.watch import FileWatch
from recoil.masking import Masker
from recoil.model.commands import DEFAULT_TIMEOUT_SECONDS, Run
from recoil.model.notices import Notice
from recoil.model.results import Progress, Result, SessionInfo
from recoil.output.transcript import masked_notice
from recoil.processes.launcher import Launcher
from recoil.processes.monitor import Monitor
from recoil.render.notices import word_all
from recoil.render.replies import to_result
from recoil.sandbox.access import Access
from recoil.sandbox.detect import choose_sandbox
from recoil.sandbox.policy import Sandbox
from recoil.sessions.file_actions import FileActions
from recoil.sessions.interface import Placement, Pollable, Session, SessionSpec
from recoil.sessions.jobs.job import Job, Work, not_a_session
from recoil.sessions.jobs.scripts import Program, Scripts
from recoil.sessions.registry import Registry
from recoil.sessions.services import Services
from recoil.sessions.session import LocalSession
from recoil.sessions.variables.library_values import check_identifiers
from recoil.upstream.source import McpConfigSnapshot, Source, pin

if TYPE_CHECKING:
    from recoil.environments.install.packages import Packages
    from recoil.projects.files import Files
    from recoil.projects.service import Projects
    from recoil.upstream.service import Upstreams

DEFAULT_SESSION = "default"
_EXPIRY_CHECK_SECONDS = 1.0
_MAX_ANNOUNCED = 50


class LocalPlacement:
    def __init__(self, runtime: "Runtime") -> None:
        self._runtime = runtime

    def add_session(self, spec: SessionSpec) -> Session:
        return LocalSession(self._runtime.services, self._runtime.registry, spec)

    async def close(self) -> None:
        pass


@dataclass(frozen=True)
class NodeOverrides:
    """What a runtime on a cluster's node takes from its server instead of making its own."""

    admission: Admission
    audit: AuditLog
    pinned: McpConfigSnapshot | None


@dataclass(frozen=True)
class ServerResources:
    """What the runtimes of all owners on one server have in common."""

    sandbox: Sandbox
    admission: Admission
    monitor: Monitor
    audit: AuditLog
    pinned: McpConfigSnapshot | None
    placement: Callable[["Runtime"], Placement]


class Runtime:
    """One owner's sessions, scripts, environments and project. Get one from `open_runtime`."""

    def __init__(
        self,
        configuration: Configuration,
        access: Access,
        masker: Masker,
        shared: ServerResources,
        history: RuntimeHistory,
    ) -> None:
        self.configuration = configuration
        self.access = access
        self.masker = masker
        self.shared = shared
        self.history = history
        self.announced: deque[Notice] = deque(maxlen=_MAX_ANNOUNCED)
        self.file_watch = FileWatch(configuration, access, masker, history.folder.name)
        self.launcher = Launcher(shared.sandbox, access.temporary)
        self.resolver = EnvironmentResolver(configuration, access, self.launcher, masker)
        self.services = Services(
            configuration,
            access,
            self.launcher,
            self.resolver,
            masker,
            shared.admission,
            shared.monitor,
            spill_folder=private_folder(configuration.paths.cache / "output"),
            history=history,
            file_watch=self.file_watch,
            announce=self.announce,
            serve_tool_call=lambda fd, caller: self.upstreams.serve(fd, caller),
            write_file=lambda path, content: self.files.write_bytes(path, content),
        )
        self.registry = Registry(self.services)
        self.placement = shared.placement(self)
        self.scripts = Scripts(self.services, lambda path: self.files.open(path), self._inline)
        self._server_file = Source(configuration, shared.pinned)
        if self.settings.mcp_config:
            _ = self.upstreams  # It teaches the masker their credentials.

    @property
    def settings(self) -> Settings:
        return self.configuration.settings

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
        """A new session with its interpreter started. Without `name` it gets a unique one."""
        check_identifiers(functions or ())
        name = self.registry.unique_name() if name is None else name
        session = self._add_session(name, project, environment, env or {}, on_stderr)
        session.functions.update(functions or {})
        try:
            await session.start()
        except BaseException:
            with anyio.CancelScope(shield=True):
                await session.close()
            raise
        return session

    def session(self, name: str = DEFAULT_SESSION) -> Session:
        """The session called `name`. The default one is created on first use."""
        if isinstance(found := self._find(name), Job):
            raise not_a_session(name)
        return found

    def pollable(self, name: str = DEFAULT_SESSION) -> Pollable:
        """The session, or the script or other job, called `name`."""
        return self._find(name)

    async def list_sessions(self) -> list[SessionInfo]:
        return await asyncio.gather(*(host.info() for host in self.registry))

    def sessions_using(self, prefix: Path) -> list[str]:
        sessions = self.registry.sessions()
        return [session.name for session in sessions if session.environment_prefix == prefix]

    async def run_script(
        self,
        path: str | Path | None = None,
        *,
        module: str | None = None,
        code: str | None = None,
        args: Sequence[str] = (),
        stdin: str | None = None,
        env: Mapping[str, str] | None = None,
        environment: str | None = None,
        wait: float | None = None,
        timeout: float = DEFAULT_TIMEOUT_SECONDS,
        on_progress: Progress | None = None,
    ) -> Result:
        """Run a program in a fresh process, as `python FILE` would."""
        program = Program(path, module, code, args, stdin, env or {})
        work = partial(self.scripts.run, program, environment)
        return await self.run_job(
            "script", work, wait=wait, timeout=timeout, on_progress=on_progress, about=str(program)
        )

    async def run_job(
        self,
        kind: str,
        work: Work,
        *,
        wait: float | None = None,
        timeout: float = DEFAULT_TIMEOUT_SECONDS,
        on_progress: Progress | None = None,
        about: str = "",
    ) -> Result:
        """Work that outlasts `wait` goes on under the name in the result: see `host`.

        `about` is what the event log shows in the place of a cell's code.
        """
        self.configuration.refresh()
        _, report = await self.registry.run_job(kind, work, Run(about, wait, timeout), on_progress)
        return to_result(report, self.settings.max_output_chars)

    async def changes(
        self,
        session: str | None = None,
        cell: int | None = None,
        *,
        path: str | None = None,
        offset: int = 0,
    ) -> Result:
        """What a cell or job, by default the latest, did to files. With `path`, a diff."""
        actions = await self._file_actions(session, cell)
        return await asyncio.to_thread(actions.changes, path, offset)

    async def revert(
        self, session: str | None = None, cell: int | None = None, *, path: str | None = None
    ) -> Result:
        """Put those files, or just `path`, back as they were. Memory stays."""
        actions = await self._file_actions(session, cell)
        return await asyncio.to_thread(actions.revert, path)

    def announce(self, said: Notice) -> None:
        """Put a notice in the next reply of any tool."""
        self.announced.append(masked_notice(said, self.masker))

    def take_notices(self) -> tuple[str, ...]:
        """What was announced, and news of the settings."""
        announced = word_all(self.announced) if self.announced else ()
        self.announced.clear()
        news = [*self.configuration.take_notices()]
        if self.settings.mcp_config:
            news += self._server_file.take_notices()
        return (*announced, *map(self.masker.mask, news))

    async def warm_up(self) -> None:
        """Start the default interpreter ahead of the first call, which reports any failure."""
        with suppress(RecoilError):
            await self.launcher.warm((await self.resolver.prepare(self.settings.project)).launch)

    @asynccontextmanager
    async def open_for_owner(
        self, owner: str, admission: Admission | None = None
    ) -> AsyncIterator["Runtime"]:
        """A runtime with the owner's own workspace, environments, caches, saves and templates."""
        shared = replace(self.shared, admission=admission or self.shared.admission)
        async with open_configured(self.configuration.for_owner(owner), shared) as runtime:
            yield runtime

    @cached_property
    def files(self) -> "Files":
        from recoil.projects.files import Files

        learn_secrets = partial(self.resolver.learn_secrets, self.settings.project)
        return Files(self.access, self.masker, learn_secrets, self.file_watch.own_write)

    @cached_property
    def projects(self) -> "Projects":
        from recoil.projects.service import Projects

        return Projects(self.access, self.launcher, self.resolver, self.masker, self.files)

    @cached_property
    def packages(self) -> "Packages":
        from recoil.environments.install.packages import Packages

        return Packages(self.resolver)

    @cached_property
    def upstreams(self) -> "Upstreams":
        from recoil.upstream.service import Upstreams

        return Upstreams(self.configuration, self.masker, self.shared.audit, self.shared.pinned)

    async def close(self) -> None:
        await self.registry.close()
        await self.placement.close()
        await self.launcher.close()
        self.file_watch.close()
        if "upstreams" in vars(self):
            await self.upstreams.close()

    async def _file_actions(self, session: str | None, cell: int | None) -> FileActions:
        sessions = await self.list_sessions()
        return FileActions(self.services, self.file_watch, sessions, session, cell)

    def _find(self, name: str) -> Session | Job:
        if name == DEFAULT_SESSION and name not in self.registry and not self.settings.http:
            self.registry.explain_expiry(name)
            return self._add_session(name, None, None, {}, None)
        return self.registry.get(name)

    def _add_session(
        self,
        name: str,
        project: str | Path | None,
        environment: str | None,
        env: Mapping[str, str],
        on_stderr: Callable[[bytes], None] | None,
    ) -> Session:
        folder = self.settings.project if project is None else self.access.resolve(project)
        if not folder.is_dir():
            raise RecoilError(
                ErrorCode.FILE_ERROR, f"{folder} is not a folder.", "Create it, or name another."
            )
        return self.placement.add_session(SessionSpec(name, folder, environment, env, on_stderr))

    async def _inline(
        self, source: str, project: Path, on_output: Callable[[str], None]
    ) -> ResolvedEnvironment | None:
        return await self.packages.prepare_script(source, project, on_output=on_output)

    async def _expire_idle_sessions(self) -> None:
        while True:
            await asyncio.sleep(_EXPIRY_CHECK_SECONDS)
            if seconds := self.settings.idle_seconds:
                self.registry.expire_idle(seconds)


@asynccontextmanager
async def open_configured(
    configuration: Configuration,
    shared: ServerResources | None = None,
    *,
    placement: Callable[[Runtime], Placement] = LocalPlacement,
    delegation: NodeOverrides | None = None,
) -> AsyncIterator[Runtime]:
    masker = Masker()
    masker.learn(os.environ, withheld=True)
    masker.learn(configuration.settings.env)
    _allow_many_descriptors()
    async with AsyncExitStack() as stack:
        access = Access(configuration, stack.enter_context(scratch.temporary_folder()))
        if shared is None:
            shared = await _share(configuration, access, masker, placement, delegation)
            stack.callback(asyncio.create_task(_keep_running(shared.monitor.watch)).cancel)
            asyncio.get_running_loop().run_in_executor(None, scratch.remove_abandoned)
        settings = configuration.settings
        retention = configuration.paths, settings.project, settings.history_days
        history = stack.enter_context(open_history(*retention))
        asyncio.get_running_loop().run_in_executor(None, remove_expired, *retention)
        runtime = Runtime(configuration, access, masker, shared, history)
        asyncio.get_running_loop().run_in_executor(None, runtime.file_watch.store.remove_expired)
        shared.monitor.sources.append(runtime.launcher.processes)
        stack.callback(shared.monitor.forget, runtime.launcher.processes)
        if delegation is None:  # Else the server does it.
            stack.callback(asyncio.create_task(_keep_running(runtime._expire_idle_sessions)).cancel)
        try:
            yield runtime
        finally:
            with anyio.CancelScope(shield=True):
                await runtime.close()


async def _keep_running(watch: Callable[[], Awaitable[None]]) -> None:
    """Limits must go on being enforced after a fault in one check."""
    while True:
        try:
            return await watch()
        except Exception:
            logging.getLogger("recoil").exception("A periodic check failed")
            await asyncio.sleep(_EXPIRY_CHECK_SECONDS)


async def _share(
    configuration: Configuration,
    access: Access,
    masker: Masker,
    placement: Callable[[Runtime], Placement],
    delegation: NodeOverrides | None,
) -> ServerResources:
    settings = configuration.settings
    if delegation:
        admission, audit, pinned = delegation.admission, delegation.audit, delegation.pinned
    else:
        admission = Admission(
            settings.max_concurrent_cells, settings.max_queued_cells, settings.queue_timeout_seconds
        )
        audit = AuditLog(configuration.paths.audit, masker, settings.audit_retention_days)
        pinned = pin(configuration)
    return ServerResources(
        await choose_sandbox(settings.sandbox, writable=access.folders(write=True)),
        admission,
        Monitor(lambda: configuration.settings),
        audit,
        pinned,
        placement,
    )


def _allow_many_descriptors() -> None:
    """Each session and each checkpoint holds some, and the usual soft limit is 1,024 or less."""
    with suppress(ImportError, ValueError, OSError):
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        wanted = 10_240 if hard == resource.RLIM_INFINITY else min(hard, 65_536)
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, wanted), hard))
