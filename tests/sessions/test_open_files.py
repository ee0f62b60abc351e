"""Going back never damages a file: it holds what the code wrote, or the code got an error."""

import asyncio
import gzip
import random
import sqlite3
import struct
import zipfile
from contextlib import closing, suppress

import pytest
from support.client import until
from support.notices import tells
from support.pythons import TOOLS, find_python

import recoil
from recoil.kernel.system import LINUX
from recoil.model.notices.checkpoints import files_unfinished

CRASH = "import os; os._exit(1)"
TABLE = """import sqlite3
db = sqlite3.connect('d.db', timeout=0); db.execute('pragma journal_mode={}')
db.execute('create table t (n)')"""
INSERT = "db.execute('insert into t values ({})')"
MANY = "db.executemany('insert into t values (?)', [('x' * 200,)] * 30_000)"
JOURNALS = pytest.mark.parametrize("journal", ["delete", "wal"])


async def ok(session, *cells):
    for code in cells:
        result = await session.run(code, timeout=60)
        assert result.status == "ok", result.text
    return result.output.strip()


async def error(session, code):
    result = await session.run(code, timeout=60)
    assert result.status == "error", result.text
    return result.text


def rows(path):
    with closing(sqlite3.connect(path)) as db:
        assert db.execute("pragma integrity_check").fetchall() == [("ok",)]
        return [n for (n,) in db.execute("select n from t")]


@pytest.mark.parametrize("mode", ["w", "a"])
async def test_an_old_buffer_never_reaches_a_rewritten_file(session, project, mode):
    await ok(session, f"f = open('o', '{mode}'); f.write('draft')")
    fork = await session.fork("fork", files=False)
    await ok(session, "f.close(); open('o', 'w').write('FINAL REPORT')")
    undone = (await session.undo()).text
    if mode == "w":
        assert "`f` (closed: o has changed since)" in undone
        assert "closed file" in await error(session, "f.write('more')")
    await ok(session, "f.close()")
    await fork.close()
    await session.close()
    assert (project / "o").read_text() == "FINAL REPORT"


async def test_a_key_that_is_no_name_does_not_stop_an_undo(session):
    await ok(session, "import os; globals()[1] = f = open('o', 'w'); os.pipe()", "f.write('a')")
    assert "`f` (closed" in (await session.undo()).text


async def test_a_handle_on_an_untouched_file_lives_with_its_lock(session, project):
    await ok(
        session, "import fcntl, os; f = open('o', 'w'); f.write('a'); twin = os.dup(f.fileno())"
    )
    await ok(session, "fcntl.flock(f, fcntl.LOCK_EX)", "x = 1")
    assert "survive" not in (await session.undo()).text
    assert "survive" not in (await session.run(CRASH)).text
    await error(session, "fcntl.flock(open('o'), fcntl.LOCK_SH | fcntl.LOCK_NB)")
    await ok(session, "os.write(twin, b'b'); f.write('c')")
    assert (project / "o").read_text() == "abc"


async def test_a_handle_whose_lock_was_taken_is_cut_off(session, project):
    import fcntl

    await ok(
        session, "import fcntl; f = open('o', 'w'); fcntl.lockf(f, fcntl.LOCK_EX)", "f.close()"
    )
    with (project / "o").open() as other:
        # This kind of lock lasts when the runtime, in this same process, opens and closes the file.
        fcntl.fcntl(other, fcntl.F_OFD_SETLK, struct.pack("hhqqi4x", fcntl.F_RDLCK, 0, 0, 0, 0))
        assert "`f` (closed: o is locked by another process)" in (await session.undo()).text


async def test_a_fork_never_gets_its_parents_handle(session, project):
    await ok(session, "import tempfile; f = open('o', 'w'); t = tempfile.TemporaryFile('w+')")
    await ok(session, "t.write('both ')")
    fork = await session.fork("fork", files=False)
    assert "`f` (closed: o stays with the session that opened it)" in (await fork.news()).text
    assert "`f`" in (await fork.run(CRASH)).text
    await error(fork, "f.write('fork')")
    for each in (session, fork):
        await ok(each, f"t.write('{each.name}')")
    for each in (session, fork):
        assert await ok(each, "t.seek(0); t.read()") == f"'both {each.name}'"
    await ok(session, "f.write('parent')")
    assert (project / "o").read_text() == "parent"


@pytest.mark.parametrize("finished", [True, False])
async def test_archives_stay_readable(session, project, finished):
    await ok(
        session,
        "import gzip, zipfile; g = gzip.open('w.gz', 'wt'); a = gzip.open('a.gz', 'at')\n"
        "z = zipfile.ZipFile('z.zip', 'w'); g.write('1'); a.write('1'); z.writestr('1', '')",
    )
    fork = await session.fork("fork", files=False)
    ending = "close" if finished else "flush"
    await ok(
        session, f"g.write('2'); a.write('2'); z.writestr('2', ''); g.{ending}(); a.{ending}()"
    )
    if finished:
        await ok(session, "z.close()")
    undone = (await session.undo(1 + finished)).text
    for name, use in (("g", "write('3')"), ("a", "write('3')"), ("z", "writestr('3', '')")):
        assert f"`{name}`" in undone
        await error(session, f"{name}.{use}")
    await fork.close()
    await session.close()
    assert [gzip.decompress((project / n).read_bytes()) for n in ("w.gz", "a.gz")] == [b"12"] * 2
    with zipfile.ZipFile(project / "z.zip") as archive:
        assert archive.namelist() == ["1", "2"]


async def test_an_undo_finishes_parquet_and_names_a_file_that_it_cannot_finish(session, project):
    await ok(
        session,
        "import pyarrow as pa, pyarrow.parquet as pq; t = pa.table({'n': [1]})\n"
        "early = pq.ParquetWriter('early', t.schema); early.write_table(t)",
        "late = pq.ParquetWriter(open('late', 'wb'), t.schema); plain = open('plain', 'w')\n"
        "arrow = pa.ipc.new_file('arrow', t.schema); plain.write('text')\n"
        "for each in (early, late, arrow): each.write_table(t)",
    )
    assert tells(await session.undo(), files_unfinished(paths=[str(project / "arrow")]))
    await error(session, "early.write_table(t)")
    assert await ok(session, "[len(pq.read_table(n)) for n in ('early', 'late')]") == "[2, 1]"


@pytest.mark.parametrize("mode", ["a", "w"])
async def test_logging_goes_on(session, project, mode):
    await ok(
        session,
        f"import logging; logging.basicConfig(filename='l', filemode='{mode}', format='%(msg)s')",
        "logging.error('1')",
        "logging.error('2')",
    )
    assert "survive" not in (await session.undo()).text
    assert await ok(session, "logging.error('3')") == ""
    assert (project / "l").read_text().split() == ["1", "2", "3"]


async def test_a_rotated_log_goes_on_in_the_new_file(session, project):
    await ok(
        session,
        "import logging.handlers; h = logging.handlers.RotatingFileHandler('l', backupCount=1)\n"
        "logging.root.addHandler(h); logging.error('1')",
        "h.doRollover(); logging.error('2')",
    )
    await session.undo()
    await ok(session, "logging.error('3')")
    assert [(project / name).read_text().split() for name in ("l.1", "l")] == [["1"], ["2", "3"]]


@JOURNALS
async def test_an_idle_connection_goes_on_with_its_locks(session, project, journal):
    await ok(session, TABLE.format(journal), INSERT.format(1) + "; db.commit()")
    assert "survive" not in (await session.undo()).text
    assert rows(project / "d.db") == [1]
    fork = await session.fork("fork", files=False)
    for number, each in enumerate((session, fork, session), 2):
        await ok(each, INSERT.format(number) + "; db.commit()")
    await session.close()
    await fork.close()
    assert rows(project / "d.db") == [1, 2, 3, 4]


@JOURNALS
async def test_a_transaction_lives_only_if_nothing_moved_on(session, project, journal):
    await ok(session, TABLE.format(journal), INSERT.format(1), "x = 1")
    assert "survive" not in (await session.undo()).text
    await ok(session, "db.commit()", MANY, "db.rollback()")
    assert "`db` (closed: d.db" in (await session.undo()).text
    await error(session, "db.commit()")
    await ok(session, "db = sqlite3.connect('d.db', timeout=0)", INSERT.format(2))
    crash = await session.run(f"db.commit(); {INSERT.format(3)}; db.commit(); {MANY}; {CRASH}")
    assert "`db`" in crash.text
    await error(session, "db.commit()")
    await session.close()
    assert rows(project / "d.db") == [1, 2, 3]


async def test_a_stale_connection_leaves_a_newer_log_alone(session, project):
    start = TABLE.format("wal").replace(
        "; db.", "; db.execute('pragma locking_mode=exclusive'); db."
    )
    await ok(session, start + "; db.execute('pragma wal_checkpoint').fetchall()")
    assert "`db`" in (await session.run(f"{INSERT.format(1)}; db.commit(); {CRASH}")).text
    await session.close()
    assert rows(project / "d.db") == [1]


async def test_a_stale_duckdb_connection_writes_nothing(session):
    connect = "import duckdb; db = duckdb.connect('d.duckdb')"
    await ok(session, connect + "; db.execute('create table t (n int)')", "x = 1")
    await ok(session, INSERT.format(1))
    assert "`db`" in (await session.undo()).text
    await error(session, INSERT.format(2))
    await ok(session, connect, INSERT.format(3))
    fork = await session.fork("fork", files=False)
    await error(fork, INSERT.format(4))
    await fork.close()
    assert await ok(session, "db.close()", connect, "db.sql('from t').fetchall()") == "[(1,), (3,)]"


@pytest.mark.parametrize("version", ["3.9", "3.14"])
async def test_a_stale_shelf_writes_no_index(project, version):
    """The older Python has dbm.dumb, and the newer dbm.sqlite3."""
    async with recoil.open_runtime(project, python=str(find_python(version))) as runtime:
        session = await runtime.create_session()
        await ok(session, "import shelve; s = shelve.open('s'); s['a'] = 1", "x = 1")
        assert "survive" not in (await session.undo()).text
        await ok(session, "s['a'] = 'long' * 500; s['b'] = 2")
        if "`s`" in (await session.undo()).text:
            await error(session, "s['c'] = 3")
        await session.restart()
        look = "import shelve; s = dict(shelve.open('s')); len(s['a']), sorted(s)"
        assert await ok(session, look) == "(2000, ['a', 'b'])"


@pytest.mark.slow
async def test_a_stale_hdf5_file_is_closed_and_opens_again(project):
    python = TOOLS / "libraries" / "bin" / "python"
    if not python.exists():
        pytest.skip("h5py is not installed")
    async with recoil.open_runtime(project, python=str(python)) as runtime:
        session = await runtime.create_session()
        await ok(session, "import h5py; h = h5py.File('h.h5', 'w'); h['a'] = [1]; a = h['a']", "1")
        assert "survive" not in (await session.undo()).text
        fork = await session.fork("fork", files=False)
        await error(fork, "h['fork'] = [0]")
        await ok(session, "h['b'] = range(100_000)")
        undone = (await session.undo()).text
        assert "`h`" in undone and "`a`" in undone
        await error(session, "h['c'] = [3]")
        await ok(session, "h = h5py.File('h.h5', 'a'); h['d'] = [4]")
        await fork.close()
        await session.run(CRASH)
        await session.restart()
        look = "import h5py; {k: int(v[-1]) for k, v in h5py.File('h.h5').items()}"
        assert await ok(session, look) == "{'a': 1, 'b': 99999, 'd': 4}"


async def test_a_mapping_is_a_handle(session, project):
    await ok(
        session,
        "import mmap, numpy; m = numpy.memmap('m', 'u1', 'w+', shape=3); m[0] = 1\n"
        "view = {'of': numpy.asarray(m)[1:]}\n"
        "f = open('r', 'w+b'); f.write(b'abc'); f.flush(); r = mmap.mmap(f.fileno(), 0); r[0] = 65",
        "x = 1",
    )
    assert "survive" not in (await session.undo()).text
    fork = await session.fork("fork", files=False)
    await ok(session, "m[1] = 2; r[1] = 66")
    undone = (await session.undo()).text
    if not LINUX:  # Mappings cannot be listed, so they stay on their files.
        await ok(session, "m[2] = 9")
        assert (project / "m").read_bytes() == b"\1\2\x09"
        return
    assert [name for name in ("`m`", "`view`", "`r`") if name not in undone] == []
    assert "view of m, such as a tensor (what it writes now stays in memory)" in undone
    assert "view of r" not in undone  # Nothing is left of that mapping.
    for each in (session, fork):
        for write in ("m[2] = 9", "view['of'][1] = 9", "r[2] = 9"):
            await error(each, write)
        assert await ok(each, "m.tolist()") == "[1, 2, 0]"
    assert [(project / name).read_bytes() for name in "mr"] == [b"\1\2\0", b"ABc"]


async def test_a_closed_mapping_keeps_no_lock(session):
    start = "import fcntl, numpy; f = open('m', 'w+b'); fcntl.flock(f, fcntl.LOCK_EX)"
    await ok(session, start + "; m = numpy.memmap(f, 'u1', 'w+', shape=1)", "f.write(b'x')")
    assert "`f`" in (await session.undo()).text
    if LINUX:  # Elsewhere the mapping is left as it is.
        await ok(session, "fcntl.flock(open('m'), fcntl.LOCK_EX | fcntl.LOCK_NB)")


@pytest.mark.parametrize(
    "obstacle",
    [
        "import time; slow = type('Slow', (), {'__del__': lambda _: time.sleep(1.3)})()",
        "import threading, time; threading.Thread(target=time.sleep, args=(999,)).start()",
        "open('started', 'w'); import time; time.sleep(999)",
        "from signal import *; signal(SIGINT, SIG_IGN); open('started', 'w'); pause()",
    ],
    ids=["slow finalizer", "endless thread", "running cell", "deaf cell"],
)
async def test_closing_completes_open_files(session, project, obstacle):
    await ok(session, "import gzip; slow = 0; f = open('o', 'w'); g = gzip.open('g', 'wt')")
    await ok(session, "f.write('kept'); g.write('kept')")
    cell = asyncio.create_task(session.run(obstacle))
    await until(lambda: cell.done() or (project / "started").exists())
    await session.close()
    await cell
    assert (project / "o").read_bytes() == gzip.decompress((project / "g").read_bytes()) == b"kept"


class Model:
    """Each write is a number. Those that succeeded are what each file must hold, in order."""

    START = "import sqlite3; pending = {'wal': [], 'delete': []}"
    OPEN = {  # noqa: RUF012
        "text": "text = open('text', 'r+'); text.seek(0, 2)",
        "log": "log = open('log', 'a')",
        "wal": "wal = sqlite3.connect('wal', timeout=0)",
        "delete": "delete = sqlite3.connect('delete', timeout=0)",
    }

    def __init__(self, project):
        self.project = project
        self.written = {name: [] for name in self.OPEN}
        (project / "text").touch()
        for journal in ("wal", "delete"):
            with closing(sqlite3.connect(project / journal)) as db:
                db.executescript(f"pragma journal_mode={journal}; create table t (n)")

    async def write(self, session, name, number, ending):
        """A session's `pending` goes back with it, and says what a commit there claims to keep."""
        if name in ("text", "log"):
            code = f"{name}.write('{number} '); print({number}, end=' ')"
            if ending == CRASH:
                code += f"; {name}.flush()"
        else:
            code = f"{name}.execute('insert into t values ({number})')"
            code += f"; pending['{name}'] += [{number}]"
            if ending != "hold":
                code += f"; {name}.commit(); print(*pending['{name}']); pending['{name}'] = []"
        result = await session.run(code + f"; {CRASH}" * (ending == CRASH))
        if result.status != "error":
            self.written[name] += map(int, result.output.split())
        return result.status != "error"

    def check(self):
        held = {n: list(map(int, (self.project / n).read_text().split())) for n in ("text", "log")}
        held |= {name: rows(self.project / name) for name in ("wal", "delete")}
        assert held == self.written


@pytest.mark.parametrize("seed", range(3))
async def test_random_sequences_leave_every_file_as_the_code_wrote_it(runtime, project, seed):
    chance, model = random.Random(seed), Model(project)
    # Only the first session opens `text`: two that each did would overwrite each other anywhere.
    sessions = [first := await runtime.create_session()]
    await ok(first, "\n".join([Model.START, *Model.OPEN.values()]))
    await first.checkpoint("named")
    for step in range(1, 90):
        session, name = chance.choice(sessions), chance.choice(list(Model.OPEN))
        move = chance.choice(["write"] * 6 + ["undo"] * 2 + ["crash", "name", "fork", "close"])
        if move == "write":
            worked = await model.write(session, name, step, chance.choice(["", "", "hold", CRASH]))
            if not worked and (name != "text" or session is first):
                await ok(session, f"{name}.close(); pending['{name}'] = []; {Model.OPEN[name]}")
        elif move == "undo":
            with suppress(recoil.RecoilError):  # That state may not be kept.
                await session.undo(min(chance.randint(1, 3), len(await session.history()) - 1))
        elif move == "crash":
            await session.run(CRASH)
        elif move == "name":
            await chance.choice([session.checkpoint, session.restore])("named")
        elif move == "fork" and len(sessions) < 3:
            sessions.append(await session.fork(f"fork-{step}", files=False))
        elif move == "close" and session is not first:
            sessions.remove(session)
            await session.close()
    for session in sessions:
        await session.close()
    model.check()
    assert all(model.written.values())


async def test_handles_live_when_their_files_go_back_too(session):
    await ok(
        session,
        f"{TABLE.format('wal')}; {INSERT.format(1)}; f = open('o', 'w'); f.write('a')\n"
        "import gzip; g = gzip.open('g', 'wt'); g.write('a')",
        "db.commit(); f.write('b'); g.write('b'); g.flush()",
    )
    assert "survive" not in (await session.undo(files=True)).text
    await ok(session, f"{INSERT.format(2)}; db.commit(); f.write('c'); g.write('c'); g.close()")
    look = "db.execute('select n from t').fetchall(), open('o').read(), gzip.open('g').read()"
    assert await ok(session, look) == "([(1,), (2,)], 'ac', b'ac')"


async def test_sqlites_temporary_tables_never_show_another_states_rows(session):
    table = "db = sqlite3.connect(':memory:'); db.execute('create temp table t (n)')"
    count = "db.execute('select count(*) from t where length(n) = 200').fetchone()"
    change = "db.execute('update t set n = n || 1'); db.commit()"
    await ok(session, "import sqlite3", table, MANY + "; db.commit()")
    await ok(await session.fork("fork", files=False), change)
    assert await ok(session, count) == "(30000,)"
    await ok(session, change)
    said = (await session.undo()).text
    assert ("SQLite's temporary tables" if LINUX else "a temporary file") in said
    assert "sqlite3." in await error(session, count)


async def test_a_file_in_the_folder_of_shared_memory_is_a_file_like_any_other(session):
    await ok(session, "import tempfile; f = tempfile.NamedTemporaryFile(dir='/dev/shm')")
    await ok(session, "f.write(b'later')")
    assert "`f` (closed" in (await session.undo()).text
    await ok(session, "import os; os.remove(f.name)")


async def test_going_back_says_that_shared_memory_stays(session):
    await ok(session, "import mmap, multiprocessing; lock = multiprocessing.Lock()", "pass")
    assert "Shared memory" not in (await session.undo()).text
    await ok(session, "shared = mmap.mmap(-1, 1)", "shared[0] = 7")
    assert "Shared memory" in (await session.undo()).text
    assert await ok(session, "shared[0]") == "7"
