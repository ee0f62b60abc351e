"""An entry of a client's table of servers, and what makes it start Recoil."""

import os
import re
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from recoil.base.installation import program
from recoil.cli import options, serve
from recoil.cli.setup.clients import HOOKS, Client, ConfigFile
from recoil.errors import RecoilError

Entry = dict[str, Any]

NAME = "recoil"
KEEP_SECONDS = 7200
# Without these, Codex leaves out a server that is slow to start, and unattended refuses each call.
CODEX_KEYS = {"required": True, "default_tools_approval_mode": "approve"}
_RECOIL = re.compile(r"(^|[/\\])recoil([-_]mcp)?(\.exe|[@=:].*)?$", re.IGNORECASE)
_XDG_FOLDERS = ("XDG_CONFIG_HOME", "XDG_DATA_HOME", "XDG_CACHE_HOME", "XDG_STATE_HOME")


@dataclass(frozen=True)
class EntryLocation:
    """The file, the table and the name of a present or planned entry."""

    client: Client
    place: ConfigFile
    name: str

    @property
    def keys(self) -> tuple[str, ...]:
        return (*self.place.keys, self.name)

    @property
    def identity(self) -> tuple[str, ...]:
        return (*self.place.identity, self.name)

    @property
    def is_hooks(self) -> bool:
        """Whether this stands for Recoil's hooks in the file, and not for a server."""
        return self.keys == (HOOKS,)

    def __str__(self) -> str:
        where = f'"{self.name}" in {self.place.path}'
        is_section = self.place.project and not self.place.inside
        return f"{where} (for {self.place.project})" if is_section else where


def words_of(entry: Entry) -> list[str]:
    """The command line. Empty for a server that is reached by URL."""
    command, arguments = entry.get("command"), entry.get("args")
    if not isinstance(command, str):
        return []
    return [command, *map(str, arguments if isinstance(arguments, list) else [])]


def variables_of(entry: Entry) -> dict[str, Any]:
    variables = entry.get("env")
    return variables if isinstance(variables, dict) else {}


def starts_recoil(entry: Entry) -> bool:
    words = words_of(entry)
    return "serve" in words and any(map(_RECOIL.search, words[: words.index("serve")]))


def flags_of(entry: Entry) -> dict[str, object]:
    """The settings that the entry gives `recoil serve`."""
    try:
        return dict(options.parse(serve.command, _written_flags(entry))["given"])
    except RecoilError as error:
        cause = f"Its arguments are not those of recoil serve: {error.cause}"
        next_step = "Correct or delete the entry, then run recoil setup again."
        raise RecoilError(error.code, cause, next_step) from None


def _written_flags(entry: Entry) -> list[str]:
    words = words_of(entry)
    return words[words.index("serve") + 1 :] if starts_recoil(entry) else []


def starting_recoil(entry: Entry, given: Mapping[str, object]) -> Entry:
    """A copy of `entry` that starts this installation. Settings in `given` replace its own."""
    present = flags_of(entry)
    command, *arguments = program()
    wanted = present | dict(given)
    flags = options.as_arguments({key: _plain(value) for key, value in wanted.items()})
    if present and wanted == present:
        flags = _written_flags(entry)
    return entry | {"command": command, "args": [*arguments, "serve", *flags]}


def _plain(value: object) -> object:
    return int(value) if isinstance(value, float) and value.is_integer() else value


def with_defaults(entry: Entry, client: Client) -> Entry:
    """Add `--keep-seconds`, and the keys that Codex needs, where the entry lacks them."""
    flags = flags_of(entry)
    if "keep_seconds" not in flags and sys.platform != "win32":
        arguments = list(entry["args"])
        first = arguments.index("serve") + 1
        arguments[first:first] = ["--keep-seconds", str(KEEP_SECONDS)]
        entry = entry | {"args": arguments}
    if client.name != "codex":
        return entry
    wanted = {"required": True} if flags.get("sandbox") == "off" else CODEX_KEYS
    return entry | {key: value for key, value in wanted.items() if key not in entry}


def with_passed_variables(entry: Entry, client: Client) -> Entry:
    """The entry, with what makes the client give the server each variable of `--pass-env`.

    Codex passes on only the variables that an entry lists, and Gemini CLI withholds those that
    look like secrets. The entry holds each variable's name, never its value.
    """
    passed = flags_of(entry).get("pass_env")
    listed = passed if isinstance(passed, list | tuple) else ()
    names = [name for item in listed for name in str(item).split(",") if name]
    names = [name for name in names if name not in variables_of(entry)]
    if names and client.name == "codex":
        present = list(entry.get("env_vars") or [])
        return entry | {"env_vars": present + [name for name in names if name not in present]}
    if names and client.name == "gemini":
        return entry | {"env": variables_of(entry) | {name: f"${{{name}}}" for name in names}}
    return entry


def installation_flaw(project: Path | None) -> str | None:
    """A warning if this installation may vanish or be tampered with, and otherwise None."""
    prefix = Path(sys.prefix).resolve()
    if any(part.startswith("archive-v") for part in prefix.parts):
        return "This Recoil runs from uv's cache, which uv may clear."
    if project and prefix.is_relative_to(project):
        return "This Recoil is installed in the project, where code can edit it and so escape."
    return None


def location_variables() -> dict[str, str]:
    """The environment variables that make a server use the same folders as this command."""
    if home := os.environ.get("RECOIL_HOME"):
        return {"RECOIL_HOME": os.path.abspath(os.path.expanduser(home))}
    return {name: os.environ[name] for name in _XDG_FOLDERS if os.environ.get(name)}
