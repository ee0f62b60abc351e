"""The `script` tool."""

from pydantic import Field

from recoil.model.commands import DEFAULT_TIMEOUT_SECONDS
from recoil.model.results import Result
from recoil.server.tool import (
    DEFAULT_WAIT_SECONDS,
    Arguments,
    Seconds,
    Tool,
    ToolContext,
    parse_variables,
)


class ScriptArguments(Arguments):
    path: str | None = None
    module: str | None = Field(None, description="As python -m")
    code: str | None = None
    args: list[str] = Field(default_factory=list)
    stdin: str | None = None
    env: list[str] = Field(default_factory=list, description="KEY=value")
    environment: str | None = Field(None, description="Name or path; default: the project's")
    wait: Seconds = DEFAULT_WAIT_SECONDS
    timeout: Seconds = DEFAULT_TIMEOUT_SECONDS


async def _handle(call: ToolContext, arguments: ScriptArguments) -> Result:
    return await call.runtime.run_script(
        arguments.path or None,
        module=arguments.module or None,
        code=arguments.code or (None if arguments.path or arguments.module else arguments.code),
        args=arguments.args,
        stdin=arguments.stdin,
        env=parse_variables(arguments.env),
        environment=arguments.environment or None,
        wait=arguments.wait,
        timeout=arguments.timeout,
        on_progress=call.progress,
    )


TOOL = Tool(
    "script",
    "Run one of path, module or code in a fresh process, as `python FILE` would; PEP 723 "
    "dependencies are installed. Past `wait`, poll the session it names with `python`.",
    ScriptArguments,
    _handle,
)
