"""Streamable HTTP for one owner, in both protocol eras."""

import asyncio
import base64
import secrets
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from http import HTTPStatus

from starlette.datastructures import Headers
from starlette.requests import Request
from starlette.types import Send

from recoil.server import answers, protocol
from recoil.server.fitting import fit
from recoil.server.http.calls import HostedDispatcher
from recoil.server.http.exchange import Exchange
from recoil.server.protocol import Conversation, Message, ProtocolError

# An Mcp-Session-Id holds no state of value, but few clients cope with losing one.
_IDLE_SECONDS = 4 * 3600
MAX_SESSION_IDS = 10_000
_HEADER_MISMATCH = -32020


class _Rejected(ProtocolError):
    def __init__(self, status: HTTPStatus, message: str) -> None:
        super().__init__(protocol.INVALID_REQUEST, message)
        self.status = status


@dataclass
class _Handshake:
    """What an Mcp-Session-Id stands for."""

    conversation: Conversation
    used_at: float = field(default_factory=time.monotonic)
    # With the id of each one's request.
    calls: dict[asyncio.Task[Message], str | None] = field(default_factory=dict)

    def cancel(self, id: str | None = None) -> None:
        for task, its_id in self.calls.items():
            if id in (None, its_id):
                task.cancel()


class Transport:
    def __init__(self, dispatcher: HostedDispatcher) -> None:
        self.dispatcher = dispatcher
        self._listing = answers.listing(dispatcher)
        self._modern = Conversation(self._listing, {"modern": True})
        self._handshakes: dict[str, _Handshake] = {}

    async def serve(self, request: Request, body: bytes, send: Send) -> None:
        exchange, headers, id = Exchange(request.receive, send), request.headers, None
        version = headers.get("mcp-protocol-version")
        is_modern = version is not None and version not in protocol.HANDSHAKE_VERSIONS
        try:
            if request.method != "POST":
                await self._serve_without_body(request, exchange, is_modern=is_modern)
                return
            _check_media_types(headers)
            message = protocol.decode(body)
            id = message.get("id")
            if str(message.get("method")).endswith("/list"):
                self._listing.update(answers.listing(self.dispatcher))
            serve = self._serve_modern if is_modern else self._serve_handshake
            await serve(message, headers, exchange)
        except ProtocolError as error:
            status = error.status if isinstance(error, _Rejected) else HTTPStatus.BAD_REQUEST
            await exchange.respond(error.reply(id), status)

    def close(self) -> None:
        while self._handshakes:
            self._handshakes.popitem()[1].cancel()

    async def _serve_modern(self, message: Message, headers: Headers, exchange: Exchange) -> None:
        if message.get("method") is None:
            raise ProtocolError(protocol.INVALID_REQUEST, "Send a request or a notification.")
        if "id" not in message:
            return await exchange.respond(None, HTTPStatus.ACCEPTED)
        _check_routing(message, headers)
        if message["method"] == "initialize":
            missing = ProtocolError(protocol.METHOD_NOT_FOUND, "Method not found", "initialize")
            return await exchange.respond(missing.reply(message["id"]), HTTPStatus.NOT_FOUND)
        if reply := self._modern.answer(message):
            code = reply.get("error", {}).get("code")
            failure = 404 if code == protocol.METHOD_NOT_FOUND else 400
            return await exchange.respond(reply, failure if code else HTTPStatus.OK)
        task = exchange.begin(partial(self._carry_out, self._modern, message))
        try:
            return await self._reply(message, task, exchange)
        finally:
            task.cancel()  # In this era, closing the connection is how a client cancels.

    async def _serve_handshake(
        self, message: Message, headers: Headers, exchange: Exchange
    ) -> None:
        method = message.get("method")
        if method == "initialize" and "id" in message and "mcp-session-id" not in headers:
            return await exchange.respond(self._open(message, exchange))
        handshake = self._find(headers, exchange)
        if method is None or "id" not in message:
            if method == "notifications/cancelled":
                handshake.cancel(str(message["params"].get("requestId", "")))
            return await exchange.respond(None, HTTPStatus.ACCEPTED)
        if reply := handshake.conversation.answer(message):
            return await exchange.respond(reply)
        task = exchange.begin(partial(self._carry_out, handshake.conversation, message))
        handshake.calls[task] = str(message["id"])
        task.add_done_callback(handshake.calls.pop)
        return await self._reply(message, task, exchange)

    async def _serve_without_body(
        self, request: Request, exchange: Exchange, *, is_modern: bool
    ) -> None:
        if is_modern or request.method not in ("GET", "DELETE"):
            exchange.headers.append((b"allow", b"POST" if is_modern else b"GET, POST, DELETE"))
            raise _Rejected(HTTPStatus.METHOD_NOT_ALLOWED, "Send requests with POST.")
        handshake = self._find(request.headers, exchange)
        if request.method == "DELETE":
            self._handshakes.pop(request.headers["mcp-session-id"]).cancel()
        else:  # The stream for what a server says unasked, which here is nothing.
            await exchange.stream(b"")
            task = exchange.begin(_say_nothing)
            handshake.calls[task] = None
            await exchange.follow(task)
            del handshake.calls[task]
            task.cancel()
        await exchange.respond(None)

    async def _carry_out(
        self, conversation: Conversation, request: Message, notify: Callable[[Message], None]
    ) -> Message:
        try:
            result = await answers.carry_out(self.dispatcher, request, notify)
        except ProtocolError as error:
            return error.reply(request["id"])
        return conversation.reply(request["id"], result)

    async def _reply(
        self, request: Message, task: asyncio.Task[Message], exchange: Exchange
    ) -> None:
        if not await exchange.follow(task):
            params = request["params"]
            self.dispatcher.note_cut_off(params["name"], params.get("arguments") or {})
        elif task.cancelled():
            await exchange.stream(b"")
            await exchange.respond(None)
        else:
            if exchange.is_stream:  # The SDK's client refuses a large event, whatever the toolset.
                fit(task.result().get("result", {}).get("content", []), self.dispatcher.runtime)
            await exchange.respond(task.result())

    def _open(self, request: Message, exchange: Exchange) -> Message | None:
        if len(self._handshakes) >= MAX_SESSION_IDS:
            kept = self._handshakes.items()
            self._handshakes = {id: each for id, each in kept if not _has_expired(each)}
        if len(self._handshakes) >= MAX_SESSION_IDS:
            raise _Rejected(HTTPStatus.SERVICE_UNAVAILABLE, "Too many open sessions")
        conversation = Conversation(self._listing)
        reply = conversation.answer(request)
        if reply and "result" in reply:
            id = secrets.token_hex(16)
            self._handshakes[id] = _Handshake(conversation)
            exchange.headers.append((b"mcp-session-id", id.encode()))
        return reply

    def _find(self, headers: Headers, exchange: Exchange) -> _Handshake:
        if (id := headers.get("mcp-session-id")) is None:
            raise _Rejected(HTTPStatus.BAD_REQUEST, "Missing session ID. Send initialize first.")
        handshake = self._handshakes.get(id)
        if handshake is None or _has_expired(handshake):
            raise _Rejected(HTTPStatus.NOT_FOUND, "Session not found. Send initialize again.")
        handshake.used_at = time.monotonic()
        exchange.headers.append((b"mcp-session-id", id.encode()))
        return handshake


def _has_expired(handshake: _Handshake) -> bool:
    return not handshake.calls and time.monotonic() - handshake.used_at > _IDLE_SECONDS


async def _say_nothing(_: object) -> Message:
    return await asyncio.Future[Message]()


def _check_media_types(headers: Headers) -> None:
    accept = headers.get("accept", "").lower()
    if "*/*" not in accept and not (
        ("application/json" in accept or "application/*" in accept)
        and ("text/event-stream" in accept or "text/*" in accept)
    ):
        raise _Rejected(HTTPStatus.NOT_ACCEPTABLE, "Accept application/json and text/event-stream.")
    if not headers.get("content-type", "").lower().startswith("application/json"):
        raise _Rejected(HTTPStatus.BAD_REQUEST, "The Content-Type must be application/json.")


def _check_routing(request: Message, headers: Headers) -> None:
    """Gateways route and authorise by these headers, so each must say what the body does."""
    params = request["params"]
    meta = params.get("_meta")
    if not isinstance(meta, dict) or not {protocol.VERSION_KEY, protocol.CAPABILITIES_KEY} <= {
        *meta
    }:
        cause = f"params._meta needs {protocol.VERSION_KEY} and {protocol.CAPABILITIES_KEY}."
        raise ProtocolError(protocol.INVALID_PARAMS, cause)
    said = {"mcp-protocol-version": meta[protocol.VERSION_KEY], "mcp-method": request["method"]}
    if request["method"] in ("tools/call", "prompts/get") and params.get("name") is not None:
        said["mcp-name"] = params["name"]
    for header, value in said.items():
        given = [text.strip() for text in headers.getlist(header)]
        if (list(map(_decoded, given)) if header == "mcp-name" else given) != [value]:
            raise ProtocolError(_HEADER_MISMATCH, f"The {header} header does not match the body.")


def _decoded(value: str) -> str:
    if value.startswith("=?base64?") and value.endswith("?="):
        with suppress(ValueError):
            return base64.b64decode(value[9:-2], validate=True).decode()
    return value
