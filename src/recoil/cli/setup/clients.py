"""The clients: where each keeps its servers, and how it starts them."""

import os
import re
import shutil
import sys
from dataclasses import dataclass
from pathlib import Path

from recoil.errors import ErrorCode, RecoilError

SERVERS = ("mcpServers",)
HOOKS = "hooks"


@dataclass(frozen=True)
class ConfigFile:
    """A file, and the keys of a table in it. With `project`, the table is for that folder alone."""

    path: Path
    keys: tuple[str, ...] = SERVERS
    project: Path | None = None

    @property
    def inside(self) -> Path | None:
        """The project if the file lies in it, where the agent's code may have written the file."""
        return self.project if self.project and self.keys[:1] != ("projects",) else None

    @property
    def identity(self) -> tuple[str, ...]:
        """A key that is equal for one table, even if clients share its file or it is symlinked."""
        return (os.path.realpath(self.path), *self.keys)


@dataclass(frozen=True)
class Client:
    """An MCP client: the files that hold its settings, and what setup must know of its habits."""

    name: str
    title: str
    # In each list the first is preferred. A project's paths are relative to it.
    user_places: tuple[ConfigFile, ...]
    project_places: tuple[ConfigFile, ...] = ()
    # Commands and paths whose presence shows that the client is installed.
    programs: tuple[str, ...] = ()
    traces: tuple[Path, ...] = ()
    # Where it starts a server, unless in the folder that it has open.
    starts_in: Path | None = None
    # Whether an entry needs `"type": "stdio"`, and whether `${NAME}` in one is expanded.
    names_transport: bool = False
    expands_variables: bool = True
    # What the user has to know once Recoil is registered.
    advice: str = ""
    # The user's and the project's file of hooks, and what the user must do before those run.
    hook_files: tuple[Path, Path] | None = None
    hook_advice: str = ""

    def is_installed(self) -> bool:
        paths = [*self.traces, *(place.path for place in self.user_places)]
        return any(map(os.path.lexists, paths)) or any(map(shutil.which, self.programs))

    def places_in(self, project: Path | None) -> list[ConfigFile]:
        places = self.project_places
        return [ConfigFile(project / p.path, p.keys, project) for p in places] if project else []


def known_clients() -> list[Client]:
    home, applications = Path.home(), _application_settings()
    claude = _folder("CLAUDE_CONFIG_DIR", home)
    codex = _folder("CODEX_HOME", home / ".codex")
    gemini = _folder("GEMINI_CLI_HOME", home) / ".gemini"
    copilot = _folder("COPILOT_HOME", home / ".copilot")
    desktop = [*(_packaged_claude_desktop() if os.name == "nt" else ()), applications / "Claude"]
    return [
        Client(
            "claude-code",
            "Claude Code",
            (ConfigFile(claude / ".claude.json"),),
            (ConfigFile(Path(".mcp.json")),),
            programs=("claude",),
            traces=(home / ".claude",),
            hook_files=(
                _folder("CLAUDE_CONFIG_DIR", home / ".claude") / "settings.json",
                Path(".claude/settings.json"),
            ),
            names_transport=True,
        ),
        Client(
            "claude-desktop",
            "Claude Desktop",
            tuple(ConfigFile(folder / "claude_desktop_config.json") for folder in desktop),
            traces=tuple(desktop),
            starts_in=Path(home.anchor),
            expands_variables=False,
        ),
        Client(
            "cursor",
            "Cursor",
            (ConfigFile(home / ".cursor/mcp.json"),),
            (ConfigFile(Path(".cursor/mcp.json")),),
            programs=("cursor", "cursor-agent"),
            traces=(home / ".cursor",),
            starts_in=home,
        ),
        Client(
            "vscode",
            "VS Code",
            (
                ConfigFile(copilot / "mcp-config.json"),
                ConfigFile(applications / "Code/User/mcp.json", ("servers",)),
            ),
            (ConfigFile(Path(".mcp.json")), ConfigFile(Path(".vscode/mcp.json"), ("servers",))),
            programs=("code",),
            traces=(copilot, applications / "Code", home / ".vscode"),
            names_transport=True,
        ),
        Client(
            "codex",
            "Codex",
            (ConfigFile(codex / "config.toml", ("mcp_servers",)),),
            (ConfigFile(Path(".codex/config.toml"), ("mcp_servers",)),),
            programs=("codex",),
            traces=(codex,),
            hook_files=(codex / "hooks.json", Path(".codex/hooks.json")),
            hook_advice="Codex runs no hook until you trust it: start Codex, and type /hooks.",
            advice="Codex waits for Recoil to start (required), and unless the sandbox is off, "
            "runs its tools without asking (default_tools_approval_mode).",
            expands_variables=False,
        ),
        Client(
            "gemini",
            "Gemini CLI",
            (ConfigFile(gemini / "settings.json"),),
            (ConfigFile(Path(".gemini/settings.json")),),
            programs=("gemini",),
            traces=(gemini,),
            hook_files=(gemini / "settings.json", Path(".gemini/settings.json")),
            advice="Gemini CLI starts no server in a folder that you have not told it to trust.",
        ),
    ]


_ALIASES = {
    "claude": "claudecode",
    "desktop": "claudedesktop",
    "code": "vscode",
    "copilot": "vscode",
    "visualstudiocode": "vscode",
}


def clients_named(text: str) -> list[Client]:
    """The clients in a list such as `claude-code, VS Code`, or `cursor codex`."""
    known = {_squeezed(client.name): client for client in known_clients()}
    named = []
    for part in text.split(","):
        for word in [part] if _squeezed(part) in known else part.split():
            if _squeezed(word) not in known:
                raise RecoilError(
                    ErrorCode.INVALID_ARGUMENT,
                    f"{word!r} is not a client that Recoil knows.",
                    f"Use one of: {', '.join(client.name for client in known.values())}.",
                )
            named.append(known[_squeezed(word)])
    return list(dict.fromkeys(named))


def _squeezed(name: str) -> str:
    letters = re.sub(r"[\s_.-]", "", name.lower()).removesuffix("cli")
    return _ALIASES.get(letters, letters)


def _folder(variable: str, default: Path) -> Path:
    return Path(os.path.expanduser(os.environ.get(variable) or default)).absolute()


def _application_settings() -> Path:
    if sys.platform == "win32":
        return _folder("APPDATA", Path.home() / "AppData/Roaming")
    if sys.platform == "darwin":
        return Path.home() / "Library/Application Support"
    return _folder("XDG_CONFIG_HOME", Path.home() / ".config")


def _packaged_claude_desktop() -> list[Path]:
    """The private copies of APPDATA that Claude Desktop has as an MSIX package on Windows."""
    local = _folder("LOCALAPPDATA", Path.home() / "AppData/Local")
    return sorted(local.glob("Packages/*Claude*/LocalCache/Roaming/Claude"))
