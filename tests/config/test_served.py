"""Settings, masking, admission and the audit log, as a client of a real server meets them."""

import asyncio
import hashlib
import json
import signal
import subprocess
from types import SimpleNamespace

import pytest
from click.testing import CliRunner
from mcp import MCPError
from support.client import open_client, serve_command, server_variables, until

from recoil.cli.main import main

SECRET = "sk-made-up-4f9a8b7c6d5e"
HOLD = """import os, time
open('started', 'w').close()
while not os.path.exists('go'): time.sleep(0.01)"""


@pytest.fixture(scope="module")
async def shared_server(tmp_path_factory):
    home, project = tmp_path_factory.mktemp("home"), tmp_path_factory.mktemp("my projé")
    (home / "recoil/config").mkdir(parents=True)
    settings = f"env.FILE_TOKEN = 'env:OUTER'\n[projects.'{project}']\npass_env = ['API_KEY']\n"
    (home / "recoil/config/recoil.toml").write_text(settings)
    flags = (
        *("--allow-read", home / "other"),
        *("--max-concurrent-cells", 1, "--max-queued-cells", 1),
    )
    env = {"HOME": str(home), "RECOIL_HOME": str(home / "recoil"), "REGION": "north"}
    env |= {"API_KEY": SECRET, "OTHER_API_KEY": "wh-kept-back-1b2c3d4e", "OUTER": "made-up-outer-2"}
    async with open_client(project, *flags, env=env) as client:
        yield SimpleNamespace(client=client, home=home, project=project)


def recoil(*arguments):
    done = CliRunner().invoke(main, list(map(str, arguments)))
    assert done.exit_code == 0, done.output
    return done.stdout


def audited(home):
    files = sorted((home / "recoil" / "audit").glob("audit-*.log"))
    return [json.loads(line) for file in files for line in file.read_text().splitlines()]


def files_holding(text, *folders):
    files = [path for folder in folders for path in folder.rglob("*") if path.is_file()]
    return [path.name for path in files if text.encode() in path.read_bytes()]


async def test_a_secret_shows_in_no_reply_export_or_stored_file(client, project, home):
    assert await client.ok("import os; key = os.environ['API_KEY']; key") == "'[masked:API_KEY]'"
    in_pieces = "for c in key: os.write(1, c.encode())"
    assert (await client.ok(in_pieces + " and None")) == "[masked:API_KEY]"
    flood = await client.python("for n in range(100_000): print(n, key)")
    replies = [
        flood,
        await client.session("output", cell=flood.cell, offset=1_000_000),
        await client.python("raise ValueError(key)"),
        await client.python(f"padded = ['x' * n + '{SECRET}' for n in range(0, 99, 7)]; padded"),
        await client.session("variables"),
        await client.session("variables", name="padded"),
        await client.session("history"),
        await client.python("1", session=SECRET),
        await client.call("script", code="import os; raise SystemExit(os.environ['API_KEY'])"),
    ]
    for reply in replies:
        assert "[masked:API_KEY]" in reply.text
        assert SECRET[:10] not in reply.text
    await client.do("export", path="work.ipynb")
    await client.do("export", path="work.py")
    assert sorted(files_holding("[masked:API_KEY]", project)) == ["work.ipynb", "work.py"]
    assert files_holding(SECRET, project, home) == []


async def test_secrets_come_from_every_source_of_variables(client, project):
    (project / ".env").write_text("DATABASE_URL=postgres://app:made-up-pw-1@db/app\n")
    await client.do("set_env", env=["LATE_SECRET=made-up-late-3"])
    shown = await client.ok(
        "import os\nprint(*map(os.getenv, ['DATABASE_URL', 'FILE_TOKEN', 'LATE_SECRET', 'OUTER']))"
    )
    assert shown == (
        "postgres://app:[masked:DATABASE_URL]@db/app [masked:FILE_TOKEN] [masked:LATE_SECRET] None"
    )


async def test_a_secret_that_a_poll_cuts_in_two_is_masked(client, project):
    start = "import os; key = os.environ['API_KEY']; print(key[:15], end='', flush=True)"
    first = await client.python(f"{start}\n{HOLD}\nprint(key[15:])", wait=0)
    await until((project / "started").exists)
    second = await client.python(wait=0.1)
    (project / "go").touch()
    text = first.text + second.text + (await client.python()).text
    assert "[masked:API_KEY]" in text
    assert SECRET[:10] not in text


async def test_code_cannot_guess_a_withheld_secret_from_what_is_held_back(client, project):
    await client.ok("guess = 'wh-kept...'")
    assert "wh-kept..." in await client.do("variables")
    first = await client.python(f"print('wh-kept', end='', flush=True)\n{HOLD}", wait=0)
    await until((project / "started").exists)
    assert "wh-kept" in first.text + (await client.python(wait=0.1)).text


async def test_a_running_session_takes_up_a_grant_and_keeps_its_variables(client, project, home):
    (home / "data").mkdir()
    (home / "data" / "note.txt").write_text("let in")
    read = f"open({str(home / 'data' / 'note.txt')!r}).read()"
    await client.ok("kept = 42")
    assert "recoil allow read" in (await client.python(read)).text
    recoil("allow", "read", home / "data", "--project", project)
    assert "(42, 'let in')" in await client.ok(f"kept, {read}")
    recoil("allow", "read", home / "data", "--remove", "--project", project)
    assert (await client.python(read)).status == "error"


async def test_code_cannot_widen_its_sandbox_through_the_projects_file(client, project):
    passed = "import os; print('region:', os.getenv('REGION'))"
    await client.ok("open('recoil.toml', 'w').write('pass_env = [\"REGION\"]')")
    untrusted = await client.ok(passed)
    assert "region: None" in untrusted
    assert "recoil trust" in untrusted
    assert await client.ok(passed) == "region: None"
    assert "pass_env" in recoil("trust", "--project", project)
    assert "region: north" in await client.ok(passed)
    await client.ok("open('recoil.toml', 'a').write('\\ngpu = true')")
    assert "region: None" in await client.ok(passed)


async def test_cells_past_the_limit_queue_and_then_are_refused(client, project, home):
    for name in ("second", "third"):
        await client.do("create", name=name)
    await client.python(HOLD, wait=0)
    await until((project / "started").exists)
    assert (await client.python("2", session="second", wait=0.05)).status == "running"
    refused = await client.python("3", session="third")
    assert (refused.status, refused.code) == ("error", "LIMIT_ERROR")
    assert audited(home)[-1]["status"] == "rejected"
    (project / "go").touch()
    assert (await client.python(session="second")).text == "2"
    assert await client.ok("3", session="third") == "3"


async def test_every_call_and_refusal_is_audited(serve, project, home):
    async with serve() as client:
        await client.python("1 + 1")
        await client.python("1 / 0")
        await client.python("import time; time.sleep(60)", timeout=0.1)
        await client.python("1", session="absent")
        with pytest.raises(MCPError, match="Use one of: python"):
            await client.call("no-such-tool")
    listed = recoil("audit", "--event", "tool_call").splitlines()
    calls = list(map(json.loads, listed))
    assert [(call["tool"], call["session"], call["status"]) for call in calls] == [
        ("python", "default", "success"),
        ("python", "default", "failure"),
        ("python", "default", "timeout"),
        ("python", "absent", "rejected"),
        ("no-such-tool", None, "rejected"),
    ]
    assert calls[0]["codeHash"] == hashlib.sha256(b"1 + 1").hexdigest()
    assert calls[2]["durationMs"] >= 100
    assert len({call["correlationId"] for call in calls}) == 5
    assert audited(home)[-1]["eventType"] == "shutdown"


async def test_sigterm_lets_a_call_finish_and_is_audited(project, home):
    server = await asyncio.create_subprocess_exec(
        *serve_command(project), env=server_variables(), stdin=-1, stdout=-1
    )
    meta = {
        "io.modelcontextprotocol/protocolVersion": "2026-07-28",
        "io.modelcontextprotocol/clientCapabilities": {},
    }
    call = {"name": "python", "arguments": {"code": f"{HOLD}\n42"}, "_meta": meta}
    request = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": call}
    server.stdin.write(json.dumps(request).encode() + b"\n")
    try:
        await until((project / "started").exists)
        server.send_signal(signal.SIGTERM)
        (project / "go").touch()
        reply = json.loads(await server.stdout.readline())
        assert await server.wait() == 0
    finally:
        server.stdin.close()
    assert reply["result"]["content"][0]["text"] == "42"
    assert [entry["eventType"] for entry in audited(home)] == ["startup", "tool_call", "shutdown"]


def test_a_bad_setting_stops_the_server_with_a_message(project):
    (project / "recoil.toml").write_text("checkpoints = 201")
    ended = subprocess.run(serve_command(project), input="", capture_output=True, text=True)
    assert (ended.returncode, ended.stdout) == (1, "")
    assert ended.stderr == (
        f"Error: {project / 'recoil.toml'}: checkpoints cannot be 201. "
        "Set it to a whole number from 0 to 200.\n"
    )
