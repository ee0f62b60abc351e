"""One request to /mcp and its response: JSON, unless progress or a long wait begins a stream."""

import asyncio
from collections.abc import Callable, Coroutine
from http import HTTPStatus
from typing import Any

from starlette.types import Receive, Send

from recoil.server.protocol import Message, encode

# Proxies close a connection that stays silent.
KEEP_ALIVE_SECONDS = 15
_KEEP_ALIVE = b": ping\r\n\r\n"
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
        self._events: asyncio.Queue[bytes | asyncio.Future[Any]] = asyncio.Queue()

    async def respond(self, reply: Message | None, status: int = HTTPStatus.OK) -> None:
        if self.is_stream:
            body = b"" if reply is None else _event(reply)
        else:
            body = b"" if reply is None else encode(reply)
            length = (b"content-length", b"%d" % len(body))
            await self._start(status, (b"content-type", b"application/json"), length)
        await self._send({"type": "http.response.body", "body": body})

    def begin(self, work: Work) -> asyncio.Task[Message]:
        task = asyncio.create_task(work(lambda said: self._events.put_nowait(_event(said))))
        task.add_done_callback(self._events.put_nowait)
        return task

    async def follow(self, task: asyncio.Task[Message]) -> bool:
        """Pass on the notifications of `task` until it ends. False if the client leaves first."""
        leaving, put = asyncio.ensure_future(self._receive()), self._events.put_nowait
        leaving.add_done_callback(put)
        try:
            while True:
                timer = leaving.get_loop().call_later(KEEP_ALIVE_SECONDS, put, _KEEP_ALIVE)
                event = await self._events.get()
                timer.cancel()
                if not isinstance(event, bytes):
                    return event is task
                await self.stream(event)
        finally:
            leaving.remove_done_callback(put)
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
