"""Named venvs: listing, creating, describing and deleting them."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from pydantic import Field

from recoil.compat import env_settings
from recoil.compat.jobs import TimeLimit, complete
from recoil.compat.json_tools import Body, CamelArguments, JsonTools
from recoil.environments.installed import distributions
from recoil.environments.managed.store import ConfirmationRequired, Store, is_valid_name
from recoil.environments.resolver import ResolvedEnvironment
from recoil.errors import RecoilError
from recoil.output.transcript import Transcript
from recoil.server.tool import Arguments, Call, Tool

_NAMES = "1 to 64 of A-Z a-z 0-9 _ -"


class InVenvArguments(CamelArguments):
    venv_name: str = Field("", description="Omit for the default venv")


class NamedArguments(CamelArguments):
    venv_name: str = Field(description=_NAMES)


class CreateArguments(NamedArguments):
    description: str = ""
    python_version: str = Field("", description="Such as 3.12", coerce_numbers_to_str=True)


class DeleteArguments(NamedArguments):
    confirm: bool = Field(False, description="Needed to delete the default venv")


class DescribeArguments(NamedArguments):
    description: str


def default_name() -> str:
    name = env_settings.text("DEFAULT_VENV_NAME") or "default"
    if not is_valid_name(name):
        raise env_settings.invalid("DEFAULT_VENV_NAME", f"{_NAMES}, and no reserved name")
    return name


def word_failure(store: Store, message: str, given: Mapping[str, Any]) -> Body:
    name = str(given.get("venvName") or store.default_name)
    return {"status": "error", "message": message, "venvName": name[:200]}


@dataclass(frozen=True)
class Venvs:
    declare: JsonTools
    store: Store

    def tools(self) -> list[Tool[Any]]:
        tool = self.declare.tool
        return [
            tool("list_venvs", "List the virtual environments.", Arguments, self._list),
            tool("create_venv", "Create a virtual environment.", CreateArguments, self._create),
            tool("delete_venv", "Delete a virtual environment.", DeleteArguments, self._delete),
            tool(
                "set_venv_description",
                "Record what a virtual environment is for.",
                DescribeArguments,
                self._describe,
            ),
        ]

    def name_in(self, arguments: InVenvArguments) -> str:
        return arguments.venv_name or self.store.default_name

    async def prepare(self, name: str) -> ResolvedEnvironment:
        """Creates a missing venv."""
        if not self.store.exists(name):
            await self.store.create(name, exist_ok=True)
        runtime = self.declare.runtime
        # A managed place would be looked for in Recoil's own store.
        place = replace(self.store.place(name), managed=False)
        return await runtime.resolver.prepare(runtime.settings.project, place)

    async def count_packages(self, name: str) -> int:
        try:
            return len(distributions.versions(await self.store.open(name)))
        except RecoilError:  # A broken venv must not hide the others.
            return 0

    async def _list(self, _: Call, __: Arguments) -> Body:
        venvs = [
            {
                "name": named.name,
                "path": str(named.prefix),
                "isDefault": named.is_default,
                "packages": await self.count_packages(named.name),
                "description": named.description,
            }
            for named in self.store.list()
        ]
        return {"status": "success", "venvs": venvs}

    async def _create(self, call: Call, arguments: CreateArguments) -> Body:
        name, existed = arguments.venv_name, self.store.exists(arguments.venv_name)

        async def create(_: str, transcript: Transcript) -> str:
            environment = await self.store.create(
                name,
                python=arguments.python_version or None,
                description=arguments.description or None,
                exist_ok=True,
                on_output=transcript.write_text,
            )
            return environment.version

        version = await complete(call, "creation", create, TimeLimit())
        named = next(named for named in self.store.list() if named.name == name)
        happened = "already exists" if existed else "was created"
        return {
            "status": "created",
            "message": f"The venv {name} {happened}, with Python {version}.",
            "venvName": name,
            "path": str(named.prefix),
            "description": named.description,
            "pythonVersion": arguments.python_version or "system default",
        }

    async def _delete(self, call: Call, arguments: DeleteArguments) -> Body:
        name = arguments.venv_name
        try:
            await self.store.delete(
                name, confirm=arguments.confirm, in_use=call.runtime.sessions_using
            )
        except ConfirmationRequired as error:
            return {"status": "confirmation_required", "message": str(error), "venvName": name}
        except RecoilError:
            if self.store.exists(name) or not is_valid_name(name):
                raise
        return {"status": "deleted", "message": f"The venv {name} is gone.", "venvName": name}

    async def _describe(self, _: Call, arguments: DescribeArguments) -> Body:
        await self.store.describe(arguments.venv_name, arguments.description)
        return {
            "status": "updated",
            "message": f"The description of {arguments.venv_name} was set.",
            "venvName": arguments.venv_name,
            "description": arguments.description,
        }
