"""Recovery, undo, restore and fork."""

import os
import signal
import sys

import psutil
import pytest
from support.client import until
from support.raw import raw_server
from support.shared_runtime import text

import recoil

UNPICKLABLE = """
import os, random, sqlite3
numbers = (n for n in range(100)); next(numbers)
db = sqlite3.connect(":memory:"); db.execute("create table t as select 1 as n")
random.seed(5); os.mkdir("sub"); os.chdir("sub"); os.environ["STAGE"] = "one"
"""
CHANGE = """next(numbers); db.execute('delete from t'); random.random()
os.chdir('..'); os.environ['STAGE'] = 'two'; import decimal"""
LOOK = """import sys
(next(numbers), db.execute("select n from t").fetchall(),
 random.random() == random.Random(5).random(),
 os.path.basename(os.getcwd()), os.environ["STAGE"], "decimal" in sys.modules)"""
AS_IT_WAS = "(1, [(1,)], True, 'sub', 'one', False)"


def host_pid(marker):
    """The session names itself, since its own pid means nothing outside its PID namespace."""
    tree = psutil.Process().children(recursive=True)
    return next(
        p.pid
        for p in tree
        if any(marker in file.path for file in p.open_files()) and is_live(p, marker)
    )


def is_live(process, marker):
    return any(marker in file.path and file.flags & os.O_WRONLY for file in process.open_files())


@pytest.mark.parametrize(
    ("ending", "words"),
    [
        ("import ctypes; ctypes.string_at(0)", "SIGSEGV"),
        ("os._exit(0)", "code 0"),
        ("os.abort()", "SIGABRT"),
        ("os.killpg(0, 9)", "SIGKILL"),
        ("os.closerange(3, 1000)", "code 1"),
        ("os.execvp('sleep', ['sleep', '100'])", "channel"),
    ],
)
async def test_a_crash_costs_only_its_cell(session, ending, words):
    await text(session, UNPICKLABLE)
    result = await session.run(f"{CHANGE}; print('last', end=''); {ending}")
    assert (result.status, result.code, result.output) == ("crashed", "EXECUTION_ERROR", "last")
    assert words in result.text
    assert "as it was after cell 1" in result.text
    assert await text(session, LOOK) == AS_IT_WAS


async def test_a_kill_between_cells_costs_nothing(session):
    await text(session, "kept = 7; marker = open('marker-file', 'w')")
    await session.checkpoint("settled")
    os.kill(host_pid("marker-file"), signal.SIGKILL)
    result = await session.run("kept")
    assert (result.status, result.output) == ("ok", "7")
    assert "SIGKILL" in result.text


async def test_a_killed_keeper_leaves_a_usable_session(session):
    result = await session.run("import os, time; os.kill(os.getppid(), 9); time.sleep(60)")
    assert result.status == "crashed"
    assert await text(session, "6 * 7") == "42"


async def test_undo_restore_and_fork_bring_back_all_of_memory(session):
    await text(session, UNPICKLABLE)
    await session.checkpoint("start")
    fork = await session.fork("fork")
    await text(session, CHANGE)
    assert "not rolled back" in (await session.undo()).text
    assert await text(session, LOOK) == AS_IT_WAS
    for _ in range(2):
        await session.restore("start")
        assert await text(session, LOOK) == AS_IT_WAS
    await session.close()
    assert (await fork.run("os._exit(1)")).status == "crashed"
    assert await text(fork, LOOK) == AS_IT_WAS


async def test_set_env_survives_a_crash(session):
    await session.set_env({"MODE": "fast"})
    await session.run("import os; os._exit(1)")
    assert await text(session, "import os; os.environ['MODE']") == "'fast'"


async def test_an_undo_past_the_copies_says_how_far_it_can_go(project):
    async with recoil.open_runtime(project, python=sys.executable, checkpoints=2) as runtime:
        session = await runtime.create_session()
        for n in range(5):
            await text(session, f"n = {n}")
        with pytest.raises(recoil.RecoilError, match="at most 2 steps"):
            await session.undo(3)
        await session.undo(2)
        assert await text(session, "n") == "2"


async def test_with_checkpoints_off_only_the_named_ones_are_kept(project):
    async with recoil.open_runtime(project, python=sys.executable, checkpoints=0) as runtime:
        session = await runtime.create_session()
        await text(session, "import os; n = 1")
        with pytest.raises(recoil.RecoilError, match="checkpoints are off"):
            await session.undo()
        assert (await (await session.fork("fork")).run("n")).output == "1"
        assert "starts empty" in (await session.run("os._exit(1)")).text
        await text(session, "import os; n = 2")
        await session.checkpoint("two")
        await text(session, "n = 3")
        assert "after cell 4: run that again" in (await session.run("os._exit(1)")).text
        assert await text(session, "n") == "2"


@pytest.mark.slow
async def test_two_thousand_cells_leave_the_server_flat(project):
    with raw_server(project) as server:
        process = psutil.Process(server.pid)

        def run(count):
            for n in range(count):
                assert server.python(f"print({n}, 'x' * 500)").startswith(f"{n} x")
            return process.num_fds(), process.memory_info().rss

        server.python("import time; time.sleep(0.5)")  # The monitor loads for the first long cell.
        descriptors, memory = run(200)
        processes = len(process.children(recursive=True))
        later_descriptors, later_memory = run(2000)
        assert later_descriptors <= descriptors + 1
        assert later_memory - memory < 2000 * 1000, later_memory - memory
        await until(lambda: len(process.children(recursive=True)) <= processes + 1)
