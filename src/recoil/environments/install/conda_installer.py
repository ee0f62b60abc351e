"""Changing a conda environment: download with the network on, then link under the session's policy.

Linking runs the packages' own scripts.
"""

import os
import re
import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from packaging.requirements import Requirement

from recoil.environments.find import conda_folders
from recoil.environments.find.interpreters import installation_of
from recoil.environments.indexes.user_indexes import connection_variables, local_files
from recoil.environments.install.failures import InstallerFailed, checked
from recoil.environments.services import EnvironmentServices
from recoil.errors import ErrorCode, RecoilError
from recoil.processes.launch import Completed

PROGRAMS = ("micromamba", "mamba", "conda")

_CONDA_VARIABLES = re.compile(r"(CONDA|MAMBA)_(SSL_VERIFY|CHANNEL_ALIAS|OVERRIDE_\w+|SUBDIR)")
_MISSING = re.compile(r"─ ([\w.-]+) =\* \* does not exist|^  - ([\w.-]+)$", re.MULTILINE)


@dataclass(frozen=True)
class CondaInstaller:
    """Installs and removes conda packages in the environment at `prefix`."""

    services: EnvironmentServices
    prefix: Path
    # The project's channels, which come before the user's.
    channels: Sequence[str] = ()

    async def install(self, specifications: Sequence[str]) -> Completed:
        if option := next((text for text in specifications if text.startswith("-")), None):
            cause = f"{option!r} is not a conda package."
            raise RecoilError(ErrorCode.INVALID_ARGUMENT, cause, "Remove it.")
        arguments = ["install", "--copy", *self._channel_options(), *specifications]
        await self._run([*arguments, "--download-only"], online=True)
        return await self._run([*arguments, "--offline"], online=False)

    async def remove(self, names: Sequence[str]) -> Completed:
        return await self._run(["remove", "--offline", *names], online=False)

    def _channel_options(self) -> list[str]:
        own = [name for name in os.environ.get("CONDA_CHANNELS", "").split(",") if name]
        channels = dict.fromkeys([*self.channels, *own, *conda_folders.setting("channels")])
        unwanted = ("nodefaults", "defaults") if "nodefaults" in channels else ()
        chosen = [name for name in channels if name not in unwanted] or ["conda-forge"]
        return ["--override-channels", *(f"--channel={name}" for name in chosen)]

    async def _run(self, arguments: list[str], *, online: bool) -> Completed:
        services, program = self.services, _find_program(self.services)
        cache = services.installer_folder("conda")
        settings = conda_folders.settings_files()
        variables = {n: v for n, v in os.environ.items() if _CONDA_VARIABLES.fullmatch(n)}
        variables |= connection_variables() if online else {}
        services.masker.learn(variables, withheld=True)
        if "mamba" in program.name:  # Ignore the environment's .condarc: code can write it.
            arguments = [*arguments, *([f"--rc-file={file}" for file in settings] or ["--no-rc"])]
        elif settings:
            variables["CONDARC"] = str(settings[0])
        named = local_files([*variables.values(), *self._channel_options()])
        with services.scratch_folder() as scratch:
            own = {"CONDA_PKGS_DIRS": str(cache), "MAMBA_ROOT_PREFIX": str(scratch)}
            done = await services.run(
                (program, *arguments, "--yes", f"--prefix={self.prefix}"),
                read=(program, installation_of(program) or program, *settings, *named),
                write=(cache, scratch, self.prefix),
                online=online,
                variables=services.installer_variables(scratch) | variables | own,
                cwd=scratch,
                on_output=services.say,
            )
        return checked(services, done, "Check the names, versions and channels.")


def to_conda(requirement: Requirement | None) -> str | None:
    """The conda specification, unless only uv understands the requirement."""
    if requirement is None or requirement.url or requirement.extras or requirement.marker:
        return None
    # conda reads 1.26.* as a version prefix only without the operator.
    return requirement.name.lower() + re.sub(r"^==(?=[^,]*\*$)", "=", str(requirement.specifier))


def missing_names(failure: InstallerFailed) -> set[str]:
    """The packages that no channel has, in the words of mamba or of conda."""
    return {of_mamba or of_conda for of_mamba, of_conda in _MISSING.findall(failure.stderr)}


def _find_program(services: EnvironmentServices) -> Path:
    named = (os.environ.get(name) for name in ("MAMBA_EXE", "CONDA_EXE"))
    usual = (f for f in conda_folders.program_folders() if not services.code_can_write(f.resolve()))
    paths = (services.search_path(), os.pathsep.join(map(str, usual)))
    on_path = (shutil.which(name, path=path) for path in paths for name in PROGRAMS)
    for program in filter(None, (*named, *on_path)):
        if os.path.isfile(program):
            return Path(program).resolve()
    raise RecoilError(
        ErrorCode.ENV_ERROR,
        "No conda, mamba or micromamba was found.",
        "Put one on the server's PATH, or use a venv.",
    )
