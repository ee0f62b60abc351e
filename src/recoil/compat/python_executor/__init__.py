"""The tools of mcp-python-executor: named venvs, and a fresh process for each run."""

import logging
from pathlib import Path

from recoil.compat import env_settings
from recoil.compat.jobs import TimeLimit
from recoil.compat.python_executor.prompts import PROMPTS
from recoil.compat.python_executor.tools import PythonExecutor
from recoil.config import Configuration
from recoil.core import RuntimeCore
from recoil.environments.managed.store import NAME_RULE, EnvironmentStore, is_valid_name
from recoil.server.tool import Toolset

_USUAL_BASE = "~/.python-executor/venvs"
_DAY_MS = 24 * 3600 * 1000
_LOG_LEVELS = ("DEBUG", "INFO", "WARN", "WARNING", "ERROR")


def defaults(configuration: Configuration) -> dict[str, object]:
    values: dict[str, object] = {
        "memory_mb": env_settings.whole("MAX_MEMORY_MB", 32, 100_000_000),
        "max_concurrent_cells": env_settings.whole("MAX_CONCURRENT_EXECUTIONS", 1, 100_000),
    }
    if configuration.settings.http:
        return values
    output = env_settings.path("OUTPUT_PATH")
    return values | {"allow_read": [_base()], "allow_write": [output] if output else []}


def build(runtime: RuntimeCore) -> Toolset:
    # Other programs read LOG_LEVEL too, so a level that only they know is passed over.
    if (level := (env_settings.text("LOG_LEVEL") or "").upper()) in _LOG_LEVELS:
        logging.getLogger("recoil").setLevel(level)
    base, output = _base(), env_settings.path("OUTPUT_PATH")
    if runtime.settings.http:  # No two owners share a folder.
        base, output = runtime.configuration.paths.environments, output and runtime.settings.project
    env_settings.create_folder(base, "VENVS_BASE_PATH")
    if output:
        env_settings.create_folder(output, "OUTPUT_PATH")
    default = env_settings.text("DEFAULT_VENV_NAME") or "default"
    if not is_valid_name(default):
        raise env_settings.invalid("DEFAULT_VENV_NAME", f"{NAME_RULE}, and no reserved name")
    store = EnvironmentStore(runtime.resolver.services, base, default)
    limits = _limit("EXECUTION_TIMEOUT_MS", 30), _limit("PACKAGE_TIMEOUT_MS", 300)
    return Toolset(PythonExecutor(runtime, store, *limits, output).tools(), PROMPTS)


def _base() -> Path:
    return env_settings.real_path(env_settings.text("VENVS_BASE_PATH") or _USUAL_BASE)


def _limit(variable: str, default_seconds: float) -> TimeLimit:
    return TimeLimit(env_settings.seconds(variable, _DAY_MS) or default_seconds, variable)
