"""The Python half of aberemia24/code-executor-MCP: one namespace that calls other MCP servers."""

import logging
import os
from pathlib import Path

from recoil.compat import env_settings
from recoil.compat.code_executor_mcp.execution import CodeExecutor
from recoil.compat.code_executor_mcp.sources import read_sources
from recoil.config import Configuration
from recoil.config.links import real_path
from recoil.core import RuntimeCore
from recoil.server.tool import Toolset

_AUDIT_FOLDER = "~/.code-executor/audit-logs"

_logger = logging.getLogger(__name__)


def defaults(configuration: Configuration) -> dict[str, object]:
    settings, project = read_sources(configuration).settings, configuration.settings.project
    security = settings.security
    # `true` stands for the project, which is always writable.
    writable = () if isinstance(security.allow_write, bool) else security.allow_write
    hosts, python = security.allow_network, settings.executors.python.python_path
    if python and Path(python).name != python:
        python = str(_anchored(python, project))
    running = env_settings.whole("POOL_MAX_CONCURRENT", 1, 1000)
    queued = env_settings.whole("POOL_QUEUE_SIZE", 0, 10_000)
    patience = env_settings.seconds("POOL_QUEUE_TIMEOUT_MS", 3_600_000)
    return {
        "allow_read": _folders(security.allow_read, project),
        "allow_write": _folders(writable, project),
        "network": ("on" if hosts is True else ",".join(hosts)) if hosts else None,
        "python": python,
        "mcp_config": _anchored(settings.mcp_config_path or ".mcp.json", project),
        "audit_retention_days": env_settings.whole("AUDIT_LOG_RETENTION_DAYS", 1, 365),
        **dict.fromkeys(("max_concurrent_cells", "max_concurrent_tool_calls"), running),
        **dict.fromkeys(("max_queued_cells", "max_queued_tool_calls"), queued),
        **dict.fromkeys(("queue_timeout_seconds", "tool_queue_timeout_seconds"), patience),
    }


def build(runtime: RuntimeCore) -> Toolset:
    sources = read_sources(runtime.configuration)
    for notice in sources.notices:
        _logger.warning("%s", notice)
    if (security := sources.settings.security).enable_audit_log:
        # Over HTTP the project differs by owner, and the log does not.
        start = Path.cwd() if runtime.settings.http else runtime.settings.project
        destination = _anchored(security.audit_log_path or _AUDIT_FOLDER, start)
        runtime.shared.audit.add_destination(destination, daily=not security.audit_log_path)
    return Toolset(CodeExecutor(runtime, sources).tools())


def _folders(names: tuple[str, ...], project: Path) -> list[Path]:
    """The named folders, except those behind a symlink in the project, which code may have made."""
    real = {name: real_path(_anchored(name, project), [project]) for name in names}
    for name in (name for name, folder in real.items() if folder is None):
        _logger.warning("%s is not opened to code: write it without its symlink.", name)
    return [folder for folder in real.values() if folder]


def _anchored(name: str, start: Path) -> Path:
    return start / os.path.expanduser(name)
