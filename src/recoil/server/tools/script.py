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
from recoil.sessions.jobs.scripts import Program


class ScriptArguments(Arguments):
    """The arguments of the `script` tool."""

    path: str | None = None
    module: str | None = Field(None, description="As python -m")
    code: str | None = None
    command: str | None = Field(None, description="A shell command")
    args: list[str] = Field(default_factory=list)
    stdin: str | None = None
    env: list[str] = Field(default_factory=list, description="KEY=value")
    environment: str | None = Field(None, description="Name or path; default: the project's")
    session: str | None = None
    wait: Seconds = DEFAULT_WAIT_SECONDS
    timeout: Seconds = DEFAULT_TIMEOUT_SECONDS


async def _handle(call: ToolContext, arguments: ScriptArguments) -> Result:
    has_other = arguments.path or arguments.module or arguments.command
    program = Program(
        arguments.path or None,
        arguments.module or None,
        arguments.code or (None if has_other else arguments.code),
        arguments.args,
        arguments.stdin,
        parse_variables(arguments.env),
        arguments.command or None,
    )
    return await call.runtime.run_script(
        program,
        arguments.environment or None,
        arguments.session or None,
        call.wait(arguments.wait),
        arguments.timeout,
        call.progress,
    )


TOOL = Tool(
    "script",
    "Run one of path, module or code in a fresh process, as `python FILE` would (PEP 723 "
    "dependencies are installed), or a shell command. Past `wait`, poll the session it names "
    "with `python`.",
    ScriptArguments,
    _handle,
)
