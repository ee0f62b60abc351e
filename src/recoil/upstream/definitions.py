"""Reading an `mcpServers` file. A mistake in one entry costs only that server."""

import json
import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl, urlsplit

from recoil.config import expand_references
from recoil.errors import ErrorCode, RecoilError

# Set for every upstream process, so that a Recoil behind a wrapper script starts no further ones.
UPSTREAM_MARK = "RECOIL_IS_UPSTREAM"

_TRANSPORTS = ("stdio", "http", "streamable-http", "streamable_http", "streamablehttp")
_RECOIL = re.compile(r"recoil([-_]mcp)?(\.exe|[@=\[].*)?")
# An entry left from the server that Recoil stands in for would run code outside the sandbox.
_REPLACED = re.compile(r"code-executor-mcp(@.*)?")
# ${NAME}, ${NAME:-default} and ${env:NAME}, as clients write them in this file.
_PLACEHOLDER = re.compile(r"\$\{(?:env:)?(\w+)(?::-([^}]*))?\}")
_REFERENCE = re.compile(r"((?:bearer|basic|token) )?env:(.+)", re.IGNORECASE)
_EXAMPLE = '{"mcpServers": {"git": {"command": "mcp-server-git", "args": []}}}'


@dataclass(frozen=True)
class ServerDefinition:
    """How to reach one server: by `argv` or by `url`. `problem` says why its entry is unusable."""

    name: str
    argv: tuple[str, ...] = ()
    env: Mapping[str, str] = field(default_factory=dict, repr=False)
    cwd: str | None = None
    url: str = field(default="", repr=False)
    headers: Mapping[str, str] = field(default_factory=dict, repr=False)
    timeout: float | None = None
    # The server's own variables that the entry refers to.
    referenced: Mapping[str, str] = field(default_factory=dict, repr=False)
    problem: str | None = None

    def named_values(self) -> Iterator[tuple[str, str]]:
        """Each value that may be a credential, with its name, by which the masker decides."""
        for table in (self.referenced, self.env, self.headers):
            yield from table.items()
        for argument, following in pairwise((*self.argv, "")):
            name, equals, value = argument.partition("=")
            yield "argument", argument
            if equals or (name.startswith("--") and not following.startswith("-")):
                yield name.lstrip("-"), value if equals else following
        yield "url", self.url
        yield from parse_qsl(urlsplit(self.url).query)


def parse(path: Path, content: bytes) -> dict[str, ServerDefinition]:
    try:
        document = json.loads(content)
    except (ValueError, RecursionError) as error:
        cause = f"{path} is not valid JSON: {str(error)[:200]}."
        raise RecoilError(ErrorCode.FILE_ERROR, cause, f"It should read like {_EXAMPLE}") from None
    match document:
        case {"mcpServers": dict(entries)} | {"servers": dict(entries)}:
            definitions = (_define(name, entry) for name, entry in entries.items())
            return {each.name: each for each in definitions if each}
    cause = f'{path} has no "mcpServers" object.'
    raise RecoilError(ErrorCode.FILE_ERROR, cause, f"It should read like {_EXAMPLE}")


def _define(name: str, entry: object) -> ServerDefinition | None:
    if not isinstance(entry, dict):
        return ServerDefinition(name, problem="It is not a JSON object.")
    if entry.get("disabled") is True or entry.get("enabled") is False or _is_recoil(entry):
        return None
    try:
        return _Entry(entry).definition(name)
    except RecoilError as error:
        return ServerDefinition(name, problem=error.cause)
    except ValueError as error:
        return ServerDefinition(name, problem=f"{error}.")


def _is_recoil(entry: dict[str, Any]) -> bool:
    args = entry.get("args")
    written = [entry.get("command"), *(args if isinstance(args, list) else ())]
    words = " ".join(word for word in written if isinstance(word, str)).split()
    return any(_REPLACED.fullmatch(word) for word in words) or any(
        _RECOIL.fullmatch(os.path.basename(word)) and following == "serve"
        for word, following in pairwise(words)
    )


class _Entry:
    """Parses and validates one entry of an `mcpServers` file."""

    def __init__(self, entry: dict[str, Any]) -> None:
        self._entry = {key: value for key, value in entry.items() if value is not None}
        self._referenced: dict[str, str] = {}

    def definition(self, name: str) -> ServerDefinition:
        entry = self._entry
        if str(entry.get("type", "stdio")).lower() not in _TRANSPORTS:
            raise ValueError(f'Its "type" is {entry["type"]!r}, but only "stdio" and "http" work')
        timeout = entry.get("timeoutSeconds")
        if timeout is not None and not (type(timeout) in (int, float) and 0 < timeout < 1e6):
            raise ValueError('Its "timeoutSeconds" is not a number of seconds above 0')
        how = self._program() if entry.get("command") else self._address()
        return ServerDefinition(name, timeout=timeout, referenced=self._referenced, **how)

    def _program(self) -> dict[str, Any]:
        args = self._entry.get("args", [])
        if not isinstance(args, list):
            raise ValueError('Its "args" is not a list')
        command = os.path.expanduser(self._text("command", self._entry["command"]))
        return {
            "argv": (command, *(self._text("args", each) for each in args)),
            "env": self._table("env"),
            "cwd": os.path.expanduser(self._text("cwd", self._entry.get("cwd", ""))) or None,
        }

    def _address(self) -> dict[str, Any]:
        written = [
            self._entry[key] for key in ("url", "httpUrl", "serverUrl") if key in self._entry
        ]
        if not written:
            raise ValueError('It has neither a "command" nor a "url"')
        url = self._text("url", written[0]).strip()
        if not url.lower().startswith(("http://", "https://")) or not urlsplit(url).hostname:
            raise ValueError('Its "url" is not an http:// or https:// address')
        headers = {name: value.strip() for name, value in self._table("headers").items()}
        for name, value in headers.items():
            if not (name + value).isascii() or not (name + value).isprintable():
                raise ValueError(f"Its header {name!r} holds a character that no header can")
        return {"url": url, "headers": headers}

    def _table(self, key: str) -> dict[str, str]:
        table = self._entry.get(key, {})
        if not isinstance(table, dict):
            raise ValueError(f'Its "{key}" is not an object')
        return {name: self._text(key, value) for name, value in table.items()}

    def _text(self, key: str, value: object) -> str:
        if isinstance(value, int | float):
            return json.dumps(value)
        if not isinstance(value, str) or "\0" in value:
            raise ValueError(f'Its "{key}" holds something other than text')
        if reference := _REFERENCE.fullmatch(value):
            return (reference[1] or "") + self._variable(key, reference[2])
        return _PLACEHOLDER.sub(lambda found: self._variable(key, found[1], found[2]), value)

    def _variable(self, key: str, name: str, default: str | None = None) -> str:
        if default is not None and not os.environ.get(name):
            return default
        self._referenced[name] = expand_references(f"env:{name}", f'Its "{key}"')
        return self._referenced[name]
