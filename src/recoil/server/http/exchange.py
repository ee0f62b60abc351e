"""One request to /mcp and its response: JSON, unless progress or a long wait begins a stream."""

import asyncio
from collections.abc import Callable, Coroutine
from http import HTTPStatus
from typing import Any

from starlette.types import Receive, Send

from recoil.server.protocol import Message, encode

# Proxies close a connection that stays silent.
KEEP_ALIVE_SECONDS = 15
_STREAM_HEADERS = (
    (b"content-type", b"text/event-stream"),
    (b"cache-control", b"no-cache, no-transform"),
    (b"x-accel-buffering", b"no"),
)

# Takes where its notifications go, and gives the reply.
Work = Callable[[Callable[[Message], None]], Coroutine[Any, Any, Message]]


class Exchange:
    """The request's body has been read already."""

    def __init__(self, receive: Receive, send: Send) -> None:
        self.headers: list[tuple[bytes, bytes]] = []
        self.is_stream = False
        self._receive = receive
        self._send = send
        # Notifications, then the task that has ended: the work's, or the wait for a disconnect.
        self._events: asyncio.Queue[Message | asyncio.Future[Any]] = asyncio.Queue()

    async def respond(self, reply: Message | None, status: int = HTTPStatus.OK) -> None:
        if self.is_stream:
            body = b"" if reply is None else _event(reply)
        else:
            body = b"" if reply is None else encode(reply)
            length = (b"content-length", b"%d" % len(body))
            await self._start(status, (b"content-type", b"application/json"), length)
        await self._send({"type": "http.response.body", "body": body})

    def begin(self, work: Work) -> asyncio.Task[Message]:
        task = asyncio.create_task(work(self._events.put_nowait))
        task.add_done_callback(self._events.put_nowait)
        return task

    async def follow(self, task: asyncio.Task[Message]) -> bool:
        """Pass on the notifications of `task` until it ends. False if the client leaves first."""
        leaving = asyncio.ensure_future(self._receive())
        leaving.add_done_callback(self._events.put_nowait)
        try:
            while True:
                try:
                    async with asyncio.timeout(KEEP_ALIVE_SECONDS):
                        event = await self._events.get()
                except TimeoutError:
                    await self.stream(b": ping\r\n\r\n")
                    continue
                if not isinstance(event, dict):
                    return event is task
                await self.stream(_event(event))
        finally:
            leaving.remove_done_callback(self._events.put_nowait)
            leaving.cancel()

    async def stream(self, data: bytes) -> None:
        if not self.is_stream:
            self.is_stream = True
            await self._start(HTTPStatus.OK, *_STREAM_HEADERS)
        await self._send({"type": "http.response.body", "body": data, "more_body": True})

    async def _start(self, status: int, *headers: tuple[bytes, bytes]) -> None:
        start = {"status": status, "headers": [*headers, *self.headers]}
        await self._send({"type": "http.response.start", **start})


def _event(message: Message) -> bytes:
    return b"event: message\r\ndata: " + encode(message) + b"\r\n\r\n"
