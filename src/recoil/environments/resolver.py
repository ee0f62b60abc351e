"""Everything needed to start a project's interpreter."""

import copy
import os
from dataclasses import dataclass, replace
from pathlib import Path

from recoil.base.bounded import BoundedDict
from recoil.config import Configuration, Settings
from recoil.environments.activation import Activation
from recoil.environments.dotenv import Dotenv
from recoil.environments.environment import Environment, EnvironmentLayout, kind_of
from recoil.environments.file_stamps import FileStamps
from recoil.environments.find.discovery import Discovery
from recoil.environments.find.interpreters import inspect
from recoil.environments.find.workspaces import workspace_root
from recoil.environments.installed import distributions
from recoil.environments.installed.editables import Editables
from recoil.environments.managed.store import EnvironmentStore
from recoil.environments.manifest.declared import read_declared
from recoil.environments.services import EnvironmentServices
from recoil.errors import RecoilError
from recoil.masking import Masker
from recoil.model.notices import Notice
from recoil.model.notices import environments as environment_notices
from recoil.processes.launch import InterpreterSpec
from recoil.processes.launcher import Launcher
from recoil.sandbox.access import Access

MAX_REMEMBERED = 256

# A tool's argument, something that Recoil itself chose, or nothing.
Choice = str | EnvironmentLayout | Environment | None


@dataclass(frozen=True)
class ResolvedEnvironment:
    """An environment, and how to launch its interpreter for one project."""

    launch: InterpreterSpec
    environment: Environment
    dotenv: Dotenv
    # What the first reply should say about the choice of environment.
    notices: tuple[Notice, ...] = ()
    # Those of `notices` that say a setting was ignored, which even a success reports.
    ignored: tuple[Notice, ...] = ()

    @property
    def needs_sync(self) -> bool:
        return any(said.is_a(environment_notices.needs_sync) for said in self.notices)

    @property
    def launch_without_dotenv(self) -> InterpreterSpec:
        variables = self.dotenv.without(dict(self.launch.variables))
        return replace(self.launch, variables=tuple(variables.items()))


class EnvironmentResolver:
    """Chooses and prepares environments, and caches each answer until its files change."""

    def __init__(
        self, configuration: Configuration, access: Access, launcher: Launcher, masker: Masker
    ) -> None:
        self.services = EnvironmentServices(configuration, access, launcher, masker)
        self.store = EnvironmentStore(self.services, configuration.paths.environments)
        self._activation = Activation(self.services)
        self._editables = Editables(self.services)
        self._known = BoundedDict[object, tuple[ResolvedEnvironment, Settings, FileStamps]](
            MAX_REMEMBERED
        )
        # The files that `.env` and `src` are looked for in.
        self._project_files = self.services

    def for_fork(self, access: Access) -> "EnvironmentResolver":
        """A resolver that reads the fork's `.env`. Environments stay those of every session."""
        resolver = copy.copy(self)
        resolver._known, resolver._project_files = (
            BoundedDict(MAX_REMEMBERED),
            replace(self.services, access=access),
        )
        return resolver

    def discovery(self, project: Path) -> Discovery:
        return Discovery(self.services, self.store, project, FileStamps())

    async def prepare(self, project: Path, environment: Choice = None) -> ResolvedEnvironment:
        """Find the interpreter for `project` (or `environment`) as things stand now.

        Text is a tool's argument, and must stay within what the user allowed. While nothing
        changes, the same object comes back for the price of a few stats.
        """
        key, settings = (project, environment), self.services.settings
        self.services.access.refresh_git_settings()
        if key in self._known:
            prepared, earlier_settings, watch = self._known[key]
            is_current = earlier_settings is settings and watch.unchanged()
            if is_current and prepared.dotenv.current() is prepared.dotenv.at_launch:
                return prepared
        discovery = self.discovery(project)
        try:
            prepared = await self._prepare(discovery, environment)
        finally:
            self._editables.close_project()
        self._known[key] = prepared, settings, discovery.watch
        return prepared

    def learn_secrets(self, project: Path) -> None:
        """Teach the masker the project's .env, which `prepare` does too."""
        Dotenv(self._project_files, project, self.services.access.variables())

    async def _prepare(self, discovery: Discovery, wanted: Choice) -> ResolvedEnvironment:
        services, project, watch = self.services, discovery.project, discovery.watch
        notices: list[Notice] = []
        chosen = discovery.choose(wanted) if isinstance(wanted, str | None) else wanted
        if chosen is None:
            chosen = self.store.place(self.store.default_name, "the project has no environment")
            notices += self._fallback_notices(project, watch)
        environment = chosen if isinstance(chosen, Environment) else await self._open(chosen)
        for path in (environment.python, *distributions.watched_folders(environment)):
            watch.add(path)
        watch.add(environment.prefix / "pyvenv.cfg")
        stamp = distributions.stamp(environment)

        variables, failures = await self._activation.activate(environment, watch)
        services.masker.learn(variables)
        dotenv = Dotenv(self._project_files, project, variables)
        ignored = (*dotenv.at_launch.notices, *self._absent_variables(dotenv))
        opened, closed = self._editables.folders(environment)
        notices += [*failures, *ignored]
        notices += [environment_notices.editable_hidden(folder=str(folder)) for folder in closed]
        source = project / "src"
        has_source = os.path.isdir(watch.add(self._project_files.access.locate(source)))
        launch = InterpreterSpec(
            python=environment.python,
            cwd=project,
            variables=tuple({**variables, **dotenv.at_launch.variables}.items()),
            policy=services.access.policy(read=(*environment.readable, *opened)),
            import_paths=(source,) if has_source else (),
            stamp=stamp,
        )
        return ResolvedEnvironment(launch, environment, dotenv, tuple(notices), ignored)

    def _absent_variables(self, dotenv: Dotenv) -> list[Notice]:
        """A notice of the `--pass-env` variables that the client did not give the server."""
        settings = self.services.settings
        supplied = {*settings.env, *dotenv.at_launch.variables}
        absent = [n for n in settings.pass_env if n not in supplied and not os.environ.get(n)]
        return [environment_notices.variables_absent(names=absent)] if absent else []

    async def _open(self, place: EnvironmentLayout) -> Environment:
        if place.managed and not kind_of(place.path):
            await self.store.create(place.name, exist_ok=True)
        return await inspect(self.services, place)

    def _fallback_notices(self, project: Path, watch: FileStamps) -> list[Notice]:
        watch.add(project / "requirements.txt")
        try:
            declared = read_declared(project)
        except RecoilError as error:
            return [
                environment_notices.manifest_unread(cause=error.cause, next_step=error.next_step)
            ]
        root = workspace_root(project, watch)
        is_shared = root != project or watch.add(root / "uv.lock").exists()
        if declared is None or not (declared.names or declared.file.suffix != ".toml" or is_shared):
            return []
        other = {} if project == self.services.settings.project else {"project": str(project)}
        return [environment_notices.needs_sync(file=declared.file.name, **other)]
