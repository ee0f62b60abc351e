"""The flags that stand for settings, shared by every command that takes them.

Ranges and choices are checked by `recoil.config`, so that a flag, a variable and a key in a file
fail with the same words. This module does not import it: `serve` starts faster that way.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import partial, wraps
from typing import Any, NamedTuple

import click

from recoil.errors import ErrorCode, RecoilError


class _Flag(NamedTuple):
    """How one setting appears on the command line."""

    metavar: str | None
    help: str
    repeatable: bool = False
    type: type = str


_switch = partial(_Flag, None, type=bool)
_whole = partial(_Flag, "N", type=int)
_seconds = partial(_Flag, "SECONDS", type=float)
_list = partial(_Flag, repeatable=True)

_FLAGS = {
    "project": _Flag("DIR", "Where code runs and may write. [default: the current folder]"),
    "python": _Flag(
        "PATH_OR_NAME",
        "Interpreter, environment folder, managed name or conda name. [default: the project's own]",
    ),
    "toolset": _list(
        "NAME",
        "recoil, mcp-code-executor, python-executor, py3repl or code-executor-mcp. "
        "[default: recoil]",
    ),
    "sandbox": _Flag("MODE", "auto, bwrap, landlock, seatbelt or off. [default: auto]"),
    "network": _Flag("off|on|HOST[:PORT],...", "Network for the code. [default: off]"),
    "allow_read": _list("PATH", "Let code read this too."),
    "allow_write": _list("PATH", "Let code read and write this too."),
    "allow_socket": _list("PATH", "Let code connect to this Unix socket."),
    "pass_env": _list("NAME", "Give code this variable of the server."),
    "gpu": _switch("Let code use the machine's GPUs."),
    "checkpoints": _whole(
        "Checkpoints kept per session; 0 for none. [default: up to 200, within a memory budget]"
    ),
    "memory_mb": _whole("Memory per session. [default: half the machine]"),
    "total_memory_mb": _whole("Memory of all sessions. [default: three quarters of the machine]"),
    "max_processes": _whole("Processes per session. [default: 256]"),
    "max_sessions": _whole("Open sessions. [default: 256]"),
    "idle_seconds": _seconds("Close a session that is idle this long. [default: 3600 over HTTP]"),
    "max_concurrent_cells": _whole("Cells running at once. [default: 100]"),
    "max_queued_cells": _whole("Cells waiting for a place. [default: 200]"),
    "queue_timeout_seconds": _seconds("Longest such wait. [default: 30]"),
    "max_wait_seconds": _seconds("Longest time until a call answers `running`. [default: 50]"),
    "max_output_chars": _whole("Text in one reply. [default: 10000]"),
    "audit_retention_days": _whole("Days of audit log kept. [default: 30]"),
    "keep_seconds": _seconds("How long sessions live on after their client has gone. [default: 0]"),
    "history_days": _whole("Days of cells and old file contents kept. [default: 14]"),
    "file_history_mb": _whole("Room for old file contents; 0 turns file undo off. [default: 2048]"),
    "test_command": _Flag("ARGS", "What `project test` runs. [default: found from the project]"),
    "dotenv": _Flag("auto|on|no-tests|off", "Where the project's .env applies. [default: auto]"),
    "ask": _switch("Ask the user, through the client, about what is blocked."),
    "mcp_config": _Flag("FILE", "An mcpServers file: the servers that code may call."),
    "allow_tool": _list("PATTERN", "Tools of those servers, such as 'git.*'."),
    "max_concurrent_tool_calls": _whole("Calls to each at once. [default: 100]"),
    "max_queued_tool_calls": _whole("Calls waiting for each. [default: 1000]"),
    "tool_queue_timeout_seconds": _seconds("Longest such wait. [default: 30]"),
    "tool_timeout_seconds": _seconds("Longest tool call. [default: 60]"),
    "http": _Flag("HOST:PORT", "Serve Streamable HTTP at /mcp instead of stdio."),
    "allow_host": _list("HOST[:PORT]", "A name that clients reach this server by."),
    "allow_origin": _list("ORIGIN", "A web page that may call this server."),
    "max_request_bytes": _whole("Body of one HTTP request. [default: 4194304]"),
    "max_requests_per_second": _whole("HTTP requests per token. [default: 200]"),
    "ray": _Flag("ADDRESS|local", "Place sessions on a Ray cluster."),
    "session_cpus": _Flag("N", "CPUs that Ray reserves per session. [default: 0.1]", type=float),
    "session_gpus": _Flag("N", "GPUs likewise. [default: 1 with --gpu, else 0]", type=float),
}


project_option = click.option(
    "--project", metavar="DIR", help="The project. [default: the current folder]"
)


def settings_options(command: Callable[..., Any]) -> Callable[..., Any]:
    """Add the flags to `command`, which receives those that were used as the dict `given`."""

    @wraps(command)
    def with_given(*args: Any, **values: Any) -> Any:
        return command(*args, **_gathered(values))

    for key, flag in reversed(_FLAGS.items()):
        _option(key, flag)(with_given)
    return with_given


def parse(command: click.Command, arguments: Sequence[str]) -> dict[str, Any]:
    """What `command`, which has `settings_options`, would be called with."""
    try:
        return _gathered(command.make_context(None, list(arguments), help_option_names=[]).params)
    except click.ClickException as error:
        cause = error.format_message()
        raise RecoilError(ErrorCode.INVALID_ARGUMENT, cause, "See --help.") from None


def as_arguments(given: Mapping[str, object]) -> list[str]:
    """The command line that yields `given`."""
    arguments = []
    for key, value in given.items():
        if isinstance(value, bool):
            arguments.append(_spelling(key if value else f"no_{key}"))
        else:
            for item in value if isinstance(value, list | tuple) else [value]:
                arguments += [_spelling(key), str(item)]
    return arguments


def _gathered(values: dict[str, Any]) -> dict[str, Any]:
    flags = {key: values.pop(key) for key in _FLAGS}
    return values | {"given": {k: value for k, value in flags.items() if value not in (None, ())}}


def _option(key: str, flag: _Flag) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    if flag.type is bool:
        both = f"{_spelling(key)}/{_spelling(f'no_{key}')}"
        return click.option(both, default=None, help=flag.help)
    return click.option(
        _spelling(key),
        metavar=flag.metavar,
        type=flag.type,
        multiple=flag.repeatable,
        help=f"{flag.help} Repeatable." if flag.repeatable else flag.help,
    )


def _spelling(key: str) -> str:
    return "--" + key.replace("_", "-")
