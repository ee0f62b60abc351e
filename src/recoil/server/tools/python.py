"""The `python` tool."""

from pydantic import ConfigDict, Field

from recoil.model.commands import DEFAULT_SESSION, DEFAULT_TIMEOUT_SECONDS, Replace, Run
from recoil.model.results import Result
from recoil.server.tool import DEFAULT_WAIT_SECONDS, Arguments, Seconds, Tool, ToolContext


class PythonArguments(Arguments):
    """The arguments of the `python` tool."""

    model_config = ConfigDict(defer_build=False)  # Built at import, not in the first cell.

    code: str | None = Field(None, description="Omit to wait again for a running cell")
    session: str = Field(DEFAULT_SESSION, description="Default: 'default'")
    wait: Seconds = Field(
        DEFAULT_WAIT_SECONDS, description="Seconds (30) until the reply 'running'; the cell goes on"
    )
    timeout: Seconds | None = Field(
        None, description="Seconds (600) until the cell is interrupted; 0: never"
    )
    stdin: str | None = Field(None, description="Answers input() or a pdb prompt")
    cell: int | None = Field(None, description="The cell to wait for")
    replace: int | None = Field(
        None, description="Fix this earlier cell: run code in its place, then the later cells again"
    )


async def _handle(call: ToolContext, arguments: PythonArguments) -> Result:
    code, stdin, timeout = arguments.code, arguments.stdin, arguments.timeout
    if not (code or arguments.replace):  # Some clients fill in every argument, with "" for none.
        return await call.runtime.pollable(arguments.session).poll(
            arguments.cell or None,
            wait=call.wait(arguments.wait),
            timeout=timeout,
            stdin=stdin,
            on_progress=call.progress,
        )
    timeout = DEFAULT_TIMEOUT_SECONDS if timeout is None else timeout
    fields = code or "", call.wait(arguments.wait), timeout, stdin
    command = Replace(*fields, cell=arguments.replace) if arguments.replace else Run(*fields)
    return await call.runtime.session(arguments.session).request(command, call.progress)


TOOL = Tool(
    "python",
    "Run Python in a persistent, sandboxed session in the project's environment. Variables, "
    "imports and functions last between calls. Returns the output, the last expression's value or "
    "the traceback, and plots as images. Top-level await, %magics and !shell work. A crash "
    "costs only its own cell, and `session` can undo a cell. Parallel agents: create a session "
    "each.",
    PythonArguments,
    _handle,
)
