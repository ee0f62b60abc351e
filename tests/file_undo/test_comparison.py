"""File undo where no call can be stopped, as with the sandbox off and on a Mac."""

import asyncio
import os
import signal
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest
from click.testing import CliRunner
from support.client import until
from support.trees import ok, plant, tree

import recoil
from recoil.cli.main import main
from recoil.file_undo.compare import listing
from recoil.model.commands import Revert

FILES = {"a.csv": "1\n", "raw/1": "one", "raw/deep/2": "two", "big": b"x" * 2_000_000}


def unconfined(project, **settings):
    return recoil.open_runtime(project, python=sys.executable, sandbox="off", **settings)


@pytest.fixture
async def runtime(project):
    plant(project, FILES)
    async with unconfined(project) as opened:
        yield opened


async def revert_shared(session, left):
    """Take back by name what was left since the user may have written it."""
    assert {each.reason for each in left} <= {"shared", "tied"}
    if left:
        await session.send(Revert(since=0, paths=tuple(each.path for each in left)))


async def test_programs_and_c_libraries_are_named_and_go_back(session, project):
    before = tree(project)
    assert "Deleted raw/. To take back" in await ok(session, "!rm -rf raw")
    await ok(session, "import ctypes, os; libc = ctypes.CDLL(None)")
    plant(project, {"a.csv": "the user's"})
    assert "Overwrote a.csv." in await ok(session, "libc.truncate(b'a.csv', 0)")
    await ok(session, "os.system('mv big huge')")
    assert "partial" not in (await session.undo(steps=4, files=True)).text
    assert tree(project) == {**before, "a.csv": ("-rw-r--r--", b"the user's")}


async def test_a_write_that_nothing_announces_is_found_by_its_time(session, project):
    before = tree(project)
    await ok(session, "import ctypes, time; quiet = ctypes.CDLL(None)['trunc' + 'ate']")
    await session.changes()
    await ok(session, "time.sleep(0.02); quiet(b'a.csv', 0)")
    assert (await session.undo(files=True)).files.restored == ["a.csv"]
    assert tree(project) == before


@pytest.mark.parametrize(
    "call", ["truncate(b'a.csv', 0)", "unlink(b'raw/1')", "mkdir(b'new', 448)"]
)
async def test_such_a_write_at_the_very_start_of_a_cell_goes_back_or_is_named(
    session, project, call
):
    before = tree(project)
    await ok(session, f"import ctypes; quiet = lambda: ctypes.CDLL(None).{call}")
    for _ in range(5):
        await session.changes()
        await ok(session, "quiet()")
        assert tree(project) != before
        await revert_shared(session, (await session.undo(files=True)).files.left)
        assert tree(project) == before


async def test_a_renamed_folder_is_one_change(session, project):
    await ok(session, "!mv raw old; mkdir raw; echo x > old/1")
    assert (await session.changes()).output.splitlines() == [
        "overwritten old/1",
        "created raw/",
        "renamed raw/ -> old/",
    ]


async def test_pythons_writes_through_uris_and_folder_descriptors_go_back(session, project):
    with closing(sqlite3.connect(project / "d é.db")) as database:
        database.execute("create table t(a)")
    before = tree(project)
    await ok(session, "import os, sqlite3; db = sqlite3.connect('file:d%20é.db?mode=rw', uri=True)")
    await ok(session, "getattr(db, 'execute' + 'script')('drop table t'); del db")
    await ok(session, "os.close(os.open('1', os.O_TRUNC | os.O_WRONLY, dir_fd=os.open('raw', 0)))")
    await session.revert(since=0)
    assert tree(project)["raw/1"] == before["raw/1"]
    with closing(sqlite3.connect(project / "d é.db")) as database:
        assert database.execute("select * from t").fetchall() == []


async def test_the_users_edits_during_and_between_cells_are_not_theirs(session, project):
    code = """import os, time
open('started', 'w').close()
while not os.path.exists('go'): time.sleep(0.01)
open('a.csv', 'w').close()"""
    cell = asyncio.ensure_future(ok(session, code))
    await until((project / "started").exists)
    plant(project, {"a.csv": "just before", "raw/1": "meanwhile", "go": ""})
    await cell
    plant(project, {"raw/deep/2": "afterwards"})
    await ok(session, "!true")
    outcome = (await session.undo(steps=2, files=True)).files
    assert (outcome.restored, outcome.removed, outcome.left) == (["a.csv"], ["started"], [])
    assert (project / "a.csv").read_text() == "just before"


async def test_files_that_stay_open_go_back_even_after_an_undo(session, project):
    await ok(
        session,
        "import mmap, sqlite3; db = sqlite3.connect('app.db'); db.execute('create table t(a)')\n"
        "log = open('log', 'w', 1); file = open('a.csv', 'r+b')\n"
        "view = mmap.mmap(file.fileno(), 0); view[:1] = b'2'",
    )
    await ok(session, "1")
    await session.undo()
    await ok(session, "print(1, file=log); view[:1] = b'3'")
    await ok(session, "db.execute('insert into t values (1)'); db.commit()")
    outcome = (await session.undo(steps=2, files=True)).files
    assert sorted(outcome.restored) == ["a.csv", "app.db", "log"]
    assert (project / "a.csv").read_text() == "2\n"
    assert "[]" in await ok(session, "db.execute('select * from t').fetchall()")


async def test_the_users_edit_to_a_file_that_the_session_has_open_is_left(session, project):
    await ok(session, "files = [open(name, 'w') for name in ('a.csv', 'big')]")
    plant(project, {"a.csv": "the user's"})
    await ok(session, "files[1].write('buffered')")
    await session.run("1")
    outcome = (await session.revert(since=0)).files
    assert (outcome.restored, [each.path for each in outcome.left]) == (["big"], ["a.csv"])
    assert (project / "a.csv").read_text() == "the user's"


@pytest.mark.parametrize("write", ["open('a.csv', 'w').close()", "os.system(': > a.csv')"])
async def test_a_running_cell_keeps_its_write_to_a_file_that_another_session_has_open(
    runtime, session, project, write
):
    other = await runtime.create_session()
    await ok(other, "log = open('a.csv', 'a')")
    await session.run(f"import os; {write}; input()")
    await other.changes()
    await session.poll(stdin="\n")
    await revert_shared(session, (await session.revert(1)).files.left)
    assert (project / "a.csv").read_text() == "1\n"


async def test_jobs_are_recorded(runtime, session, project):
    before = tree(project)
    script = await runtime.run_script(code="import os; os.system('rm big')", session="work")
    assert "Deleted big." in script.text
    assert "Deleted raw/." in (await runtime.run_script(command="rm -r raw", session="work")).text
    await session.revert(since=0)
    assert tree(project) == before


async def test_pythons_own_writes_go_back_beyond_the_baseline(project, tmp_path, monkeypatch):
    monkeypatch.setattr(listing, "MAX_PATHS", 20)
    plant(other := tmp_path / "other", {"1": "one", "2": "two"})
    plant(project, {"big": os.urandom(5 << 20), "log": os.urandom(9 << 20)})
    plant(project, {f"many/{number}": "x" for number in range(30)})
    before = tree(project), tree(other)
    async with unconfined(project, file_history_mb=8, allow_write=[other]) as runtime:
        session = await runtime.create_session()
        assert "may not come back: big, log, many/." in await ok(session, f"!rm '{other}/1'")
        code = f"""import os
for name in ('big', 'many/1', '{other}/2'): open(name, 'w').close()
with open('log', 'a') as log: log.write('more')
os.rename('log', 'old log')"""
        assert "not" not in await ok(session, code)
        await session.undo(steps=2, files=True)
    assert (tree(project), tree(other)) == before


async def test_a_cell_that_writes_nothing_waits_for_no_comparison(runtime, session):
    await ok(session, "open('new', 'w').close()")
    comparison = runtime._core.workspace.file_watch._comparison
    with runtime._core.workspace.history.folder.locked():  # Any comparison waits for this.
        # As in a large project, and after a pause.
        comparison.listing_seconds, comparison.compared_at = 60, 1
        async with asyncio.timeout(30):
            for code in ("print(open('a.csv').read())", "import sqlite3", "print(sum(range(9)))"):
                await ok(session, code)
        comparison.listing_seconds = 0


@pytest.mark.parametrize("sandbox", ["bwrap", "landlock"])
async def test_where_yama_hides_the_callers_the_sandbox_compares_too(project, monkeypatch, sandbox):
    monkeypatch.setattr("recoil.sandbox.linux.sandbox.can_read_callers", lambda **_: False)
    plant(project, FILES)
    before = tree(project)
    async with recoil.open_runtime(project, python=sys.executable, sandbox=sandbox) as runtime:
        session = await runtime.create_session()
        assert "Deleted raw/." in await ok(session, "!rm -r raw")
        await session.revert()
        assert "Yama" in runtime._core.workspace.history.compares_because
    assert tree(project) == before


def test_a_killed_servers_unfinished_cell_is_reverted_with_no_server(project):
    plant(project, FILES)
    before = tree(project)
    cell = "import os; os.system('rm -r raw; echo x > a.csv'); os.kill({}, 9)"
    program = (
        "import os, sys, recoil; runtime = recoil.connect(python=sys.executable, sandbox='off')\n"
        f"runtime.create_session().run({cell!r}.format(os.getpid()))"
    )
    assert (
        subprocess.run([sys.executable, "-c", program], cwd=project).returncode == -signal.SIGKILL
    )
    result = CliRunner().invoke(main, ["revert", "--yes", "--project", str(project)])
    assert tree(project) == before, result.output


RUIN = "for n in range(300): open(f'data/{n}', 'w').write('ruined')"


@pytest.mark.parametrize("writer", ["thread", "child"])
async def test_a_background_writer_loses_nothing_at_the_edges_of_cells(session, project, writer):
    plant(project, {f"data/{number}": f"first {number}" for number in range(300)})
    before = tree(project)
    await session.checkpoint("clean")
    code = f"import time\n{RUIN}; time.sleep(0.002)"
    start = {
        "thread": f"t = threading.Thread(target=exec, args=[{code!r}, {{}}]); t.start(); "
        "done = lambda: not t.is_alive()",
        "child": f"p = subprocess.Popen([sys.executable, '-c', {code!r}]); "
        "done = lambda: p.poll() is not None",
    }
    await ok(session, f"import subprocess, sys, threading; {start[writer]}")
    for _ in range(20):
        await ok(session, "done()")
    await ok(session, "import time\nwhile not done(): time.sleep(0.01)")
    left = (await session.restore("clean", files=True)).files.left
    # On a loaded machine, the bytes of one of the child's writes now and then fail to add up.
    assert len(left) <= (15 if writer == "child" else 0)
    await revert_shared(session, left)
    assert tree(project) == before


def after_signal(tmp_path, command):
    """A shell command that uses no CPU time until the named pipe that comes with it is opened."""
    os.mkfifo(pipe := tmp_path / "pipe")
    return f"true < {pipe}; {command}", pipe


@pytest.mark.parametrize(
    "start",
    [
        "import subprocess; p = subprocess.Popen({!r}, shell=True)",
        "import os; os.system('(' + {!r} + ') > /dev/null 2>&1 &')",
        "import multiprocessing as m, os; p = m.get_context('fork').Pool(1)\n"
        "p.apply_async(os.system, [{!r}])",
        "import multiprocessing as m, os; p = m.get_context('spawn').Pool(1)\n"
        "p.apply(abs, [0]); p.apply_async(os.system, [{!r}])",
    ],
    ids=["child", "orphan", "forked pool", "spawned pool"],
)
async def test_a_programs_changes_between_cells_go_back(session, project, tmp_path, start):
    before = tree(project)
    command, pipe = after_signal(tmp_path, "echo ruined > a.csv; rm -r raw")
    await ok(session, start.format(command))
    await asyncio.to_thread(pipe.write_text, "")
    await until(lambda: not (project / "raw").exists())
    left = (await session.undo(files=True)).files.left
    assert not left or "Pool" in start  # A worker's answer to its pool counts as written bytes too.
    await revert_shared(session, left)
    assert tree(project) == before


async def test_a_program_that_a_thread_starts_between_cells_is_recorded(session, project, tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    work = f"lambda: (open('{pipe}').read(), os.system('echo ruined > a.csv'))"
    await ok(session, f"import os, threading; threading.Thread(target={work}).start()")
    await asyncio.to_thread(pipe.write_text, "")
    await until(lambda: (project / "a.csv").read_text() == "ruined\n")
    await session.revert(since=0, path="a.csv")
    assert (project / "a.csv").read_text() == "1\n"


async def test_an_idle_program_leaves_the_user_their_edits(session, project):
    await ok(session, "import subprocess, time; p = subprocess.Popen(['sleep', '600'])")
    await ok(session, "time.sleep(0.2)")
    await asyncio.sleep(0.05)
    plant(project, {"a.csv": "the user's"})
    (project / "big").unlink()
    edited = tree(project)
    assert not (await session.undo(steps=2, files=True)).files.left
    assert tree(project) == edited


async def test_an_edit_beside_a_writing_program_is_named_and_left(session, project, tmp_path):
    command, pipe = after_signal(tmp_path, "echo ruined > a.csv")
    await ok(session, f"import subprocess; p = subprocess.Popen({command!r}, shell=True)")
    await asyncio.to_thread(pipe.write_text, "")
    plant(project, {"raw/1": "the user's"})
    await until(lambda: (project / "a.csv").read_text() == "ruined\n")
    assert "raw/1" in [each.path for each in (await session.revert(since=0)).files.left]
    await session.revert(since=0, path="a.csv")
    assert [(project / name).read_text() for name in ("a.csv", "raw/1")] == ["1\n", "the user's"]
