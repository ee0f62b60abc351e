"""Everything needed to start a project's interpreter."""

import os
import shlex
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

from recoil.config import Configuration, Settings
from recoil.environments.activation import Activation, Additions, read_dotenv
from recoil.environments.environment import Environment, EnvironmentLayout
from recoil.environments.file_stamps import FileStamps
from recoil.environments.find.discovery import Discovery
from recoil.environments.find.interpreters import inspect, readable_folders
from recoil.environments.find.workspaces import workspace_root
from recoil.environments.installed import distributions
from recoil.environments.installed.editables import Editables
from recoil.environments.managed.store import Store
from recoil.environments.manifest.declared import read_declared
from recoil.environments.services import EnvironmentServices
from recoil.errors import RecoilError
from recoil.masking import Masker
from recoil.model.notices import Notice, as_notice, notice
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
    notices: tuple[Notice | str, ...] = ()
    # What .env sets, each name with the value that it would have otherwise.
    dotenv_names: Mapping[str, str | None] = field(default_factory=dict)
    # Those of `notices` that say a setting was ignored, which even a success reports.
    ignored: tuple[str, ...] = ()

    @property
    def needs_sync(self) -> bool:
        return any(as_notice(said).kind == "needs_sync" for said in self.notices)

    def without_dotenv(self, names: Collection[str]) -> Self:
        variables = dict(self.launch.variables) | {name: self.dotenv_names[name] for name in names}
        kept = tuple((name, value) for name, value in variables.items() if value is not None)
        return replace(self, launch=replace(self.launch, variables=kept))


@dataclass(frozen=True)
class _Remembered:
    prepared: ResolvedEnvironment
    settings: Settings
    watch: FileStamps


class EnvironmentResolver:
    def __init__(
        self, configuration: Configuration, access: Access, launcher: Launcher, masker: Masker
    ) -> None:
        self.services = EnvironmentServices(configuration, access, launcher, masker)
        self.store = self.store_at(configuration.paths.environments)
        self._activation = Activation(self.services)
        self._editables = Editables(self.services)
        self._remembered: dict[tuple[Path, Choice], _Remembered] = {}

    def store_at(self, base: Path, default_name: str = "default") -> Store:
        return Store(self.services, base, default_name)

    async def prepare(self, project: Path, environment: Choice = None) -> ResolvedEnvironment:
        """Find the interpreter for `project` (or `environment`) as things stand now.

        Text is a tool's argument, and must stay within what the user allowed. While nothing
        changes, the same object comes back for the price of a few stats.
        """
        key, settings = (project, environment), self.services.configuration.settings
        known = self._remembered.get(key)
        if known and known.settings is settings and known.watch.unchanged():
            return known.prepared
        watch = FileStamps()
        try:
            prepared = await self._prepare(project, environment, watch)
        finally:
            self._editables.close_project()
        self._remembered[key] = _Remembered(prepared, settings, watch)
        if len(self._remembered) > MAX_REMEMBERED:
            del self._remembered[next(iter(self._remembered))]
        return prepared

    async def find(self, wanted: str, project: Path) -> Environment:
        """The environment that the user named in a setting, wherever it lies."""
        discovery = Discovery(self.services, self.store, project, FileStamps())
        return await self._open(discovery.from_setting(wanted))

    def learn_secrets(self, project: Path) -> None:
        """Teach the masker the project's .env, which `prepare` does too."""
        found = read_dotenv(self.services, project, self.services.access.variables())
        self.services.masker.learn(found.variables)

    async def _prepare(
        self, project: Path, wanted: Choice, watch: FileStamps
    ) -> ResolvedEnvironment:
        services = self.services
        notices: list[Notice | str] = []
        if isinstance(wanted, Environment):
            environment = wanted
        elif isinstance(wanted, EnvironmentLayout):
            environment = await self._open(wanted)
        else:
            place = Discovery(services, self.store, project, watch).choose(wanted)
            if place is None:
                place = self.store.place(self.store.default_name, "the project has no environment")
                notices += self._fallback_notices(project, watch)
            environment = await self._open(place)
        for path in (environment.python, *distributions.watched_folders(environment)):
            watch.add(path)
        watch.add(environment.prefix / "pyvenv.cfg")
        stamp = distributions.stamp(environment)

        activated = await self._activation.activate(environment, watch)
        dotenv = read_dotenv(services, watch.add(project / ".env").parent, activated.variables)
        services.masker.learn(activated.variables | dotenv.variables)
        if services.configuration.settings.dotenv == "off":  # Its secrets are still masked.
            dotenv = Additions()
        opened, closed = self._editables.folders(environment)
        notices += [*activated.notices, *dotenv.notices, *map(_closed_notice, closed)]
        launch = InterpreterSpec(
            python=environment.python,
            cwd=project,
            variables=tuple((activated.variables | dotenv.variables).items()),
            policy=services.access.policy(read=(*readable_folders(environment), *opened)),
            import_paths=_import_paths(project, watch),
            stamp=stamp,
        )
        replaced = {name: activated.variables.get(name) for name in dotenv.variables}
        return ResolvedEnvironment(
            launch, environment, tuple(notices), replaced, tuple(dotenv.notices)
        )

    async def _open(self, place: EnvironmentLayout) -> Environment:
        if place.managed and not self.store.exists(place.name):
            await self.store.create(place.name, exist_ok=True)
        return await inspect(self.services, place)

    def _fallback_notices(self, project: Path, watch: FileStamps) -> list[Notice | str]:
        watch.add(project / "requirements.txt")
        try:
            declared = read_declared(project)
        except RecoilError as error:
            return [f"This runs in the shared default environment. {error}"]
        root = workspace_root(project, watch)
        is_shared = root != project or watch.add(root / "uv.lock").exists()
        if declared is None or not (declared.names or declared.file.suffix != ".toml" or is_shared):
            return []
        is_served = project == self.services.configuration.settings.project
        other = {} if is_served else {"project": str(project)}
        return [notice("needs_sync", file=declared.file.name, **other)]


def _closed_notice(folder: Path) -> str:
    return (
        f"The environment imports from {folder}, which the sandbox cannot read. "
        f"The user can open it with: recoil allow read {shlex.quote(str(folder))}"
    )


def _import_paths(project: Path, watch: FileStamps) -> tuple[Path, ...]:
    source = watch.add(project / "src")
    return (source,) if os.path.isdir(source) else ()
