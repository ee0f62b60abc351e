"""One change to one environment, by uv, conda or pip. The caller holds the lock."""

import os
import re
import shlex
import shutil
from collections.abc import Sequence
from dataclasses import dataclass, replace
from importlib.metadata import version
from pathlib import Path

from recoil.environments.activation import entered
from recoil.environments.environment import Environment, prefix_of
from recoil.environments.find.interpreters import installation_of
from recoil.environments.find.workspaces import workspace_root
from recoil.environments.indexes.user_indexes import local_files, pip_variables
from recoil.environments.install.bytecode import compile_packages
from recoil.environments.install.conda_installer import CondaInstaller, missing_names, to_conda
from recoil.environments.install.failures import InstallerFailed, checked
from recoil.environments.install.required_version import unmet_requirement
from recoil.environments.install.uv import Uv, UvCommand
from recoil.environments.install.uv_installer import UvInstaller
from recoil.environments.installed.distributions import canonical, conda_versions, versions
from recoil.environments.installed.editables import Editables
from recoil.environments.manifest.requirements import RequestedPackage
from recoil.environments.services import EnvironmentServices
from recoil.errors import ErrorCode, RecoilError
from recoil.model.notices import Notice
from recoil.model.notices import environments as environment_notices
from recoil.processes.launch import Completed
from recoil.render.errors import AdvisedError
from recoil.sandbox.layout import is_within

# Poetry resolves a large project in a minute or two.
LOCK_SECONDS = 300


@dataclass
class InstallReport:
    """What a change did. `installed` has the new packages, and those whose version changed."""

    environment: Environment
    installed: dict[str, str]
    removed: dict[str, str]
    stdout: str
    stderr: str
    notices: tuple[Notice, ...]
    # The environment is new.
    created: bool = False

    @property
    def summary(self) -> str:
        name, lines = self.environment.name, []
        for verb, changed in (("Installed in", self.installed), ("Removed from", self.removed)):
            if pins := ", ".join(f"{package}=={version}" for package, version in changed.items()):
                lines.append(f"{verb} {name}: {pins}")
        return "\n".join(lines) or f"No version changed: {name} was already as asked."


class InstallTransaction:
    """One change to one environment, made of any number of installer runs.

    With a `project`, its own installer settings apply: check their trust first.
    """

    def __init__(
        self, services: EnvironmentServices, environment: Environment, project: Path | None
    ) -> None:
        _require_modifiable(services, environment)
        editables = Editables(services)
        editables.record_before_change(environment)
        read, write = _around(project) if project else ((), ())
        read += tuple(editables.folders(environment)[0])
        self._services, self._environment, self._project = services, environment, project
        self._uv = UvInstaller(services, Uv(services, project), environment, read, write)
        self._before = versions(environment)
        self._runs: list[Completed] = []
        self._notices: list[Notice] = []

    async def install(
        self, wanted: Sequence[RequestedPackage], channels: Sequence[str], prefer_pip: bool
    ) -> None:
        if self._environment.kind == "conda":
            wanted = await self._install_with_conda(wanted, channels)
        elif prefer_pip and "pip" in self._before and self._services.code_has_network:
            await self._install_with_pip([one.line for one in wanted])
            return
        if wanted:
            folders = [w.path for w in wanted if w.path and w.path.is_dir() and not w.editable]
            command = UvCommand.install([one.line for one in wanted])
            self._runs.append(await self._uv.apply(command, rebuild=folders))

    async def uninstall(self, names: Sequence[str]) -> None:
        of_conda = {canonical(name): name for name in conda_versions(self._environment)}
        if by_conda := [of_conda[name] for name in names if name in of_conda]:
            conda = CondaInstaller(self._services, self._environment.prefix)
            self._runs.append(await conda.remove(by_conda))
        if by_uv := [name for name in names if name in self._before and name not in of_conda]:
            self._runs.append(await self._uv.uninstall(by_uv))
        if absent := [name for name in names if name not in self._before]:
            self._notices.append(environment_notices.not_removed(names=absent))

    async def run_uv(self, command: UvCommand, *read: Path) -> None:
        try:
            self._runs.append(await replace(self._uv, read=self._uv.read + read).apply(command))
        except InstallerFailed as failure:
            root = self._project and workspace_root(self._project)
            is_closed = root and root != self._project and not self._services.code_can_write(root)
            if is_closed and re.search("Read-only file system|Permission denied", failure.stderr):
                failure.advice = (
                    "A build has to write in another part of the uv workspace. "
                    f"The user can open it with: recoil allow write {shlex.quote(str(root))}",
                )
            raise

    async def run_conda(self, specs: Sequence[str], channels: Sequence[str]) -> None:
        if specs:
            conda = CondaInstaller(self._services, self._environment.prefix, channels)
            self._runs.append(await conda.install(specs))

    async def lock_with(self, tool: str) -> None:
        """Update a lock file. Poetry and PDM may build packages, so they get code's network."""
        if tool == "uv":
            await self.run_uv(UvCommand(("lock",)))
            return
        services, environment = self._services, self._environment
        advice = f"Ask the user to run `{tool} lock`."
        if not services.code_has_network and services.access.policy().network == "off":
            raise RecoilError(ErrorCode.PACKAGE_ERROR, f"{tool} needs the network.", advice)
        folders = [*environment.program_folders, services.search_path(), Path.home() / ".local/bin"]
        if not (found := shutil.which(tool, path=os.pathsep.join(map(str, folders)))):
            raise RecoilError(ErrorCode.PACKAGE_ERROR, f"{tool} was not found.", advice)
        program = Path(found).resolve()
        python = program.with_name("python").resolve()
        own = (program, prefix_of(program), installation_of(program), installation_of(python))
        keeping = "--update-reuse" if tool == "pdm" else "--no-update"
        for options in ([keeping], []):  # Poetry 2 keeps versions unasked, and refuses the option.
            done = await services.run(
                (program, "lock", *options),
                read=(*filter(None, own), *environment.readable),
                variables=entered(services.access.variables(), environment),
                cwd=self._project,
                timeout=LOCK_SECONDS,
            )
            if f'"{keeping}" does not exist' not in done.stderr:
                break
        checked(services, done, advice)

    async def finish(self) -> InstallReport:
        environment, mask = self._environment, self._services.masker.mask
        now, of_conda = versions(environment), set(map(canonical, conda_versions(environment)))
        installed = {name: v for name, v in now.items() if self._before.get(name) != v}
        if self._runs and self._project and (required := unmet_requirement(self._project)):
            self._notices.append(
                environment_notices.other_uv(required=required, used=version("uv"))
            )
        await compile_packages(self._services, environment, installed.keys() - of_conda)
        return InstallReport(
            environment,
            installed,
            removed={name: v for name, v in self._before.items() if name not in now},
            stdout=mask("".join(run.stdout for run in self._runs)),
            stderr=mask("".join(run.stderr for run in self._runs)),
            notices=tuple(self._notices),
        )

    async def _install_with_conda(
        self, wanted: Sequence[RequestedPackage], channels: Sequence[str]
    ) -> list[RequestedPackage]:
        """Install what conda can, and return the rest."""
        specs = {one.name: spelled for one in wanted if (spelled := to_conda(one.requirement))}
        try:
            await self.run_conda(list(specs.values()), channels)
        except InstallerFailed as failure:
            if not (missing := missing_names(failure) & specs.keys()):
                raise
            self._notices.append(environment_notices.not_in_conda(names=sorted(missing)))
            specs = {name: spelled for name, spelled in specs.items() if name not in missing}
            await self.run_conda(list(specs.values()), channels)
        return [one for one in wanted if one.name not in specs]

    async def _install_with_pip(self, lines: Sequence[str]) -> None:
        """Install with pip itself, for clients that expect pip's records and output.

        pip cannot keep downloads apart from builds, so this is only for code that has the network.
        """
        services, environment = self._services, self._environment
        cache, variables = services.installer_folder("pip"), pip_variables()
        services.masker.learn(variables, withheld=True)
        options = ["--no-input", "--no-compile", "--disable-pip-version-check"]
        options.append(f"--cache-dir={cache}")
        with services.scratch_folder() as scratch:
            (file := scratch / "requirements.txt").write_text("\n".join(lines), encoding="utf-8")
            done = await services.run(
                (environment.python, "-m", "pip", "install", *options, "-r", file),
                read=(*environment.readable, *local_files(variables.values())),
                write=(environment.prefix, cache, scratch),
                variables=entered(services.installer_variables(scratch), environment) | variables,
                cwd=scratch,
                on_output=services.say,
            )
        self._runs.append(checked(services, done, "Check the names and versions."))


def _around(project: Path) -> tuple[tuple[Path, ...], tuple[Path, ...]]:
    """The paths above a project that uv must read, and those that it must write."""
    if (root := workspace_root(project)) != project:
        return (root,), (root / "uv.lock",)
    # uv looks there for a workspace, and stops at a file that it can see but not read.
    above = (folder / "pyproject.toml" for folder in project.parents)
    return tuple(file for file in above if os.path.isfile(file))[:1], ()


def _require_modifiable(services: EnvironmentServices, environment: Environment) -> None:
    if environment.kind == "system":
        cause = f"{environment.python} is a bare interpreter, which Recoil does not change."
        raise AdvisedError(ErrorCode.ENV_ERROR, cause, environment_notices.create_to_install())
    prefix, own = environment.prefix, (services.paths.data, services.paths.cache)
    is_own = is_within(prefix, own) or services.code_can_write(prefix)
    if services.configuration.owner and not is_own:
        cause = (
            f"The environment {prefix} is shared by everyone on this server, so it is read-only."
        )
        raise AdvisedError(ErrorCode.ENV_ERROR, cause, environment_notices.create_own_environment())
    if not environment.modifiable:
        raise RecoilError(
            ErrorCode.ENV_ERROR,
            f"The environment {prefix} lies outside the writable folders.",
            "The user can name it with --python, or open it with `recoil allow write`.",
        )
