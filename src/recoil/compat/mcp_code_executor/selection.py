"""The environment that code runs in: as the variables say, until a call chooses another."""

import os
from pathlib import Path
from typing import Any, Literal

from pydantic import Field

from recoil.compat import env_settings
from recoil.compat.json_tools import Body, JsonTools
from recoil.environments.environment import EnvironmentLayout
from recoil.environments.file_stamps import FileStamps
from recoil.environments.find import conda_folders
from recoil.environments.resolver import Choice, ResolvedEnvironment
from recoil.errors import ErrorCode, RecoilError
from recoil.server.tool import Arguments, Call, Tool

_FIELD_OF_TYPE = {"conda": "conda_name", "venv": "venv_path", "venv-uv": "uv_venv_path"}
_VARIABLE_OF_FIELD = {
    "conda_name": "CONDA_ENV_NAME",
    "venv_path": "VENV_PATH",
    "uv_venv_path": "UV_VENV_PATH",
}

# `type`, and whichever fields are set.
Config = dict[str, str]


class ConfigureArguments(Arguments):
    type: Literal["conda", "venv", "venv-uv"]
    conda_name: str = Field("", description="For the type conda")
    venv_path: str = Field("", description="For the type venv")
    uv_venv_path: str = Field("", description="For the type venv-uv")


def users_environments(storage: Path) -> dict[str, Path]:
    """The prefix of each environment that the variables name, by the variable's value."""
    found = {}
    for field, value in _fields_from_variables().items():
        if field == "conda_name" and Path(value).name == value:
            prefix = conda_folders.find(value, FileStamps())
        else:
            prefix = env_settings.real_path(value, storage)
        if prefix:
            found[value] = prefix
    return found


class Selection:
    def __init__(self, declare: JsonTools, storage: Path) -> None:
        self._declare = declare
        self._runtime = declare.runtime
        self._storage = storage
        self._users = users_environments(storage)
        stated_type, fields = env_settings.text("ENV_TYPE"), _fields_from_variables()
        if stated_type and stated_type not in _FIELD_OF_TYPE:
            raise env_settings.invalid("ENV_TYPE", "conda, venv or venv-uv")
        self._config: Config = {"type": stated_type or "conda", **fields}
        self._is_stated = bool(stated_type or fields)

    @property
    def type(self) -> str:
        return self._config["type"]

    def tools(self) -> list[Tool[Any]]:
        return [
            self._declare.tool(
                "configure_environment",
                "Choose the environment for later calls: a type, and the field that matches it.",
                ConfigureArguments,
                self._configure,
            ),
            self._declare.tool(
                "get_environment_config", "Show the chosen environment.", Arguments, self._show
            ),
        ]

    async def prepare(self) -> ResolvedEnvironment:
        """With none of the variables set, the environment is the one that Recoil would choose."""
        if self._is_stated:
            return await self._prepare(self._config)
        resolver = self._runtime.resolver
        usual = await resolver.prepare(self._runtime.settings.project)
        return await resolver.prepare(self._storage, usual.environment)

    async def _configure(self, _: Call, arguments: ConfigureArguments) -> Body:
        given = {field: value for field, value in arguments.model_dump().items() if value}
        field = _FIELD_OF_TYPE[arguments.type]
        if field not in given:
            cause = f"The type {arguments.type} needs `{field}`."
            raise RecoilError(ErrorCode.INVALID_ARGUMENT, cause, "Add it and call again.")
        await self._prepare(given)
        previous, self._config, self._is_stated = self._config, self._config | given, True
        return {
            "status": "success",
            "message": f"Code now runs in the {arguments.type} environment {given[field]}.",
            "previous": previous,
            "current": self._config,
        }

    async def _show(self, _: Call, __: Arguments) -> Body:
        return {"status": "success", "config": self._config}

    async def _prepare(self, config: Config) -> ResolvedEnvironment:
        field = _FIELD_OF_TYPE[config["type"]]
        if field not in config:
            raise RecoilError(
                ErrorCode.ENV_ERROR,
                f"ENV_TYPE is {config['type']}, and {_VARIABLE_OF_FIELD[field]} is not set.",
                "Call configure_environment, or have the user correct the variables.",
            )
        kind = "conda" if config["type"] == "conda" else "venv"
        prepared = await self._runtime.resolver.prepare(
            self._storage, self._choice(config[field], kind)
        )
        if prepared.environment.kind != kind:
            raise RecoilError(
                ErrorCode.ENV_ERROR,
                f"{config[field]} is not a {kind} environment.",
                "Call configure_environment with the type that it has.",
            )
        return prepared

    def _choice(self, value: str, kind: str) -> Choice:
        """What the user named may lie anywhere. Text is checked against the allowed folders."""
        if value in self._users:
            # Over HTTP, one owner's install would reach every other owner.
            modifiable = not self._runtime.settings.http
            return EnvironmentLayout(self._users[value], value, "named by a variable", modifiable)
        return value if kind == "conda" else str(self._storage / os.path.expanduser(value))


def _fields_from_variables() -> Config:
    values = {field: env_settings.text(name) for field, name in _VARIABLE_OF_FIELD.items()}
    return {field: value for field, value in values.items() if value}
