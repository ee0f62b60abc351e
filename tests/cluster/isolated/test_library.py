"""The library's commands and answers, across the link to a node."""

import asyncio
import os
import sys
import threading
import types
from pathlib import Path

import pytest
from support.client import until
from support.trees import ok, plant, tree

import recoil


@pytest.fixture(scope="module")
async def runtime(tmp_path_factory):
    project, home = tmp_path_factory.mktemp("project"), tmp_path_factory.mktemp("home")
    async with recoil.open_runtime(project, home=home, python=sys.executable) as opened:
        yield opened


@pytest.fixture
async def session(runtime):
    yield await runtime.create_session("work")
    for each in runtime._core.registry.sessions():
        await each.close()


@pytest.fixture
def project(runtime):
    return runtime._core.settings.project


async def test_an_interrupt_never_misses_its_cell_or_hits_the_next(session):
    for _ in range(30):
        await session.run("while True: pass", wait=0)
        await asyncio.sleep(0)
        assert "killed" not in (await session.interrupt()).text
        assert (await session.run("sum(range(20_000))")).text == "199990000"


async def test_undo_restore_fork_and_resume_bring_memory_back(session):
    await session.set(start=1)
    await session.run("import os; numbers = (n for n in range(start, 9))")
    await session.checkpoint("start")
    await session.save("start")
    fork = await session.fork("fork")
    await session.run("next(numbers)")
    await session.undo()
    assert (await session.run("next(numbers)")).text == "1"
    await session.restore("start")
    assert (await session.run("next(numbers)")).text == "1"
    await session.restart()
    await session.resume("start")
    assert await session.get("start") == 1
    assert "start" in [each.name for each in (await session.variables()).listed]
    await session.close()
    assert (await fork.run("os._exit(1)")).status == "crashed"
    assert (await fork.run("next(numbers)")).text == "1"
    assert (await fork.history())[-1].code == "next(numbers)"


async def test_a_nodes_changes_are_listed_reverted_and_undone(runtime, session, project):
    plant(project, {"a.csv": "1", "raw/b": "2"})
    before = tree(project)
    assert (await session.info()).node
    assert "Deleted raw/" in await ok(session, "import os; os.system('rm -r raw')")
    assert (await runtime.changes()).output == "deleted raw/\ndeleted raw/b"
    await runtime.revert("work", 1)
    await ok(session, "open('a.csv', 'w').close()")
    await session.undo(files=True)
    assert tree(project) == before


async def test_the_server_masks_what_a_node_learned_and_knows_its_environment(runtime, project):
    plant(project, {"service/.env": "API_KEY=9f8e7d6c5b4a39281706", "key": "9f8e7d6c5b4a39281706"})
    session = await runtime.create_session("service", project="service")
    assert runtime._core.workspace.files.read("key", limit=100).text == "[masked:API_KEY]"
    assert runtime._core.sessions_using(session.environment_prefix) == ["service"]
    assert not [name for name in os.listdir(project) if name.startswith(".recoil")]
    await session.close()


async def test_an_object_that_a_node_cannot_load_costs_only_its_own_call(session, monkeypatch):
    module = types.ModuleType("only_here")
    exec("def allow(server, tool): return True", vars(module))
    monkeypatch.setitem(sys.modules, "only_here", module)
    await session.run("import mcp_tools; total = 42")
    for value in (module.allow, threading.Lock()):
        with pytest.raises(recoil.RecoilError, match="cannot be sent to the session's node"):
            await session.set(value=value)
    session.allowed_tools = module.allow
    assert (await session.run("total")).text == "42"


async def test_a_fork_on_a_node_has_its_own_files_until_it_is_adopted(session):
    project = Path((await session.info()).project)
    fork = await session.fork("with files", files=True)
    await fork.run("x = 1; open('from a fork', 'w').write('text')")
    assert not (project / "from a fork").exists()
    assert "from a fork" in (await fork.changes()).output
    await session.adopt(fork.name)
    assert (fork.closed, await session.get("x")) == (True, 1)
    assert (project / "from a fork").read_text() == "text"


# Last, since it changes the settings of the module's runtime.
async def test_sessions_are_limited_and_expire_only_when_idle(runtime):
    runtime._core.configuration.user_file.write_text("max_sessions = 2\nidle_seconds = 1")
    runtime._core.configuration.refresh()
    busy = await runtime.create_session("busy")
    await busy.run("import time; time.sleep(100)", wait=0)
    idle = await runtime.create_session("idle")
    with pytest.raises(recoil.RecoilError, match="max_sessions"):
        await runtime.create_session()
    await until(lambda: idle.closed)
    with pytest.raises(recoil.RecoilError, match=r"after being idle\. Sessions: busy"):
        runtime.session("idle")
