"""What Recoil found in a project, and why it chose as it did."""

from collections.abc import Collection, Mapping
from pathlib import Path

from recoil.environments.manifest.declared import read_declared
from recoil.environments.resolver import ResolvedEnvironment
from recoil.errors import RecoilError
from recoil.projects.linting import LintTools
from recoil.projects.settings_files import SettingsFiles
from recoil.projects.testing import Runner
from recoil.projects.typechecking import choose_checker
from recoil.render.notices.environments import listed


def describe(
    prepared: ResolvedEnvironment,
    installed: Mapping[str, str],
    runner: Runner,
    files: SettingsFiles,
    sandbox: str,
) -> str:
    launch, environment = prepared.launch, prepared.environment
    project, access = launch.cwd, files.access
    lint_tools = LintTools(files, launch.python, installed)
    writable = access.folders(write=True)
    facts = {
        "Project": str(project),
        "Environment": f"{environment.name} ({environment.kind}) at {environment.prefix}",
        "Chosen because": environment.reason,
        "Interpreter": f"{launch.python} (Python {environment.version})",
        "Installed packages": str(len(installed)),
        "Dependencies": _dependencies(project, installed),
        "Imports from": listed(_relative(p, project) for p in (project, *launch.import_paths)),
        "Variables from .env": listed(prepared.dotenv_names) or "none",
        "Tests": f"{runner.label} {installed.get(runner.label, '')}".strip(),
        "Lint": lint_tools.linter.label,
        "Format": lint_tools.formatter.label,
        "Types": choose_checker(files, installed),
        "Sandbox": sandbox if sandbox == "off" else f"{sandbox}, network {launch.policy.network}",
        "Writable folders": listed(writable),
        "Read-only folders": listed(f for f in access.folders(write=False) if f not in writable),
    }
    return "\n".join(f"{label}: {value}" for label, value in facts.items() if value)


def _dependencies(project: Path, installed: Collection[str]) -> str:
    try:
        declared = read_declared(project)
    except RecoilError as error:
        return str(error)
    if declared is None:
        return "none declared"
    parts = [f"{listed(declared.names) or 'none'} (in {_relative(declared.file, project)})"]
    if declared.requires_python:
        parts.append(f"requires Python {declared.requires_python}")
    if missing := [name for name in declared.names if name not in installed]:
        parts.append(f"not installed: {listed(missing)} (`packages sync` installs them)")
    return "; ".join(parts)


def _relative(path: Path, project: Path) -> Path:
    return path.relative_to(project) if path.is_relative_to(project) else path
