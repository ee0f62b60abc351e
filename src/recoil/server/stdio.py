"""Serving on stdin and stdout."""

import asyncio
import os
import stat
import sys
from collections.abc import AsyncIterator
from typing import Any

import anyio
from mcp.server import Server
from mcp.server.stdio import stdio_server

# Far above the limit on code, so that oversized code gets a tool error that says so.
MAX_REQUEST_BYTES = 128 << 20


async def serve_stdio(server: Server[Any]) -> None:
    """Until stdin closes."""
    streams: tuple[Any, ...] = await _pipes() if _on_pipes() else ()
    async with stdio_server(*streams) as (incoming, outgoing):
        await server.run(incoming, outgoing, server.create_initialization_options())


def _on_pipes() -> bool:
    modes = (os.fstat(fd).st_mode for fd in (0, 1))
    return sys.platform != "win32" and all(stat.S_ISFIFO(m) or stat.S_ISSOCK(m) for m in modes)


async def _pipes() -> tuple[AsyncIterator[str], "_Writer"]:
    """The SDK's own streams make three thread hops a call, which is most of a warm call's time."""
    loop = asyncio.get_running_loop()
    source, sink = open(os.dup(0), "rb", buffering=0), os.dup(1)  # noqa: SIM115
    # Nothing else in the process can then read a request, or write into a reply.
    with open(os.devnull, "rb") as nothing:
        os.dup2(nothing.fileno(), 0)
    os.dup2(2, 1)
    reader = asyncio.StreamReader(MAX_REQUEST_BYTES)
    await loop.connect_read_pipe(lambda: asyncio.StreamReaderProtocol(reader), source)
    return _lines(reader), _Writer(sink)


async def _lines(reader: asyncio.StreamReader) -> AsyncIterator[str]:
    while True:
        try:
            line = await reader.readline()
        except ValueError:  # Too long; the SDK answers what is not JSON with a parse error.
            line = b"?"
        except ConnectionError:
            return
        if not line:
            return
        if not line.isspace():
            yield line.decode(errors="replace")


class _Writer:
    """asyncio's pipe transport would take a request on a two-way socket for the end of it."""

    def __init__(self, fd: int) -> None:
        os.set_blocking(fd, False)
        self._fd = fd

    async def write(self, text: str) -> None:
        data = memoryview(text.encode())
        while data:
            try:
                data = data[os.write(self._fd, data) :]
            except BlockingIOError:
                await anyio.wait_writable(self._fd)
            except ConnectionError:  # The client has gone, and stdin is about to say so.
                return

    async def flush(self) -> None:
        pass
