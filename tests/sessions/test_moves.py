"""The steps of going back: the target is held first, and files change under closed handles."""

import os
import shutil
import sqlite3
import sys
from contextlib import closing

import pytest
from support.linux import linux_only
from support.shared_runtime import text

import recoil
from recoil.render.notices import word_all

CHILD = "import subprocess; child = subprocess.Popen(['sleep', '100']); n = 1"
DATABASE = """import sqlite3
def connect(): return sqlite3.connect('d.db', isolation_level=None)
a, b = connect(), connect(); a.execute('pragma journal_mode={}')
a.execute('create table t (n)'); a.execute("insert into t values ('first')");"""


def timeline_of(session):
    return session._context.timeline


def snapshot(project):
    return {path: (path.read_bytes(), path.stat()) for path in project.glob("d.db*")}


def put_back(files):
    """In place, and with the old times, as an undo does with files that are open."""
    for path, (data, status) in files.items():
        if not path.name.endswith("-shm"):
            path.write_bytes(data)
            os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))


@pytest.mark.parametrize("checkpoints", [0, None])
async def test_a_target_that_does_not_wake_changes_nothing(project, checkpoints):
    async with recoil.open_runtime(project, python=sys.executable, checkpoints=checkpoints) as r:
        session = await r.create_session()
        await session.checkpoint("lost")
        await text(session, f"{CHILD}; open('made', 'w').close()")
        target = timeline_of(session).checkpoints.named["lost"]
        await target.keeper.end(target.pid)
        with pytest.raises(recoil.RecoilError, match="could not be woken"):
            await session.restore("lost", files=True)
        assert await text(session, "n, child.poll()") == "(1, None)"
        assert (project / "made").exists()


async def test_a_held_target_runs_nothing_and_can_be_given_up(session, project):
    await text(
        session,
        "import fcntl, os, threading, time\n"
        "first, lock = os.getpid(), open('lock', 'w'); fcntl.flock(lock, fcntl.LOCK_EX)\n"
        "def watch():\n"
        "    while os.getpid() == first: time.sleep(0.001)\n"
        "    open('ran', 'w').close()\n"
        "threading.Thread(target=watch, daemon=True).start()",
    )
    await session.checkpoint("locked")
    await text(session, f"lock.close(); {CHILD}")
    timeline = timeline_of(session)
    async with timeline.moving_to(timeline.checkpoints.named["locked"]):
        await text(session, "fcntl.flock(open('lock'), fcntl.LOCK_EX | fcntl.LOCK_NB)")
        await text(session, "time.sleep(0.05)")
    assert await text(session, "n, child.poll(), os.path.exists('ran')") == "(1, None, False)"


@pytest.mark.parametrize("checkpoints", [0, None])
async def test_a_move_that_is_left_half_way_brings_the_present_back(project, checkpoints):
    async with recoil.open_runtime(project, python=sys.executable, checkpoints=checkpoints) as r:
        session = await r.create_session()
        await session.checkpoint("start")
        await text(session, "n = 1")
        timeline = timeline_of(session)
        present = await timeline.freeze()
        async with timeline.moving_to(timeline.checkpoints.named["start"]) as move:
            await move.end_present(finish_files=False)
        present.drop()
        assert (await session.run("n")).output == "1"


async def test_the_states_before_a_redo_stay_within_reach(session):
    for n in range(4):
        await text(session, f"n = {n}")
    timeline = timeline_of(session)
    present = await timeline.freeze()
    assert timeline.checkpoints.of(timeline.state) is present  # No second copy was made.
    await session.undo(3)
    timeline.checkpoints.keep_for_redo(present)
    await text(session, "n = 'other'")
    async with timeline.moving_to(timeline.checkpoints.redo) as move:
        await move.end_present(finish_files=True)
        await move.arrive()
    assert await text(session, "n") == "3"
    await session.undo(2)
    assert await text(session, "n") == "2"


async def test_a_named_checkpoint_outlives_a_restore_that_comes_at_once(session):
    await session.checkpoint("root")
    for n in range(25):
        await text(session, f"files = [open(__import__('os').__file__) for _ in range(9)]; n = {n}")
        await session.checkpoint("win")
        await session.restore("root")
        await session.restore("win")
        assert await text(session, "n") == str(n)


@linux_only
async def test_handles_that_a_revert_would_spoil_are_closed_and_named(session, project):
    await text(session, DATABASE.format("delete"))
    await text(
        session,
        "import mmap\n"
        "w, log, gone = open('w', 'w'), open('log', 'a'), open('gone', 'a'); w.write('old')\n"
        "other, reader = open('other', 'w'), open('w')\n"
        "with open('m', 'w+b') as f: f.truncate(9); m = mmap.mmap(f.fileno(), 9)\n"
        "wal = sqlite3.connect('wal.db'); wal.execute('pragma journal_mode=wal')\n"
        "wal.execute('create table t (n)');",
    )
    paths = [project / name for name in ("w", "log", "m", "d.db", "wal.db")]
    before = {path: path.read_bytes() for path in project.iterdir() if "-shm" not in path.name}
    kernel = timeline_of(session).kernel
    (notice,) = await kernel.release_files(paths, replaced=[project / "gone"])
    named = {each[0] for each in notice.fields["lost"] if isinstance(each, list)}
    assert named == {"w", "gone", "m", "wal"}
    assert "`w` (closed: w is being reverted)" in word_all([notice])[0]
    assert before == {path: path.read_bytes() for path in before}
    still_open = "log.write('a'), other.write('b'), reader.read(), *b.execute('select * from t')"
    assert (await session.run(still_open)).output == "(1, 1, 'old', ('first',))"


@linux_only
async def test_a_connection_forgets_pages_and_schema_that_are_reverted(session, project):
    await text(session, DATABASE.format("delete"))
    good = snapshot(project)
    await text(session, "a.executescript(\"update t set n = 'bad'; create table wrong (x)\");")
    await text(session, "b.execute('select * from t').fetchall()")
    assert await timeline_of(session).kernel.release_files([project / "d.db"]) == []
    put_back(good)
    with closing(sqlite3.connect(project / "d.db")) as third:
        third.executescript("update t set n = 'right'; create table better (y)")
    look = "b.execute('select * from t').fetchall(), b.execute('select * from better').fetchall()"
    assert await text(session, look) == "([('right',)], [])"


@linux_only
@pytest.mark.parametrize("journal", ["delete", "wal"])
async def test_a_woken_connection_reads_a_file_with_another_past(session, project, journal):
    await text(session, DATABASE.format(journal))
    await session.checkpoint("start")
    start, timeline = snapshot(project), timeline_of(session)
    change = "a.executescript(\"update t set n = '{0}'; create table {0} (x)\")\n"
    await text(session, change.format("bad") + "b.execute('select * from t').fetchall()")
    await session.checkpoint("bad")
    async with timeline.moving_to(timeline.checkpoints.named["start"]) as move:
        await move.end_present(finish_files=False)
        put_back(start)
        await move.arrive()
    assert (await session.run("b.execute('select * from t').fetchall()")).output == "[('first',)]"
    await text(session, change.format("good"))
    await session.restore("bad")
    look = "b.execute('select * from t').fetchall(), b.execute('select * from good').fetchall()"
    assert (await session.run(look)).output == "([('good',)], [])"


async def test_the_working_folder_is_found_again_by_its_path(session, project):
    await text(session, "import os, shutil; os.mkdir('out'); os.chdir('out'); open('a', 'w');")
    await text(session, "os.chdir('..'); shutil.rmtree('out')")
    await session.undo(files=True)
    assert await text(session, "os.listdir()") == "['a']"
    shutil.rmtree(project / "out")
    (project / "out" / "b").mkdir(parents=True)
    assert await text(session, "os.listdir()") == "['b']"
