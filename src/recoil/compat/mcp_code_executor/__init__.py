"""The tools of bazinga012/mcp_code_executor: files in a storage folder, run in fresh processes."""

from pathlib import Path

from recoil.compat import env_settings
from recoil.compat.mcp_code_executor.selection import Selection, users_environments
from recoil.compat.mcp_code_executor.tools import CodeExecutor
from recoil.config import Configuration, Settings
from recoil.core import RuntimeCore
from recoil.server.tool import Toolset


def defaults(configuration: Configuration) -> dict[str, object]:
    if configuration.settings.http:
        return {}
    storage = _storage(configuration.settings)
    return {"allow_write": [storage], "allow_read": [*users_environments(storage).values()]}


def build(runtime: RuntimeCore) -> Toolset:
    storage = _storage(runtime.settings)
    env_settings.create_folder(storage, "CODE_STORAGE_DIR")
    return Toolset(CodeExecutor(runtime, storage, Selection(runtime, storage)).tools())


def _storage(settings: Settings) -> Path:
    """The folder for code files. Over HTTP it is in the owner's workspace, so owners share none."""
    return (None if settings.http else env_settings.path("CODE_STORAGE_DIR")) or settings.project
