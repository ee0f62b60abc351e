import asyncio
import json
import sys
from datetime import datetime
from pathlib import Path

import pytest
from support.client import SERVE, open_client, until
from support.pythons import find_python

SHOP = {"command": sys.executable, "args": [str(Path(__file__).with_name("upstream_server.py"))]}
ADD = 'call_mcp_tool("mcp__shop__add", {"a": 1, "b": 2})'
EVERYTHING = ["mcp__shop__*"]


@pytest.fixture(scope="module")
async def server(root):
    itself = {"command": SERVE[0], "args": SERVE[1:]}
    servers = {"shop": {**SHOP, "env": {"GREETING": "bonjour"}}, "code": itself}
    (root / "servers.json").write_text(json.dumps({"mcpServers": servers}))
    env = {"MCP_CONFIG_PATH": str(root / "servers.json"), "AUDIT_LOG_PATH": str(root / "audit.log")}
    toolsets = ("--toolset", "code-executor-mcp", "--toolset", "recoil")
    async with open_client(root / "project", *toolsets, env=env) as opened:
        yield opened


async def execute(server, code, **arguments):
    reply = await server.call("executePython", code=code, **arguments)
    result = reply.raw.structured_content
    assert result["success"] is not reply.raw.is_error
    return result


async def output(server, code, **arguments):
    result = await execute(server, code, **arguments)
    assert result["success"], result
    return result["output"]


@pytest.mark.slow
async def test_health_counts_the_upstream_servers_other_than_recoil(server):
    state = (await server.call("health")).raw.structured_content
    assert state.pop("uptime") > 0 and datetime.fromisoformat(state.pop("timestamp"))
    assert state == {
        "healthy": True,
        "auditLog": {"enabled": True},
        "mcpClients": {"connected": 1, "configured": 1},
        "connectionPool": {"active": 0, "waiting": 0, "max": 100},
    }


async def test_the_reply_is_both_structured_and_text(server):
    code = "import sys; print('a'); print('Error: none', file=sys.stderr); json.loads('[1]')"
    reply = await server.call("executePython", code=code, unknown=1)
    result = reply.raw.structured_content
    milliseconds = result.pop("executionTimeMs")
    assert result == {
        "success": True,
        "output": "a\n[1]",
        "error": "Error: none\n",
        "toolCallsMade": [],
        "toolCallSummary": [],
    }
    assert reply.text == (
        "Status: SUCCESS\nStdout:\n  a\n  [1]\nStderr:\n  Error: none\n"
        f"Duration:\n  {milliseconds}ms\nTool Calls:\n  None"
    )


async def test_one_namespace_serves_both_names_and_takes_await(server):
    await output(server, "import asyncio, re; await asyncio.sleep(0); word = re.compile('a+')")
    reply = await server.call("run-python-code", code="eval('word.pattern')")
    assert reply.raw.structured_content["output"] == "'a+'"
    assert "run-python-code" not in [tool.name for tool in (await server.sdk.list_tools()).tools]


@pytest.mark.parametrize(
    ("code", "error"),
    [("1 / 0", "ZeroDivisionError"), ("input()", "EOFError"), ("raise SystemExit(3)", "3")],
)
async def test_a_failure_keeps_the_output_and_has_its_traceback_under_stderr(server, code, error):
    reply = await server.call("executePython", code=f"print('before'); {code}")
    result = reply.raw.structured_content
    assert reply.raw.is_error and not result["success"] and result["output"] == "before\n"
    assert reply.text.startswith("Status: FAILURE\nStdout:\n  before\nStderr:\n  Traceback")
    assert error in result["error"].splitlines()[-1]


async def test_a_crash_costs_neither_variables_nor_helpers_nor_stderr(server):
    await output(server, "kept = 7")
    assert "SIGABRT" in (await execute(server, "import os; os.abort()"))["error"]
    result = await execute(server, "import os; os.write(2, b'apart'); kept, search_tools.__name__")
    assert (result["output"], result["error"]) == ("(7, 'search_tools')", "apart")
    await server.do("restart", session="code-executor")
    assert await output(server, "json.dumps(callable(call_mcp_tool))") == "'true'"


async def test_output_is_cut_at_25000_characters_and_a_traceback_is_not(server):
    assert await output(server, "print('é' * 24_999)") == "é" * 24_999 + "\n"
    result = await execute(server, "print('é' * 99_999); 1 / 0")
    assert result["output"].startswith("é" * 25_000 + "\n\n[Output truncated: 75000 more")
    assert "ZeroDivisionError" in result["error"]


async def test_a_busy_loop_times_out_while_the_server_goes_on_answering(server, root):
    code = "import os; open('looping', 'w').close()\nwhile os.path.exists('looping'): pass"
    running = asyncio.create_task(server.call("executePython", code=code))
    await until((root / "project" / "looping").exists)
    pool = (await server.call("health")).raw.structured_content["connectionPool"]
    (root / "project" / "looping").unlink()
    assert pool["active"] == 1 and not (await running).raw.is_error
    reply = await server.call("executePython", code="print('so far')\nwhile 1: 0", timeoutMs=1500)
    assert reply.raw.is_error and reply.text.startswith("Status: TIMEOUT\nStdout:\n  so far\n")
    assert "timeout after 1500ms" in reply.raw.structured_content["error"]
    assert await output(server, "1") == "1"


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"timeoutMs": 999}, "1000 to 300000"),
        ({"timeoutMs": 300_001}, "1000 to 300000"),
        ({"allowedTools": ["add"]}, "mcp__<server>__<tool>"),
        ({"permissions": {"read": [".."]}}, "recoil allow read"),
        ({"permissions": {"write": [".."]}}, "recoil allow write"),
        ({"permissions": {"net": ["localhost:8123"]}}, "recoil allow net localhost:8123"),
        ({"permissions": {"net": ["a b"]}}, "not a host"),
    ],
)
async def test_a_refused_call_runs_nothing(server, root, arguments, cause):
    result = await execute(server, "open('ran', 'w')", **arguments)
    assert not result["success"] and cause in result["error"]
    assert not (root / "project" / "ran").exists()


async def test_permissions_do_not_narrow_a_call_and_the_network_is_off(server, index):
    await output(server, "open('allowed', 'w').close()", permissions={"read": ["."], "write": []})
    code = f"import urllib.request as r; r.urlopen({index.url!r})"
    assert "URLError" in (await execute(server, code))["error"] and not index.requests


@pytest.mark.parametrize(
    "code",
    [
        ADD,
        f"await {ADD}",
        f"(await asyncio.gather({ADD}, discover_mcp_tools()))[0]",
        f"await asyncio.create_task({ADD})",
    ],
)
async def test_a_tool_gives_its_first_text_block_with_or_without_await(server, code):
    code = f"import asyncio; text = {code}; print(isinstance(text, str), text)"
    assert await output(server, code, allowedTools=["mcp__shop__add"]) == 'True {"sum": 3}\n'


async def test_calls_are_summed_up_and_upstream_errors_count_as_errors(server):
    code = f"{ADD}; {ADD}; print(call_mcp_tool('mcp__shop__greet', {{}}))"
    code += "; call_mcp_tool('mcp__shop__fail', {})"
    reply = await server.call("executePython", code=code, allowedTools=EVERYTHING)
    result = reply.raw.structured_content
    assert result["output"] == "bonjour\n" and "out of stock" in result["error"]
    names = [f"mcp__shop__{tool}" for tool in ("add", "add", "greet", "fail")]
    assert not result["success"] and result["toolCallsMade"] == names
    assert reply.text.endswith("Tool Calls:" + "".join(f"\n  - {name}" for name in names))
    counted = ("toolName", "callCount", "successCount", "errorCount")
    assert [[each[key] for key in counted] for each in result["toolCallSummary"]] == [
        ["mcp__shop__add", 2, 2, 0],
        ["mcp__shop__greet", 1, 1, 0],
        ["mcp__shop__fail", 1, 0, 1],
    ]
    added = result["toolCallSummary"][0]
    assert 0 < added["averageDurationMs"] == pytest.approx(added["totalDurationMs"] / 2, abs=0.01)


async def test_a_call_may_use_only_the_tools_that_it_lists(server):
    lists = [["*"], None, ["mcp__shop__a*"], ["mcp__shop__greet"], ["mcp__*__add"], []]
    results = await asyncio.gather(*(execute(server, ADD, allowedTools=each) for each in lists))
    assert [result["success"] for result in results] == [True, False] * 3
    assert "allowedTools" in results[1]["error"] and results[1]["toolCallsMade"] == []


async def test_a_calls_tools_are_not_open_to_recoils_own_tools(server):
    await output(server, ADD, allowedTools=EVERYTHING)
    for session in ("default", "code-executor"):
        reply = await server.python("import mcp_tools; mcp_tools.shop.add(1, 2)", session=session)
        assert "not allowed" in reply.text


@pytest.mark.parametrize("awaiting", ["", "await "])
async def test_tools_are_discovered_without_being_allowed(server, awaiting):
    async def value(call):
        return json.loads(await output(server, f"print(json.dumps({awaiting}{call}))"))

    tools = await value("discover_mcp_tools()")
    assert [tool["name"] for tool in tools] == [f"mcp__shop__{n}" for n in ("add", "greet", "fail")]
    add, greet, _ = tools
    assert add.keys() == {"name", "description", "parameters"}
    assert (add["description"], add["parameters"]["required"]) == ("Sum two numbers.", ["a", "b"])
    assert await value("discover_mcp_tools(search_terms=['customer', 'SUM'])") == [add, greet]
    assert await value("search_tools('sum numbers, customer', limit=1)") == [add]
    assert await value("get_tool_schema('mcp__shop__add')") == add
    assert await value("get_tool_schema('mcp__shop__absent')") is None


async def test_what_a_helper_returned_can_be_saved_and_resumed(server):
    await server.do("restart", session="code-executor")
    await output(server, "tools = discover_mcp_tools()")
    assert "Not saved" not in await server.do("save", session="code-executor", name="tools")
    await server.do("resume", name="tools")
    assert await server.ok("type(tools) is list, len(tools)") == "(True, 3)"


async def test_audit_lines_have_the_four_statuses(server, root):
    before = len((root / "audit.log").read_text().splitlines())
    await execute(server, "1")
    await execute(server, "1 / 0")
    await execute(server, "import time; time.sleep(99)", timeoutMs=1000)
    await execute(server, "1", timeoutMs=1)
    lines = (root / "audit.log").read_text().splitlines()[before:]
    statuses = [json.loads(line)["status"] for line in lines]
    assert statuses == ["success", "failure", "timeout", "rejected"]


@pytest.mark.parametrize("minor", ["3.9", "3.14"])
async def test_the_helpers_work_in_other_pythons(serve, minor):
    code = "[get_tool_schema('mcp__a__b'), await get_tool_schema('a.b'), await search_tools('x')]"
    async with serve("--toolset", "code-executor-mcp", python=find_python(minor)) as server:
        assert await output(server, code) == "[None, None, []]"
