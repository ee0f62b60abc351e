"""Starting an entry as its client would, and running a cell through it."""

import asyncio
import os
import re
import tempfile
from pathlib import Path
from typing import TextIO

import dotenv
import mcp
from mcp.client.stdio import stdio_client

from recoil.cli.setup.changes import masker_for
from recoil.cli.setup.entries import Entry, EntryLocation, variables_of, words_of
from recoil.errors import ErrorCode, RecoilError

# The first cell may have to create an environment, on a cold disk.
TIMEOUT_SECONDS = 120
CELL = "import sys; print(6 * 7, 'from Python %d.%d.%d' % sys.version_info[:3])"

_ANSWER = re.compile(r"42 from Python [\d.]+")
_NOTICE = re.compile(r"^\[recoil\] (.*)", re.MULTILINE)
_REFERENCE = re.compile(r"\$\{(?:env:)?(\w+)(?::-([^}]*))?\}|^\$(\w+)$")
_SHOWN_CHARS = 2000
# The tool that runs code in each toolset, with its other arguments.
_TOOLS: dict[str, dict[str, object]] = {
    "python": {"wait": TIMEOUT_SECONDS},
    "execute_code": {"filename": "recoil_setup"},
    "execute_python": {},
    "python_execute": {},
    "executePython": {},
}


def launch_of(slot: EntryLocation, entry: Entry, project: Path | None) -> mcp.StdioServerParameters:
    """The SDK adds HOME, PATH and a few more to the entry's variables, as the barest clients do."""
    opened = slot.place.project or project or Path.home()
    known = {**os.environ, "workspaceFolder": str(opened), "userHome": str(Path.home())}

    def value_of(reference: re.Match[str]) -> str:
        default = reference[0] if reference[2] is None else reference[2]
        return known.get(reference[1] or reference[3], default)

    def expanded(value: object) -> str:
        return _REFERENCE.sub(value_of, str(value)) if slot.client.expands_variables else str(value)

    variables = {name: os.environ.get(name) for name in map(str, entry.get("env_vars") or [])}
    if "envFile" in entry:
        variables |= dotenv.dotenv_values(opened / expanded(entry["envFile"]))
    variables |= {name: expanded(value) for name, value in variables_of(entry).items()}
    command, *arguments = map(expanded, words_of(entry))
    folder = opened / expanded(entry["cwd"]) if entry.get("cwd") else slot.client.starts_in
    return mcp.StdioServerParameters(
        command=command,
        args=arguments,
        env={name: value for name, value in variables.items() if value is not None},
        cwd=folder or opened,
    )


def run_cell(launch: mcp.StdioServerParameters) -> list[str]:
    """What the cell printed, then the server's notices. RecoilError if it did not run."""
    # The trial must neither take the user's kept sessions nor leave one.
    launch = launch.model_copy(update={"args": [*launch.args, "--keep-seconds", "0"]})
    with tempfile.TemporaryFile("w+", encoding="utf-8", errors="replace") as log:
        try:
            text = asyncio.run(_call(launch, log))
        except Exception as error:  # Whatever went wrong, the server's last words explain it best.
            log.seek(0)
            text = log.read().strip() or _reason(error)
    text = masker_for(launch.model_dump()).mask(text)
    if answer := _ANSWER.search(text):
        return [answer[0], *_NOTICE.findall(text)]
    raise RecoilError(
        ErrorCode.EXECUTION_ERROR,
        text[-_SHOWN_CHARS:].strip(),
        "Correct that and run recoil setup again, or undo it with recoil setup --remove.",
    )


async def _call(launch: mcp.StdioServerParameters, log: TextIO) -> str:
    async with asyncio.timeout(TIMEOUT_SECONDS), mcp.Client(stdio_client(launch, log)) as client:
        listed = {tool.name for tool in (await client.list_tools()).tools}
        tool = next((name for name in _TOOLS if name in listed), "python")
        result = await client.call_tool(tool, {"code": CELL, **_TOOLS[tool]})
    return "\n".join(block.text for block in result.content if block.type == "text")


def _reason(error: BaseException) -> str:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    if isinstance(error, TimeoutError):
        return f"The server gave no answer within {TIMEOUT_SECONDS} seconds."
    return f"The server did not start: {error}."
