"""Going back under open databases and handles, the session's own and other programs'."""

import sqlite3
import subprocess
import sys
from contextlib import closing

import duckdb
import pytest
from support.trees import ok

from recoil.model.results import LeftPath

LARGE = """
import sqlite3
db = sqlite3.connect('big.db')
db.execute('create table t(a)')
db.executemany('insert into t values (randomblob(4000))', [()] * 10_000)
db.commit()
"""
RUN = """
import sqlite3
def run(statement):
    db = sqlite3.connect('app.db'); db.execute(statement); db.commit(); db.close()
"""


def query(path, statement="select * from t"):
    with closing(sqlite3.connect(path)) as db:
        assert db.execute("pragma integrity_check").fetchall() == [("ok",)]
        return db.execute(statement).fetchall()


def commit_elsewhere(path, value):
    code = f"import sqlite3; db = sqlite3.connect({str(path)!r}); "
    code += f"db.execute('insert into t values ({value})'); db.commit(); db.close()"
    subprocess.run([sys.executable, "-c", code], check=True)


def make_table(path, journal="delete"):
    with closing(sqlite3.connect(path)) as db:
        db.execute(f"pragma journal_mode={journal}")
        db.executescript("create table t(a); create index i on t(a); insert into t values (1)")


def stored_bytes(runtime):
    history = runtime._core.workspace.history
    history.finish_background_work()
    return sum(p.stat().st_blocks * 512 for p in history.folder.path.rglob("*") if p.is_file())


async def test_a_revert_under_an_open_duckdb_leaves_a_sound_file(session, project):
    await ok(session, "import duckdb; db = duckdb.connect('d.duckdb')")
    await ok(session, "db.sql('create table t as from range(1000000) r(a); checkpoint')")
    await ok(session, "db.sql('update t set a = -1; checkpoint')")
    reverted = await session.revert(3)
    assert "`db`" in reverted.text
    assert (await session.run("db.sql('insert into t values (5)')")).status == "error"
    await session.close()
    with duckdb.connect(project / "d.duckdb") as db:
        assert db.sql("select min(a), count(*) from t").fetchall() == [(0, 1_000_000)]


async def test_an_undo_with_files_gives_duckdb_its_old_rows(session, project):
    await ok(session, "import duckdb; db = duckdb.connect('d.duckdb')")
    await ok(session, "db.sql('create table t as from range(1000000) r(a)')")
    await ok(session, "db.sql('update t set a = -1; checkpoint')")
    await session.undo(files=True)
    await session.run("db = duckdb.connect('d.duckdb'); db.sql('insert into t values (5)')")
    await session.close()
    with duckdb.connect(project / "d.duckdb") as db:
        assert db.sql("select min(a), count(*) from t").fetchall() == [(0, 1_000_001)]


async def test_a_revert_under_an_open_text_file_leaves_no_gap(session, project):
    await ok(session, "f = open('out.txt', 'w'); f.write('one\\n'); f.flush()")
    await ok(session, "f.write('two\\n'); f.flush()")
    reverted = await session.revert(2)
    written = await session.run("f.write('three\\n'); f.close()")
    assert written.status == "ok" or "`f`" in reverted.text
    assert (project / "out.txt").read_text() in ("one\n", "one\nthree\n")


@pytest.mark.parametrize("journal", ["delete", "wal"])
async def test_a_second_connection_keeps_no_undone_pages(session, project, journal):
    make_table(path := project / "app.db", journal)
    await ok(session, f"{RUN}\nsecond = sqlite3.connect('app.db')")
    await ok(session, "run('update t set a = 666'); second.execute('select * from t').fetchall()")
    assert not (await session.undo(files=True)).files.left
    await ok(session, "run('update t set a = a + 1')")
    await ok(session, "second.execute('insert into t values (9)'); second.commit()")
    assert sorted(query(path)) == [(2,), (9,)]


async def test_nor_does_another_programs_connection(session, project):
    make_table(path := project / "app.db")
    await ok(session, RUN)
    with closing(sqlite3.connect(path)) as other:
        await ok(session, "run('update t set a = 666')")
        assert other.execute("select * from t").fetchall() == [(666,)]
        assert (await session.revert(2)).files.left == [LeftPath("app.db", "shared")]
        assert (await session.revert(2, path="app.db")).files.restored == ["app.db"]
        await ok(session, "run('update t set a = a + 1')")
        other.execute("insert into t values (9)")
        other.commit()
    assert sorted(query(path)) == [(2,), (9,)]


@pytest.mark.parametrize("journal", ["delete", "wal"])
async def test_another_programs_commit_stays_and_is_named(session, project, journal):
    make_table(path := project / "app.db", journal)
    await ok(session, "import os, sqlite3, time; db = sqlite3.connect('app.db')")
    await ok(session, "db.execute('select * from t').fetchall()")
    await session.run("while not os.path.exists('go'): time.sleep(0.01)", wait=0.2)
    commit_elsewhere(path, 2)
    (project / "go").touch()
    await session.poll()
    undone = await session.undo(files=True)
    assert query(path) == [(1,), (2,)]
    assert LeftPath("app.db", "shared") in undone.files.left


async def test_the_host_programs_own_connection_keeps_its_locks(session, project):
    make_table(path := project / "app.db", "wal")
    with closing(sqlite3.connect(path)) as host:
        host.execute("select * from t").fetchall()
        await ok(session, "import sqlite3")
        for value in (2, 3):
            insert = f"db.execute('insert into t values ({value})'); db.commit()"
            await ok(session, f"db = sqlite3.connect('app.db'); {insert}; db.close()")
        assert (project / "app.db-wal").exists()
        host.execute("insert into t values (4)")
        host.commit()
        commit_elsewhere(path, 5)
    assert query(path) == [(1,), (2,), (3,), (4,), (5,)]


async def test_commits_cost_what_changed_and_push_nothing_out(runtime, session, project):
    (project / "notes").write_text("the only copy")
    await ok(session, "import os; os.remove('notes')")
    await ok(session, LARGE)
    await ok(session, "db.execute('select count(*) from t').fetchall()")
    before = stored_bytes(runtime)
    for _ in range(5):
        await ok(session, "db.execute('insert into t values (1)'); db.commit()")
    assert stored_bytes(runtime) - before < (project / "big.db").stat().st_size / 10
    await session.undo(3, files=True)
    assert query(project / "big.db", "select count(*) from t") == [(10_002,)]
    await session.revert(1)
    assert (project / "notes").read_text() == "the only copy"


async def test_a_deleted_log_comes_back(session, project):
    make_table(path := project / "app.db", "wal")
    crash = f"import os, sqlite3; db = sqlite3.connect({str(path)!r}); "
    crash += "db.execute('insert into t values (2)'); db.commit(); os._exit(0)"
    subprocess.run([sys.executable, "-c", crash], check=True)
    await ok(session, "open('earlier', 'w').close()")
    assert "app.db" in await ok(session, "!rm app.db-wal")
    await session.revert()
    assert query(path) == [(1,), (2,)]
    assert (project / "earlier").exists()


async def test_a_redo_brings_back_the_connection_that_a_replace_had_made_anew(session):
    await ok(session, "import sqlite3; n = 1")
    await ok(session, "db = sqlite3.connect('out.db'); db.execute(f'create table t as select {n}')")
    await session.run("import sqlite3; n = 2", replace=1)
    for n in (1, 2, 1):
        await session.redo()
        assert (await session.run("db.execute('select * from t').fetchall()")).value == [(n,)]
