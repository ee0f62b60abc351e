"""MCP's requests and answers in both eras, as plain data. No I/O.

The SDK takes a second to import and most of a warm call's time, so it is not used here. The tests
hold these answers equal to its own. The front loads this module, so it imports next to nothing.
"""

import json
from typing import Any

from recoil import __version__

Message = dict[str, Any]

HANDSHAKE_VERSIONS = ("2024-11-05", "2025-03-26", "2025-06-18", "2025-11-25")
MODERN_VERSION = "2026-07-28"
VERSION_KEY = "io.modelcontextprotocol/protocolVersion"
CAPABILITIES_KEY = "io.modelcontextprotocol/clientCapabilities"

CONNECTION_CLOSED = -32000
UNSUPPORTED_VERSION = -32022
INVALID_REQUEST = -32600
METHOD_NOT_FOUND = -32601
INVALID_PARAMS = -32602
INTERNAL_ERROR = -32603
PARSE_ERROR = -32700

_SERVER = {"name": "recoil", "version": __version__}
_UNCACHED = {"cacheScope": "private", "ttlMs": 0}
_encoder = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"))


class ProtocolError(Exception):
    """A request that gets a JSON-RPC error. A tool's failure is a result instead."""

    def __init__(self, code: int, message: str, data: object = None, id: object = None) -> None:
        super().__init__(message)
        self.code = code
        self._error = {"code": code, "message": message} | ({} if data is None else {"data": data})
        self._id = id

    def reply(self, id: object = None) -> Message:
        return {"jsonrpc": "2.0", "id": self._id if id is None else id, "error": self._error}


def encode(message: object) -> bytes:
    return _encoder.encode(message).encode(errors="replace")


def decode(data: bytes | bytearray) -> Message:
    """A request, a notification or a response. The first two always have `params`."""
    try:
        message = json.loads(data.decode(errors="replace").removeprefix("\ufeff"))
    except (ValueError, RecursionError) as error:
        raise ProtocolError(PARSE_ERROR, f"Parse error: {error}. Nothing ran.") from None
    if not isinstance(message, dict):
        raise ProtocolError(INVALID_REQUEST, "Invalid request: send one JSON object, not a batch.")
    id, method = message.get("id"), message.get("method")
    if method is None and ("result" in message or "error" in message):
        return message
    if message.get("params") is None:
        message["params"] = {}
    if id is None and str(method).startswith("notifications/"):
        message.pop("id", None)  # Some clients write null for none.
    if (
        message.get("jsonrpc") != "2.0"
        or not (isinstance(method, str) and isinstance(message["params"], dict))
        or ("id" in message and not is_id(id))
    ):
        needs = 'jsonrpc "2.0", a method, an object as params, and a string or integer as id'
        raise ProtocolError(
            INVALID_REQUEST, f"Invalid request: it needs {needs}.", id=id if is_id(id) else None
        )
    return message


def is_id(value: object) -> bool:
    return type(value) in (int, str)


def notification(method: str, params: Message) -> Message:
    return {"jsonrpc": "2.0", "method": method, "params": params}


class Conversation:
    """What one client has agreed on. Its first request fixes the era.

    `listing` has the server's `instructions`, `tools` and `prompts`. `state` is plain data, so that
    another process can carry the conversation on.
    """

    def __init__(self, listing: Message, state: Message | None = None) -> None:
        self._listing = listing
        self.state = state or {}

    @property
    def is_modern(self) -> bool:
        return bool(self.state.get("modern"))

    def answer(self, request: Message) -> Message | None:
        """The reply, or None for a well-formed `tools/call` or `prompts/get`."""
        try:
            result = self._result(request["method"], request["params"])
        except ProtocolError as error:
            return error.reply(request["id"])
        return None if result is None else self.reply(request["id"], result)

    def reply(self, id: object, result: Message) -> Message:
        if self.is_modern:
            meta = {**result.get("_meta", {}), "io.modelcontextprotocol/serverInfo": _SERVER}
            result = {"resultType": "complete", **result, "_meta": meta}
        return {"jsonrpc": "2.0", "id": id, "result": result}

    def can_ask(self, params: Message) -> bool:
        """Whether the client that sent these `params` shows forms to its user."""
        offered = params["_meta"][CAPABILITIES_KEY] if self.is_modern else self.state["offered"]
        modes = offered.get("elicitation")
        return isinstance(modes, dict) and ("form" in modes or "url" not in modes)

    def _result(self, method: str, params: Message) -> Message | None:
        self._check_era(method, params)
        if method == "initialize":
            return self._initialize(params)
        if method == "ping" and not self.is_modern:
            return {}
        if method == "server/discover" and self.is_modern:
            return {**self._introduction(), "supportedVersions": [MODERN_VERSION], **_UNCACHED}
        kind = method.partition("/")[0]
        served = method in ("tools/call", "tools/list", "prompts/get", "prompts/list")
        if not served or not self._listing[kind]:
            raise ProtocolError(METHOD_NOT_FOUND, "Method not found", method)
        if not self.is_modern and "offered" not in self.state:
            early = "Received request before initialization was complete"
            raise ProtocolError(INVALID_PARAMS, early, "")
        if method.endswith("/list"):
            return {kind: self._listing[kind], **(_UNCACHED if self.is_modern else {})}
        _require(params, name=str, arguments=dict | None, _meta=dict | None)
        return None

    def _check_era(self, method: str, params: Message) -> None:
        meta = params.get("_meta")
        meta = meta if isinstance(meta, dict) else {}
        claims_modern = VERSION_KEY in meta and method != "initialize"
        if not self.state.setdefault("modern", claims_modern):
            if claims_modern:
                cause = f"This connection began with a handshake, so it is not {MODERN_VERSION}."
                raise ProtocolError(INVALID_REQUEST, cause)
        elif method == "initialize":
            raise _unsupported(params.get("protocolVersion"))
        else:
            _require(meta, **{VERSION_KEY: str, CAPABILITIES_KEY: dict})
            if meta[VERSION_KEY] != MODERN_VERSION:
                raise _unsupported(meta[VERSION_KEY])

    def _initialize(self, params: Message) -> Message:
        _require(params, protocolVersion=str, capabilities=dict, clientInfo=dict)
        wanted = params["protocolVersion"]
        version = wanted if wanted in HANDSHAKE_VERSIONS else HANDSHAKE_VERSIONS[-1]
        self.state["offered"] = {"elicitation": params["capabilities"].get("elicitation")}
        return {**self._introduction(), "protocolVersion": version, "serverInfo": _SERVER}

    def _introduction(self) -> Message:
        kinds = (kind for kind in ("prompts", "tools") if self._listing[kind])
        result: Message = {"capabilities": {kind: {"listChanged": False} for kind in kinds}}
        if instructions := self._listing["instructions"]:
            result["instructions"] = instructions
        return result


def _require(params: Message, **kinds: Any) -> None:
    for key, kind in kinds.items():
        if not isinstance(params.get(key), kind):
            cause = f"Invalid request parameters: {key} is missing, or of the wrong type."
            raise ProtocolError(INVALID_PARAMS, cause, "")


def _unsupported(version: object) -> ProtocolError:
    data = {"supported": [MODERN_VERSION], "requested": version}
    return ProtocolError(UNSUPPORTED_VERSION, "Unsupported protocol version", data)
