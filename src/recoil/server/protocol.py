"""MCP's requests and answers for each supported protocol version, as plain data. No I/O.

The SDK takes a second to import and most of a warm call's time, so it is not used here. The tests
hold these answers equal to its own. The front loads this module, so it imports next to nothing.
"""

import json
from typing import Any, NamedTuple

from recoil import __version__

Message = dict[str, Any]


class Revision(NamedTuple):
    """One version of the protocol, and the ways in which it differs from the others."""

    version: str
    # The client sends `initialize` once, and may ping. Over HTTP it gets an Mcp-Session-Id.
    # Otherwise each request names its version and capabilities, and `server/discover` exists.
    has_handshake: bool
    # Each result has a `resultType` and names the server, and lists say how long to cache them.
    annotates_results: bool
    # A question to the user is a call's result, and the client repeats the call with the answer.
    # Otherwise the server sends a request of its own.
    asks_in_result: bool


# Newest first. To support a version, add its row, and a column for each new difference.
REVISIONS = {
    revision.version: revision
    for revision in (
        Revision("2026-07-28", has_handshake=False, annotates_results=True, asks_in_result=True),
        Revision("2025-11-25", has_handshake=True, annotates_results=False, asks_in_result=False),
        Revision("2025-06-18", has_handshake=True, annotates_results=False, asks_in_result=False),
        Revision("2025-03-26", has_handshake=True, annotates_results=False, asks_in_result=False),
        Revision("2024-11-05", has_handshake=True, annotates_results=False, asks_in_result=False),
    )
}
HANDSHAKE_VERSIONS = [version for version, each in REVISIONS.items() if each.has_handshake]
STATELESS_VERSIONS = [version for version, each in REVISIONS.items() if not each.has_handshake]

VERSION_KEY = "io.modelcontextprotocol/protocolVersion"
CAPABILITIES_KEY = "io.modelcontextprotocol/clientCapabilities"

CONNECTION_CLOSED = -32000
UNSUPPORTED_VERSION = -32022
INVALID_REQUEST = -32600
METHOD_NOT_FOUND = -32601
INVALID_PARAMS = -32602
INTERNAL_ERROR = -32603
PARSE_ERROR = -32700

# Parsed, a value as short as `[],` takes about 80 bytes, so a limit on bytes alone is not enough.
MAX_JSON_VALUES = 250_000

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
    """Parse a request, a notification or a response. The first two always get `params`."""
    if _has_too_many_values(data):
        cause = f"The request holds more than {MAX_JSON_VALUES:,} JSON values. Nothing ran."
        raise ProtocolError(INVALID_REQUEST, f"{cause} Send bulk data as a string, or in a file.")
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


def _has_too_many_values(data: bytes | bytearray) -> bool:
    """Count the brackets and commas outside strings, without building any value."""

    def count(text: bytes | bytearray) -> int:
        return text.count(b",") + text.count(b"[") + text.count(b"{")

    if len(data) <= MAX_JSON_VALUES or count(data) <= MAX_JSON_VALUES:
        return False
    # Without the escapes, every quote opens or closes a string. A value may have a key beside it.
    plain = data.replace(b"\\\\", b"").replace(b'\\"', b"")
    if plain.count(b'"') > 4 * MAX_JSON_VALUES:
        return True
    return sum(map(count, plain.split(b'"')[::2])) > MAX_JSON_VALUES


def is_id(value: object) -> bool:
    return type(value) in (int, str)


def reply(revision: Revision, id: object, result: Message) -> Message:
    if revision.annotates_results:
        meta = {**result.get("_meta", {}), "io.modelcontextprotocol/serverInfo": _SERVER}
        result = {"resultType": "complete", **result, "_meta": meta}
    return {"jsonrpc": "2.0", "id": id, "result": result}


def notification(method: str, params: Message) -> Message:
    return {"jsonrpc": "2.0", "method": method, "params": params}


class Conversation:
    """Answers the requests of one client that need no runtime, and tracks the agreed version.

    A version is agreed by `initialize`, or by the first accepted request that names one. A probe
    with `server/discover` agrees on nothing: clients fall back to `initialize` if it is slow.

    `listing` has the server's `instructions`, `tools` and `prompts`. `state` is plain data, so that
    another process can carry the conversation on.
    """

    def __init__(self, listing: Message, state: Message | None = None) -> None:
        self._listing = listing
        self.state = state or {}

    def answer(self, request: Message) -> Message | None:
        """The reply, or None for a well-formed `tools/call` or `prompts/get`."""
        try:
            revision = self.revision_of(request)
            result = self._result(revision, request["method"], request["params"])
        except ProtocolError as error:
            return error.reply(request["id"])
        if not revision.has_handshake and request["method"] != "server/discover":
            self.state["version"] = revision.version
        return None if result is None else reply(revision, request["id"], result)

    def revision_of(self, request: Message) -> Revision:
        """The version to answer `request` in. Raises ProtocolError if the client may not use it."""
        params, agreed = request["params"], REVISIONS.get(self.state.get("version", ""))
        is_stateless = agreed is not None and not agreed.has_handshake
        if request["method"] == "initialize":
            wanted = params.get("protocolVersion")
            if is_stateless:
                raise _unsupported(wanted, STATELESS_VERSIONS)
            return REVISIONS[wanted if wanted in HANDSHAKE_VERSIONS else HANDSHAKE_VERSIONS[0]]
        meta = params.get("_meta")
        meta = meta if isinstance(meta, dict) else {}
        if VERSION_KEY not in meta and not is_stateless:
            return agreed or REVISIONS[HANDSHAKE_VERSIONS[0]]
        if agreed and agreed.has_handshake:
            cause = f"This connection agreed on {agreed.version}, whose requests name no version."
            raise ProtocolError(INVALID_REQUEST, cause)
        _require(meta, **{VERSION_KEY: str, CAPABILITIES_KEY: dict})
        if (wanted := meta[VERSION_KEY]) not in STATELESS_VERSIONS:
            raise _unsupported(wanted, STATELESS_VERSIONS if wanted in REVISIONS else [*REVISIONS])
        return REVISIONS[wanted]

    def can_ask(self, revision: Revision, params: Message) -> bool:
        """Whether the client that sent these `params` shows forms to its user."""
        offered = (
            self.state["offered"] if revision.has_handshake else params["_meta"][CAPABILITIES_KEY]
        )
        modes = offered.get("elicitation")
        return isinstance(modes, dict) and ("form" in modes or "url" not in modes)

    def _result(self, revision: Revision, method: str, params: Message) -> Message | None:
        caching = _UNCACHED if revision.annotates_results else {}
        if method == "initialize":
            return self._initialize(revision, params)
        if method == "ping" and revision.has_handshake:
            return {}
        if method == "server/discover" and not revision.has_handshake:
            return {**self._introduction(), "supportedVersions": [*REVISIONS], **caching}
        kind = method.partition("/")[0]
        served = method in ("tools/call", "tools/list", "prompts/get", "prompts/list")
        if not served or not self._listing[kind]:
            raise ProtocolError(METHOD_NOT_FOUND, "Method not found", method)
        if revision.has_handshake and "offered" not in self.state:
            early = "Received request before initialization was complete"
            raise ProtocolError(INVALID_PARAMS, early, "")
        if method.endswith("/list"):
            return {kind: self._listing[kind], **caching}
        _require(params, name=str, arguments=dict | None, _meta=dict | None)
        return None

    def _initialize(self, revision: Revision, params: Message) -> Message:
        _require(params, protocolVersion=str, capabilities=dict, clientInfo=dict)
        self.state["version"] = revision.version
        self.state["offered"] = {"elicitation": params["capabilities"].get("elicitation")}
        return {**self._introduction(), "protocolVersion": revision.version, "serverInfo": _SERVER}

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


def _unsupported(version: object, supported: list[str]) -> ProtocolError:
    data = {"supported": supported, "requested": version}
    return ProtocolError(UNSUPPORTED_VERSION, "Unsupported protocol version", data)
