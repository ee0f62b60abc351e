"""Everything needed to start a project's interpreter."""

import os
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

from recoil.config import Configuration, Settings
from recoil.environments.activation import Activation, read_dotenv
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
    launch: InterpreterSpec
    environment: Environment
    # What the first reply should say about the choice of environment.
    notices: tuple[Notice, ...] = ()
    # What .env sets, each name with the value that it would have otherwise.
    dotenv_names: Mapping[str, str | None] = field(default_factory=dict)
    # Those of `notices` that say a setting was ignored, which even a success reports.
    ignored: tuple[Notice, ...] = ()

    @property
    def needs_sync(self) -> bool:
        return any(said.is_a(environment_notices.needs_sync) for said in self.notices)

    def without_dotenv(self, names: Collection[str]) -> Self:
        variables = dict(self.launch.variables) | {name: self.dotenv_names[name] for name in names}
        kept = tuple((name, value) for name, value in variables.items() if value is not None)
        return replace(self, launch=replace(self.launch, variables=kept))


class EnvironmentResolver:
    def __init__(
        self, configuration: Configuration, access: Access, launcher: Launcher, masker: Masker
    ) -> None:
        self.services = EnvironmentServices(configuration, access, launcher, masker)
        self.store = EnvironmentStore(self.services, configuration.paths.environments)
        self._activation = Activation(self.services)
        self._editables = Editables(self.services)
        self._known: dict[object, tuple[ResolvedEnvironment, Settings, FileStamps]] = {}

    def discovery(self, project: Path) -> Discovery:
        return Discovery(self.services, self.store, project, FileStamps())

    async def prepare(self, project: Path, environment: Choice = None) -> ResolvedEnvironment:
        """Find the interpreter for `project` (or `environment`) as things stand now.

        Text is a tool's argument, and must stay within what the user allowed. While nothing
        changes, the same object comes back for the price of a few stats.
        """
        key, settings = (project, environment), self.services.settings
        if key in self._known:
            prepared, earlier_settings, watch = self._known[key]
            if earlier_settings is settings and watch.unchanged():
                return prepared
        discovery = self.discovery(project)
        try:
            prepared = await self._prepare(discovery, environment)
        finally:
            self._editables.close_project()
        self._known[key] = prepared, settings, discovery.watch
        if len(self._known) > MAX_REMEMBERED:
            del self._known[next(iter(self._known))]
        return prepared

    def learn_secrets(self, project: Path) -> None:
        """Teach the masker the project's .env, which `prepare` does too."""
        variables, _ = read_dotenv(self.services, project, self.services.access.variables())
        self.services.masker.learn(variables)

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
        dotenv, ignored = read_dotenv(services, watch.add(project / ".env").parent, variables)
        services.masker.learn(variables | dotenv)
        if services.settings.dotenv == "off":  # Its secrets are still masked.
            dotenv, ignored = {}, ()
        opened, closed = self._editables.folders(environment)
        notices += [*failures, *ignored]
        notices += [environment_notices.editable_hidden(folder=str(folder)) for folder in closed]
        source = watch.add(project / "src")
        launch = InterpreterSpec(
            python=environment.python,
            cwd=project,
            variables=tuple((variables | dotenv).items()),
            policy=services.access.policy(read=(*environment.readable, *opened)),
            import_paths=(source,) if os.path.isdir(source) else (),
            stamp=stamp,
        )
        replaced = {name: variables.get(name) for name in dotenv}
        return ResolvedEnvironment(launch, environment, tuple(notices), replaced, ignored)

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
