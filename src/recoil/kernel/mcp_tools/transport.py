"""Requests to the server, each on a socket of its own.

So threads, tasks and forks share no reader, and giving up on a request is closing its socket.
"""

from __future__ import annotations

import _json
import _socket
import os
import select
import sys
from typing import Any

from ..protocol.server_connection import to_server
from ..protocol.wire import HEADER_BYTES, MAX_FRAME_BYTES, Frames, Message, Wire
from ..system import LINUX
from .results import parse

_READ_BYTES = 64 << 10
_json_c: Any = _json


class ToolError(Exception):
    """A call failed or was refused.

    `reason` is "tool" if the tool itself reported the error; `result` then holds all it returned.
    The others are "forbidden", "unknown", "arguments", "busy", "unavailable" and "timeout".
    """

    __module__ = "mcp_tools"

    def __init__(self, message: str, reason: str = "tool", result: Message | None = None) -> None:
        super().__init__(message)
        self.reason = reason
        self.result = result


def ask(request: Message) -> Any:
    exchange = _Exchange(request)
    try:
        while event := exchange.advance():
            poll = select.poll()
            poll.register(exchange.fd, event)
            poll.poll()
        return exchange.answer()
    finally:
        exchange.close()


async def ask_async(request: Message) -> Any:
    loop = _running_loop()
    exchange = _Exchange(request)
    try:
        while event := exchange.advance():
            await _until_ready(loop, exchange.fd, reading=event == select.POLLIN)
        return exchange.answer()
    finally:
        exchange.close()


def _running_loop() -> Any:
    # It is loaded if a loop is running, and an import costs the kernel more than a whole call.
    return sys.modules["asyncio.events"].get_running_loop()


async def _until_ready(loop: Any, fd: int, *, reading: bool) -> None:
    ready = loop.create_future()
    watch = loop.add_reader if reading else loop.add_writer
    watch(fd, lambda: ready.done() or ready.set_result(None))
    try:
        await ready
    finally:
        (loop.remove_reader if reading else loop.remove_writer)(fd)


class _Exchange:
    """One request and its reply. Never waits for the server: the caller does."""

    def __init__(self, request: Message) -> None:
        self._unsent = memoryview(_encode(request))
        self._frames = Frames()
        self._pid = os.getpid()
        if to_server.tool_call_socket is None:
            raise ToolError(
                "Tools cannot be called on a system without fork. Run Recoil under WSL 2 or Linux.",
                "unavailable",
            )
        try:
            self._open(to_server.tool_call_socket)
        except OSError as error:
            raise ToolError(
                f"Cannot reach Recoil from this process: {error.strerror}. Nothing was sent. "
                "Make fewer calls at once, or restart the session.",
                "unavailable",
            ) from None

    def _open(self, tool_call_socket: Wire) -> None:
        self._socket, self._far = _socket.socketpair()
        self.fd = self._socket.fileno()
        try:
            self._socket.setblocking(False)
            self._write()  # First, so that the server finds the request as soon as the socket.
            _hand_over(self._far.fileno(), tool_call_socket)
        except BaseException:
            self.close()
            raise
        if LINUX:  # macOS destroys a socket that is open nowhere while it is in transit.
            self._far.close()

    def advance(self) -> int:
        """Send or receive what is ready. Returns the poll event to wait for, or 0 at the end."""
        try:
            self._write()
            if self._unsent:
                return select.POLLOUT
        except OSError:  # The server may have answered without reading it all.
            self._unsent = memoryview(b"")
        try:
            while not self._frames.complete and (data := self._socket.recv(_READ_BYTES)):
                self._frames.received += data
        except BlockingIOError:
            return select.POLLIN
        except OSError:
            pass
        return 0

    def answer(self) -> Any:
        if not self._frames.complete:
            raise ToolError(
                "The connection to Recoil ended before the answer came. A call may have run: "
                "check before you repeat it.",
                "unavailable",
            )
        reply = parse(self._frames.take())
        if "error" in reply:
            raise ToolError(reply["error"], reply["reason"], reply.get("result"))
        return reply["value"]

    def close(self) -> None:
        try:
            if self._pid == os.getpid():  # A fork's copy must not keep a cancelled call going.
                self._socket.shutdown(_socket.SHUT_RDWR)
        except OSError:
            pass
        self._socket.close()
        self._far.close()

    def _write(self) -> None:
        try:
            while self._unsent:
                self._unsent = self._unsent[self._socket.send(self._unsent) :]
        except BlockingIOError:
            pass


def _hand_over(fd: int, tool_call_socket: Wire) -> None:
    # A fork may have inherited the socket's lock while it was held, so it uses a new one.
    own = Wire(os.dup(tool_call_socket.fd)) if to_server.in_fork else tool_call_socket
    try:
        own.send({"op": "call"}, [fd])
    finally:
        if own is not tool_call_socket:
            own.close()


def _encode(request: Message) -> bytes:
    encoder = _json_c.make_encoder(
        {}, _as_json, _json_c.encode_basestring, None, ":", ",", False, False, False
    )
    try:
        body = "".join(encoder(request, 0)).encode()
    except (TypeError, ValueError, RecursionError) as error:
        raise ToolError(
            f"The arguments cannot be sent as JSON: {error}. Convert them first.", "arguments"
        ) from None
    if len(body) > MAX_FRAME_BYTES:
        raise ToolError(
            f"The arguments take {len(body):,} bytes, and the limit is {MAX_FRAME_BYTES:,}. "
            "Send them in parts.",
            "arguments",
        )
    return len(body).to_bytes(HEADER_BYTES, "big") + body


def _as_json(value: Any) -> Any:
    """Convert what JSON lacks: paths, dates, sets, and NumPy's and pandas' arrays and numbers."""
    if isinstance(value, (set, frozenset, range)):
        return list(value)
    for method in ("__fspath__", "isoformat", "tolist"):
        if hasattr(type(value), method):
            return getattr(value, method)()
    raise TypeError(f"JSON has no {type(value).__name__}")
