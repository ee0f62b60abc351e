"""The private core of a runtime: it assembles the parts, and routes commands to sessions."""

import asyncio
import os
from collections.abc import AsyncIterator, Callable, Mapping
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
from recoil.base.tasks import TaskScope
from recoil.config import Configuration, Settings
from recoil.environments.resolver import EnvironmentResolver, ResolvedEnvironment
from recoil.errors import ErrorCode, RecoilError
from recoil.event_log.store import RuntimeHistory, open_history, remove_expired
from recoil.file_undo.steps import StepOwner
from recoil.file_undo.watch import FileWatch
from recoil.masking import Masker
from recoil.model import commands
from recoil.model.command_result import CommandResult
from recoil.model.commands import DEFAULT_SESSION, Answer, Command
from recoil.model.notices import Notice
from recoil.model.results import Inventory, KeptFork, Progress, Result, SessionInfo
from recoil.processes.launcher import Launcher
from recoil.processes.monitor import Monitor
from recoil.render.replies import to_result
from recoil.sandbox.access import Access
from recoil.sandbox.detect import choose_sandbox
from recoil.sandbox.policy import Sandbox
from recoil.sessions.announcements import Announcements
from recoil.sessions.auditing import audited
from recoil.sessions.going_back.reverting import FileCommand
from recoil.sessions.interface import Placement, Pollable, Session, SessionSpec
from recoil.sessions.jobs.job import Job, JobSpec, not_a_session
from recoil.sessions.jobs.scripts import Program, Scripts
from recoil.sessions.registry import Registry
from recoil.sessions.services import Services
from recoil.sessions.session import LocalSession
from recoil.sessions.variables.library_values import check_identifiers
from recoil.upstream.source import McpConfigSnapshot, Source, pin
from recoil.workspace.files import Files
from recoil.workspace.workspace import Workspace

if TYPE_CHECKING:
    from recoil.environments.install.packages import Packages
    from recoil.projects.service import Projects
    from recoil.upstream.service import Upstreams

_EXPIRY_CHECK_SECONDS = 1.0
# Limits must go on being enforced after a fault in the monitor.
_MONITOR_RESTART_SECONDS = 1.0
_RUNTIME_COMMANDS = (
    commands.CreateSession,
    commands.ListSessions,
    commands.ListChanges,
    commands.Revert,
)


class LocalPlacement:
    def __init__(self, runtime: "RuntimeCore") -> None:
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
    placement: Callable[["RuntimeCore"], Placement]


class RuntimeCore:
    """One owner's sessions, jobs, environments and project. `recoil.Runtime` is its public face."""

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
        self.announcements = Announcements(masker)
        self.launcher = Launcher(shared.sandbox, access.temporary)
        self.resolver = EnvironmentResolver(configuration, access, self.launcher, masker)
        project = configuration.settings.project
        file_watch = FileWatch(configuration, access, masker, history.folder.name)
        learn_secrets = partial(self.resolver.learn_secrets, project)
        files = Files(access, masker, learn_secrets, partial(file_watch.edit, file_watch.history))
        # The user's own disk, which every session has unless it is a fork.
        self.workspace = Workspace(project, access, file_watch, file_watch.history, files)
        self.services = Services(
            configuration,
            self.workspace,
            self.launcher,
            self.resolver,
            masker,
            shared.admission,
            shared.monitor,
            spill_folder=private_folder(configuration.paths.cache / "output"),
            history=history,
            audit=shared.audit,
            announce=self.announcements.add,
            serve_tool_call=lambda fd, caller: self.upstreams.serve(fd, caller),
        )
        self.registry = Registry(self.services)
        self.placement = shared.placement(self)
        self.scripts = Scripts(self.services, self._inline)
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
        return await asyncio.gather(*(each.info() for each in self.registry))

    def sessions_using(self, prefix: Path) -> list[str]:
        sessions = self.registry.sessions()
        return [session.name for session in sessions if session.environment_prefix == prefix]

    async def send(
        self, name: str | None, command: Command[Answer], on_progress: Progress | None = None
    ) -> Answer:
        """Carry out a command for the session or job called `name`, or else the default one."""
        if self._is_for_runtime(name, command):
            return await audited(
                self.services, name, command, lambda: self._carry_out(name, command)
            )
        return await self.pollable(name or DEFAULT_SESSION).send(command, on_progress)

    def session_for_step(self, name: str | None) -> Session | None:
        """The session that a job or an edit belongs to. Over HTTP there is no default one."""
        if name is None and self.settings.http:
            return None
        session = self.session(name or DEFAULT_SESSION)
        if session.has_remote_files:
            cause = f"Session {session.name!r} is a fork whose files are on its node."
            next_step = "Work on them in its cells, as with `!pytest` or `%%writefile`."
            raise RecoilError(ErrorCode.SESSION_ERROR, cause, next_step)
        if root := session.services.launcher.root:
            root.refresh()
        return session

    async def run_job(self, spec: JobSpec, on_progress: Progress | None = None) -> Result:
        """Run a job. One that outlasts its `wait` goes on under the name in the result."""
        self.configuration.refresh()
        _, result = await self.registry.run_job(spec, on_progress)
        return to_result(result, self.settings.max_output_chars)

    async def run_script(
        self,
        program: Program,
        environment: str | None,
        session: str | None,
        wait: float | None,
        timeout: float,
        on_progress: Progress | None,
    ) -> Result:
        owner = self.session_for_step(session)
        scripts = self.scripts.using(owner.services) if owner else self.scripts
        work = partial(scripts.run, program, environment)
        spec = JobSpec("script", work, str(program), wait, timeout, session=owner)
        return await self.run_job(spec, on_progress)

    def take_announcements(self, session: str | None) -> list[Notice]:
        """Remove and return the notices that wait for a reply about `session`."""
        if not self.announcements:
            return []
        return self.announcements.take(session, [each.name for each in self.registry.sessions()])

    def take_settings_news(self) -> tuple[str, ...]:
        """Remove and return the warnings about the settings files, and news of their changes."""
        news = [*self.configuration.take_notices()]
        if self.settings.mcp_config:
            news += self._server_file.take_notices()
        return tuple(map(self.masker.mask, news))

    async def warm_up(self) -> None:
        """Start the default interpreter ahead of the first call, which reports any failure."""
        with suppress(RecoilError):
            await self.launcher.warm((await self.resolver.prepare(self.settings.project)).launch)

    @asynccontextmanager
    async def open_for_owner(
        self, owner: str, admission: Admission | None = None
    ) -> AsyncIterator["RuntimeCore"]:
        """A runtime with the owner's own workspace, environments, caches, saves and templates."""
        shared = replace(self.shared, admission=admission or self.shared.admission)
        async with open_configured(self.configuration.for_owner(owner), shared) as runtime:
            yield runtime

    @cached_property
    def projects(self) -> "Projects":
        from recoil.projects.service import Projects

        return Projects(
            self.access, self.launcher, self.resolver, self.masker, self.workspace.files
        )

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
        if not self.settings.history_days:
            self._remove_expired_forks(is_ending=True)
        await asyncio.to_thread(self.workspace.file_watch.close)
        if "upstreams" in vars(self):
            await self.upstreams.close()

    async def _carry_out(self, name: str | None, command: Command[Any]) -> Any:
        """Carry out a command that no live session can."""
        match command:
            case commands.CreateSession():
                session = await self.create_session(
                    command.name,
                    project=command.project,
                    environment=command.environment,
                    env=command.env,
                )
                return session.name
            case commands.ListSessions():
                saves = await asyncio.to_thread(self.services.saves.listing)
                forks = await asyncio.to_thread(self._kept_forks)
                return Inventory(tuple(await self.list_sessions()), tuple(saves), forks)
            case commands.Resume():
                return await self._resume_into_new(name, command)
            case commands.ListChanges() | commands.Revert():
                return await self._act_on_files(name, command)

    async def _act_on_files(
        self, name: str | None, command: commands.ListChanges | commands.Revert
    ) -> CommandResult:
        """Have the session whose steps they are do it if it lives, since it may hold the files."""
        sessions = {each.step_owner.id: each for each in self.registry.sessions()}
        if isinstance(command, commands.ListChanges) and self._has_forks:
            from recoil.sessions.forks.reviewing import review_by_name

            if result := await review_by_name(self.services, sessions.values(), name, command):
                return result
        is_of_default = command.cell or command.since is not None or command.name
        wanted = name or (DEFAULT_SESSION if is_of_default else None)
        if session := next((each for each in sessions.values() if each.name == wanted), None):
            return await session.send(command)
        # A job or an edit of a fork is in that fork's history.
        forks = {id(each.services): each.services for each in sessions.values() if name}
        for services in (*(each for each in forks.values() if each.fork_files), self.services):
            action = FileCommand(services, command, name, sessions)
            if (selection := await action.select()).steps:
                break
        session = sessions.get(selection.steps[0].owner) if selection.steps else None
        if session and selection.is_explicit and isinstance(command, commands.Revert):
            ids = tuple(step.id for step in selection.steps)
            return await session.send(replace(command, cell=None, step_ids=ids))
        return await action.carry_out(selection)

    @property
    def _has_forks(self) -> bool:
        """Whether any fork has ever had its own files. Until then their code is not loaded."""
        return self.configuration.paths.forks.exists()

    def _kept_forks(self) -> tuple[KeptFork, ...]:
        if not self._has_forks:
            return ()
        from recoil.sessions.forks.reviewing import kept_forks

        return kept_forks(self.services)

    def _remove_expired_forks(self, *, is_ending: bool = False) -> None:
        if self._has_forks:
            from recoil.forks.kept import remove_expired
            from recoil.forks.stored import ForkStore

            history = self.workspace.history
            store = ForkStore.of_project(self.configuration.paths, self.settings.project)
            remove_expired(store, history.folder, history.runtime if is_ending else None)

    def _is_for_runtime(self, name: str | None, command: Command[Any]) -> bool:
        if isinstance(command, commands.Resume):
            return name is not None and name not in self.registry
        return isinstance(command, _RUNTIME_COMMANDS)

    async def _resume_into_new(self, name: str | None, command: commands.Resume) -> CommandResult:
        """After a restart of the server, the session to resume into does not exist yet."""
        session = await self.create_session(
            name, project=command.project, environment=command.environment
        )
        try:
            return await session.send(command)
        except Exception:
            await session.close()
            raise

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
        return self.placement.add_session(
            SessionSpec(name, folder, environment, env, on_stderr, StepOwner(name))
        )

    async def _inline(
        self, source: str, project: Path, on_output: Callable[[str], None]
    ) -> ResolvedEnvironment | None:
        return await self.packages.prepare_script(source, project, on_output=on_output)

    def _expire_idle_sessions(self) -> None:
        if seconds := self.settings.idle_seconds:
            self.registry.expire_idle(seconds)


@asynccontextmanager
async def open_configured(
    configuration: Configuration,
    shared: ServerResources | None = None,
    *,
    placement: Callable[[RuntimeCore], Placement] = LocalPlacement,
    delegation: NodeOverrides | None = None,
) -> AsyncIterator[RuntimeCore]:
    masker = Masker()
    masker.learn(os.environ, withheld=True)
    masker.learn(configuration.settings.env)
    _allow_many_descriptors()
    async with AsyncExitStack() as stack:
        access = Access(configuration, stack.enter_context(scratch.temporary_folder()))
        tasks = TaskScope()
        stack.callback(tasks.cancel)
        if shared is None:
            shared = await _share(configuration, access, masker, placement, delegation)
            tasks.repeat(_MONITOR_RESTART_SECONDS, shared.monitor.watch)
            asyncio.get_running_loop().run_in_executor(None, scratch.remove_abandoned)
        settings = configuration.settings
        retention = configuration.paths, settings.project, settings.history_days
        history = stack.enter_context(open_history(*retention))
        asyncio.get_running_loop().run_in_executor(None, remove_expired, *retention)
        runtime = RuntimeCore(configuration, access, masker, shared, history)
        asyncio.get_running_loop().run_in_executor(None, runtime.workspace.history.remove_expired)
        asyncio.get_running_loop().run_in_executor(None, runtime._remove_expired_forks)
        shared.monitor.sources.append(runtime.launcher.processes)
        stack.callback(shared.monitor.forget, runtime.launcher.processes)
        if delegation is None:  # Else the server does it.
            tasks.repeat(_EXPIRY_CHECK_SECONDS, runtime._expire_idle_sessions)
        try:
            yield runtime
        finally:
            with anyio.CancelScope(shield=True):
                await runtime.close()


async def _share(
    configuration: Configuration,
    access: Access,
    masker: Masker,
    placement: Callable[[RuntimeCore], Placement],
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
