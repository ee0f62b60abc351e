"""The variables that activating an environment adds to the sandbox's own."""

import os
from collections.abc import Hashable, Mapping
from pathlib import Path

from recoil.config.files import stamp
from recoil.environments.dotenv import is_settable
from recoil.environments.environment import Environment
from recoil.environments.file_stamps import FileStamps
from recoil.environments.reading import read_json, table
from recoil.environments.services import EnvironmentServices
from recoil.model.notices import Notice
from recoil.model.notices import environments as environment_notices

# Activation scripts only set variables; a compiler's takes a fraction of a second.
ACTIVATION_SECONDS = 60

_ACTIVATE = """
command -p env -0; printf '\\0'
for script in "$@"; do . "$script" >&2; done
command -p env -0; printf '\\0'
"""
_SHELL_STATE = {"_", "SHLVL", "PWD", "OLDPWD"}

# Variables, and notices about any that could not be set.
Additions = tuple[dict[str, str], tuple[Notice, ...]]


def entered(variables: Mapping[str, str], environment: Environment) -> dict[str, str]:
    """`variables` with the environment's programs first on PATH."""
    folders = [*map(str, environment.program_folders), variables.get("PATH", os.defpath)]
    added = {"PATH": os.pathsep.join(folders)}
    if environment.kind == "venv":
        added["VIRTUAL_ENV"] = str(environment.prefix)
    elif environment.kind == "conda":
        added |= {"CONDA_PREFIX": str(environment.prefix), "CONDA_DEFAULT_ENV": environment.name}
    return {**variables, **added}


class Activation:
    """Activates environments. A conda environment's scripts run again only when they change."""

    def __init__(self, services: EnvironmentServices) -> None:
        self._services = services
        self._results: dict[Path, tuple[Hashable, Additions]] = {}

    async def activate(self, environment: Environment, watch: FileStamps) -> Additions:
        """The sandbox's variables with `environment` activated."""
        variables = entered(self._services.access.variables(), environment)
        if environment.kind != "conda":
            return variables, ()
        prefix = environment.prefix
        for file in _watched(prefix / "etc/conda/env_vars.d", "*.json", watch):
            variables |= _texts(read_json(file, inside=prefix))
        state = read_json(watch.add(prefix / "conda-meta/state"), inside=prefix)
        variables |= _texts(table(state, "env_vars"))
        scripts = _watched(prefix / "etc/conda/activate.d", "*.sh", watch)
        if not scripts or os.name != "posix":
            return variables, ()
        key = (*variables.items(), *((script, stamp(str(script))) for script in scripts))
        if prefix not in self._results or self._results[prefix][0] != key:
            self._results[prefix] = key, await self._source(environment, scripts, variables)
        return self._results[prefix][1]

    async def _source(
        self, environment: Environment, scripts: list[Path], variables: dict[str, str]
    ) -> Additions:
        shell = "/bin/bash" if os.path.exists("/bin/bash") else "/bin/sh"
        done = await self._services.run(
            (shell, "-c", _ACTIVATE, "activate", *scripts),
            read=environment.readable,
            variables=variables,
            timeout=ACTIVATION_SECONDS,
        )
        listings = done.stdout.split("\0\0")
        if len(listings) != 3:
            said = self._services.complaint(done)
            return variables, (
                environment_notices.activation_failed(name=environment.name, printed=said),
            )
        # Only the difference counts: the sandbox adds variables that hold for one process alone.
        before, after = (_parse_listing(listing) for listing in listings[:2])
        kept = {name: value for name, value in variables.items() if name in after}
        return kept | {name: v for name, v in after.items() if before.get(name) != v}, ()


def _texts(values: Mapping[str, object]) -> dict[str, str]:
    return {name: str(value) for name, value in values.items() if is_settable(name, str(value))}


def _watched(folder: Path, pattern: str, watch: FileStamps) -> list[Path]:
    return [watch.add(file) for file in sorted(watch.add(folder).glob(pattern))]


def _parse_listing(listing: str) -> dict[str, str]:
    pairs = (entry.partition("=") for entry in listing.split("\0"))
    return {name: value for name, _, value in pairs if name and name not in _SHELL_STATE}
