"""MCP over HTTP, in both protocol eras."""

import asyncio
import json
from pathlib import Path

import pytest
from support.client import until
from support.hosted import ERAS, hosting, tool_call

# Random pixels do not compress.
NOISE = """
import os, time, PIL.Image
noise = PIL.Image.frombytes("RGB", (560, 560), os.urandom(560 * 560 * 3))
"""
STUCK = """
with open({file!r}, "a") as file: file.write("ran")
import time; time.sleep(100)
"""


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with hosting(tmp_path_factory.mktemp("server"), "--max-output-chars", 500_000) as opened:
        yield opened


@pytest.fixture(params=ERAS)
async def client(server, request):
    async with server.client("ada", request.param) as opened:
        await opened.do("create", name="work")
        yield opened
        await opened.do("close", name="work")


async def stuck_cell(client, name):
    """Code that never ends, and the file that shows how often it began."""
    folder = await client.ok("import tempfile; print(tempfile.mkdtemp())", session="work")
    file = Path(folder.strip(), name)
    return STUCK.format(file=str(file)), file


async def test_a_session_survives_a_reconnect_in_either_era(server):
    async with server.client("ada", "legacy") as first:
        assert first.sdk.protocol_version == "2025-11-25"
        name = (await first.session("create")).session
        await first.ok("total = 41", session=name)
    async with server.client("ada") as second:
        assert second.sdk.protocol_version == "2026-07-28"
        assert await second.ok("total + 1", session=name) == "42"


async def test_there_is_no_default_session_and_the_agent_is_told_so(client):
    reply = await client.python("1")
    assert (reply.code, 'session(action="create"' in reply.text) == ("SESSION_ERROR", True)
    listing = await client.sdk.list_tools()
    assert "no default session" in listing.tools[0].description
    assert "3600 idle seconds" in client.sdk.instructions
    wire = listing.model_dump(mode="json", by_alias=True, exclude_none=True)
    assert len(json.dumps(wire, separators=(",", ":"))) <= 8000


async def test_progress_arrives_and_cancelling_interrupts_the_cell(client):
    lines = []

    async def progress(_seconds, _total, line):
        lines.append(line)

    code = "import time; print('step 1'); time.sleep(100)"
    call = asyncio.create_task(client.python(code, session="work", progress=progress))
    await until(lambda: "step 1" in lines)
    call.cancel()
    assert (await client.python(session="work", cell=1)).status == "interrupted"


@pytest.mark.parametrize("streamed", [False, True])
async def test_a_reply_stays_under_a_megabyte(client, streamed):
    async def progress(*_):
        pass

    code = f"{NOISE}\ntime.sleep({1.3 * streamed}); print('\\U0001f40d' * 400_000); noise"
    reply = await client.python(code, session="work", progress=progress)
    assert (reply.status, "characters are left out" in reply.text) == ("ok", True)
    assert len(reply.images) == 1
    assert len(reply.raw.model_dump_json().encode()) < 1_000_000


async def test_a_call_sent_again_after_its_connection_broke_does_not_run_twice(server):
    async with server.client("ada") as client:
        await client.do("create", name="work")
        code, file = await stuck_cell(client, "count")
        request = tool_call("python", code=code, session="work")
        broken = asyncio.create_task(server.post("ada", request))
        await until(lambda: file.exists() and file.read_text())
        broken.cancel()
        while "work: running" in await client.do("list"):
            await asyncio.sleep(0.02)
        assert "not run a second time" in (await client.python(code, session="work")).text
        assert file.read_text() == "ran"
        on_purpose = asyncio.create_task(client.python(code, session="work"))
        await until(lambda: file.read_text() == "ranran")
        await client.do("close", name="work")
        await on_purpose


async def test_in_the_handshake_era_a_cell_outlasts_its_connection_and_is_not_repeated(server):
    async with server.client("ada") as client:
        await client.do("create", name="work")
        code, file = await stuck_cell(client, "count")
        params = {"name": "python", "arguments": {"code": code, "session": "work"}}
        request = {
            "headers": await server.handshake("ada"),
            "json": {"jsonrpc": "2.0", "id": 2, "method": "tools/call", "params": params},
        }
        broken = asyncio.create_task(server.post("ada", request))
        await until(file.exists)
        broken.cancel()
        await asyncio.wait([broken])
        assert "work: running" in await client.do("list")
        assert "not run a second time" in (await server.post("ada", request)).text
        await client.do("close", name="work")


async def test_the_same_call_after_a_reply_runs_again(client):
    await client.ok("count = 0", session="work")
    for expected in range(1, 21):
        assert await client.ok("count += 1; count", session="work") == str(expected)


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Mcp-Name": "=?base64?c2Vzc2lvbg==?="}, 200),
        ({"Mcp-Name": "python"}, 400),
        ({"Mcp-Method": "tools/list"}, 400),
        ({"MCP-Protocol-Version": "2025-11-25"}, 400),
        ({"MCP-Protocol-Version": "2025-11-25", "Mcp-Session-Id": "unknown"}, 404),
        ({"Accept": "text/html"}, 406),
        ({"Content-Type": "text/plain"}, 400),
    ],
)
async def test_a_calls_headers_must_fit_it(server, headers, status):
    request = tool_call("session", action="list")
    request["headers"] |= headers
    response = await server.post("ada", request)
    assert (response.status_code, "error" in response.json()) == (status, status != 200)


async def test_deleting_a_session_id_ends_its_stream(server):
    headers = await server.handshake("ada")
    async with server.http("ada") as http, http.stream("GET", "/mcp", headers=headers) as stream:
        assert stream.headers["content-type"] == "text/event-stream"
        statuses = [(await http.delete("/mcp", headers=headers)).status_code for _ in range(2)]
        assert statuses == [200, 404]
        assert b"data:" not in await stream.aread()
