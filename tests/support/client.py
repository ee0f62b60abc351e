"""A real server behind the SDK's own client."""

import asyncio
import os
import sys
import time
from contextlib import asynccontextmanager
from dataclasses import dataclass

import mcp

SERVE = [sys.executable, "-m", "recoil", "serve"]
# What a server needs of the machine: certificates and indexes for installs, and BLAS settings.
PASSED_PREFIXES = ("RECOIL_", "SSL_CERT_", "UV_", "PIP_", "OPENBLAS_", "RAY_", "CONDA_", "MAMBA_")


@dataclass
class Reply:
    text: str
    meta: dict
    images: list
    raw: mcp.types.CallToolResult

    def __getattr__(self, key):
        """`status`, `session`, `cell` and `code`."""
        return self.meta.get(key)


class Client:
    def __init__(self, sdk):
        self.sdk = sdk

    async def call(self, tool, progress=None, **arguments):
        result = await self.sdk.call_tool(tool, arguments, progress_callback=progress)
        text = "\n".join(block.text for block in result.content if block.type == "text")
        images = [block for block in result.content if block.type == "image"]
        return Reply(text, (result.meta or {}).get("recoil", {}), images, result)

    async def python(self, code=None, **arguments):
        return await self.call("python", code=code, **arguments)

    async def session(self, action, **arguments):
        return await self.call("session", action=action, **arguments)

    async def ok(self, code, **arguments):
        """The text of a cell that must succeed."""
        reply = await self.python(code, **{"wait": 150, **arguments})
        assert reply.status == "ok", reply.text
        return reply.text

    async def do(self, action, **arguments):
        """The text of a session action that must succeed."""
        reply = await self.session(action, **arguments)
        assert reply.status == "ok", reply.text
        return reply.text


def server_variables(extra=None):
    names = ("PATH", "HOME", "LANG", "TMPDIR", "CURL_CA_BUNDLE", "REQUESTS_CA_BUNDLE")
    kept = {k: v for k, v in os.environ.items() if k in names or k.startswith(PASSED_PREFIXES)}
    # These clients have no timeout, and a loaded machine can be slow.
    return {"RECOIL_MAX_WAIT_SECONDS": "600", **kept, **(extra or {})}


def serve_command(project, *flags, python=sys.executable):
    """With `python=None` the server finds the interpreter itself."""
    chosen = [] if python is None else ["--python", str(python)]
    return [*SERVE, "--project", str(project), *chosen, *map(str, flags)]


@asynccontextmanager
async def open_client(project, *flags, python=sys.executable, env=None, mode="auto"):
    command, *args = serve_command(project, *flags, python=python)
    parameters = mcp.StdioServerParameters(command=command, args=args, env=server_variables(env))
    async with mcp.Client(parameters, mode=mode) as sdk:
        yield Client(sdk)


async def until(condition, seconds=30):
    """Wait for something that has no event, such as a file appearing or a process ending."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "it never happened"
        await asyncio.sleep(0.02)
    return value
