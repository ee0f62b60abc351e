import json

import jsonschema
import mcp
import pytest
from support.client import open_client
from support.raw import raw_server


@pytest.fixture(scope="module")
async def shared(tmp_path_factory):
    async with open_client(tmp_path_factory.mktemp("project")) as client:
        yield client


@pytest.mark.parametrize(("mode", "version"), [("legacy", "2025-11-25"), ("auto", "2026-07-28")])
async def test_both_protocol_eras_are_served(serve, mode, version):
    async with serve(mode=mode) as client:
        reply = await client.python("print(1+1)", wait_for_previous=True)
        assert client.sdk.protocol_version == version
    assert (reply.text, reply.raw.structured_content) == ("2", None)
    assert reply.meta == {"status": "ok", "session": "default", "cell": 1}


def test_the_tool_list_is_small_and_portable(project):
    with raw_server(project, version="2024-11-05") as server:
        server.send("tools/list")
        result = server.receive()["result"]
    assert len(json.dumps(result, separators=(",", ":")).encode()) <= 8000
    names = ["python", "script", "session", "packages", "environments", "project", "files"]
    assert [tool["name"] for tool in result["tools"]] == names
    for tool in result["tools"]:
        jsonschema.Draft202012Validator.check_schema(tool["inputSchema"])
        for schema in tool["inputSchema"]["properties"].values():
            assert isinstance(schema["type"], str)


def test_malformed_lines_cost_only_themselves(project):
    with raw_server(project) as server:
        server.stdin.write(b"\r\n{not json\n\xff\xfe\n")
        server.send("tools/call", name="python", arguments={"code": "'" + "é" * 900_000 + "'[0]"})
        while "result" not in (reply := server.receive()):
            assert reply["error"]["code"] == -32700
        assert reply["result"]["content"][0]["text"] == "'é'"
        huge = b'"params":{"id":1,"code":"' + b"x" * (129 << 20) + b'"}'
        for line, id, code in [
            (b"{not json", None, -32700),
            (b'{"jsonrpc":"2.0","id":"a-1","method":"ping","params":{', "a-1", -32700),
            (b"[" * 100_000, None, -32700),
            (b"[]", None, -32600),
            (b'{"jsonrpc":"2.0","id":3}', 3, -32600),
            (b'{"method":"tools/call",%b,"jsonrpc":"2.0","id":4}' % huge, 4, -32600),
        ]:
            server.stdin.write(line + b"\n")
            server.stdin.flush()
            reply = server.receive()
            assert (reply["id"], reply["error"]["code"]) == (id, code)
        assert "surrogates" in server.python("'\ud800'")
        assert server.python("1 + 1") == "2"


@pytest.mark.parametrize(
    ("tool", "arguments", "code", "words"),
    [
        ("python", {"code": 5}, "INVALID_ARGUMENT", "code"),
        ("python", {"code": "1", "wait": -1}, "INVALID_ARGUMENT", "wait"),
        ("python", {"code": "1", "timeout": "soon"}, "INVALID_ARGUMENT", "timeout"),
        ("python", {"code": "#" * 1_000_001}, "LIMIT_ERROR", "1,000,000"),
        ("python", {"code": "1", "session": "nope"}, "SESSION_ERROR", "Sessions: "),
        ("python", {"cell": 77}, "INVALID_ARGUMENT", "cell 77"),
        ("session", {}, "INVALID_ARGUMENT", "action"),
        ("session", {"action": "dance"}, "INVALID_ARGUMENT", "'create'"),
        ("session", {"action": "create", "name": "a\nb"}, "INVALID_ARGUMENT", "printable"),
        ("session", {"action": "create", "env": ["A"]}, "INVALID_ARGUMENT", "KEY=value"),
        ("session", {"action": "create", "project": "/"}, "FILE_ERROR", "allowed folders"),
        ("session", {"action": "create", "project": "none"}, "FILE_ERROR", "not a folder"),
        ("session", {"action": "create", "environment": "none"}, "ENV_ERROR", "none"),
        ("session", {"action": "set_env", "env": ["=1"]}, "INVALID_ARGUMENT", "KEY=value"),
        ("session", {"action": "restart", "replay": [77]}, "INVALID_ARGUMENT", "cell 77"),
        ("session", {"action": "variables", "name": "x"}, "INVALID_ARGUMENT", "no variable"),
        ("session", {"action": "undo", "steps": 0}, "INVALID_ARGUMENT", "steps"),
        ("session", {"action": "restore"}, "INVALID_ARGUMENT", "name"),
        ("session", {"action": "restore", "name": "x"}, "SESSION_ERROR", "no checkpoint"),
        ("session", {"action": "save", "name": "../x"}, "INVALID_ARGUMENT", "letters"),
        ("session", {"action": "resume", "name": "x"}, "SESSION_ERROR", "no save"),
        ("session", {"action": "export", "path": "/x.py"}, "FILE_ERROR", "allowed folders"),
        ("script", {}, "INVALID_ARGUMENT", "exactly one"),
        ("script", {"path": "none.py"}, "FILE_ERROR", "none.py"),
    ],
    ids=lambda value: str(value)[:40],
)
async def test_a_bad_call_is_a_tool_error_with_a_code(shared, tool, arguments, code, words):
    reply = await shared.call(tool, **arguments)
    assert (reply.raw.is_error, reply.status, reply.code) == (True, "error", code), reply.text
    assert reply.text.startswith("[recoil] ")
    assert words in reply.text


async def test_a_missing_interpreter_is_named(serve):
    async with serve(python="/no/such/python") as client:
        reply = await client.python("1")
    assert (reply.code, "/no/such/python" in reply.text) == ("ENV_ERROR", True)


async def test_an_unknown_tool_is_a_protocol_error_that_names_the_tools(client):
    with pytest.raises(mcp.MCPError, match=r"no tool 'pyton'.*Use one of: python") as refused:
        await client.call("pyton", code="1")
    assert refused.value.code == -32602
