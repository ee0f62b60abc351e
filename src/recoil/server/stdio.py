"""Serving on stdin and stdout."""

import asyncio
import os
import stat
import sys
import time
from collections.abc import AsyncIterator
from typing import Any, Self

from mcp.server import Server
from mcp.server.stdio import stdio_server
from mcp.shared.message import SessionMessage

from recoil.processes.readiness import Stop, when_readable, when_writable

# Far above the limit on code, so that oversized code gets a tool error that says so.
MAX_REQUEST_BYTES = 128 << 20
_READ_BYTES = 32 << 10
_LAST_REPLY_SECONDS = 1


async def serve_stdio(server: Server[Any]) -> None:
    """Until stdin closes."""
    pipes: tuple[Any, ...] = _pipes() if _on_pipes() else ()
    async with stdio_server(*pipes) as (incoming, outgoing), outgoing:
        # Replies skip the SDK's writer task, which then only refuses malformed requests.
        replies = pipes[1] if pipes else outgoing
        await server.run(incoming, replies, server.create_initialization_options())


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
    """Both a file for the SDK's writer task, and a stream of messages for its server."""

    def __init__(self, fd: int) -> None:
        os.set_blocking(fd, False)
        self._fd = fd
        self._unsent = bytearray()
        self._stop: Stop | None = None

    async def send(self, item: SessionMessage) -> None:
        await self.write(item.message.model_dump_json(by_alias=True, exclude_unset=True) + "\n")

    async def write(self, text: str) -> None:
        """What the pipe has no room for goes out as it drains, so a reply is never cut short."""
        self._unsent += text.encode()
        self._write_some()

    def _write_some(self) -> None:
        try:
            del self._unsent[: os.write(self._fd, self._unsent)]
        except BlockingIOError:
            pass
        except ConnectionError:  # The client has gone, and stdin is about to say so.
            self._unsent.clear()
        if self._unsent:
            self._stop = self._stop or when_writable(self._fd, self._write_some)
        elif self._stop:
            self._stop()
            self._stop = None

    async def flush(self) -> None:
        pass

    async def aclose(self) -> None:
        pass

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        deadline = time.monotonic() + _LAST_REPLY_SECONDS
        while self._unsent and time.monotonic() < deadline:
            await asyncio.sleep(0.01)
