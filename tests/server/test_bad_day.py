"""A full disk, and settings that cannot be used."""

import json
import shutil
import sys

import mcp
import pytest
from support.client import Client, serve_command, server_variables

from recoil.base.paths import Paths
from recoil.config.location import project_folder

MOUNT_THEN_RUN = """import os, subprocess, sys
subprocess.run(["mount", "-t", "tmpfs", "-o", "size=24m", "tmpfs", sys.argv[1]], check=True)
for name in ("project", "home", "tmp"):
    os.mkdir(os.path.join(sys.argv[1], name))
os.execv(sys.argv[2], sys.argv[2:])"""
FILL = """import contextlib, os
with open('ballast', 'wb', 0) as ballast, contextlib.suppress(OSError):
    while True: ballast.write(bytes(1 << 16))"""


@pytest.mark.parametrize("full", ["everything", "saves"])
@pytest.mark.slow
async def test_a_full_disk_is_named_loses_nothing_and_passes(tmp_path, full):
    if not shutil.which("unshare"):
        pytest.skip("unshare is not installed")
    disk = tmp_path / "disk"
    disk.mkdir()
    env = {"RECOIL_HOME": str(disk / "home")}
    if full == "everything":
        env["TMPDIR"] = str(disk / "tmp")
    arguments = ["-rm", sys.executable, "-c", MOUNT_THEN_RUN, str(disk)]
    server = mcp.StdioServerParameters(
        command="unshare",
        args=[*arguments, *serve_command(disk / "project")],
        env=server_variables(env),
    )
    async with mcp.Client(server) as sdk:
        client = Client(sdk)
        await client.ok("n = 1; open('notes', 'w').write('start'); log = open('log', 'w')")
        await client.do("save", name="work")
        await client.ok(FILL)
        late = await client.ok("n = 2; log.write('late')")
        assert 'is not all on disk: "No space' in late
        attempts = [
            ("session", {"action": "save", "name": "work"}),
            ("session", {"action": "export", "path": "out.py"}),
            ("files", {"action": "append", "path": "notes", "content": "x" * 9000}),
        ]
        for tool, given in attempts:
            reply = await client.call(tool, **given)
            assert (reply.status, reply.code) == ("error", "FILE_ERROR"), reply.text
            assert "disk" in reply.text and "full" in reply.text
        await client.ok("os.remove('ballast')")
        look = "open('notes').read(), open('log').read(), sorted(os.listdir())"
        assert await client.ok(look) == "('start', 'late', ['log', 'notes'])"
        await client.do("resume", name="work", session="old")
        assert await client.ok("n", session="old") == "1"
        for tool, given in attempts:
            assert (reply := await client.call(tool, **given)).status == "ok", reply.text
        assert await client.ok("'n = 2' in open('out.py').read()") == "True"


async def test_a_broken_edit_of_the_servers_file_is_reported_once(serve, tmp_path):
    path = tmp_path / "servers.json"
    path.write_text(json.dumps({"mcpServers": {}}))
    async with serve("--mcp-config", path) as client:
        assert await client.ok("1") == "1"
        path.write_text("{")
        assert "servers.json is not valid JSON" in await client.ok("1")
        assert await client.ok("1") == "1"
        path.write_text(json.dumps({"mcpServers": {"odd": 5}}))
        assert "'odd' is unusable" in await client.ok("1")


def test_a_server_started_in_a_folder_of_windows_works_in_the_workspace(tmp_path, monkeypatch):
    (tmp_path / "system32").mkdir()
    monkeypatch.setenv("SYSTEMROOT", str(tmp_path))
    monkeypatch.chdir(tmp_path / "system32")
    assert project_folder(Paths.locate(), None) == Paths.locate().workspace


async def test_a_script_that_succeeds_says_that_dotenv_was_not_loaded(runtime, project, tmp_path):
    (tmp_path / "outside").write_text("NAME=value")
    (project / ".env").symlink_to(tmp_path / "outside")
    result = await runtime.run_script(code="pass")
    assert result.status == "ok" and ".env was not loaded" in result.text
