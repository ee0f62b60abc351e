import asyncio
import socket
import subprocess

import pytest
from support.client import serve_command, server_variables, until
from support.hosted import hosting, tool_call

from recoil.base.paths import Paths
from recoil.config.tokens import TokenStore

LIST = tool_call("session", action="list")


def refusal(project, *flags):
    command = serve_command(project, *flags)
    ended = subprocess.run(
        command, env=server_variables(), capture_output=True, text=True, timeout=60
    )
    assert (ended.returncode, "Traceback" in ended.stderr) == (1, False)
    return ended.stderr


@pytest.mark.parametrize("sandbox", ["landlock", "off"])
def test_two_owners_without_bubblewrap_stop_the_server_from_starting(project, sandbox):
    for name in ("ada", "bo"):
        TokenStore(Paths.locate()).add(name)
    assert "bubblewrap" in refusal(project, "--http", "127.0.0.1:0", "--sandbox", sandbox)


def test_a_port_in_use_is_a_clear_error(project):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        address = f"127.0.0.1:{taken.getsockname()[1]}"
        assert f"Cannot listen on {address}" in refusal(project, "--http", address)


async def test_without_bubblewrap_only_the_first_owner_is_served(tmp_path):
    with hosting(tmp_path, "--sandbox", "off", owners=()) as server:
        assert "recoil token add" in server.log.read_text()
        assert (await server.post(None, LIST)).status_code == 401
        server.add("ada")
        server.add("bo")
        second = await server.post("bo", LIST)
        assert (second.status_code, "bubblewrap" in second.text) == (403, True)
        assert (await server.post("ada", LIST)).status_code == 200
        server.store.revoke("ada")
        assert (await server.post("bo", LIST)).status_code == 200


@pytest.mark.slow
async def test_an_idle_session_expires_and_the_agent_is_told(tmp_path):
    with hosting(tmp_path, "--idle-seconds", 0.2) as server:
        async with server.client("ada") as ada:
            await ada.do("create", name="work")
            while "work" in await ada.do("list"):
                await asyncio.sleep(0.1)
            assert "closed after being idle" in (await ada.python("1", session="work")).text


@pytest.mark.slow
async def test_sigterm_answers_open_calls_and_leaves_no_process(tmp_path):
    waiting = (
        "import os, time; open({!r}, 'w').close()\nwhile not os.path.exists({!r}): time.sleep(0.01)"
    )
    project = tmp_path / "project"
    with hosting(tmp_path) as server:
        async with server.client("ada", "legacy") as old, server.client("ada") as new:
            short = asyncio.create_task(new.call("script", code=waiting.format("a", "go")))
            endless = asyncio.create_task(old.call("script", code=waiting.format("b", "never")))
            await until(lambda: (project / "a").exists() and (project / "b").exists())
            processes = server.descendants()
            server.process.terminate()
            while (await server.get("/ready")).status_code == 200:
                await asyncio.sleep(0.01)
            assert "shutting down" in (await new.session("list")).text
            (project / "go").touch()
            assert [(await short).status, (await endless).status] == ["ok", "interrupted"]
        assert await asyncio.to_thread(server.process.wait) == 0
        await until(lambda: not any(process.is_running() for process in processes))
