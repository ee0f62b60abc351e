"""Going back beside work that goes on between cells: threads, tasks, timers and processes."""

import os

import pytest
from support.client import until
from support.linux import linux_only
from support.shared_runtime import text

CRASH = "import os; os._exit(1)"
WAYS_BACK = pytest.mark.parametrize("way", ["undo", "crash"])
JOB = """import asyncio, os, time
done = []
def job(n):
    with open('jobs', 'a') as f: f.write('x')
    done.append(n)
"""
POOL = """from concurrent.futures import ThreadPoolExecutor
def gated(n):
    while not os.path.exists('go'): time.sleep(0.005)
    job(n)
pool = ThreadPoolExecutor(2); futures = [pool.submit(gated, n) for n in range(40)]"""
TASK = """async def work():
    while not os.path.exists('go'): await asyncio.sleep(0.005)
    for n in range(40): job(n)
await asyncio.sleep(0); task = asyncio.create_task(work())"""
HANDLERS = """import os
ran = []
os.register_at_fork(before=lambda: ran.append('before'),
    after_in_parent=lambda: ran.append('parent'), after_in_child=lambda: ran.append('child'))"""


async def go_back(session, way):
    """The reply to a cell's crash, or to its undo."""
    if way == "crash":
        return (await session.run(CRASH)).text
    await text(session, "x = 1")
    return (await session.undo()).text


@WAYS_BACK
@pytest.mark.parametrize("work", [POOL, TASK], ids=["pool", "task"])
async def test_finished_background_work_is_not_done_again(session, project, work, way):
    await text(session, JOB + work)
    await session.checkpoint("waiting")
    (project / "go").touch()
    jobs = project / "jobs"
    await until(lambda: jobs.exists() and len(jobs.read_text()) == 40)
    await go_back(session, way)
    assert await text(session, "time.sleep(0.1); len(done)") == "40"
    assert len(jobs.read_text()) == 40


@WAYS_BACK
async def test_a_timer_goes_on(session, way):
    await text(session, "import signal; signal.setitimer(signal.ITIMER_REAL, 500, 7);")
    await go_back(session, way)
    look = "left, interval = signal.getitimer(signal.ITIMER_REAL); left > 300, interval"
    assert await text(session, look) == "(True, 7.0)"


async def test_a_timer_that_ends_the_interpreter_does_so_once(session):
    await text(session, "import signal, time; signal.alarm(500);")
    result = await session.run("signal.setitimer(0, 0.01); time.sleep(30)")
    assert "SIGALRM" in result.text and "is cancelled" in result.text
    assert await text(session, "signal.alarm(0)") == "0"


@WAYS_BACK
async def test_only_a_fork_runs_the_handlers_of_a_fork(session, way):
    await text(session, HANDLERS)
    await session.variables()
    await go_back(session, way)
    fork = await session.fork("fork")
    await go_back(session, way)
    assert await text(session, "ran") == "[]"
    assert (await fork.run("ran")).output == "['before', 'child']"


@pytest.mark.parametrize("threads", [0, 1])
async def test_two_forks_make_different_ids(session, threads):
    await text(
        session,
        "import tempfile, threading, uuid, uuid_utils\n"
        "def ids(): return uuid.uuid4(), tempfile.mktemp(), uuid_utils.uuid4()\n"
        f"for _ in range({threads}): threading.Timer(500, print).start()\n"
        "ids()",
    )
    sessions = [session, await session.fork("one"), await session.fork("two")]
    printed = [(await each.run("print(*ids())")).output for each in sessions]
    assert len(set(" ".join(printed).split())) == 9


@linux_only
async def test_an_older_background_process_goes_on_and_the_ended_ones_are_named(session, project):
    os.mkfifo(project / "ask")
    await text(session, "!sh -c 'while :; do read word < ask && echo got $word; done' &")
    await text(session, "import subprocess; child = subprocess.Popen(['sleep', '101'])")
    await text(session, "!sleep 102 &\nimport time; time.sleep(0.05)")
    undone = (await session.undo()).text
    assert "`sleep 101`" in undone and "`sleep 102`" in undone and "read word" not in undone
    asked = await text(session, "!echo hello > ask\nimport time; time.sleep(0.3)")
    assert "got hello" in asked
    assert "read word" in (await session.run(CRASH)).text


async def test_an_undo_that_ends_no_process_names_none(session):
    for _ in range(10):
        assert "Ended" not in await go_back(session, "undo") + await go_back(session, "crash")


@linux_only
async def test_unfinished_background_work_is_named(session):
    await text(session, JOB + TASK + "\nimport threading; threading.Timer(500, print).start()")
    assert "had done since: 'Thread-1', 'task work'" in await go_back(session, "undo")
