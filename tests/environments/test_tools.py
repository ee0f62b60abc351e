"""The `packages` and `environments` tools, through real servers where that counts."""

import asyncio
import json
import os
import shutil
import signal
from functools import partial

import psutil
import pytest
from support.in_process import open_in_process
from support.indexes import source_files, write_files


@pytest.fixture
def server(serve):
    return partial(serve, python=None)


@pytest.fixture
def in_process(project):
    return partial(open_in_process, project)


async def succeed(client, tool, **arguments):
    reply = await client.call(tool, wait=150, **arguments)
    assert reply.status == "ok", reply.text
    return reply.text


@pytest.mark.slow
async def test_a_live_session_keeps_up_with_installs(server, index, project):
    index.add_wheel("pyyaml", "5.0", files={"yaml.py": "VERSION = 5"})
    write_files(project / "lib", source_files("local"))
    async with server() as client:
        packages = partial(succeed, client, "packages")
        assert 'packages=["pyyaml"]' in (await client.python("import yaml")).text
        assert index.requests == []

        index.gate.clear()

        async def note(_done, _total, message):
            if "Resolving" in message:  # The install cannot end before it has reported progress.
                index.gate.set()

        text = await packages(action="install", packages=["pyyaml", "-e ./lib"], progress=note)
        assert text == "Installed in default: local==1.0, pyyaml==5.0"
        assert await client.ok("import yaml, local; yaml.VERSION, local.VALUE") == "(5, 1)"

        index.add_wheel("pyyaml", "6.0", files={"yaml.py": "VERSION = 6"})
        await packages(action="install", packages=["pyyaml>=6"])
        assert "restart" in await client.ok("yaml.VERSION")
        assert (await packages(action="list")).splitlines()[1:] == ["local==1.0", "pyyaml==6.0"]
        checked = await packages(action="check", packages=["yaml", "other"])
        assert checked == "yaml: installed (pyyaml 6.0)\nother: not installed"
        assert (
            await packages(action="uninstall", packages=["local"])
            == "Removed from default: local==1.0"
        )

        for arguments, code in [
            ({"packages": ["absent"]}, "PACKAGE_ERROR"),
            ({"packages": ["--index-url=x"]}, "INVALID_ARGUMENT"),
            ({}, "INVALID_ARGUMENT"),
            ({"packages": ["pyyaml"], "environment": "absent"}, "ENV_ERROR"),
        ]:
            reply = await client.call("packages", action="install", **arguments)
            assert (reply.status, reply.code) == ("error", code)


@pytest.mark.slow
async def test_a_slow_sync_is_polled_and_a_restart_moves_into_its_venv(in_process, index, project):
    index.add_wheel("one")
    write_files(project, {"requirements.txt": "one"})
    async with in_process() as client:
        assert 'packages(action="sync")' in await client.ok("1")
        index.gate.clear()
        reply = await client.call("packages", action="sync", wait=0)
        assert reply.status == "running"
        index.gate.set()
        assert "one==1.0" in await client.ok(None, session=reply.session)
        again = await succeed(client, "packages", action="install", packages=["one"])
        assert "The default session still runs in" in again
        await client.do("restart")
        assert await client.ok("import one; one.VERSION") == "'1.0'"

        code = '# /// script\n# dependencies = ["one"]\n# ///\nimport one, sys; print(sys.prefix)'
        assert "/scripts/" in await succeed(client, "script", code=code)


async def test_named_environments_are_managed_and_used(server):
    async with server() as client:
        environments = partial(succeed, client, "environments")
        await environments(action="create", name="data", description="first")
        await environments(action="describe", name="data", description="second")
        await client.do("create", name="work", environment="data")
        line = (await environments(action="list")).splitlines()[0]
        assert line.startswith("data: venv, Python 3.")
        assert line.endswith("in use by session work - second")
        for name in ("data", "default", "../data"):
            reply = await client.call("environments", action="delete", name=name)
            assert reply.status == "error"
            assert ("confirm" in reply.text) == (name != "../data")
        assert await environments(action="delete", name="data", confirm=True) == "Deleted data."
        assert "data:" not in await environments(action="list")

        tools = [
            tool
            for tool in (await client.sdk.list_tools()).tools
            if tool.name in ("packages", "environments")
        ]
        listed = [tool.model_dump(by_alias=True, exclude_none=True) for tool in tools]
        assert len(json.dumps(listed, separators=(",", ":"))) <= 1500


@pytest.mark.slow
async def test_two_servers_installing_at_once_take_turns(server, in_process, index):
    for name in ("one", "two"):
        index.add_wheel(name)
    async with server() as first, in_process() as second:
        index.gate.clear()
        slow = asyncio.create_task(succeed(first, "packages", action="install", packages=["one"]))
        await asyncio.to_thread(index.asked.wait)
        reply = await second.call("packages", action="install", packages=["two"], wait=0)
        text = reply.text
        while "Waiting for another change to default" not in text:
            text += (await second.python(session=reply.session, wait=0.1)).text
        index.gate.set()
        assert await slow == "Installed in default: one==1.0"
        assert await second.ok(None, session=reply.session) == "Installed in default: two==1.0"
        assert await first.ok("import one, two; 1") == "1"


@pytest.mark.parametrize("kind", ["venv", "conda"])
@pytest.mark.slow
async def test_a_kill_during_creation_leaves_no_half_made_environment(
    server, in_process, index, project, home, kind
):
    index.add_wheel("one")
    write_files(project, {"requirements.txt": "one"})
    if kind == "conda" and not shutil.which("micromamba"):
        pytest.skip("needs micromamba")
    index.gate.clear()
    others = psutil.Process().children()
    async with server(env={"CONDA_CHANNELS": index.url}) as client:
        [process] = set(psutil.Process().children()) - set(others)
        if kind == "conda":
            call = client.call("environments", action="create", name="half", kind="conda")
        else:
            call = client.call("packages", action="sync")
        pending = asyncio.create_task(call)
        await asyncio.to_thread(index.asked.wait)
        os.kill(process.pid, signal.SIGKILL)
        await asyncio.gather(pending, return_exceptions=True)
    index.gate.set()
    async with in_process() as client:
        listing = await succeed(client, "environments", action="list")
        assert "half:" not in listing
        assert "The project uses default" in listing
        assert os.listdir(home / "recoil/data/environments") == ["default"]
        await succeed(client, "packages", action="sync")
        assert sorted(os.listdir(project)) == [".venv", "requirements.txt"]
