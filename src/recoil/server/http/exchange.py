"""One POST to /mcp, as the SDK's transport sees it.

The SDK's client refuses a server-sent event over 1 MiB, but takes JSON of any size. So a stream's
headers are held back until its first event, and a large reply goes as JSON if it is that event.
"""

import base64
import json
import secrets
from typing import Any

from starlette.datastructures import MutableHeaders
from starlette.types import Message, Receive, Send

from recoil.errors import RecoilError
from recoil.model.results import NOTICE_PREFIX
from recoil.runtime import Runtime

MAX_EVENT_BYTES = 1_000_000
# JSON spends up to 12 bytes on a character, and a reply has a few blocks of text at most.
_KEPT_CHARS = 20_000


class Exchange:
    """`body` has been read already. `cut_off` says whether the client left before the end."""

    def __init__(self, runtime: Runtime, body: bytes, receive: Receive, send: Send) -> None:
        self.cut_off = False
        self._runtime = runtime
        self._body: bytes | None = body
        self._receive = receive
        self._send = send
        self._held: Message | None = None
        self._is_stream = False
        self._answered = False

    async def receive(self) -> Message:
        if self._body is not None:
            body, self._body = self._body, None
            return {"type": "http.request", "body": body}
        message = await self._receive()
        self.cut_off |= message["type"] == "http.disconnect" and not self._answered
        return message

    async def send(self, message: Message) -> None:
        if message["type"] == "http.response.start":
            kind = MutableHeaders(scope=message).get("content-type", "")
            self._held, self._is_stream = message, kind.startswith("text/event-stream")
            return
        start, self._held = self._held, None
        event = message.get("body", b"")
        self._answered |= not self._is_stream or _is_reply(event)
        if self._is_stream and len(event) > MAX_EVENT_BYTES:
            data = event.partition(b"data: ")[2]
            if start:
                MutableHeaders(scope=start)["content-type"] = "application/json"
                message["body"], self._is_stream = data, False
            else:
                message["body"] = self._fitted(json.loads(data))
        if start:
            await self._send(start)
        await self._send(message)

    def _fitted(self, reply: dict[str, Any]) -> bytes:
        """`reply` as an event within the limit: the largest blocks give way, and say so."""
        blocks = reply.get("result", {}).get("content", [])
        for block in sorted(blocks, key=lambda each: -len(json.dumps(each))):
            if len(_event(reply)) <= MAX_EVENT_BYTES:
                break
            text = self._set_aside(block) if block["type"] == "image" else _shortened(block["text"])
            blocks[blocks.index(block)] = {"type": "text", "text": text}
        return _event(reply)

    def _set_aside(self, image: dict[str, str]) -> str:
        suffix = image["mimeType"].removeprefix("image/")
        path = self._runtime.access.temporary / f"image-{secrets.token_hex(4)}.{suffix}"
        try:
            self._runtime.files.write_bytes(path, base64.b64decode(image["data"]))
            advice = f'See it with files(action="read", path="{path}").'
        except RecoilError as error:
            advice = str(error)
        return f"{NOTICE_PREFIX}An image is too large for a streamed reply. {advice}"


def _is_reply(event: bytes) -> bool:
    """Clients hang up as soon as they have it, which may be before the stream's end is sent."""
    return b'data: {"jsonrpc":"2.0","id":' in event[:64]


def _shortened(text: str) -> str:
    if len(text) <= _KEPT_CHARS:
        return text
    notice = (
        f"{NOTICE_PREFIX}{len(text) - _KEPT_CHARS:,} characters are left out of this streamed "
        'reply. session(action="output") has the output of a cell.'
    )
    return f"{text[: _KEPT_CHARS // 2]}\n{notice}\n{text[-_KEPT_CHARS // 2 :]}"


def _event(reply: dict[str, Any]) -> bytes:
    return f"event: message\r\ndata: {json.dumps(reply, separators=(',', ':'))}\r\n\r\n".encode()
