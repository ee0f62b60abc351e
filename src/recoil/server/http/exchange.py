"""One request to /mcp and its response: JSON, unless progress or a long wait begins a stream."""

import asyncio
from http import HTTPStatus
from typing import Any

from starlette.types import Receive, Send

from recoil.base.tasks import TaskScope
from recoil.server.protocol import Message, encode

# Proxies close a connection that stays silent.
KEEP_ALIVE_SECONDS = 15
_KEEP_ALIVE = b": ping\r\n\r\n"
_STREAM_HEADERS = (
    (b"content-type", b"text/event-stream"),
    (b"cache-control", b"no-cache, no-transform"),
    (b"x-accel-buffering", b"no"),
)


class Exchange:
    """The response to one HTTP request whose body has been read."""

    def __init__(self, receive: Receive, send: Send) -> None:
        self.headers: list[tuple[bytes, bytes]] = []
        self.is_stream = False
        # The JSON-RPC response, once the connection has posted it.
        self.reply: Message | None = None
        self._receive = receive
        self._send = send
        # Notifications, then what has ended: the call, or the wait for a disconnect.
        self._events: asyncio.Queue[bytes | asyncio.Future[Any]] = asyncio.Queue()

    async def respond(self, reply: Message | None, status: int = HTTPStatus.OK) -> None:
        if self.is_stream:
            body = b"" if reply is None else _event(reply)
        else:
            body = b"" if reply is None else encode(reply)
            length = (b"content-length", b"%d" % len(body))
            await self._start(status, (b"content-type", b"application/json"), length)
        await self._send({"type": "http.response.body", "body": body})

    def post(self, message: Message) -> None:
        """Take a message for the client: the reply, or a notification for `follow` to stream."""
        if "method" in message:
            self._events.put_nowait(_event(message))
        else:
            self.reply = message

    async def follow(self, work: asyncio.Future[None]) -> bool:
        """Stream notifications until `work` is done. Returns False if the client leaves first."""
        tasks, put = TaskScope(), self._events.put_nowait
        tasks.start(self._wait_for_disconnect()).add_done_callback(put)
        work.add_done_callback(put)
        try:
            while True:
                timer = work.get_loop().call_later(KEEP_ALIVE_SECONDS, put, _KEEP_ALIVE)
                event = await self._events.get()
                timer.cancel()
                if not isinstance(event, bytes):
                    return event is work
                await self.stream(event)
        finally:
            work.remove_done_callback(put)
            tasks.cancel()

    async def stream(self, data: bytes) -> None:
        if not self.is_stream:
            self.is_stream = True
            await self._start(HTTPStatus.OK, *_STREAM_HEADERS)
        await self._send({"type": "http.response.body", "body": data, "more_body": True})

    async def _wait_for_disconnect(self) -> None:
        await self._receive()

    async def _start(self, status: int, *headers: tuple[bytes, bytes]) -> None:
        start = {"status": status, "headers": [*headers, *self.headers]}
        await self._send({"type": "http.response.start", **start})


def _event(message: Message) -> bytes:
    return b"event: message\r\ndata: " + encode(message) + b"\r\n\r\n"
