"""What a fork sees and where its writes go, through a real client."""

import os
import sqlite3

import pytest
from support.client import until

PRELUDE = "import os, shutil, subprocess; from pathlib import Path"


@pytest.fixture
async def forked(client, project):
    """The project has `a.txt` and `pkg/b.txt`, and the session `fork` has just been made."""
    (project / "pkg").mkdir()
    (project / "a.txt").write_text("a")
    (project / "pkg/b.txt").write_text("b")
    await client.ok(PRELUDE)
    assert "own files" in await client.do("fork", name="fork")
    return client


async def value(client, code, session="fork"):
    """What a cell prints or gives, without Recoil's notices."""
    lines = (await client.ok(code, session=session)).splitlines()
    return "\n".join(line for line in lines if not line.startswith("[recoil]"))


async def test_a_forks_writes_stay_in_the_fork_and_the_first_says_so(forked, project):
    first = await forked.ok("Path('a.txt').write_text('mine');", session="fork")
    second = await forked.ok("!rm pkg/b.txt; echo new > c.txt", session="fork")
    assert "adopt" in first
    assert "adopt" not in second
    assert await value(forked, f"!cat '{project}/a.txt' c.txt; ls pkg") == "minenew"
    assert sorted(os.listdir(project)) == ["a.txt", "pkg"]
    assert await value(forked, "!cat a.txt pkg/b.txt", "default") == "ab"


async def test_the_temporary_folder_and_the_private_home_are_the_forks_too(client):
    await client.ok(
        f"{PRELUDE}; import tempfile\n"
        "files = [Path(tempfile.gettempdir(), 'one'), Path('/tmp/two'), Path.home() / '.three']\n"
        "for file in files: file.write_text('parent')"
    )
    await client.do("fork", name="fork")
    await client.do("fork", name="idle")
    await client.ok("for file in files: file.write_text('fork')", session="fork")
    read = "{file.read_text() for file in files}"
    assert await value(client, read, "default") == "{'parent'}"
    await client.ok("for file in files: file.unlink()")
    assert await value(client, read) == "{'fork'}"
    assert await value(client, read, "idle") == "{'parent'}"


async def test_the_parents_later_changes_do_not_show(forked):
    await forked.ok("os.path.exists('new.txt')", session="fork")
    await forked.ok("Path('a.txt').write_text('later'); os.rename('pkg', 'lib'); os.mkdir('out')")
    await forked.call("files", action="write", path="new.txt", content="parent")
    listing = "!cat a.txt pkg/b.txt; echo; ls"
    assert (await value(forked, listing)).split() == ["ab", "a.txt", "pkg"]
    assert "no changes" in await forked.do("changes", session="fork")
    assert await value(forked, "!echo fork > new.txt; mkdir out; cat new.txt") == "fork"


async def test_a_folder_that_the_parent_renames_onto_an_empty_one_does_not_show(forked, project):
    (project / "empty").mkdir()
    await forked.ok("os.rename('pkg', 'empty')")
    assert await value(forked, "os.listdir('empty'), os.listdir('pkg')") == "([], ['b.txt'])"
    assert "no changes" in await forked.do("changes", session="fork")


WRITES_ON = """
import os, time
with open("log", "w", 1) as log:
    print("before", file=log)
    while not os.path.exists("go"): time.sleep(0.01)
    print("after", file=log)
"""


@pytest.mark.parametrize("tool", ["python", "script"])
async def test_a_running_steps_later_writes_to_its_open_file_do_not_show(client, project, tool):
    await client.do("create", name="other")
    await client.call(tool, code=WRITES_ON, session="other", wait=0)
    await until(lambda: (project / "log").exists() and (project / "log").read_text())
    await client.do("fork", name="fork")
    (project / "go").touch()
    await until(lambda: "after" in (project / "log").read_text())
    assert await value(client, "!cat log") == "before"


async def test_the_users_edits_show_in_files_that_the_fork_has_not_changed(forked, project):
    await forked.ok("!cat a.txt c.txt; echo own > pkg/b.txt", session="fork")
    for name in ("a.txt", "c.txt", "pkg/b.txt"):
        (project / "draft").write_text("user ")
        (project / "draft").replace(project / name)
    assert await value(forked, "!cat a.txt c.txt pkg/b.txt") == "user user own"


async def test_a_folder_of_the_project_can_be_renamed(forked, project):
    await forked.ok("held = open('pkg/b.txt'); os.rename('pkg', 'lib')", session="fork")
    assert await value(forked, "held.read(), sorted(os.listdir())") == "('b', ['a.txt', 'lib'])"
    await forked.do("undo", session="fork", steps=2, files=True)
    assert await value(forked, "sorted(os.listdir()), os.listdir('pkg')") == (
        "(['a.txt', 'pkg'], ['b.txt'])"
    )


async def test_every_tool_works_on_the_forks_files(forked, project):
    async def call(tool, **arguments):
        reply = await forked.call(tool, session="fork", **arguments)
        assert reply.status == "ok", reply.text
        return reply.text

    test = "def test_it():\n    assert open('a.txt').read() == 'tool'\n"
    await call("files", action="write", path="a.txt", content="tool")
    await call("files", action="write", path="tests/test_it.py", content=test)
    await call("files", action="write", path=".env", content="COLOUR=green")
    await forked.ok("os.symlink(os.path.abspath('tests'), 'link')", session="fork")
    assert "tool" in await call("files", action="read", path="a.txt")
    assert "test_it.py" in await call("files", action="list", path="link")
    program = "import os; print(open('a.txt').read(), os.environ['COLOUR']); open('made', 'w')"
    assert "tool green" in await call("script", code=program)
    assert "1 passed" in await call("project", action="test", paths=["tests/test_it.py"], wait=50)
    assert await value(forked, "os.environ['COLOUR'], os.path.exists('made')") == "('green', True)"
    await call("session", action="export", path="cells.py")
    await call("session", action="save", name="from a fork")
    await call("session", action="resume", name="from a fork")
    assert sorted(os.listdir(project)) == ["a.txt", "pkg"]
    assert (project / "a.txt").read_text() == "a"


async def test_undo_a_crash_and_a_restart_keep_a_fork_in_its_files(forked, project):
    await forked.ok("Path('a.txt').write_text('one');", session="fork")
    await forked.ok("Path('a.txt').write_text('two'); shutil.rmtree('pkg')", session="fork")
    await forked.do("undo", session="fork", files=True)
    assert await value(forked, "!cat a.txt pkg/b.txt") == "oneb"
    assert (await forked.python("os.abort()", session="fork")).status == "crashed"
    await forked.ok("!echo 3 >> a.txt", session="fork")
    await forked.do("undo", session="fork", steps=3)  # To the parent's checkpoint.
    await forked.ok("!echo 4 >> a.txt", session="fork")
    await forked.do("restart", session="fork")
    assert (await value(forked, "!cat a.txt")).split() == ["one3", "4"]
    assert (project / "a.txt").read_text() == "a"


@pytest.mark.parametrize("files", [False, True])
async def test_open_files_survive_an_undo_after_the_parent_has_deleted_its_own(forked, files):
    await forked.ok("r = open('a.txt'); w = open('a.txt', 'r+', 1); w.write('A');", session="fork")
    await forked.ok("os.remove('a.txt')")
    await forked.ok("w.write('undone');" if files else "1", session="fork")
    said = await forked.do("undo", session="fork", files=files)
    assert "Left alone" not in said and "Did not survive" not in said
    assert await value(forked, "w.write('B'); w.flush(); r.read()") == "'AB'"


async def test_a_fork_of_a_fork_starts_from_its_parent_and_outlives_it(forked):
    await forked.ok("!echo 1 > a.txt; rm -r pkg; mkdir pkg; echo 1 > pkg/c.txt", session="fork")
    await forked.do("fork", session="fork", name="child")
    await forked.ok("!echo 2 > a.txt", session="fork")
    await forked.do("close", session="fork")
    assert (await value(forked, "!cat a.txt; ls pkg", "child")).split() == ["1", "c.txt"]
    await forked.do("undo", session="child")
    await forked.ok("!echo 3 > pkg/c.txt", session="child")
    assert "pkg/c.txt" in (changes := await forked.do("changes", session="child"))
    assert "a.txt" not in changes


@pytest.mark.parametrize("journal", ["delete", "wal"])
async def test_open_files_and_connections_go_on_in_both_apart(client, project, journal):
    await client.ok(
        f"{PRELUDE}; import mmap, sqlite3\n"
        f"db = sqlite3.connect('d.db', isolation_level=None)\n"
        f"db.execute('pragma journal_mode={journal}')\n"
        "db.execute('create table t(a)'); log = open('log.txt', 'w'); log.write('start ')\n"
        "Path('m.bin').write_bytes(b'....'); file = open('m.bin', 'r+b')\n"
        "mapped = mmap.mmap(file.fileno(), 0); folder = os.open('.', os.O_RDONLY)\n"
        "def work(name):\n"
        "    db.execute('insert into t values (?)', [name]); log.write(name); log.flush()\n"
        "    mapped[:] = name.encode(); os.mkdir(name, dir_fd=folder)\n"
        "    rows = [row for row, in sqlite3.connect('d.db').execute('select * from t')]\n"
        "    print(*rows, '|', open('log.txt').read(), '|', open('m.bin').read())"
    )
    assert "survive" not in await client.do("fork", name="fork")
    assert await value(client, "work('fork')") == "fork | start fork | fork"
    await client.do("fork", session="fork", name="leaf")
    assert await value(client, "work('leaf')", "leaf") == "fork leaf | start forkleaf | leaf"
    assert await value(client, "work('main')", "default") == "main | start main | main"
    assert [path.name for path in project.iterdir() if path.is_dir()] == ["main"]
    assert sqlite3.connect(project / "d.db").execute("select * from t").fetchall() == [("main",)]


@pytest.mark.slow
async def test_a_duckdb_connection_and_a_thread_go_on_in_a_fork(client, project):
    pytest.importorskip("duckdb")
    await client.ok(
        "import duckdb, queue, threading\n"
        "db = duckdb.connect('d.duckdb'); db.execute('create table t as select 1 as a')\n"
        "names = queue.Queue()\n"
        "def write():\n"
        "    while True: open(names.get(), 'w').close(); names.task_done()\n"
        "threading.Thread(target=write, daemon=True).start()"
    )
    await client.do("fork", name="fork")
    total = "db.execute('insert into t values ({}); checkpoint; select sum(a) from t').fetchone()"
    assert await value(client, total.format(10)) == "(11,)"
    assert await value(client, total.format(100), "default") == "(101,)"
    await client.ok("names.put('by a thread'); names.join(); open('by a thread');", session="fork")
    assert not (project / "by a thread").exists()


async def test_going_back_past_the_forks_start_says_that_earlier_files_stay(client):
    await client.ok("!echo 1 > a.txt")
    await client.do("fork", name="fork")
    await client.ok("!echo 2 > a.txt", session="fork")
    assert "before the fork" not in await client.do("undo", session="fork", files=True)
    assert "before the fork" in await client.do("undo", session="fork", files=True)
    assert await value(client, "!cat a.txt") == "1"
