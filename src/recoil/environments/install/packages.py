"""Installing, removing and syncing packages, and the environments of scripts."""

import hashlib
import json
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from recoil.config.files import stamp
from recoil.environments.environment import Environment, EnvironmentLayout, kind_of, prefix_of
from recoil.environments.find.interpreters import inspect
from recoil.environments.find.pythons import parse_versions
from recoil.environments.find.workspaces import workspace_root
from recoil.environments.indexes.project_indexes import require_trusted, uv_sources
from recoil.environments.install.transaction import InstallReport, InstallTransaction
from recoil.environments.install.uv import UvCommand
from recoil.environments.installed.distributions import distributions, local_origins, versions
from recoil.environments.managed.creation import create_conda, creating_venv
from recoil.environments.managed.staging import changing
from recoil.environments.manifest import editing, requirements, syncing
from recoil.environments.manifest.declared import Declared, environment_files, read_declared
from recoil.environments.manifest.inline import InlineMetadata, read_metadata
from recoil.environments.reading import Table
from recoil.environments.resolver import EnvironmentResolver, ResolvedEnvironment
from recoil.environments.services import EnvironmentServices, Progress
from recoil.errors import ErrorCode, RecoilError
from recoil.model.notices import Notice
from recoil.model.notices import environments as environment_notices
from recoil.render.errors import AdvisedError

_CONDA_PIN = re.compile(r"^([\w.-]+)=(\d[\d.]*?)(\.\*)?$")


class Packages:
    """Installs, removes and syncs packages, and creates the environments of scripts.

    With a `project`, its index settings apply once trusted, and `save` records there.
    """

    def __init__(self, resolver: EnvironmentResolver) -> None:
        self._resolver = resolver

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
        services = self._resolver.services.reporting(on_output)
        if environment.kind == "conda":
            texts = [_CONDA_PIN.sub(r"\1==\2.*", text) for text in texts]
        wanted = [requirements.parse(text, services.access) for text in requirements.some(texts)]
        async with changing(services, environment.prefix):
            file = _check_project(services, project, save)
            change = InstallTransaction(services, environment, project)
            files = environment_files(project) if project and environment.kind == "conda" else ()
            await change.install(wanted, [c for each in files for c in each.channels], prefer_pip)
            report = await change.finish()
            if file:
                entries = editing.entries(wanted, environment, file.parent)
                report.notices += await _save(change, file, entries, [])
            return report

    async def uninstall(
        self,
        environment: Environment,
        texts: Sequence[str],
        *,
        project: Path | None = None,
        save: bool = False,
        on_output: Progress = None,
    ) -> InstallReport:
        services = self._resolver.services.reporting(on_output)
        names = requirements.parse_names(texts)
        project = project if save else None  # A removal needs no index.
        async with changing(services, environment.prefix):
            file = _check_project(services, project, save)
            change = InstallTransaction(services, environment, project)
            paths = [path for path, name in local_origins(environment).items() if name in names]
            await change.uninstall(names)
            report = await change.finish()
            if file:
                report.notices += await _save(change, file, [], [*names, *paths])
            return report

    async def sync(
        self, project: Path, environment: str | None = None, *, on_output: Progress = None
    ) -> InstallReport:
        """Install what the project declares, in an environment of its own if it has none."""
        services = self._resolver.services.reporting(on_output)
        if (declared := read_declared(project)) is None:
            cause = (
                "The project has no pyproject.toml, requirements.txt or environment.yml to sync."
            )
            raise AdvisedError(ErrorCode.PACKAGE_ERROR, cause, environment_notices.start_manifest())
        require_trusted(services.configuration, project)
        discovery = self._resolver.discovery(project)
        chosen = discovery.choose(environment)
        if chosen and chosen.managed and chosen.name == self._resolver.store.default_name:
            raise RecoilError(
                ErrorCode.ENV_ERROR,
                "sync never changes the default environment, which all projects share.",
                "Name no environment, and sync creates the project's own.",
            )
        place = chosen or discovery.place_for_new(declared)
        async with changing(services, prefix_of(place.path) or place.path):
            # Another server may have made it while this one waited.
            if not (chosen or kind_of(place.path)):
                return await _sync_into_new(services, place, declared)
            found = await inspect(services, place)
            if found.kind != "conda":
                declared = read_declared(project, for_venv=True) or declared
            return replace(await _sync_into(services, found, declared), created=not chosen)

    async def prepare_script(
        self, source: str, project: Path, *, on_output: Progress = None
    ) -> ResolvedEnvironment | None:
        """The cached environment for a script's inline metadata, or None if it has none."""
        if (metadata := read_metadata(source)) is None:
            return None
        if metadata.prefers_project:
            prepared = await self._resolver.prepare(project)
            if _has_exactly(prepared.environment, metadata):
                return prepared
        services, pythons = self._resolver.services.reporting(on_output), metadata.requires_python
        options = _script_options(metadata.uv_settings)
        wanted = [requirements.parse(text, services.access) for text in metadata.dependencies]
        lines = [one.line for one in wanted]
        # A local wheel that is built again keeps its path, and must not keep its environment.
        stamps = [stamp(str(one.path)) for one in wanted if one.path and one.path.is_file()]
        key = json.dumps([sorted(lines), pythons, options, *stamps]).encode()
        prefix = services.paths.cache / "scripts" / hashlib.sha256(key).hexdigest()[:24]
        if not kind_of(prefix):
            await _create_for_script(services, prefix, pythons, UvCommand.install(lines, *options))
        name, reason = "the script's environment", "the script's inline metadata"
        return await self._resolver.prepare(project, EnvironmentLayout(prefix, name, reason))


def _has_exactly(environment: Environment, metadata: InlineMetadata) -> bool:
    """Whether the Python and the packages are those that an exported script has pinned."""
    installed = {each.requirement for each in distributions(environment).values()}
    is_same_python = metadata.requires_python == f"=={environment.minor}.*"
    return is_same_python and installed.issuperset(metadata.dependencies)


def _check_project(services: EnvironmentServices, project: Path | None, save: bool) -> Path | None:
    """Check what could stop a change, and return the file to record it in, if any."""
    if project is None:
        return None
    require_trusted(services.configuration, project)
    return editing.file_to_save_in(project, services.access) if save else None


async def _save(
    change: InstallTransaction,
    file: Path,
    added: list[editing.Dependency],
    removed: list[str | Path],
) -> tuple[Notice, ...]:
    """Edit the manifest, and have uv, Poetry or PDM update its lock file."""
    edited, declared = editing.save(file, added, removed), read_declared(file.parent)
    warnings = []
    if declared and declared.conda:
        warnings.append(environment_notices.environment_file_unchanged(file=declared.file.name))
    if not edited:
        return environment_notices.manifest_unchanged(file=file.name), *warnings
    root = workspace_root(file.parent)
    saved = [path.relative_to(file.parent).as_posix() for path in edited]
    if added and any("--hash" in text for text in edited.values()):
        warnings.append(environment_notices.saved_without_hashes())
    for tool in ("uv", "poetry", "pdm"):
        if file.suffix == ".toml" and (root / f"{tool}.lock").exists():
            try:
                await change.lock_with(tool)
                saved.append(f"{tool}.lock")
            except RecoilError as error:
                warnings.append(
                    environment_notices.lock_outdated(
                        file=f"{tool}.lock", cause=error.cause, next_step=error.next_step
                    )
                )
    return environment_notices.manifest_saved(files=saved), *warnings


async def _sync_into_new(
    services: EnvironmentServices, place: EnvironmentLayout, declared: Declared
) -> InstallReport:
    if conda := declared.conda:
        await create_conda(services, place.path, conda.with_python, conda.channels)
        found = await inspect(services, place)
        report = await _sync_into(services, found, declared, linked=True)
        return replace(report, installed=versions(found), created=True)
    async with creating_venv(services, place.path, syncing.python_versions(declared)) as draft:
        report = await _sync_into(services, draft, declared)
    return replace(report, environment=await inspect(services, place), created=True)


async def _sync_into(
    services: EnvironmentServices, target: Environment, declared: Declared, *, linked: bool = False
) -> InstallReport:
    """Install what the project declares into `target`.

    `linked` says that the conda packages are already in place.
    """
    advice, pythons = (
        "Name another environment, or remove this one and sync again.",
        declared.python,
    )
    if declared.conda and target.kind != "conda":
        cause = f"{declared.file.name} needs a conda environment, and {target.name} is not one."
        raise RecoilError(ErrorCode.ENV_ERROR, cause, advice)
    if target.version not in parse_versions(pythons):
        cause = f"The project requires Python {pythons}, and {target.name} has {target.version}."
        raise RecoilError(ErrorCode.ENV_ERROR, cause, advice)
    change = InstallTransaction(services, target, declared.file.parent)
    if declared.conda and not linked:
        await change.run_conda(declared.conda.with_python, declared.conda.channels)
    with services.scratch_folder() as scratch:
        for command in syncing.uv_commands(declared, scratch):
            await change.run_uv(command, scratch)
    return await change.finish()


async def _create_for_script(
    services: EnvironmentServices, prefix: Path, pythons: str | None, install: UvCommand
) -> None:
    async with changing(services, prefix):
        if not kind_of(prefix):
            async with creating_venv(services, prefix, parse_versions(pythons)) as draft:
                change = InstallTransaction(services, draft, None)
                if install.lines:
                    await change.run_uv(install)
                await change.finish()


def _script_options(uv_settings: Table) -> list[str]:
    if any(uv_sources(uv_settings)) or "sources" in uv_settings:
        raise RecoilError(
            ErrorCode.PACKAGE_ERROR,
            "A script cannot set its own package index or sources.",
            "Remove them from [tool.uv]. The user can set an index in their uv or pip settings.",
        )
    return [f"--exclude-newer={date}"] if (date := uv_settings.get("exclude-newer")) else []
