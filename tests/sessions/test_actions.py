import asyncio
import subprocess
import sys

import nbformat
import pytest

import recoil
from recoil.blocking import BlockingRuntime, BlockingSession
from recoil.model.commands import ACTIONS


async def test_the_library_runs_a_cell(project):
    async with recoil.open_runtime(project=project, python=sys.executable) as runtime:
        session = await runtime.create_session("work")
        result = await session.run("6 * 7")
    assert (result.status, result.text, result.images) == ("ok", "42", ())
    with pytest.raises(recoil.RecoilError, match="closed"):
        await session.run("1")


async def test_sessions_are_separate_until_closed(client, project):
    (project / "sub").mkdir()
    await client.do("create", name="a", project="sub", env=["WHO=a=b"])
    unnamed = (await client.session("create")).session
    assert (await client.session("create", name="a")).code == "SESSION_ERROR"
    where = "import os; os.path.basename(os.getcwd()), os.environ.get('WHO')"
    assert await client.ok(where, session="a") == "('sub', 'a=b')"
    assert await client.ok(where, session=unnamed) == f"({project.name!r}, None)"
    await client.python("import time; time.sleep(100)", session="a", wait=0.1)
    await client.do("close", name="a")
    assert (await client.python("1", session="a")).code == "SESSION_ERROR"
    assert (await client.do("list")).startswith(f"{unnamed}: idle; 1 cell;")


async def test_parallel_first_calls_share_the_default_session_in_order(client):
    await asyncio.gather(client.ok("seen = []"), *(client.ok(f"seen += [{n}]") for n in range(20)))
    assert await client.ok("seen == list(range(20))") == "True"


async def test_restart_keeps_set_env_and_replays_cells(client):
    await client.ok("a = 1; print('one')")
    await client.ok("b = 2")
    await client.do("set_env", env=["MODE=fast"])
    await client.python("sum(range(10**13))", wait=0.1)
    assert (await client.do("restart", replay=[1])).startswith("one\n[recoil] Restarted")
    assert await client.ok("import os; a, 'b' in dir(), os.environ['MODE']") == "(1, False, 'fast')"
    assert "a: int = 1" in await client.do("variables")


async def test_history_and_export_hold_the_cells_that_led_here(client, project):
    await client.ok("total = 40")
    await client.ok("total = -1")
    await client.do("undo")
    await client.python("total += 2; 1 / 0")
    await client.python("import os; os._exit(1)")
    await client.ok("import PIL.Image; print(total); PIL.Image.new('L', (2, 2))")
    history = await client.do("history")
    assert history.startswith(
        "# cell 1\ntotal = 40\n# cell 3 (error)\ntotal += 2; 1 / 0\n# cell 5\n"
    )

    await client.do("export", path="out/work.ipynb")
    notebook = nbformat.read(project / "out/work.ipynb", 4)
    nbformat.validate(notebook)
    assert len(notebook.cells) == 3
    assert any("image/png" in each.get("data", {}) for each in notebook.cells[-1].outputs)
    await client.do("export", path="work.py")
    done = subprocess.run([sys.executable, project / "work.py"], capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (0, "42\n")


async def test_an_action_on_a_busy_session_says_so(session, monkeypatch):
    monkeypatch.setattr("recoil.sessions.cells.runner._TURN_SECONDS", 0.05)
    assert (await session.run("input()")).status == "input"
    with pytest.raises(recoil.RecoilError, match="busy with cell 1"):
        await session.undo()
    await session.interrupt()
    assert (await session.run("1")).text == "1"


async def test_an_edited_module_is_pointed_out_once(session, project):
    (project / "helper.py").write_text("N = 1")
    await session.run("import helper, importlib")
    (project / "helper.py").write_text("N = 22")
    assert 'action="reload"' in (await session.run("helper.N")).text
    assert (await session.run("helper.N")).text == "1"
    (project / "helper.py").write_text("N = 333")
    assert (await session.run("importlib.reload(helper).N")).text == "333"


async def test_a_missing_import_points_to_the_projects_new_environment(project):
    async with recoil.open_runtime(project) as runtime:
        session = await runtime.create_session()
        assert "pyyaml" in (await session.run("import yaml")).text
        venv = [sys.executable, "-m", "venv", "--without-pip", project / ".venv"]
        subprocess.run(venv, check=True)
        assert (
            'now uses .venv. session(action="restart")' in (await session.run("import yaml")).text
        )


async def test_without_fork_sessions_still_run_save_and_resume(project):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", project / ".venv"], check=True)
    site = next((project / ".venv/lib").glob("*/site-packages"))
    (site / "no_fork.pth").write_text("import os; del os.fork")
    async with recoil.open_runtime(project) as runtime:
        session = await runtime.create_session()
        assert (await session.run("x = input()\nx", stdin="hi")).text == "'hi'"
        assert (await session.run("while True: pass", timeout=0.2)).status == "timeout"
        assert (await session.variables()).listed[0].preview == "'hi'"
        await session.save("kept")
        for action in (session.undo(), session.fork("f"), session.checkpoint("c")):
            with pytest.raises(recoil.RecoilError, match="need fork"):
                await action
        crash = await session.run("import os; os._exit(5)")
        assert (crash.status, "code 5" in crash.text, "empty" in crash.text) == ("crashed", 1, 1)
        await session.resume("kept")
        assert (await session.run("x")).text == "'hi'"
        assert (await runtime.run_script(code="print(input())", stdin="in")).text == "in"


@pytest.mark.parametrize(
    ("action", "arguments", "unused"),
    [
        ("undo", {"name": "work"}, "`name`"),
        ("restore", {"name": "a", "steps": 2}, "`steps`"),
        ("close", {"session": "default", "name": "work"}, "`name`"),
        ("save", {"name": "a", "files": True}, "`files`"),
    ],
)
async def test_an_action_that_changes_state_refuses_an_argument_it_would_ignore(
    client, action, arguments, unused
):
    await client.ok("x = 1")
    reply = await client.session(action, **arguments)
    assert reply.code == "INVALID_ARGUMENT" and f"does not use {unused}" in reply.text
    assert await client.ok("x") == "1"


async def test_empty_and_default_arguments_are_no_obstacle(client):
    await client.ok("x = 1")
    await client.ok("x = 2")
    await client.do("undo", name="", env=[], replay=[], cell=0, offset=0, path="", steps=1)
    assert await client.ok("x") == "1"
    assert "x" in await client.do("variables", steps=3)


async def test_each_action_is_a_method_of_the_library():
    methods = {"create": "create_session", "list": "list_sessions"}
    for runtime, session in ((recoil.Runtime, recoil.Session), (BlockingRuntime, BlockingSession)):
        for action in ACTIONS.keys() - {"replace"}:  # That is an argument of `run`.
            assert hasattr(runtime if action in methods else session, methods.get(action, action))


async def test_a_fork_keeps_its_parents_rule_for_upstream_tools(session):
    session.allowed_tools = rule = lambda server, tool: False
    assert (await session.fork("copy")).allowed_tools is rule
