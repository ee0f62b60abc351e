"""MCP's Streamable HTTP transport: headers, statuses and session ids around a `Connection`."""

import asyncio
import base64
import secrets
import time
from contextlib import suppress
from dataclasses import dataclass, field
from http import HTTPStatus

from starlette.datastructures import Headers
from starlette.requests import Request
from starlette.types import Send

from recoil.server import protocol
from recoil.server.connection import Connection
from recoil.server.fitting import fit
from recoil.server.http.calls import HostedDispatcher
from recoil.server.http.exchange import Exchange
from recoil.server.protocol import Message, ProtocolError

# An Mcp-Session-Id holds no state of value, but few clients cope with losing one.
_IDLE_SECONDS = 4 * 3600
MAX_SESSION_IDS = 10_000
_HEADER_MISMATCH = -32020


class _Rejected(ProtocolError):
    """A request that the transport refuses, with an HTTP status."""

    def __init__(self, status: HTTPStatus, message: str) -> None:
        super().__init__(protocol.INVALID_REQUEST, message)
        self.status = status


@dataclass
class _Handshake:
    """The connection that an Mcp-Session-Id names."""

    connection: Connection
    used_at: float = field(default_factory=time.monotonic)
    # The open GET requests. Each ends when its future is done.
    streams: set[asyncio.Future[None]] = field(default_factory=set)

    @property
    def has_expired(self) -> bool:
        is_in_use = self.streams or self.connection.has_open_calls
        return not is_in_use and time.monotonic() - self.used_at > _IDLE_SECONDS

    def close(self) -> None:
        self.connection.close()
        for stream in self.streams:
            stream.cancel()


class Transport:
    """Serves the requests to /mcp of one owner."""

    def __init__(self, dispatcher: HostedDispatcher) -> None:
        self.dispatcher = dispatcher
        # Requests that need no handshake share one, whichever client they come from.
        self._stateless = Connection(dispatcher, may_ask=False)
        self._handshakes: dict[str, _Handshake] = {}

    async def serve(self, request: Request, body: bytes, send: Send) -> None:
        exchange, headers, id = Exchange(request.receive, send), request.headers, None
        # An unknown version goes the stateless way, whose error lists the supported ones.
        version = headers.get("mcp-protocol-version")
        is_stateless = version is not None and version not in protocol.HANDSHAKE_VERSIONS
        try:
            if request.method != "POST":
                await self._serve_without_body(request, exchange, is_stateless=is_stateless)
                return
            _check_media_types(headers)
            message = protocol.decode(body)
            id = message.get("id")
            serve = self._serve_stateless if is_stateless else self._serve_handshake
            await serve(message, headers, exchange)
        except ProtocolError as error:
            status = error.status if isinstance(error, _Rejected) else HTTPStatus.BAD_REQUEST
            await exchange.respond(error.reply(id), status)

    def close(self) -> None:
        self._stateless.close()
        while self._handshakes:
            self._handshakes.popitem()[1].close()

    async def _serve_stateless(
        self, message: Message, headers: Headers, exchange: Exchange
    ) -> None:
        if message.get("method") is None:
            raise ProtocolError(protocol.INVALID_REQUEST, "Send a request or a notification.")
        if "id" not in message:  # Not passed on: a cancellation could name another client's id.
            return await exchange.respond(None, HTTPStatus.ACCEPTED)
        _check_routing(message, headers)
        if message["method"] == "initialize":
            missing = ProtocolError(protocol.METHOD_NOT_FOUND, "Method not found", "initialize")
            return await exchange.respond(missing.reply(message["id"]), HTTPStatus.NOT_FOUND)
        if (call := self._stateless.receive(message, exchange.post)) is None:
            return await exchange.respond(exchange.reply, _status_of(exchange.reply or {}))
        try:
            return await self._respond_when_done(message, call, exchange)
        finally:
            call.cancel()  # Without a handshake, a client cancels by closing the connection.

    async def _serve_handshake(
        self, message: Message, headers: Headers, exchange: Exchange
    ) -> None:
        method = message.get("method")
        if method == "initialize" and "id" in message and "mcp-session-id" not in headers:
            self._open(message, exchange)
        elif call := self._find(headers, exchange).connection.receive(message, exchange.post):
            return await self._respond_when_done(message, call, exchange)
        status = HTTPStatus.OK if exchange.reply else HTTPStatus.ACCEPTED
        return await exchange.respond(exchange.reply, status)

    async def _serve_without_body(
        self, request: Request, exchange: Exchange, *, is_stateless: bool
    ) -> None:
        if is_stateless or request.method not in ("GET", "DELETE"):
            exchange.headers.append((b"allow", b"POST" if is_stateless else b"GET, POST, DELETE"))
            raise _Rejected(HTTPStatus.METHOD_NOT_ALLOWED, "Send requests with POST.")
        handshake = self._find(request.headers, exchange)
        if request.method == "DELETE":
            self._handshakes.pop(request.headers["mcp-session-id"]).close()
        else:  # The stream for messages that answer no request. Recoil sends none.
            handshake.streams.add(stream := asyncio.Future[None]())
            try:
                await exchange.stream(b"")
                await exchange.follow(stream)
            finally:
                handshake.streams.discard(stream)
        await exchange.respond(None)

    async def _respond_when_done(
        self, request: Message, call: asyncio.Task[None], exchange: Exchange
    ) -> None:
        if not await exchange.follow(call):
            params = request["params"]
            self.dispatcher.note_cut_off(params["name"], params.get("arguments") or {})
            return
        if exchange.reply is None:  # A cancelled call ends with an empty stream.
            await exchange.stream(b"")
        elif exchange.is_stream:  # The SDK's client refuses a large event, whatever the toolset.
            fit(exchange.reply.get("result", {}).get("content", []), self.dispatcher.runtime)
        await exchange.respond(exchange.reply)

    def _open(self, request: Message, exchange: Exchange) -> None:
        if len(self._handshakes) >= MAX_SESSION_IDS:
            kept = self._handshakes.items()
            self._handshakes = {id: each for id, each in kept if not each.has_expired}
        if len(self._handshakes) >= MAX_SESSION_IDS:
            raise _Rejected(HTTPStatus.SERVICE_UNAVAILABLE, "Too many open sessions")
        connection = Connection(self.dispatcher, may_ask=False)
        connection.receive(request, exchange.post)
        if connection.is_initialized:
            id = secrets.token_hex(16)
            self._handshakes[id] = _Handshake(connection)
            exchange.headers.append((b"mcp-session-id", id.encode()))

    def _find(self, headers: Headers, exchange: Exchange) -> _Handshake:
        if (id := headers.get("mcp-session-id")) is None:
            raise _Rejected(HTTPStatus.BAD_REQUEST, "Missing session ID. Send initialize first.")
        handshake = self._handshakes.get(id)
        if handshake is None or handshake.has_expired:
            raise _Rejected(HTTPStatus.NOT_FOUND, "Session not found. Send initialize again.")
        handshake.used_at = time.monotonic()
        exchange.headers.append((b"mcp-session-id", id.encode()))
        return handshake


def _status_of(reply: Message) -> HTTPStatus:
    """The status of a stateless request that was answered without a call."""
    if "error" not in reply:
        return HTTPStatus.OK
    is_unknown = reply["error"]["code"] == protocol.METHOD_NOT_FOUND
    return HTTPStatus.NOT_FOUND if is_unknown else HTTPStatus.BAD_REQUEST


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
    """Check that the Mcp-* headers match the body, since gateways route and authorise by them."""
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
