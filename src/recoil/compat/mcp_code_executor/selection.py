"""The environment that code runs in: as the variables say, until a call chooses another."""

import os
from pathlib import Path

from recoil.compat import env_settings
from recoil.core import RuntimeCore
from recoil.environments.environment import EnvironmentLayout
from recoil.environments.find import conda_folders
from recoil.environments.resolver import Choice, ResolvedEnvironment
from recoil.errors import ErrorCode, RecoilError

# By type, the field and the variable that name the environment.
_TYPES = {
    "conda": ("conda_name", "CONDA_ENV_NAME"),
    "venv": ("venv_path", "VENV_PATH"),
    "venv-uv": ("uv_venv_path", "UV_VENV_PATH"),
}


def users_environments(storage: Path) -> dict[str, Path]:
    """The prefix of each environment that the variables name, by the variable's value."""
    found = {}
    for field, value in _fields_from_variables().items():
        is_name = field == "conda_name" and Path(value).name == value
        prefix = conda_folders.find(value) if is_name else env_settings.real_path(value, storage)
        if prefix:
            found[value] = prefix
    return found


class Selection:
    """The chosen environment.

    `config` is what the tools show: `type`, and the fields that are set.
    """

    def __init__(self, runtime: RuntimeCore, storage: Path) -> None:
        self._runtime, self._storage, self._users = runtime, storage, users_environments(storage)
        stated_type, fields = env_settings.text("ENV_TYPE"), _fields_from_variables()
        if stated_type and stated_type not in _TYPES:
            raise env_settings.invalid("ENV_TYPE", "conda, venv or venv-uv")
        self.config = {"type": stated_type or "conda", **fields}
        self._is_stated = bool(stated_type or fields)

    async def prepare(self) -> ResolvedEnvironment:
        """Resolve the chosen environment.

        With no variable set, it is the one Recoil would choose.
        """
        if self._is_stated:
            return await self._prepare(self.config)
        usual = await self._runtime.resolver.prepare(self._runtime.settings.project)
        return await self._runtime.resolver.prepare(self._storage, usual.environment)

    async def change(self, given: dict[str, str]) -> str:
        """Choose another environment, and return its name or path.

        An unusable one changes nothing.
        """
        field, _ = _TYPES[given["type"]]
        if field not in given:
            cause = f"The type {given['type']} needs `{field}`."
            raise RecoilError(ErrorCode.INVALID_ARGUMENT, cause, "Add it and call again.")
        await self._prepare(given)
        self.config, self._is_stated = self.config | given, True
        return given[field]

    async def _prepare(self, config: dict[str, str]) -> ResolvedEnvironment:
        field, variable = _TYPES[config["type"]]
        if field not in config:
            raise RecoilError(
                ErrorCode.ENV_ERROR,
                f"ENV_TYPE is {config['type']}, and {variable} is not set.",
                "Call configure_environment, or have the user correct the variables.",
            )
        value, kind = config[field], config["type"].removesuffix("-uv")
        prepared = await self._runtime.resolver.prepare(self._storage, self._choice(value, kind))
        if prepared.environment.kind != kind:
            raise RecoilError(
                ErrorCode.ENV_ERROR,
                f"{value} is not a {kind} environment.",
                "Call configure_environment with the type that it has.",
            )
        return prepared

    def _choice(self, value: str, kind: str) -> Choice:
        """What to resolve `value` as.

        A path that the user named may lie anywhere. One from the agent must be in an allowed
        folder.
        """
        if value in self._users:
            # Over HTTP, one owner's install would reach every other owner.
            modifiable = not self._runtime.settings.http
            return EnvironmentLayout(self._users[value], value, "named by a variable", modifiable)
        return value if kind == "conda" else str(self._storage / os.path.expanduser(value))


def _fields_from_variables() -> dict[str, str]:
    return {field: value for field, name in _TYPES.values() if (value := env_settings.text(name))}
