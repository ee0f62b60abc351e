"""One change to one environment, by uv, by conda or by both. The caller holds the lock."""

import os
import re
import shlex
import shutil
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from recoil.environments.activation import entered
from recoil.environments.environment import Environment, prefix_of
from recoil.environments.file_stamps import FileStamps
from recoil.environments.find.interpreters import installation_of, readable_folders
from recoil.environments.find.workspaces import workspace_root
from recoil.environments.install.bytecode import compile_packages
from recoil.environments.install.conda_installer import CondaInstaller, missing_names
from recoil.environments.install.failures import InstallerFailed
from recoil.environments.install.pip_installer import install_with_pip
from recoil.environments.install.report import InstallReport
from recoil.environments.install.uv import Uv, UvCommand
from recoil.environments.install.uv_installer import UvInstaller
from recoil.environments.installed import distributions
from recoil.environments.installed.editables import Editables
from recoil.environments.manifest.requirements import RequestedPackage
from recoil.environments.services import EnvironmentServices, Progress
from recoil.errors import ErrorCode, RecoilError
from recoil.processes.launch import Completed
from recoil.sandbox.layout import is_within

# Poetry resolves a large project in a minute or two.
LOCK_SECONDS = 300


class InstallTransaction:
    """With a `project`, its own installer settings apply: check their trust first."""

    def __init__(
        self,
        services: EnvironmentServices,
        environment: Environment,
        project: Path | None,
        on_output: Progress,
    ) -> None:
        _require_modifiable(services, environment)
        editables = Editables(services)
        editables.record_before_change(environment)
        read, write = _around(project) if project else ((), ())
        read += tuple(editables.folders(environment)[0])
        self._services = services
        self._environment = environment
        self._project = project
        self._on_output = on_output
        self._uv = UvInstaller(services, Uv(services, project), environment, read, write, on_output)
        self._conda = CondaInstaller(services, environment.prefix, on_output=on_output)
        self._before = distributions.versions(environment)
        self._runs: list[Completed] = []
        self._notices: list[str] = []

    async def install(
        self, wanted: Sequence[RequestedPackage], channels: tuple[str, ...] = ()
    ) -> None:
        if self._environment.kind == "conda":
            wanted = await self._install_with_conda(wanted, channels)
        if wanted:
            folders = [w.path for w in wanted if w.path and w.path.is_dir() and not w.editable]
            command = UvCommand.install([one.line for one in wanted])
            self._runs.append(await self._uv.apply(command, rebuild=folders))

    async def install_preferring_pip(self, wanted: Sequence[RequestedPackage]) -> None:
        services, environment = self._services, self._environment
        if environment.kind == "venv" and "pip" in self._before and services.code_has_network:
            lines = [one.line for one in wanted]
            self._runs.append(await install_with_pip(services, environment, lines, self._on_output))
        else:
            await self.install(wanted)

    async def run_uv(self, command: UvCommand, *, read: Sequence[Path] = ()) -> None:
        installer = replace(self._uv, read=(*self._uv.read, *read))
        try:
            self._runs.append(await installer.apply(command))
        except InstallerFailed as failure:
            root = self._project and workspace_root(self._project, FileStamps())
            is_closed = root and root != self._project and not self._services.code_can_write(root)
            if is_closed and re.search("Read-only file system|Permission denied", failure.stderr):
                failure.next_step = (
                    "A build has to write in another part of the uv workspace. "
                    f"The user can open it with: recoil allow write {shlex.quote(str(root))}"
                )
            raise

    async def lock_with(self, tool: str) -> None:
        """Run `poetry lock` or `pdm lock`. They may build packages, so they get code's network."""
        services, advice = self._services, f"Ask the user to run `{tool} lock`."
        if not services.code_has_network and services.access.policy().network == "off":
            raise RecoilError(ErrorCode.PACKAGE_ERROR, f"{tool} needs the network.", advice)
        folders = [*map(str, self._environment.program_folders), services.search_path()]
        found = shutil.which(
            tool, path=os.pathsep.join([*folders, os.path.expanduser("~/.local/bin")])
        )
        if not (found and self._project):
            raise RecoilError(ErrorCode.PACKAGE_ERROR, f"{tool} was not found.", advice)
        program = Path(found).resolve()
        python = program.with_name("python").resolve()
        own = (program, prefix_of(program), installation_of(program), installation_of(python))
        keeping = "--update-reuse" if tool == "pdm" else "--no-update"
        for options in ([keeping], []):  # Poetry 2 keeps versions unasked, and refuses the option.
            done = await services.launcher.run(
                (program, "lock", *options),
                policy=services.access.policy(
                    read=(*filter(None, own), *readable_folders(self._environment))
                ),
                variables=entered(services.access.variables(), self._environment),
                cwd=self._project,
                timeout=LOCK_SECONDS,
            )
            if f'"{keeping}" does not exist' not in done.stderr:
                break
        if done.exit_code != 0:
            raise InstallerFailed(done, services.masker, advice)

    async def run_conda(self, specifications: Sequence[str], channels: tuple[str, ...]) -> None:
        self._runs.append(await replace(self._conda, channels=channels).install(specifications))

    async def uninstall(self, names: Sequence[str]) -> None:
        of_conda = {
            distributions.canonical(n): n for n in distributions.conda_versions(self._environment)
        }
        if by_conda := [of_conda[name] for name in names if name in of_conda]:
            self._runs.append(await self._conda.remove(by_conda))
        if by_uv := [name for name in names if name in self._before and name not in of_conda]:
            self._runs.append(await self._uv.uninstall(by_uv))
        if absent := [name for name in names if name not in self._before]:
            self._notices.append(f"Not installed, so not removed: {', '.join(absent)}.")

    async def finish(self) -> InstallReport:
        changes = InstallReport.since(self._before, self._environment, self._runs)
        of_conda = distributions.conda_versions(self._environment)
        new = [name for name in changes.installed if name not in of_conda]
        await compile_packages(self._services, self._environment, new)
        mask = self._services.masker.mask
        masked = replace(changes, stdout=mask(changes.stdout), stderr=mask(changes.stderr))
        return masked.noting(*self._notices)

    async def _install_with_conda(
        self, wanted: Sequence[RequestedPackage], channels: tuple[str, ...]
    ) -> list[RequestedPackage]:
        """Install what conda can, and return the rest."""
        specifications = {one.name: spelled for one in wanted if (spelled := self._for_conda(one))}
        try:
            if specifications:
                await self.run_conda(list(specifications.values()), channels)
        except InstallerFailed as failure:
            missing = missing_names(failure) & specifications.keys()
            if not missing:
                raise
            self._notices.append(f"No conda channel has {', '.join(sorted(missing))}; used uv.")
            specifications = {n: text for n, text in specifications.items() if n not in missing}
            if specifications:
                await self.run_conda(list(specifications.values()), channels)
        return [one for one in wanted if one.name not in specifications]

    def _for_conda(self, wanted: RequestedPackage) -> str | None:
        """The conda specification, unless only uv understands the requirement."""
        requirement = wanted.requirement
        if requirement is None or requirement.url or requirement.extras or requirement.marker:
            return None
        # conda reads 1.26.* as a version prefix only without the operator.
        return requirement.name.lower() + re.sub(
            r"^==(?=[^,]*\*$)", "=", str(requirement.specifier)
        )


def _around(project: Path) -> tuple[tuple[Path, ...], tuple[Path, ...]]:
    """What uv must read and write above a project."""
    root = workspace_root(project, FileStamps())
    if root != project:
        return (root,), (root / "uv.lock",)
    # uv looks there for a workspace, and stops at a file that it can see but not read.
    above = (folder / "pyproject.toml" for folder in project.parents)
    return tuple(file for file in above if os.path.isfile(file))[:1], ()


def _require_modifiable(services: EnvironmentServices, environment: Environment) -> None:
    if environment.kind == "system":
        raise RecoilError(
            ErrorCode.ENV_ERROR,
            f"{environment.python} is a bare interpreter, which Recoil does not change.",
            "Create an environment with the environments tool, and install there.",
        )
    prefix, own = environment.prefix, (services.paths.data, services.paths.cache)
    if services.configuration.owner and not (
        is_within(prefix, own) or services.code_can_write(prefix)
    ):
        raise RecoilError(
            ErrorCode.ENV_ERROR,
            f"The environment {prefix} is shared by everyone on this server, so it is read-only.",
            "Create your own with the environments tool, and name it as `environment`.",
        )
    if not environment.modifiable:
        raise RecoilError(
            ErrorCode.ENV_ERROR,
            f"The environment {environment.prefix} lies outside the writable folders.",
            "The user can name it with --python, or open it with `recoil allow write`.",
        )
