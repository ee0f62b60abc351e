"""Reading code-executor-mcp's settings files and variables, and putting them together."""

import json
import os
import shlex
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from recoil.compat import env_settings
from recoil.compat.code_executor_mcp.settings import ExecutorSettings
from recoil.config import Configuration, network
from recoil.config.files import read_file
from recoil.config.layers import expand_references, has_reference
from recoil.config.trust import trust_command
from recoil.environments.reading import Table, table, unreadable
from recoil.errors import ErrorCode, RecoilError

_PROJECT_FILE = ".code-executor.json"
_USER_FILES = ("~/.config/code-executor/config.json", "~/.code-executor.json")
# The keys that open something to code, with the values that do not.
_GUARDED: dict[tuple[str, ...], tuple[object, ...]] = {
    ("mcpConfigPath",): (),
    ("executors", "python", "pythonPath"): (),
    ("security", "allowRead"): ([],),
    ("security", "allowWrite"): ([], False),
    ("security", "allowNetwork"): ([], False),
    ("security", "enableAuditLog"): (True,),
    ("security", "auditLogPath"): (),
}
_SECTIONS = ("security", "rateLimit", "executors", "python")


@dataclass
class Sources:
    """The merged settings.

    A tool must match each list in `ceilings`; `notices` name ignored keys.
    """

    settings: ExecutorSettings = field(default_factory=ExecutorSettings)
    ceilings: list[tuple[str, ...]] = field(default_factory=list)
    notices: list[str] = field(default_factory=list)


def read_sources(configuration: Configuration) -> Sources:
    """Read and merge the files and variables. An unusable file raises RecoilError."""
    found, merged = Sources(), dict[str, Any]()
    project = configuration.settings.project
    for path in _files(configuration):
        in_project = path.parent.resolve().is_relative_to(project)
        content = read_file(path, inside=project if in_project else None) or b""
        written = _parse(path, content)
        code_can_write = in_project or path.resolve().is_relative_to(project)
        distrusted = code_can_write and not configuration.trust.is_trusted(path, content)
        if distrusted and (ignored := list(_remove_untrusted(written))):
            found.notices.append(_distrust_notice(path, project, ignored))
        written = expand_references(written, str(path))
        ceiling = _checked(written, path).security.allowed_tools
        if distrusted and "allowedTools" in table(written, "security"):
            del written["security"]["allowedTools"]  # It must not lift the user's own ceiling.
            found.ceilings.append(ceiling)
        merged = _merged(merged, written)
    found.settings = ExecutorSettings.model_validate(_merged(merged, _from_variables()))
    found.ceilings = list(filter(None, [*found.ceilings, found.settings.security.allowed_tools]))
    return found


def _files(configuration: Configuration) -> list[Path]:
    """The settings files, lowest priority first."""
    if named := env_settings.text("CODE_EXECUTOR_CONFIG_PATH"):
        path = Path(os.path.abspath(os.path.expanduser(named)))
        if not os.path.exists(path):
            raise env_settings.invalid("CODE_EXECUTOR_CONFIG_PATH", "a file that exists")
        return [path]
    files = [Path(os.path.expanduser(name)) for name in _USER_FILES]
    # Over HTTP the project is an owner's workspace, and the limits are the operator's to set.
    own = [] if configuration.settings.http else [configuration.settings.project / _PROJECT_FILE]
    return list(dict.fromkeys([*files, *own]))


def _parse(path: Path, content: bytes) -> Table:
    try:
        written = json.loads(content) if content.strip() else {}
    except (ValueError, RecursionError) as error:
        raise unreadable(path, f"it is not valid JSON: {error}", "Correct the file.") from None
    if not isinstance(written, dict):
        raise unreadable(path, "it is not a JSON object", "Put its settings between { and }.")
    return written


def _remove_untrusted(section: Table, above: tuple[str, ...] = ()) -> Iterator[str]:
    """Remove each key that would widen access or read a variable, and yield its name."""
    for name, value in list(section.items()):
        key = (*above, name)
        if name in _SECTIONS and isinstance(value, dict) and name not in above:
            yield from _remove_untrusted(value, key)
        elif has_reference(value) or value not in _GUARDED.get(key, (value,)):
            del section[name]
            yield ".".join(key)[:80]


def _distrust_notice(path: Path, project: Path, ignored: list[str]) -> str:
    usual = path == project / _PROJECT_FILE
    command = trust_command(project) if usual else shlex.join(["recoil", "trust", str(path)])
    return (
        f"{path} is not trusted as it now reads, so Recoil ignores its {', '.join(ignored[:20])}. "
        f"To accept it, the user runs this and restarts the server: {command}"
    )


def _checked(written: Table, path: Path) -> ExecutorSettings:
    """Validate one file. Errors show no values, since a value may have come from a secret."""
    try:
        settings = ExecutorSettings.model_validate(written)
        if isinstance(hosts := settings.security.allow_network, tuple):
            network.normalise(",".join(hosts))
    except ValidationError as error:
        problem = error.errors()[0]
        key = ".".join(part for part in map(str, problem["loc"]) if part.isalpha())
        cause = f"{path}: {key} is wrong. {problem['msg']}."
        raise RecoilError(ErrorCode.INVALID_ARGUMENT, cause, "Correct the file.") from None
    except ValueError:
        raise RecoilError(
            ErrorCode.INVALID_ARGUMENT,
            f"{path}: security.allowNetwork is wrong.",
            "List hosts with no scheme, such as example.com or localhost:5432.",
        ) from None
    return settings


def _from_variables() -> Table:
    projects = env_settings.text("ALLOWED_PROJECTS")
    security = {
        "allowRead": projects and [folder for folder in projects.split(os.pathsep) if folder],
        "enableAuditLog": env_settings.switch("ENABLE_AUDIT_LOG"),
        "auditLogPath": env_settings.text("AUDIT_LOG_PATH"),
    }
    return {"security": security, "mcpConfigPath": env_settings.text("MCP_CONFIG_PATH")}


def _merged(below: Table, above: Table) -> Table:
    """Lay `above` over `below`. Sections are merged, other values replaced, and null is skipped."""
    merged = dict(below)
    for key, value in above.items():
        if key in _SECTIONS and isinstance(value, dict):
            merged[key] = _merged(table(below, key), value)
        elif value is not None:
            merged[key] = value
    return merged
