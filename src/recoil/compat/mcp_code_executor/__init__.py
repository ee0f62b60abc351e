"""The tools of bazinga012/mcp_code_executor: files in a storage folder, run in fresh processes."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from recoil.compat import env_settings
from recoil.compat.json_tools import Body, JsonTools
from recoil.compat.mcp_code_executor.code_files import CodeFiles
from recoil.compat.mcp_code_executor.dependencies import Dependencies
from recoil.compat.mcp_code_executor.selection import Selection, users_environments
from recoil.config import Configuration, Settings
from recoil.runtime import Runtime
from recoil.server.tool import Toolset

_STORAGE_VARIABLE = "CODE_STORAGE_DIR"


def defaults(configuration: Configuration) -> dict[str, object]:
    if configuration.settings.http:
        return {}
    storage = _storage(configuration.settings)
    return {"allow_write": [storage], "allow_read": [*users_environments(storage).values()]}


def build(runtime: Runtime) -> Toolset:
    storage = _storage(runtime.settings)
    env_settings.create_folder(storage, _STORAGE_VARIABLE)
    declare = JsonTools(runtime, _word_failure, installer="install_dependencies")
    selection = Selection(declare, storage)
    parts = (CodeFiles(declare, storage, selection), Dependencies(declare, selection), selection)
    return Toolset([tool for part in parts for tool in part.tools()])


def _storage(settings: Settings) -> Path:
    """Over HTTP the project is the owner's workspace, so that no two owners share a folder."""
    return (None if settings.http else env_settings.path(_STORAGE_VARIABLE)) or settings.project


def _word_failure(message: str, given: Mapping[str, Any]) -> Body:
    path = given.get("file_path")
    kept = {"file_path": path[:4096]} if isinstance(path, str) else {}
    return {"status": "error", "error": message, **kept}
