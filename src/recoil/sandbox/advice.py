"""Telling from a traceback whether the sandbox caused it, and what would allow it."""

import ast
import os
import re
import shutil
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from recoil.config.network import Host, parse_host
from recoil.sandbox.hosts import REFUSAL, HostList, is_local
from recoil.sandbox.layout import Level, level_of, nearest_entry
from recoil.sandbox.policy import GIT_CONTROLS
from recoil.sandbox.reach import Reach, nearest_existing

# The end of a traceback holds the error; its start holds the user's own line.
MAX_CHARS = 30_000
MAX_CANDIDATES = 20

_DENIED = re.compile(r"permission denied|read-only file system|operation not permitted", re.I)
_MISSING = re.compile(
    r"no such file|non-existent directory|not found|no files found|does not exist"
    r"|unable to open|cannot open|can't open",
    re.I,
)
_WRITING = re.compile(
    r"""["'][rb]?[wax+][bt+]{0,2}["']|O_(WRONLY|RDWR|CREAT)|Cannot save|Read-only file"""
    r"|\b(write_\w+|to_(csv|parquet|json|excel|pickle|feather)|save\w*|mkdir|makedirs|touch"
    r"|unlink|remove|rmtree|rmdir|rename|sqlite3\.connect)\("
)
_QUOTED = re.compile(r"""'(?:[^'\\\n]|\\.){1,1000}'|"(?:[^"\\\n]|\\.){1,1000}\"""")
_BARE_PATH = re.compile(r"(?<![\w/:.'\"])/[^\s:'\"]+")
_MISSING_VARIABLE = re.compile(r"^KeyError: '(\w+)'$", re.MULTILINE)

_NO_ROUTE = re.compile(
    r"network is unreachable|name resolution|name or service not known|nodename nor servname"
    r"|failed to resolve|could not (resolve|translate) host",
    re.I,
)
_REFUSED = re.compile(r"connection refused|connect call failed|connection attempts failed", re.I)
_CONNECTING = re.compile(r"socket|connect|urlopen", re.I)
_HOST = r"(?P<name>[\w.:-]{1,253})"
_ADDRESSES = [
    re.compile(pattern)
    for pattern in (
        rf"host='{_HOST}', port=(?P<port>\d+)",
        rf'server at "{_HOST}"(?: \([^)\n]*\))?, port (?P<port>\d+)',
        rf'host name "{_HOST}"(?P<port>)',
        rf"""\(["']{_HOST}["'], *(?P<port>\d+)""",
        r"\w://(?:[^\s/@]{1,200}@)?(?P<name>[\w.-]{1,253})(?::(?P<port>\d+))?",
    )
]


def advise(error_text: str, reach: Reach, cwd: Path) -> str | None:
    half = MAX_CHARS // 2
    text = error_text if len(error_text) <= MAX_CHARS else error_text[:half] + error_text[-half:]
    lines = text.splitlines()
    messages = "\n".join(line for line in lines if not line.startswith(" "))
    source = "\n".join(line for line in lines if line.startswith("    "))
    advice = (
        _about_proxy(messages, reach)
        or _about_files(messages, source, reach, cwd)
        or _about_network(messages, source, reach)
        or _about_variable(messages, text, reach)
    )
    # The user will paste this into a terminal.
    return advice if advice and advice.isprintable() else None


def _allow(blocked: str, reach: Reach, kind: str, value: object) -> str:
    command = reach.allow_command(kind, value)
    return f"The sandbox blocked {blocked}. To allow it, ask the user to run: {command}"


def _about_proxy(messages: str, reach: Reach) -> str | None:
    refusal = re.search(re.escape(REFUSAL) + r" ([\w.:\[\]-]*[\w\]])", messages)
    with suppress(ValueError):
        if refusal and not HostList.parse(reach.policy.network).allows(h := parse_host(refusal[1])):
            return _allow(f"the connection to {h}", reach, "net", h)
    return None


def _about_files(messages: str, source: str, reach: Reach, cwd: Path) -> str | None:
    failures = [
        line for line in messages.splitlines() if _DENIED.search(line) or _MISSING.search(line)
    ]
    if not failures:
        return None
    failure = failures[-1]
    names = [*_quoted(failure), *_BARE_PATH.findall(failure)]
    # Some errors name no path, and then the line of code may.
    names = names or [name for name in _quoted(source) if name.startswith(("/", "../"))]
    denied = bool(_DENIED.search(failure))
    writing = bool(_WRITING.search(source) or _WRITING.search(failure))
    for name in names[:MAX_CANDIDATES]:
        with suppress(OSError, ValueError):
            path = Path(os.path.realpath(cwd / name))
            if "subprocess" in source and (program := _blocked_program(name, reach)):
                return _allow(f"running {name}", reach, "read", program.parent)
            if advice := _about_path(path, reach, denied=denied, writing=writing):
                return advice
    return None


def _about_path(path: Path, reach: Reach, *, denied: bool, writing: bool) -> str | None:
    level = level_of(path, reach.for_code)
    if reach.is_recoils(path) and level != Level.WRITE:
        return None
    if path.is_socket():
        is_allowed = path in reach.policy.sockets
        return None if is_allowed else _allow(f"the socket {path}", reach, "socket", path)
    if level == Level.WRITE:
        return _about_allowed_path(path, reach, denied=denied)
    if path.parts[1:2] == ("proc",):
        return None
    if path.exists() and level == Level.HIDDEN and not writing:
        return _allow(f"reading {path}", reach, "read", path) if os.access(path, os.R_OK) else None
    place = nearest_existing(path)
    # Under bubblewrap a folder outside looks missing; one that really is missing is no matter.
    looks_missing = writing and level == Level.HIDDEN and place in (path, path.parent)
    if (denied or looks_missing) and os.access(place, os.W_OK):
        return _allow(f"writing to {path}", reach, "write", place)
    return None


def _about_allowed_path(path: Path, reach: Reach, *, denied: bool) -> str | None:
    allowed = nearest_entry(path, reach.for_code)
    if allowed and not allowed.exists():
        return f"{allowed} is allowed but does not exist. Ask the user to create it, then restart."
    if not denied:
        return None
    if any(f"/.git/{name}" in str(path) for name in GIT_CONTROLS):
        return "The sandbox keeps .git/hooks and .git/config read-only. Ask the user to edit them."
    if any(hidden.is_relative_to(path.parent) for hidden in reach.policy.hidden):
        return (
            f"Landlock allows no new files directly in {path.parent}, which holds Recoil's own"
            " files. Use a folder below it, or ask the user to set RECOIL_HOME elsewhere."
        )
    return None


def _blocked_program(name: str, reach: Reach) -> Path | None:
    found = None if os.sep in name else shutil.which(name)
    is_blocked = found and level_of(Path(found).resolve(), reach.for_code) == Level.HIDDEN
    return Path(found) if found and is_blocked else None


def _quoted(text: str) -> Iterator[str]:
    for match in _QUOTED.finditer(text):
        try:
            yield ast.literal_eval(match[0]) if "\\" in match[0] else match[0][1:-1]
        except (SyntaxError, ValueError):
            continue


def _about_network(messages: str, source: str, reach: Reach) -> str | None:
    if reach.policy.network == "on":
        return None
    denied = re.search(r"(Permission denied|not permitted)(?!: b?['\"])", messages)
    blocked = _NO_ROUTE.search(messages) or (denied and _CONNECTING.search(messages + source))
    if not blocked and not _REFUSED.search(messages):
        return None
    host = _host_in(messages) or _host_in(source)
    if host is None:
        is_local_work = re.search(r"AF_UNIX|\.bind\(|\.listen\(|multiprocessing", source)
        if not blocked or is_local_work:
            return None
        return _allow("the network", reach, "net", "HOST:PORT")
    if HostList.parse(reach.policy.network).allows(host):
        if not blocked or is_local(host.name):
            return None
        return _allow(f"a connection to {host} that did not use its proxy", reach, "net", "on")
    if not blocked and not (is_local(host.name) and _is_listening(host.port)):
        return None
    if is_local(host.name):
        host = Host("localhost", host.port)
    return _allow(f"the connection to {host}", reach, "net", host)


def _host_in(text: str) -> Host | None:
    for pattern in _ADDRESSES:
        for match in pattern.finditer(text):
            with suppress(ValueError):
                name = parse_host(match["name"]).name
                return parse_host(str(Host(name, int(match["port"]) if match["port"] else None)))
    return None


def _is_listening(port: int | None) -> bool:
    """Whether this machine has a server there, which a private loopback would have hidden."""
    import psutil

    with suppress(psutil.Error):
        servers = [c for c in psutil.net_connections("tcp") if c.status == psutil.CONN_LISTEN]
        return any(server.laddr and server.laddr.port == port for server in servers)
    return False


def _about_variable(messages: str, text: str, reach: Reach) -> str | None:
    missing = _MISSING_VARIABLE.search(messages)
    name = missing[1] if missing and re.search(r"environ|<frozen os>", text) else ""
    if name in os.environ and name not in {*reach.variables, "VIRTUAL_ENV", "PYTHONPATH"}:
        return _allow(f"the server's variable {name}", reach, "env", name)
    return None
