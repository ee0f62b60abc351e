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

from recoil.processes.readiness import when_readable

# Far above the limit on code, so that oversized code gets a tool error that says so.
MAX_REQUEST_BYTES = 128 << 20
_READ_BYTES = 32 << 10


async def serve_stdio(server: Server[Any]) -> None:
    """Until stdin closes."""
    streams: tuple[Any, ...] = _pipes() if _on_pipes() else ()
    async with stdio_server(*streams) as (incoming, outgoing):
        await server.run(incoming, outgoing, server.create_initialization_options())


def _on_pipes() -> bool:
    modes = (os.fstat(fd).st_mode for fd in (0, 1))
    return sys.platform != "win32" and all(stat.S_ISFIFO(m) or stat.S_ISSOCK(m) for m in modes)


def _pipes() -> tuple["_Reader", "_Writer"]:
    """The SDK's own streams make three thread hops a call, which is most of a warm call's time."""
    source, sink = os.dup(0), os.dup(1)
    # Nothing else in the process can then read a request, or write into a reply.
    with open(os.devnull, "rb") as nothing:
        os.dup2(nothing.fileno(), 0)
    os.dup2(2, 1)
    return _Reader(source), _Writer(sink)


class _Reader:
    """The lines of a pipe, read on the event loop."""

    def __init__(self, fd: int) -> None:
        os.set_blocking(fd, False)
        self._fd = fd
        self._partial = bytearray()
        # An empty line marks the end.
        self._lines: asyncio.Queue[str] = asyncio.Queue()
        self._stop = when_readable(fd, self._read)

    async def __aiter__(self) -> AsyncIterator[str]:
        while line := await self._lines.get():
            yield line

    def _read(self) -> None:
        try:
            data = os.read(self._fd, _READ_BYTES)
        except BlockingIOError:
            return
        except ConnectionError:
            data = b""
        *ends, rest = (data or b"\n").split(b"\n")
        for end in ends:
            line, self._partial = self._partial + end, bytearray()
            if len(line) > MAX_REQUEST_BYTES:  # The SDK answers this with a parse error.
                self._lines.put_nowait("?")
            elif line and not line.isspace():
                self._lines.put_nowait(line.decode(errors="replace"))
        if len(self._partial) <= MAX_REQUEST_BYTES:
            self._partial += rest
        if not data:
            self._stop()
            self._lines.put_nowait("")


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
