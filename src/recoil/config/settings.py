"""Every setting, with its default and its range.

A field's description completes the sentence "Set it to ...", which is how errors end.
"""

import os
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    StringConstraints,
    ValidationInfo,
)

from recoil.config import network

_MOST_MEMORY_MB = 100_000_000
_YEAR_SECONDS = 365 * 24 * 3600


def machine_memory_mb() -> int:
    import psutil

    return psutil.virtual_memory().total // 2**20


def _anchored(value: object, info: ValidationInfo) -> Path:
    """Make a path absolute. A relative one starts at the folder in the validation context."""
    if not isinstance(value, str | os.PathLike) or not str(value).strip() or "\0" in str(value):
        raise ValueError("not a path")
    return Path(info.context or "", os.path.expanduser(value)).absolute()


def _interpreter(value: object, info: ValidationInfo) -> object:
    """Make an interpreter's path absolute. A bare name is left for the environments to look up."""
    if isinstance(value, str) and os.path.basename(value) == value and value[:1] not in ".~":
        return value
    # Never resolved: a venv's interpreter is a symlink, and is another one without it.
    return str(_anchored(value, info))


def _network(value: object) -> str:
    if isinstance(value, bool):
        return "on" if value else "off"
    items = _listed(value)
    if not isinstance(items, list | tuple) or not all(isinstance(item, str) for item in items):
        raise ValueError("not text")
    return network.normalise(",".join(items))


def _listen_address(value: str) -> str:
    host = network.parse_host(value, lowest_port=0)
    if host.port is None:
        raise ValueError("no port")
    return str(host)


def _listed(value: object) -> object:
    return [value] if isinstance(value, str | os.PathLike) else value


def _not_boolean(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError("not a number")
    return value


def _whole(default: int | None, lowest: int, highest: int) -> Any:
    description = f"a whole number from {lowest} to {highest}"
    return Field(default, ge=lowest, le=highest, description=description)


def _seconds(default: float | None, highest: int) -> Any:
    description = f"a number of seconds above 0 and at most {highest}"
    return Field(default, gt=0, le=highest, description=description)


_LIST = BeforeValidator(_listed)
_DISTINCT = AfterValidator(lambda items: tuple(dict.fromkeys(items)))
_Whole = Annotated[int, BeforeValidator(_not_boolean)]
_Number = Annotated[float, BeforeValidator(_not_boolean)]
_Path = Annotated[Path, BeforeValidator(_anchored)]
_Paths = Annotated[tuple[_Path, ...], _LIST, _DISTINCT]
_Word = Annotated[str, StringConstraints(min_length=1, pattern=r"^[^\x00]*$")]
_VariableName = Annotated[str, StringConstraints(pattern=r"^[^=,\s\x00]+$")]
_VariableValue = Annotated[str, Field(coerce_numbers_to_str=True, pattern=r"^[^\x00]*$")]
_Host = Annotated[str, AfterValidator(lambda text: str(network.parse_host(text)))]
_Origin = Annotated[str, AfterValidator(lambda text: str(network.parse_origin(text)))]
_Toolset = Literal["recoil", "mcp-code-executor", "python-executor", "py3repl", "code-executor-mcp"]


class Settings(BaseModel):
    """The validated value of every setting."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    project: _Path = Field(description="the path of a folder")
    python: Annotated[_Word, BeforeValidator(_interpreter)] | None = Field(
        None, description="an interpreter, an environment's folder, or an environment's name"
    )
    toolset: Annotated[tuple[_Toolset, ...], _LIST, _DISTINCT] = Field(
        ("recoil",),
        min_length=1,
        description="one or more of recoil, mcp-code-executor, python-executor, py3repl and "
        "code-executor-mcp",
    )
    sandbox: Literal["auto", "bwrap", "landlock", "seatbelt", "off"] = Field(
        "auto", description="auto, bwrap, landlock, seatbelt or off"
    )
    network: Annotated[str, BeforeValidator(_network)] = Field(
        "off", description="off, on, or hosts with no scheme, such as example.com,localhost:5432"
    )
    allow_read: _Paths = Field((), description="a list of paths")
    allow_write: _Paths = Field((), description="a list of paths")
    allow_socket: _Paths = Field((), description="a list of paths")
    pass_env: Annotated[tuple[_VariableName, ...], _LIST, _DISTINCT] = Field(
        (), description="a list of variable names, without values"
    )
    env: dict[_VariableName, _VariableValue] = Field(
        {}, repr=False, description='a table of NAME = "text"'
    )
    gpu: bool = Field(False, description="true or false")
    # None keeps many, within a budget of memory.
    checkpoints: _Whole | None = _whole(None, 0, 200)
    memory_mb: _Whole | None = _whole(None, 32, _MOST_MEMORY_MB)
    total_memory_mb: _Whole | None = _whole(None, 32, _MOST_MEMORY_MB)
    max_processes: _Whole = _whole(256, 1, 100_000)
    max_sessions: _Whole = _whole(256, 1, 100_000)
    idle_seconds: _Number | None = _seconds(None, _YEAR_SECONDS)
    max_concurrent_cells: _Whole = _whole(100, 1, 100_000)
    max_queued_cells: _Whole = _whole(200, 0, 100_000)
    queue_timeout_seconds: _Number = _seconds(30, 3600)
    max_wait_seconds: _Number = _seconds(50, _YEAR_SECONDS)
    max_output_chars: _Whole = _whole(10_000, 1_000, 500_000)
    audit_retention_days: _Whole = _whole(30, 1, 365)
    keep_seconds: _Number = Field(
        0, ge=0, le=_YEAR_SECONDS, description=f"a number of seconds from 0 to {_YEAR_SECONDS}"
    )
    history_days: _Whole = _whole(14, 0, 3650)
    file_history_mb: _Whole = _whole(2048, 0, _MOST_MEMORY_MB)
    test_command: _Word | None = Field(None, description="a command, such as 'python -m pytest'")
    dotenv: Literal["auto", "on", "no-tests", "off"] = Field(
        "auto", description="auto, on, no-tests or off"
    )
    ask: bool = Field(True, description="true or false")
    mcp_config: _Path | None = Field(None, description="the path of an mcpServers file")
    allow_tool: Annotated[tuple[_Word, ...], _LIST, _DISTINCT] = Field(
        (), description="a list of patterns, such as git.*"
    )
    max_concurrent_tool_calls: _Whole = _whole(100, 1, 1000)
    max_queued_tool_calls: _Whole = _whole(1000, 0, 10_000)
    tool_queue_timeout_seconds: _Number = _seconds(30, 3600)
    tool_timeout_seconds: _Number = _seconds(60, 24 * 3600)
    http: Annotated[str, AfterValidator(_listen_address)] | None = Field(
        None, description="HOST:PORT, such as 127.0.0.1:8000"
    )
    allow_host: Annotated[tuple[_Host, ...], _LIST] = Field(
        (), description="a list of hosts with no scheme, such as recoil.example.com"
    )
    allow_origin: Annotated[tuple[_Origin, ...], _LIST] = Field(
        (), description="a list of origins with no path, such as https://app.example.com"
    )
    max_request_bytes: _Whole = _whole(4 << 20, 1024, 1 << 30)
    max_requests_per_second: _Whole = _whole(200, 1, 1_000_000)
    ray: _Word | None = Field(None, description="a Ray address, or local")
    session_cpus: _Number = Field(0.1, ge=0.001, le=1024, description="a number from 0.001 to 1024")
    session_gpus: _Number | None = Field(None, ge=0, le=64, description="a number from 0 to 64")
