"""Recoil answers MCP's requests itself. Here its answers are held against the SDK's."""

import asyncio
import json
import sys
import tracemalloc
from contextlib import asynccontextmanager

import anyio
import httpx2
import mcp_types as types
import pytest
from hypothesis import given
from hypothesis import strategies as st
from mcp import MCPError
from mcp.server import Server
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from mcp.shared.message import SessionMessage
from mcp_types.version import HANDSHAKE_PROTOCOL_VERSIONS, MODERN_PROTOCOL_VERSIONS
from starlette.requests import Request

import recoil
from recoil.model.results import Result
from recoil.server import answers, protocol
from recoil.server.connection import Connection
from recoil.server.dispatch import Dispatcher
from recoil.server.http.calls import HostedDispatcher
from recoil.server.http.metrics import Metrics
from recoil.server.http.transport import Transport
from recoil.server.tool import Arguments, Tool

ENVELOPE = {protocol.VERSION_KEY: protocol.STATELESS_VERSIONS[0], protocol.CAPABILITIES_KEY: {}}
HELLO = {"capabilities": {}, "clientInfo": {"name": "test", "version": "1"}}
REQUESTS = [
    *((method, {}) for method in ("ping", "tools/list", "prompts/list", "server/discover")),
    *((method, {}) for method in ("resources/list", "tools/call", "nothing")),
    ("logging/setLevel", {"level": "info"}),
    ("tools/call", {"name": "nothing"}),
    ("tools/call", {"name": "files", "arguments": {"action": "read", "path": "dot.png"}}),
    ("tools/call", {"name": "files", "arguments": []}),
    ("prompts/get", {"name": "create-venv", "arguments": {"purpose": "é"}}),
]
MODERN = [(method, {**params, "_meta": ENVELOPE}) for method, params in REQUESTS]
DOT = bytes.fromhex(
    "89504e470d0a1a0a0000000d49484452000000010000000108060000001f15c489"
    "0000000d49444154789c6360606060000000050001a5f645400000000049454e44ae426082"
)


@pytest.fixture(scope="module", params=[["recoil"], ["recoil", "python-executor"]], ids=" ".join)
async def dispatcher(request, tmp_path_factory):
    project = tmp_path_factory.mktemp("project")
    (project / "dot.png").write_bytes(DOT)
    settings = {"python": sys.executable, "toolset": request.param, "idle_seconds": 3600}
    async with recoil.open_runtime(project, **settings) as opened:
        yield Dispatcher(opened._core)


def sdk_server(dispatcher):
    """The same tools behind the SDK, which checks each result and wraps it for its era."""
    listing = answers.listing(dispatcher)

    def giving(model, result=None):
        async def handle(context, _):
            request = {"method": context.method, "params": context.params}
            try:
                answer = result or await answers.carry_out(dispatcher, request, id)
            except protocol.ProtocolError as error:
                raise MCPError(error.code, str(error)) from None
            return model.model_validate(answer)

        return handle

    prompts = {
        "on_list_prompts": giving(types.ListPromptsResult, {"prompts": listing["prompts"]}),
        "on_get_prompt": giving(types.GetPromptResult),
    }
    return Server(
        "recoil",
        version=recoil.__version__,
        instructions=listing["instructions"],
        on_list_tools=giving(types.ListToolsResult, {"tools": listing["tools"]}),
        on_call_tool=giving(types.CallToolResult),
        **(prompts if listing["prompts"] else {}),
    )


class Peer:
    def __init__(self, dispatcher):
        self.sent = asyncio.Queue()
        self.connection = Connection(dispatcher)

    async def exchange(self, **message):
        data = protocol.encode({"jsonrpc": "2.0", **message})
        self.connection.receive(protocol.decode(data), self.sent.put_nowait)
        return json.loads(protocol.encode(await self.sent.get()))


def handshake(version):
    return ("initialize", {"protocolVersion": version, **HELLO})


@pytest.mark.parametrize(
    "requests",
    [
        *([handshake(version), *REQUESTS] for version in (*protocol.HANDSHAKE_VERSIONS, "2030")),
        [*REQUESTS, ("initialize", {}), handshake("2026-07-28"), MODERN[1]],
        [*MODERN, REQUESTS[1], handshake("2025-11-25")],
        [("tools/list", {"_meta": {**ENVELOPE, protocol.VERSION_KEY: "2030"}}), MODERN[1]],
    ],
)
async def test_the_answers_are_those_of_the_sdk(dispatcher, requests):
    server, ours = sdk_server(dispatcher), Peer(dispatcher)
    to_sdk, incoming = anyio.create_memory_object_stream(1)
    outgoing, from_sdk = anyio.create_memory_object_stream(1)
    options = server.create_initialization_options()
    running = asyncio.create_task(server.run(incoming, outgoing, options))
    with to_sdk, from_sdk:
        for id, (method, params) in enumerate(requests):
            request = {"jsonrpc": "2.0", "id": id, "method": method, "params": params}
            await to_sdk.send(SessionMessage(types.JSONRPCRequest(**request)))
            sent = (await from_sdk.receive()).message
            theirs = sent.model_dump(mode="json", by_alias=True, exclude_unset=True)
            reply = await ours.exchange(**request)
            if "error" in theirs:  # The words are Recoil's own.
                assert reply["error"]["code"] == theirs["error"]["code"], request
            else:
                assert without_older_versions(reply) == theirs
    await running


def without_older_versions(reply):
    """The SDK cannot fall back to a handshake after a probe, so it does not offer those."""
    if offered := reply["result"].get("supportedVersions"):
        offered[:] = [version for version in offered if version in protocol.STATELESS_VERSIONS]
    return reply


def test_every_version_of_the_sdk_is_supported():
    assert {*HANDSHAKE_PROTOCOL_VERSIONS} == {*protocol.HANDSHAKE_VERSIONS}
    assert {*MODERN_PROTOCOL_VERSIONS} == {*protocol.STATELESS_VERSIONS}


@asynccontextmanager
async def http_peers(dispatcher):
    """Clients of Recoil's HTTP transport and of the SDK's, which serve the same tools."""
    transport = Transport(HostedDispatcher(dispatcher.runtime, "ada", Metrics()))
    manager = StreamableHTTPSessionManager(sdk_server(transport.dispatcher), json_response=True)

    async def ours(scope, receive, send):
        request = Request(scope, receive)
        await transport.serve(request, await request.body(), send)

    def client(app):
        accept = {"Accept": "application/json, text/event-stream"}
        asgi = httpx2.ASGITransport(app)
        return httpx2.AsyncClient(transport=asgi, base_url="http://localhost", headers=accept)

    async with manager.run(), client(ours) as first, client(manager.handle_request) as second:
        yield first, second


async def post(http, id, method, params, headers):
    if version := params.get("_meta", {}).get(protocol.VERSION_KEY):
        named = {"Mcp-Name": params["name"]} if "name" in params else {}
        headers = {"MCP-Protocol-Version": version, "Mcp-Method": method, **named, **headers}
    is_request = not method.startswith("notifications/")
    body = {
        "jsonrpc": "2.0",
        "method": method,
        "params": params,
        **({"id": id} if is_request else {}),
    }
    response = await http.post("/mcp", json=body, headers=headers)
    if session := response.headers.get("mcp-session-id") if response.is_success else None:
        http.headers["Mcp-Session-Id"] = session
    return response


INITIALIZED = ("notifications/initialized", {})


@pytest.mark.parametrize(
    ("requests", "headers"),
    [
        *(([handshake(each), INITIALIZED, *REQUESTS], {}) for each in protocol.HANDSHAKE_VERSIONS),
        ([*MODERN, ("initialize", {"_meta": ENVELOPE})], {}),
        ([MODERN[3], handshake("2025-11-25"), INITIALIZED, REQUESTS[1]], {}),
        ([("tools/list", {"_meta": {**ENVELOPE, protocol.VERSION_KEY: "2030"}})], {}),
        ([REQUESTS[1]], {}),
        ([REQUESTS[1]], {"Mcp-Session-Id": "unknown"}),
        ([REQUESTS[1]], {"MCP-Protocol-Version": protocol.STATELESS_VERSIONS[0]}),
        ([MODERN[1]], {"Mcp-Method": "tools/call"}),
        ([MODERN[8]], {"Mcp-Name": "other"}),
        ([MODERN[1], handshake("2025-11-25")], {"Accept": "text/html"}),
    ],
)
async def test_the_answers_over_http_are_those_of_the_sdk(dispatcher, requests, headers):
    async with http_peers(dispatcher) as peers:
        for id, request in enumerate(requests):
            ours, theirs = [await post(http, id, *request, headers) for http in peers]
            # Recoil gives every malformed stateless call a 400, where the SDK gives some a 200.
            is_malformed = request[0] == "tools/call" and "error" in theirs.json()
            assert ours.status_code == theirs.status_code or is_malformed, request
            if theirs.content and "error" in theirs.json():
                assert ours.json()["error"]["code"] == theirs.json()["error"]["code"], request
            elif theirs.content:
                assert without_older_versions(ours.json()) == theirs.json()


@pytest.mark.parametrize("version", [*protocol.STATELESS_VERSIONS, "2030"])
async def test_a_client_may_fall_back_to_a_handshake_after_a_probe(dispatcher, version):
    peer, meta = Peer(dispatcher), {**ENVELOPE, protocol.VERSION_KEY: version}
    probed = await peer.exchange(id=1, method="server/discover", params={"_meta": meta})
    assert "2025-11-25" in json.dumps(probed)
    opened = await peer.exchange(id=2, method="initialize", params=handshake("2025-06-18")[1])
    assert opened["result"]["protocolVersion"] == "2025-06-18"
    assert (await peer.exchange(id=3, method="tools/list"))["result"].keys() == {"tools"}


@pytest.mark.parametrize("value", [b"[],", b'"",', b"0,", b'{"a":{}},', b'"\\\\",[],'])
def test_a_request_of_very_many_values_is_refused_unparsed(value):
    data = b'{"jsonrpc":"2.0","id":1,"method":"ping","params":{"a":[%b0]}}' % (value * 10**6)
    tracemalloc.start()
    try:
        with pytest.raises(protocol.ProtocolError, match="JSON values"):
            protocol.decode(data)
        assert tracemalloc.get_traced_memory()[1] < 3 * len(data)
    finally:
        tracemalloc.stop()


def test_brackets_and_commas_in_a_string_are_not_values():
    params = {"path": "\\", "content": '["a",{},"\\"],' * 10**5}
    data = protocol.encode({"jsonrpc": "2.0", "id": 1, "method": "ping", "params": params})
    assert protocol.decode(data)["params"] == params


JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.sampled_from(["2.0", "ping", "tools/call"]),
    lambda inner: (
        st.lists(inner, max_size=2)
        | st.dictionaries(st.sampled_from(["name", "_meta", *ENVELOPE, *HELLO]), inner)
    ),
    max_leaves=6,
)
METHODS = st.sampled_from(["initialize", *(method for method, _ in REQUESTS)])


@given(st.fixed_dictionaries({"id": JSON, "method": METHODS | JSON, "params": JSON}))
def test_any_request_gets_an_answer_or_an_error(message):
    conversation = protocol.Conversation({"instructions": "", "tools": [{}], "prompts": []})
    try:
        request = protocol.decode(protocol.encode({"jsonrpc": "2.0", **message}))
    except protocol.ProtocolError as error:
        assert error.code == protocol.INVALID_REQUEST
    else:
        reply = conversation.answer(request)
        assert reply["id"] == message["id"] if reply else request["method"] == "tools/call"


@pytest.mark.parametrize("modern", [False, True])
@pytest.mark.parametrize(
    ("answer", "chosen"),
    [
        ({"action": "accept", "content": {"choice": "yes"}}, "yes"),
        ({"action": "accept", "content": {"choice": "other"}}, "None"),
        ({"action": "accept", "content": {}}, "None"),
        ({"action": "decline", "content": {"choice": "yes"}}, "None"),
    ],
)
async def test_a_question_to_the_user_runs_its_call_once(dispatcher, modern, answer, chosen):
    runs = []

    async def handle(call, _):
        runs.append(call)
        return Result(output=str(await call.ask("May it?", {"yes": "Yes", "no": "No"})))

    asking = Dispatcher(dispatcher.runtime)
    asking.tools["ask"] = Tool("ask", "", Arguments, handle)
    peer, offered = Peer(asking), {"elicitation": {}}
    if modern:
        params = {"name": "ask", "_meta": {**ENVELOPE, protocol.CAPABILITIES_KEY: offered}}
        result = (await peer.exchange(id=1, method="tools/call", params=params))["result"]
        ((key, question),) = types.InputRequiredResult.model_validate(result).input_requests.items()
        params |= {"requestState": result["requestState"], "inputResponses": {key: answer}}
        reply = await peer.exchange(id=2, method="tools/call", params=params)
        assert "error" in await peer.exchange(id=3, method="tools/call", params=params)
    else:
        hello = {**handshake("2025-11-25")[1], "capabilities": offered}
        await peer.exchange(id=1, method="initialize", params=hello)
        request = await peer.exchange(id=2, method="tools/call", params={"name": "ask"})
        question = types.ElicitRequest.model_validate(request)
        reply = await peer.exchange(id=request["id"], result=answer)
    assert question.params.message == "May it?"
    assert (reply["id"], reply["result"]["content"][0]["text"], len(runs)) == (2, chosen, 1)
