"""Loading the `mcpServers` file, and deciding whether its content may be used."""

import os
import shlex
from dataclasses import dataclass
from pathlib import Path

from recoil.config import Configuration
from recoil.config.files import read_file, stamp
from recoil.config.links import real_path
from recoil.errors import ErrorCode, RecoilError
from recoil.upstream import definitions
from recoil.upstream.definitions import ServerDefinition


@dataclass(frozen=True)
class McpConfigSnapshot:
    """The path and content of the servers' file, as read at startup."""

    path: Path
    content: bytes


def pin(configuration: Configuration) -> McpConfigSnapshot | None:
    """Read the file that the user named, before any code has run.

    Raises RecoilError if it is invalid.
    """
    path = configuration.settings.mcp_config
    if path is None or not _named_by_user(path, configuration):
        return None
    content = _read(path)
    definitions.parse(path, content)
    return McpConfigSnapshot(path, content)


class Source:
    """The server `definitions` in force, and any `problem` with the file's present content."""

    def __init__(self, configuration: Configuration, pinned: McpConfigSnapshot | None) -> None:
        self._configuration = configuration
        self._pinned = pinned
        self._path = pinned and pinned.path
        self._seen: object = None
        self.definitions: dict[str, ServerDefinition] = {}
        self.problem: str | None = None
        self._told: list[str] = []
        if pinned and definitions.UPSTREAM_MARK not in os.environ:
            self.definitions = definitions.parse(pinned.path, pinned.content)

    def refresh(self) -> bool:
        """Load the file again.

        True if anything may have changed. A bad edit keeps the last good servers.
        """
        path = self._configuration.settings.mcp_config
        seen = (path, path and stamp(str(path)), stamp(str(self._configuration.trust.file)))
        if seen == self._seen:
            return False
        self._seen, self.problem = seen, None
        if path != self._path:
            self._path, self.definitions = path, {}
        if definitions.UPSTREAM_MARK in os.environ:
            self.problem = "This Recoil is itself an upstream server, so it starts none."
        elif path is not None and (os.path.lexists(path) or self._is_expected(path)):
            try:
                self.definitions = definitions.parse(path, self._accepted_content(path))
            except RecoilError as error:
                self.problem = str(error)
        return True

    def take_notices(self) -> list[str]:
        """Warnings about the ignored parts of the file. Each is returned once while it applies."""
        if not self.refresh():
            return []
        problems = [f"The file of MCP servers is ignored. {self.problem}"] if self.problem else []
        problems += [
            f"MCP server {name!r} is unusable. {definition.problem}"
            for name, definition in self.definitions.items()
            if definition.problem
        ]
        told, self._told = self._told, problems
        return [problem for problem in problems if problem not in told]

    def _is_expected(self, path: Path) -> bool:
        """Whether the file must exist. It need not if a toolset merely named its usual place."""
        return bool(self.definitions) or _named_by_user(path, self._configuration)

    def _accepted_content(self, path: Path) -> bytes:
        content = _read(path)
        if (
            McpConfigSnapshot(path, content) == self._pinned
            or not self._code_can_change(path)
            or self._configuration.trust.is_trusted(path, content)
        ):
            return content
        raise RecoilError(
            ErrorCode.FILE_ERROR,
            f"{path} can be changed by code and is not trusted as it now reads.",
            f"To accept it, the user runs: recoil trust {shlex.quote(str(path))}",
        )

    def _code_can_change(self, path: Path) -> bool:
        settings = self._configuration.settings
        writable = (settings.project, *settings.allow_write)
        real = real_path(path, writable)
        return real is None or any(real.is_relative_to(folder) for folder in writable)


def _named_by_user(path: Path, configuration: Configuration) -> bool:
    if configuration.is_from_user("mcp_config"):
        return True
    # The variable of the server that the code-executor-mcp toolset stands in for.
    named = os.environ.get("MCP_CONFIG_PATH")
    return bool(named and os.path.realpath(os.path.expanduser(named)) == os.path.realpath(path))


def _read(path: Path) -> bytes:
    if (content := read_file(path)) is None:
        raise RecoilError(
            ErrorCode.FILE_ERROR,
            f"The file of MCP servers, {path}, does not exist.",
            "Create it, or correct --mcp-config.",
        )
    return content
