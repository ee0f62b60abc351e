"""Serving one client on a pair of descriptors, a JSON message to a line."""

import asyncio
import os
import re
import stat
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress

from recoil.base.lines import KEPT_END_BYTES, LineSplitter
from recoil.processes.readiness import Stop, when_readable, when_writable
from recoil.server import protocol
from recoil.server.connection import Connection
from recoil.server.dispatch import Dispatcher
from recoil.server.protocol import Message, ProtocolError

# Far above the limit on code, so that oversized code gets a tool error that says so.
MAX_REQUEST_BYTES = 128 << 20
_TOO_LONG = f"The request is larger than {MAX_REQUEST_BYTES:,} bytes. Nothing ran. Send less."
_READ_BYTES = 32 << 10
_LAST_REPLY_SECONDS = 1
# Clients write a request's id ahead of its params, or last.
_ID = rb'"id"\s*:\s*(-?\d{1,30}|"[\w .:-]{0,200}")\s*'
_ID_AT_AN_END = re.compile(rb"^\s*\{[^{]*?%b,|,\s*%b\}\s*$" % (_ID, _ID))


def take_standard_streams() -> tuple[int, int]:
    """Move stdin and stdout to private descriptors, and return those.

    Nothing else in the process can then read a request or write into a reply.
    """
    source, sink = os.dup(0), os.dup(1)
    with open(os.devnull, "rb") as nothing:
        os.dup2(nothing.fileno(), 0)
    os.dup2(2, 1)
    return source, sink


class StdioClient:
    """Serves the client that writes to the descriptor `source` and reads from `sink`.

    `begun` has the `state` and the `unread` input of the conversation that the front began.
    """

    def __init__(self, dispatcher: Dispatcher, source: int, sink: int, begun: Message) -> None:
        self.ended: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._writer = _Writer(sink)
        self._connection = Connection(dispatcher, begun.get("state"))
        self._splitter = LineSplitter(MAX_REQUEST_BYTES)
        if unread := begun.get("unread"):
            self._feed(unread.encode("latin-1"))
        self._stop_reading = _read(source, self._feed)

    async def close(self, *, keep_cells: bool = False) -> None:
        """Cancel the open calls. The descriptors are the caller's to close."""
        self._stop_reading()
        self._connection.close(keep_cells=keep_cells)
        await self._writer.close()

    def _feed(self, data: bytes) -> None:
        for line, is_too_long in self._splitter.feed(data or b"\n"):
            try:
                if is_too_long:
                    raise ProtocolError(protocol.INVALID_REQUEST, _TOO_LONG)
                if line and not line.isspace():
                    self._connection.receive(protocol.decode(line), self._writer.send)
            except ProtocolError as error:
                self._writer.send(error.reply(_guess_id(line)))
        if not data:
            self._stop_reading()
            self.ended.set_result(None)


def _guess_id(line: bytearray) -> object:
    """Find the id of an unparsable request. A client ignores an error that lacks its id."""
    found = _ID_AT_AN_END.search(line[:KEPT_END_BYTES] + line[KEPT_END_BYTES:][-KEPT_END_BYTES:])
    if found is None:
        return None
    text = (found[1] or found[2]).decode()
    return text[1:-1] if text.startswith('"') else int(text)


def _read(fd: int, feed: Callable[[bytes], None]) -> Stop:
    """Call `feed` with each chunk that arrives on `fd`, and with empty bytes at end of file."""

    def read() -> bytes:
        try:
            return os.read(fd, _READ_BYTES)
        except BlockingIOError:
            raise
        except OSError:
            return b""

    def read_once() -> None:
        with suppress(BlockingIOError):
            feed(read())

    def read_all(loop: asyncio.AbstractEventLoop) -> None:
        with suppress(RuntimeError):  # The loop has closed.
            while data := read():
                loop.call_soon_threadsafe(feed, data)
            loop.call_soon_threadsafe(feed, b"")

    if _is_pipe(fd) or (sys.platform != "win32" and os.isatty(fd)):
        return when_readable(fd, read_once)
    threading.Thread(target=read_all, args=[asyncio.get_running_loop()], daemon=True).start()
    return lambda: None


def _is_pipe(fd: int) -> bool:
    """Whether the event loop can wait on `fd`. It cannot on a file, or on Windows' pipes."""
    mode = os.fstat(fd).st_mode
    return sys.platform != "win32" and (stat.S_ISFIFO(mode) or stat.S_ISSOCK(mode))


class _Writer:
    """Writes messages to a descriptor, and buffers what a full pipe does not take yet."""

    def __init__(self, fd: int) -> None:
        if _is_pipe(fd):
            os.set_blocking(fd, False)
        self._fd = fd
        self._unsent = bytearray()
        self._stop: Stop | None = None
        self._is_closed = False

    def send(self, message: Message) -> None:
        if not self._is_closed:
            self._unsent += protocol.encode(message) + b"\n"
            self._write_some()

    async def close(self) -> None:
        self._is_closed = True
        deadline = time.monotonic() + _LAST_REPLY_SECONDS
        while self._unsent and time.monotonic() < deadline:
            await asyncio.sleep(0.01)
        self._unsent.clear()
        self._write_some()

    def _write_some(self) -> None:
        try:
            while self._unsent:
                del self._unsent[: os.write(self._fd, self._unsent)]
        except BlockingIOError:
            self._stop = self._stop or when_writable(self._fd, self._write_some)
            return
        except OSError:  # The client has gone, and stdin is about to say so.
            self._unsent.clear()
        if self._stop:
            self._stop()
            self._stop = None
