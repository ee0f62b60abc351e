"""Checking that a package is installed by really importing it."""

import json

from recoil.compat import guest
from recoil.compat.jobs import TimeLimit, run_program
from recoil.compat.json_tools import Body
from recoil.environments.installed.distributions import distributions
from recoil.environments.installed.package_check import PackageCheck
from recoil.environments.resolver import ResolvedEnvironment
from recoil.server.tool import ToolContext
from recoil.sessions.jobs.scripts import Program

# The heaviest packages import in well under a minute, even without bytecode.
_IMPORT_LIMIT = TimeLimit(120)


async def try_import(call: ToolContext, prepared: ResolvedEnvironment, found: PackageCheck) -> Body:
    """Import a package in a process of its own, so that a crash affects no other check."""
    if not found.satisfies:
        return {"installed": False, "error": str(found)}
    distribution = distributions(prepared.environment).get(found.distribution or "")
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
        outcome = {"error": f"The import did not finish. {run.how_it_ended}".rstrip()}
    if "error" in outcome:
        return {"installed": False, "error": outcome["error"]}
    location = outcome["location"] or (found.location and str(found.location))
    return {"installed": True, "version": outcome["version"] or found.version, "location": location}
