"""What a client's calls need of the link to a node. The rest is as on one machine."""

import asyncio
import json
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
from click.testing import CliRunner
from support.client import open_client, until

from recoil.cli.main import main

LAB = Path(__file__).parents[2] / "upstream/servers/lab.py"
HOLD = """import os, time
print('before'); open('started', 'w').close()
while not os.path.exists('go'): time.sleep(0.01)
"""
ECHO = "call_mcp_tool('mcp__lab__echo', {})"


@pytest.fixture(scope="module")
async def shared_server(tmp_path_factory):
    home, project = tmp_path_factory.mktemp("home"), tmp_path_factory.mktemp("my projé")
    lab = {"command": sys.executable, "args": ["-S", str(LAB), str(home)]}
    (home / "servers.json").write_text(json.dumps({"mcpServers": {"lab": lab}}))
    (home / "recoil/config").mkdir(parents=True)
    (home / "recoil/config/recoil.toml").write_text("env.FILE_TOKEN = 'env:OUTER'")
    flags = (
        *("--toolset", "recoil", "--toolset", "code-executor-mcp"),
        *("--mcp-config", home / "servers.json", "--allow-tool", "lab.*"),
        *("--max-concurrent-cells", 1, "--max-queued-cells", 1),
    )
    env = {"HOME": str(home), "RECOIL_HOME": str(home / "recoil"), "OUTER": "made-up-outer-2"}
    async with open_client(project, *flags, env=env) as client:
        yield SimpleNamespace(client=client, home=home, project=project)


def audited(event):
    listed = CliRunner().invoke(main, ["audit", "--json", "--event", event]).stdout
    return list(map(json.loads, listed.splitlines()))


async def execute(client, code, **arguments):
    return (await client.call("executePython", code=code, **arguments)).raw.structured_content


async def test_parallel_first_calls_share_the_default_session_in_order(client):
    await asyncio.gather(client.ok("seen = []"), *(client.ok(f"seen += [{n}]") for n in range(20)))
    assert await client.ok("seen == list(range(20))") == "True"
    assert "on node" in await client.do("list")


async def test_each_kind_of_reply_crosses(client):
    failed = await client.python("kept = 'é'; print(kept); 1 / 0", wait=60)
    assert (failed.status, failed.text[0], "ZeroDivision" in failed.text) == ("error", "é", True)
    assert (await client.python("input('Name? ')", wait=60)).status == "input"
    assert (await client.python(stdin="Ada\n", wait=60)).text.endswith("'Ada'")
    assert (await client.python("while True: pass", timeout=0.1, wait=60)).status == "timeout"
    assert (await client.python("import os; os.abort()", wait=60)).status == "crashed"
    assert await client.ok("kept") == "'é'"
    picture = await client.python("import PIL.Image; PIL.Image.new('RGB', (4, 4))", wait=60)
    assert len(picture.images) == 1
    long = await client.python("print(*range(50_000))", wait=60)
    assert " 25000 " not in long.text
    assert " 25000 " in await client.do("output", cell=long.cell, offset=138_000)
    assert (await client.session("restore", name="absent")).status == "error"


async def test_cancelling_a_call_interrupts_its_cell(client, project):
    call = asyncio.create_task(client.python(HOLD, wait=60))
    await until((project / "started").exists)
    call.cancel()
    assert (await client.python(cell=1)).status == "interrupted"


async def test_a_poll_gets_progress_and_cancelling_it_leaves_the_cell(client, project):
    lines = []

    async def progress(amount, total, message):
        lines.append(message)

    await client.python(HOLD + "'done'", wait=0)
    poll = asyncio.create_task(client.python(progress=progress, wait=60))
    await until(lambda: "before" in lines)
    poll.cancel()
    await client.do("list")
    (project / "go").touch()
    assert (await client.python()).text.endswith("'done'")


async def test_cells_past_the_servers_limit_queue_and_then_are_refused(client, project):
    for name in ("second", "third"):
        await client.do("create", name=name)
    await client.python(HOLD, wait=0)
    await until((project / "started").exists)
    assert (await client.python("2", session="second", wait=0.05)).status == "running"
    refused = await client.python("3", session="third")
    assert (refused.status, refused.code) == ("error", "LIMIT_ERROR")
    assert (await client.call("health")).raw.structured_content["connectionPool"]["active"] == 1
    (project / "go").touch()
    assert (await client.python(session="second")).text == "2"
    assert await client.ok("3", session="third") == "3"


async def test_a_node_has_the_servers_variables_and_secrets(client):
    await client.do("set_env", env=["LATE_SECRET=made-up-late-3"])
    names = ["FILE_TOKEN", "LATE_SECRET", "OUTER"]
    shown = await client.ok(f"import os; print(*map(os.getenv, {names}))")
    assert shown == "[masked:FILE_TOKEN] [masked:LATE_SECRET] None"


async def test_a_node_takes_up_a_grant_and_keeps_the_variables(client, project, home):
    (note := home / "note.txt").write_text("let in")
    await client.ok("kept = 42")
    assert "recoil allow read" in (await client.python(f"open({str(note)!r})")).text
    CliRunner().invoke(main, ["allow", "read", str(note), "--project", str(project)])
    assert "(42, 'let in')" in await client.ok(f"kept, open({str(note)!r}).read()")


async def test_a_nodes_tool_calls_are_audited_with_their_requests_id(client):
    await client.ok("import mcp_tools; mcp_tools.lab.echo()")
    (call,) = await until(lambda: audited("upstream_call"))
    assert call["correlationId"] == audited("tool_call")[-1]["correlationId"]


async def test_a_drop_in_toolset_gets_stderr_and_decides_which_tools_are_allowed(client):
    await execute(client, "kept = 7")
    assert "SIGABRT" in (await execute(client, "import os; os.abort()"))["error"]
    result = await execute(client, "import os; os.write(2, b'apart'); kept, search_tools.__name__")
    assert (result["output"], result["error"]) == ("(7, 'search_tools')", "apart")
    result = await execute(client, "print('é' * 99_999); 1 / 0")
    assert result["output"].startswith("é" * 25_000 + "\n\n[Output truncated: 75000 more")
    assert "ZeroDivisionError" in result["error"]
    lists = [["*"], None, ["mcp__lab__e*"], ["mcp__lab__hold"]]
    results = [await execute(client, ECHO, allowedTools=each) for each in lists]
    assert [each["toolCallsMade"] for each in results] == [["mcp__lab__echo"], []] * 2
    assert "allowedTools" in results[1]["error"]
