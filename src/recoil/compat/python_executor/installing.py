"""Installing, removing and listing the packages of a venv."""

import re
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Any

from pydantic import BeforeValidator, Field

from recoil.compat.jobs import TimeLimit, complete
from recoil.compat.json_tools import Body, JsonTools
from recoil.compat.python_executor.venvs import InVenvArguments, Venvs
from recoil.environments.environment import Environment
from recoil.environments.installed import distributions
from recoil.output.transcript import Transcript
from recoil.server.tool import Call, Tool

if TYPE_CHECKING:
    from recoil.environments.install.report import InstallReport

# A comma belongs to a requirement inside its extras or a marker's quotes, and before an operator.
_REQUIREMENT = re.compile(r"""(?:\[[^\[\]]*\]|"[^"]*"|'[^']*'|,(?=\s*[<>=!~][^/])|[^,\n])+""")


def split_requirements(text: str) -> list[str]:
    return [piece for found in _REQUIREMENT.findall(text) if (piece := found.strip())]


def _listed(value: object) -> object:
    return split_requirements(value) if isinstance(value, str) else value


class PackagesArguments(InVenvArguments):
    packages: Annotated[list[str], BeforeValidator(_listed)] = Field(
        min_length=1, description="As in pandas>=2. Comma-separated text also works"
    )


@dataclass(frozen=True)
class Installing:
    declare: JsonTools
    venvs: Venvs
    limit: TimeLimit

    def tools(self) -> list[Tool[Any]]:
        tool = self.declare.tool
        return [
            tool(
                "install_packages",
                "Install packages in a venv, which is created if it is missing.",
                PackagesArguments,
                self._install,
            ),
            tool(
                "uninstall_packages",
                "Remove packages from a venv.",
                PackagesArguments,
                self._uninstall,
            ),
            tool("list_packages", "List the packages of a venv.", InVenvArguments, self._list),
        ]

    async def _install(self, call: Call, arguments: PackagesArguments) -> Body:
        name = self.venvs.name_in(arguments)
        environment = await self.venvs.store.create(name, exist_ok=True)

        async def install(_: str, transcript: Transcript) -> "InstallReport":
            return await call.runtime.packages.install(
                environment, arguments.packages, on_output=transcript.write_text
            )

        changes = await complete(call, "install", install, self.limit)
        summary = f"New or changed in {name}: {', '.join(changes.installed) or 'nothing'}."
        return {
            "status": "success",
            "installedPackages": changes.installed,
            **_report(name, summary, changes),
        }

    async def _uninstall(self, call: Call, arguments: PackagesArguments) -> Body:
        from recoil.environments.manifest.requirements import parse_names

        name, wanted = self.venvs.name_in(arguments), parse_names(arguments.packages)
        environment = await self._open(name)

        async def uninstall(_: str, transcript: Transcript) -> "InstallReport":
            return await call.runtime.packages.uninstall(
                environment, wanted, on_output=transcript.write_text
            )

        changes = await complete(call, "uninstall", uninstall, self.limit)
        failed = [package for package in wanted if package not in changes.removed]
        summary = f"Removed from {name}: {', '.join(changes.removed) or 'nothing'}."
        return {
            "status": "partial" if failed else "success",
            "uninstalledPackages": [package for package in wanted if package in changes.removed],
            "failedPackages": failed,
            **_report(name, summary, changes),
        }

    async def _list(self, _: Call, arguments: InVenvArguments) -> Body:
        name = self.venvs.name_in(arguments)
        packages = distributions.versions(await self._open(name))
        return {"status": "success", "packages": packages, "venvName": name}

    async def _open(self, name: str) -> Environment:
        """The default venv is there from its first use."""
        store = self.venvs.store
        if name == store.default_name:
            return await store.create(name, exist_ok=True)
        return await store.open(name)


def _report(name: str, summary: str, changes: "InstallReport") -> Body:
    return {
        "message": " ".join([summary, *changes.notices]),
        "venvName": name,
        "stdout": changes.stdout,
        "stderr": changes.stderr,
    }
