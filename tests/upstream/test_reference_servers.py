"""Code mode through a real client, against the reference servers."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from support.client import open_client

NODE_PROGRAMS = Path(__file__).parents[2] / ".tools" / "node" / "node_modules" / ".bin"
SECRET = "sk-upstream-4f9a1c77e2"

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
async def client(tmp_path_factory):
    pytest.importorskip("mcp_server_git")
    pytest.importorskip("mcp_server_time")
    if not (shutil.which("node") and (NODE_PROGRAMS / "mcp-server-everything").exists()):
        pytest.skip("The reference servers from npm are not installed in .tools/node")
    folder = tmp_path_factory.mktemp("reference")
    project = folder / "projé ct"
    git = ["git", "-c", "user.name=Test", "-c", "user.email=test@example.invalid"]
    subprocess.run([*git, "init", "-q", project], check=True)
    subprocess.run([*git, "commit", "-qm", "First light", "--allow-empty"], cwd=project, check=True)
    # Were the server to import from its working folder, this would replace it.
    (project / "mcp_server_time.py").write_text("raise SystemExit('planted')")
    servers = {
        "git": {"command": sys.executable, "args": ["-m", "mcp_server_git"]},
        "time": {"command": sys.executable, "args": ["-m", "mcp_server_time"]},
        "fs": {"command": str(NODE_PROGRAMS / "mcp-server-filesystem"), "args": ["."]},
        "memory": {
            "command": str(NODE_PROGRAMS / "mcp-server-memory"),
            "env": {"MEMORY_FILE_PATH": str(folder / "memory.jsonl")},
        },
        "every-thing": {
            "command": str(NODE_PROGRAMS / "mcp-server-everything"),
            "env": {"SERVICE_TOKEN": "env:MY_TOKEN", "GREETING": "env:MY_GREETING"},
        },
    }
    (folder / "servers.json").write_text(json.dumps({"mcpServers": servers}))
    allowed = ["git.git_log", "time.*", "fs.*", "memory.*", "every-thing.get-*"]
    flags = [f"--mcp-config={folder / 'servers.json'}", *(f"--allow-tool={p}" for p in allowed)]
    variables = {"MY_TOKEN": SECRET, "MY_GREETING": "hello"}
    async with open_client(project, *flags, env=variables) as opened:
        await opened.ok("import asyncio, os, mcp_tools")
        for name in servers:
            await opened.ok(f"mcp_tools.list_tools({name!r})")
        yield opened


async def test_the_instructions_name_the_servers_and_the_tool_list_has_none_of_their_tools(client):
    assert "git, time, fs, memory, every-thing" in client.sdk.instructions
    assert "git_log" not in (await client.sdk.list_tools()).model_dump_json()


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ("commit history", "git.git_log("),
        ("convert between timezones", "time.convert_time("),
        ("move or rename a file", "fs.move_file("),
        ("add two numbers sum", "every_thing.get_sum("),
        ("create entity", "memory.create_entities("),
    ],
)
async def test_search_puts_the_right_tool_among_the_first_three(client, query, expected):
    assert expected in await client.ok(f"mcp_tools.search({query!r}, 3)")


async def test_help_and_dir_come_from_the_schemas(client):
    text = await client.ok("help(mcp_tools.git.git_log)")
    # From Python 3.13, help() puts each parameter on a line of its own.
    assert "git_log(repo_path:str,max_count:int=10" in "".join(text.split())
    assert "commit logs" in text
    assert await client.ok("dir(mcp_tools.time)") == "['convert_time', 'get_current_time']"
    assert "time.convert_time(" in await client.ok("help(mcp_tools.time)")
    assert "search(query" in await client.ok("help(mcp_tools)")
    assert await client.ok("{'git', 'every_thing', 'aio'} <= set(dir(mcp_tools))") == "True"


async def test_one_cell_chains_four_servers_and_shows_only_its_own_output(client):
    text = await client.ok(
        "log = mcp_tools.git.git_log(repo_path='.')\n"
        "now = await mcp_tools.aio.time.get_current_time(timezone='UTC')\n"
        "mcp_tools.fs.write_file(path=os.path.abspath('log.txt'), content=log)\n"
        "entity = dict(name=now['timezone'], entityType='zone', observations=[])\n"
        "mcp_tools.memory.create_entities(entities=[entity])\n"
        "graph = mcp_tools.memory.read_graph()\n"
        "'First light' in open('log.txt').read(), graph['entities'][0]['name']"
    )
    assert text == (
        "(True, 'UTC')\n[recoil] Tool calls: git.git_log, time.get_current_time, fs.write_file, "
        "memory.create_entities, memory.read_graph."
    )


async def test_an_image_comes_back_with_the_text_around_it(client):
    await client.ok("blocks = mcp_tools.call('every-thing', 'get-tiny-image')")
    code = "[block['mimeType'] if isinstance(block, dict) else 'text' for block in blocks]"
    assert (await client.ok(code)).startswith("['text', 'image/png', 'text']")


async def test_an_error_of_the_tool_raises(client):
    reply = await client.python("mcp_tools.time.get_current_time('Mars/Olympus')")
    assert reply.status == "error"
    assert "mcp_tools.ToolError: time.get_current_time failed:" in reply.text
    assert "Mars/Olympus" in reply.text.rpartition("failed:")[2]
    assert reply.text.endswith("Tool calls: time.get_current_time (1 failed).")


async def test_a_tool_that_no_pattern_matches_is_marked_and_refused(client):
    assert "(not allowed)" in await client.ok("mcp_tools.search('git_reset', 1)")
    assert (
        "--allow-tool git.git_reset" in (await client.python("mcp_tools.git.git_reset('.')")).text
    )


async def test_a_credential_reaches_its_server_but_not_the_sandbox(client):
    await client.ok("seen = mcp_tools.every_thing.get_env()")
    assert await client.ok("seen['GREETING'], seen['SERVICE_TOKEN'][:7]") == "('hello', '[masked')"
    assert await client.ok("any('upstream-4f9a' in v for v in os.environ.values())") == "False"


async def test_a_script_calls_tools_too(client):
    code = "import mcp_tools\nprint(mcp_tools.every_thing.get_sum(2, 3))"
    text = (await client.call("script", code=code)).text
    assert text == "The sum of 2 and 3 is 5.\n[recoil] Tool calls: every-thing.get-sum."
