"""Installing, removing and syncing packages, and the environments of scripts."""

import hashlib
import json
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from packaging.requirements import Requirement

from recoil.environments.environment import Environment, EnvironmentLayout, kind_of
from recoil.environments.file_stamps import FileStamps
from recoil.environments.find.conda_folders import ENVIRONMENT_FILES
from recoil.environments.find.discovery import Discovery
from recoil.environments.find.interpreters import inspect
from recoil.environments.find.pythons import parse_versions
from recoil.environments.find.workspaces import workspace_root
from recoil.environments.indexes.project_indexes import require_trusted, uv_sources
from recoil.environments.install.report import InstallReport
from recoil.environments.install.transaction import InstallTransaction
from recoil.environments.install.uv import UvCommand, scratch_folder
from recoil.environments.installed import distributions
from recoil.environments.installed.editables import path_of_url
from recoil.environments.managed.creation import create_conda, creating_venv
from recoil.environments.managed.locks import changing
from recoil.environments.manifest import editing, requirements, syncing
from recoil.environments.manifest.declared import DeclaredDependencies, read_declared
from recoil.environments.manifest.inline import InlineMetadata, read_metadata
from recoil.environments.manifest.requirements import RequestedPackage
from recoil.environments.reading import read_yaml, strings
from recoil.environments.resolver import EnvironmentResolver, ResolvedEnvironment
from recoil.environments.services import Progress
from recoil.errors import ErrorCode, RecoilError

_CONDA_PIN = re.compile(r"^([\w.-]+)=(\d[\d.]*?)(\.\*)?$")


class Packages:
    """With a `project`, its index settings apply once trusted, and `save` records there."""

    def __init__(self, resolver: EnvironmentResolver) -> None:
        self._resolver = resolver
        self._services = resolver.services

    async def install(
        self,
        environment: Environment,
        texts: Sequence[str],
        *,
        project: Path | None = None,
        save: bool = False,
        prefer_pip: bool = False,
        on_output: Progress = None,
    ) -> InstallReport:
        if environment.kind == "conda":
            texts = [_CONDA_PIN.sub(r"\1==\2.*", text) for text in texts]
        wanted = requirements.parse_all(texts, self._services.access)
        async with changing(self._services.paths, environment.prefix, on_output):
            file = self._begin(project, save)
            change = InstallTransaction(self._services, environment, project, on_output)
            if prefer_pip:
                await change.install_preferring_pip(wanted)
            else:
                await change.install(wanted, _channels(project))
            changes = await change.finish()
            if file is None:
                return changes
            return changes.noting(
                await _save(change, file, _entries(wanted, environment, file.parent), ())
            )

    async def uninstall(
        self,
        environment: Environment,
        texts: Sequence[str],
        *,
        project: Path | None = None,
        save: bool = False,
        on_output: Progress = None,
    ) -> InstallReport:
        names = requirements.parse_names(texts)
        async with changing(self._services.paths, environment.prefix, on_output):
            project = project if save else None  # Removing alone asks no index.
            file = self._begin(project, save)
            change = InstallTransaction(self._services, environment, project, on_output)
            await change.uninstall(names)
            changes = await change.finish()
            if file is None:
                return changes
            return changes.noting(await _save(change, file, (), names))

    async def sync(
        self, project: Path, environment: str | None = None, *, on_output: Progress = None
    ) -> InstallReport:
        """Install what the project declares, in an environment of its own if it has none."""
        declared = read_declared(project)
        if declared is None:
            raise RecoilError(
                ErrorCode.PACKAGE_ERROR,
                "The project has no pyproject.toml, requirements.txt or environment.yml to sync.",
                'Use action="install" with save=true to start one.',
            )
        require_trusted(self._services.configuration, project)
        discovery = Discovery(self._services, self._resolver.store, project, FileStamps())
        place = discovery.choose(environment)
        if place and place.managed and place.name == self._resolver.store.default_name:
            raise RecoilError(
                ErrorCode.ENV_ERROR,
                "sync never changes the default environment, which all projects share.",
                "Name no environment, and sync creates the project's own.",
            )
        if place:
            found = await inspect(self._services, place)
            if found.kind != "conda":
                declared = read_declared(project, for_venv=True) or declared
            async with changing(self._services.paths, found.prefix, on_output):
                return await self._sync_into(found, project, declared, on_output)
        place = discovery.place_for_new(declared)
        async with changing(self._services.paths, place.path, on_output):
            changes = await self._sync_into_new(place, project, declared, on_output)
        return replace(changes, created=True)

    async def prepare_script(
        self, source: str, project: Path, *, on_output: Progress = None
    ) -> ResolvedEnvironment | None:
        """The cached environment for a script's inline metadata, or None if it has none."""
        metadata = read_metadata(source)
        if metadata is None:
            return None
        options = _script_options(metadata)
        wanted = [requirements.parse(text, self._services.access) for text in metadata.dependencies]
        key = [sorted(one.line for one in wanted), metadata.requires_python, options]
        name = hashlib.sha256(json.dumps(key).encode()).hexdigest()[:24]
        prefix = self._services.paths.cache / "scripts" / name
        if not kind_of(prefix):
            async with changing(self._services.paths, prefix, on_output):
                if not kind_of(prefix):
                    await self._create_for_script(prefix, metadata, wanted, on_output)
        place = EnvironmentLayout(
            prefix, "the script's environment", "the script's inline metadata"
        )
        return await self._resolver.prepare(project, place)

    def _begin(self, project: Path | None, save: bool) -> Path | None:
        """Check what could stop the change, and return the file to record it in, if any."""
        if project is None:
            return None
        require_trusted(self._services.configuration, project)
        return editing.file_to_save_in(project, self._services.access) if save else None

    async def _sync_into_new(
        self,
        place: EnvironmentLayout,
        project: Path,
        declared: DeclaredDependencies,
        on_output: Progress,
    ) -> InstallReport:
        services = self._services
        if kind_of(place.path):  # Another server made it while this one waited.
            found = await inspect(services, place)
            return await self._sync_into(found, project, declared, on_output)
        if declared.file.name in ENVIRONMENT_FILES:
            specifications, channels = syncing.conda_plan(project, declared)
            await create_conda(services, place.path, specifications, channels, on_output)
            found = await inspect(services, place)
            changes = await self._sync_into(found, project, declared, on_output, linked=True)
            return replace(changes, installed=distributions.versions(found))
        versions = syncing.python_versions(project, declared)
        async with creating_venv(services, place.path, versions, on_output) as draft:
            changes = await self._sync_into(draft, project, declared, on_output)
        return replace(changes, environment=await inspect(services, place))

    async def _sync_into(
        self,
        environment: Environment,
        project: Path,
        declared: DeclaredDependencies,
        on_output: Progress,
        *,
        linked: bool = False,
    ) -> InstallReport:
        """`linked` says that the conda packages are already in place."""
        _require_suitable(environment, declared)
        change = InstallTransaction(self._services, environment, project, on_output)
        if declared.file.name in ENVIRONMENT_FILES and not linked:
            await change.run_conda(*syncing.conda_plan(project, declared))
        with scratch_folder(self._services) as scratch:
            for command in syncing.uv_commands(project, declared, scratch):
                await change.run_uv(command, read=(scratch,))
        return await change.finish()

    async def _create_for_script(
        self,
        prefix: Path,
        metadata: InlineMetadata,
        wanted: list[RequestedPackage],
        on_output: Progress,
    ) -> None:
        versions = parse_versions(metadata.requires_python)
        async with creating_venv(self._services, prefix, versions, on_output) as draft:
            change = InstallTransaction(self._services, draft, None, on_output)
            if lines := [one.line for one in wanted]:
                await change.run_uv(UvCommand.install(lines, *_script_options(metadata)))
            await change.finish()


async def _save(
    change: InstallTransaction,
    file: Path,
    added: Sequence[editing.ManifestEntry],
    removed: Sequence[str],
) -> str:
    """Edit the manifest, and have its owner update the lock file. Returns what to tell."""
    if not editing.save(file, added, removed):
        return f"{file.name} needed no change."
    root = workspace_root(file.parent, FileStamps())
    tools = [tool for tool in ("uv", "poetry", "pdm") if (root / f"{tool}.lock").exists()]
    saved, failures = [file.name], []
    for tool in tools if file.suffix == ".toml" else ():
        try:
            await (change.run_uv(UvCommand(("lock",))) if tool == "uv" else change.lock_with(tool))
            saved.append(f"{tool}.lock")
        except RecoilError as error:
            failures.append(f" {tool}.lock is now out of date. {error}")
    return f"Saved in {' and '.join(saved)}.{''.join(failures)}"


def _require_suitable(environment: Environment, declared: DeclaredDependencies) -> None:
    if declared.file.name in ENVIRONMENT_FILES and environment.kind != "conda":
        cause = (
            f"{declared.file.name} needs a conda environment, and {environment.name} is not one."
        )
    elif environment.version not in parse_versions(declared.requires_python):
        cause = (
            f"The project requires Python {declared.requires_python}, "
            f"and {environment.name} has {environment.version}."
        )
    else:
        return
    advice = "Name another environment, or remove this one and sync again."
    raise RecoilError(ErrorCode.ENV_ERROR, cause, advice)


def _script_options(metadata: InlineMetadata) -> list[str]:
    if any(uv_sources(metadata.uv_settings)) or "sources" in metadata.uv_settings:
        raise RecoilError(
            ErrorCode.PACKAGE_ERROR,
            "A script cannot set its own package index or sources.",
            "Remove them from [tool.uv]. The user can set an index in their uv or pip settings.",
        )
    date = metadata.uv_settings.get("exclude-newer")
    return [f"--exclude-newer={date}"] if date else []


def _channels(project: Path | None) -> tuple[str, ...]:
    if project is None:
        return ()
    files = (read_yaml(project / name, inside=project) for name in ENVIRONMENT_FILES)
    return tuple(channel for stated in files for channel in strings(stated.get("channels")))


def _entries(
    wanted: list[RequestedPackage], environment: Environment, project: Path
) -> list[editing.ManifestEntry]:
    """What to record. A project does not depend on itself."""
    versions = distributions.versions(environment)
    names_by_path = {
        path_of_url(found[1]): distribution.name
        for distribution in distributions.distributions(environment).values()
        if (found := re.search(r'"(file:[^"]+)"', distribution.read("direct_url.json")))
    }
    entries = []
    for one in wanted:
        if one.path is None and one.requirement:
            entries.append(
                editing.ManifestEntry(
                    one.requirement, versions.get(str(one.name)), python=environment.version
                )
            )
        elif one.path and one.path != project and (name := names_by_path.get(one.path)):
            entries.append(
                editing.ManifestEntry(Requirement(name + one.extras), None, one.path, one.editable)
            )
    return entries
