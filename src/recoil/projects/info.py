"""What Recoil found in a project, and why it chose as it did."""

from recoil.base.text import shorten_list
from recoil.environments.manifest.declared import read_declared
from recoil.environments.resolver import ResolvedEnvironment
from recoil.errors import RecoilError
from recoil.projects.linting import LintTools
from recoil.projects.testing import Runner
from recoil.projects.tool_runner import ToolRunner, relative
from recoil.projects.typechecking import choose_checker


def describe(prepared: ResolvedEnvironment, tools: ToolRunner) -> str:
    launch, environment = prepared.launch, prepared.environment
    project, installed, access = tools.project, tools.installed, tools.services.access
    runner, lint_tools = Runner.choose(tools), LintTools(tools)
    sandbox, writable = tools.services.launcher.sandbox.name, access.folders(write=True)
    facts = {
        "Project": str(project),
        "Environment": f"{environment.name} ({environment.kind}) at {environment.prefix}",
        "Chosen because": environment.reason,
        "Interpreter": f"{launch.python} (Python {environment.version})",
        "Installed packages": str(len(installed)),
        "Dependencies": _dependencies(tools),
        "Imports from": shorten_list(relative(p, project) for p in (project, *launch.import_paths)),
        "Variables from .env": shorten_list(prepared.dotenv.at_launch.variables) or "none",
        "Tests": f"{runner.label} {installed.get(runner.label, '')}".strip(),
        "Lint": lint_tools.linter.label,
        "Format": lint_tools.formatter.label,
        "Types": choose_checker(tools),
        "Sandbox": sandbox if sandbox == "off" else f"{sandbox}, network {launch.policy.network}",
        "Writable folders": shorten_list(writable),
        "Read-only folders": shorten_list(
            f for f in access.folders(write=False) if f not in writable
        ),
    }
    return "\n".join(f"{label}: {value}" for label, value in facts.items() if value)


def _dependencies(tools: ToolRunner) -> str:
    try:
        declared = read_declared(tools.project)
    except RecoilError as error:
        return str(error)
    if declared is None:
        return "none declared"
    parts = [f"{shorten_list(declared.names) or 'none'} (in {declared.file.name})"]
    if declared.python:
        parts.append(f"requires Python {declared.python}")
    if missing := [name for name in declared.names if name not in tools.installed]:
        parts.append(f"not installed: {shorten_list(missing)} (`packages sync` installs them)")
    return "; ".join(parts)
