"""Installing packages, and checking that they import."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from pydantic import Field

from recoil.compat import guest
from recoil.compat.jobs import TimeLimit, complete, run_program
from recoil.compat.json_tools import Body, JsonTools
from recoil.compat.mcp_code_executor.selection import Selection
from recoil.environments.installed import distributions
from recoil.environments.resolver import ResolvedEnvironment
from recoil.output.transcript import Transcript
from recoil.render.notices import word
from recoil.server.tool import Arguments, Call, Tool
from recoil.server.tools.packages import INSTALL_TIMEOUT_SECONDS
from recoil.sessions.scripts import Program

if TYPE_CHECKING:
    from recoil.environments.install.report import InstallReport
    from recoil.environments.installed.package_check import PackageCheck

# The heaviest packages import in well under a minute, even without bytecode.
_IMPORT_LIMIT = TimeLimit(120)


class PackagesArguments(Arguments):
    packages: list[str] = Field(min_length=1)


@dataclass(frozen=True)
class Dependencies:
    declare: JsonTools
    selection: Selection

    def tools(self) -> list[Tool[Any]]:
        selection = self.selection
        return [
            self.declare.tool(
                "install_dependencies",
                lambda: (
                    f"Install packages, such as pandas>=2, in the {selection.type} environment."
                ),
                PackagesArguments,
                self._install,
                self._word_failure,
            ),
            self.declare.tool(
                "check_installed_packages",
                lambda: f"Check that packages import in the {selection.type} environment.",
                PackagesArguments,
                self._check,
                self._word_failure,
            ),
        ]

    async def _install(self, call: Call, arguments: PackagesArguments) -> Body:
        env_type, prepared = self.selection.type, await self.selection.prepare()

        async def install(_: str, transcript: Transcript) -> "InstallReport":
            return await call.runtime.packages.install(
                prepared.environment,
                arguments.packages,
                prefer_pip=env_type == "venv",
                on_output=transcript.write_text,
            )

        changes = await complete(call, "install", install, TimeLimit(INSTALL_TIMEOUT_SECONDS))
        # uv reports its work on stderr, where pip and conda keep their warnings.
        output, warnings = (
            (changes.stdout, changes.stderr) if changes.stdout else (changes.stderr, "")
        )
        return {
            "status": "success",
            "env_type": env_type,
            "installed_packages": arguments.packages,
            "output": output,
            "warnings": "\n".join(filter(None, [warnings, *changes.notices])),
        }

    async def _check(self, call: Call, arguments: PackagesArguments) -> Body:
        from recoil.environments.installed.package_check import check

        env_type, prepared = self.selection.type, await self.selection.prepare()
        names = arguments.packages
        listed = dict(zip(names, check(prepared.environment, names), strict=True))
        details = {name: await _details(call, prepared, found) for name, found in listed.items()}
        missing = [name for name, detail in details.items() if not detail["installed"]]
        return {
            "status": "success",
            "env_type": env_type,
            "all_installed": not missing,
            "not_installed": missing,
            "package_details": details,
        }

    def _word_failure(self, message: str, _: Mapping[str, Any]) -> Body:
        return {"status": "error", "error": message, "env_type": self.selection.type}


async def _details(call: Call, prepared: ResolvedEnvironment, found: "PackageCheck") -> Body:
    """Each import gets a process of its own, so that one that crashes spoils no other."""
    if not found.satisfies:
        return {"installed": False, "error": str(found)}
    distribution = distributions.distributions(prepared.environment).get(found.distribution or "")
    modules = [name for name in distribution.modules if "." not in name] if distribution else []
    is_import_name = all(map(str.isidentifier, found.name.split(".")))
    if found.version and not modules and not is_import_name:  # There is nothing to import.
        return {"installed": True, "version": found.version, "location": str(found.location)}
    modules.sort(key=lambda name: (name.startswith("_"), name))
    program = Program(code=guest.source_of("try_import"), args=[found.name, *modules])
    run = await run_program(call, program, prepared, _IMPORT_LIMIT)
    try:
        outcome = json.loads(run.stdout)
    except ValueError:
        outcome = {"error": f"The import did not finish. {word(run.ending)}".rstrip()}
    if "error" in outcome:
        return {"installed": False, "error": outcome["error"]}
    location = outcome["location"] or (found.location and str(found.location))
    return {"installed": True, "version": outcome["version"] or found.version, "location": location}
