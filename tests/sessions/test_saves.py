import shutil
import stat
from pathlib import Path

import pytest
from support.client import until
from support.pythons import find_python
from support.raw import raw_server

import recoil
from recoil.base.paths import Paths
from recoil.sessions.variables.saves import Saves

STATE = """
import dataclasses, random, sqlite3, threading, xml.dom.minidom
RATE = 2
@dataclasses.dataclass
class Item:
    price: int
    def total(self): return self.price * RATE
def fail(): raise ValueError(RATE)
def locked():
    with lock: pass
shared = [Item(5)]; holder = {"same": shared}
db = sqlite3.connect(":memory:"); db.execute("create table t as select 7")
numbers, lock, file = (n for n in [1]), threading.Lock(), open("f", "w")
random.seed(3)
"""
LOOK = """RATE = 3
(holder["same"] is shared, isinstance(shared[0], Item), shared[0].total(), callable(locked),
 db.execute("select * from t").fetchone(), random.random() == random.Random(3).random(),
 xml.dom.minidom.__name__)"""


def file_of(name, project):
    return Saves(Paths.locate(), project).path(name)


@pytest.mark.parametrize("version", ["3.9", "3.14"])
async def test_variables_outlast_the_server(serve, project, version):
    async with serve(python=find_python(version)) as client:
        await client.ok(STATE)
        unsaved = (await client.do("save", name="work")).partition("Not saved")[2]
        assert [name for name in ("`numbers`", "`lock`", "`file`") if name not in unsaved] == []
    assert stat.S_IMODE(file_of("work", project).stat().st_mode) == 0o600
    async with serve(python=find_python(version)) as client:
        assert await client.ok("'shared' in dir()") == "False"
        await client.do("resume", name="work")
        assert await client.ok(LOOK) == "(True, True, 15, True, (7,), True, 'xml.dom.minidom')"
        assert "def fail(): raise ValueError(RATE)" in (await client.python("fail()")).text
        await client.do("undo", steps=3)
        assert await client.ok("'shared' in dir()") == "False"
        await client.do("resume", name="work", session="later")
        assert await client.ok("RATE", session="later") == "2"


async def test_a_variable_that_crashes_or_fails_to_load_costs_only_itself(
    runtime, session, project
):
    (project / "gone.py").write_text("class Thing: pass")
    await session.run("""
import gone, os
class Bomb:
    def __reduce__(self): os._exit(1)
before, bomb, thing, after = 1, Bomb(), gone.Thing(), [2]
""")
    assert "`bomb` (pickling it hangs or crashes)" in (await session.save("work")).text
    (project / "gone.py").unlink()
    other = await runtime.create_session()
    assert "`thing` (ModuleNotFoundError" in (await other.resume("work")).text
    assert (await other.run("before, after")).text == "(1, [2])"


async def test_a_damaged_or_foreign_save_loads_nothing(session, project):
    await session.run("n = 1")
    await session.save("work")
    await session.run("n = 2")
    path = file_of("work", project)
    good = path.read_bytes()
    flipped = good[:-50] + bytes([good[-50] ^ 1]) + good[-49:]
    newer = good.replace(b'"format": 1', b'"format": 9')
    for content, words in [
        (b"", "damaged"),
        (good[:-9], "damaged"),
        (flipped, "damaged"),
        (newer, "Upgrade"),
    ]:
        path.write_bytes(content)
        with pytest.raises(recoil.RecoilError, match=words):
            await session.resume("work")
    path.write_bytes(good)
    async with recoil.open_runtime(project, python=str(find_python("3.9"))) as old:
        with pytest.raises(recoil.RecoilError, match=r"this session has 3\.9"):
            await (await old.create_session()).resume("work")
    assert (await session.run("n")).text == "2"


async def test_a_kill_during_a_save_keeps_the_previous_one(session, project):
    await session.run("n = 1")
    await session.save("work")
    with raw_server(project) as server:
        server.python("n, ballast = 2, bytes(400_000_000)")
        server.send("tools/call", name="session", arguments={"action": "save", "name": "work"})
        await until(lambda: list(file_of("work", project).parent.glob(".*.tmp")))
        server.kill()
    await session.resume("work")
    assert (await session.run("n")).text == "1"
    assert {path.suffix for path in file_of("work", project).parent.iterdir()} == {".recoil"}


def test_a_save_lists_its_variables_and_carries_its_cells(project, tmp_path):
    saves = Saves(Paths.locate(), project)
    assert saves.listing() == []
    (tmp_path / "in").write_bytes(b"pickles")
    saves.store("v1.2", tmp_path / "in", "3.12.1", {}, ["a", "é"], [{"code": "a = 'é'"}])
    file_of("broken", project).write_bytes(b"?")
    assert [(each.name, each.variables) for each in saves.listing()] == [("v1.2", ("a", "é"))]
    saves.fetch("v1.2", tmp_path / "out", "3.12.9")
    assert saves.cells("v1.2") == [{"code": "a = 'é'"}]


async def test_a_save_of_format_1_still_opens(project):
    path = file_of("old", project)
    path.parent.mkdir(parents=True)
    shutil.copy(Path(__file__).parent / "format_1_python_3.9.recoil", path)
    async with recoil.open_runtime(project, python=str(find_python("3.9"))) as runtime:
        session = await runtime.create_session()
        await session.resume("old")
        assert (
            await session.run("shared[0].total(), holder['same'] is shared")
        ).text == "(10, True)"


async def test_a_save_that_replaces_another_says_so_and_keeps_it(serve):
    async with serve() as client:
        await client.ok("weights = 1")
        assert "replaced" not in await client.do("save", name="model")
        await client.do("restart")
        assert "kept as 'model~previous'" in await client.do("save", name="model")
        assert (await client.call("session", action="save", name="model~previous")).raw.is_error
        assert "model~previous" in await client.do("list")
        await client.do("resume", name="model~previous")
        assert await client.ok("weights") == "1"


SETTINGS = """
import csv, decimal, sys, matplotlib, numpy, pandas, polars, sklearn
def settings():
    return (
        decimal.Decimal(2) / 3, decimal.DefaultContext.prec, str(numpy.array([1 / 3])),
        numpy.geterr()["divide"], str(pandas.Series([0.5])), pandas.options.mode.chained_assignment,
        matplotlib.rcParams["lines.linewidth"], sklearn.get_config()["transform_output"],
        str(polars.Series([0.5])), sys.getrecursionlimit(), csv.field_size_limit(),
    )
"""
CHANGE_SETTINGS = """
decimal.setcontext(decimal.Context(prec=3, rounding=decimal.ROUND_DOWN))
decimal.DefaultContext.prec = 5
numpy.set_printoptions(precision=2); numpy.seterr(divide="raise")
pandas.set_option("display.float_format", lambda n: f"{n:.0%}", "mode.chained_assignment", "raise")
matplotlib.rcParams["lines.linewidth"] = 7; sklearn.set_config(transform_output="pandas")
polars.Config.set_float_precision(4); sys.setrecursionlimit(2000); csv.field_size_limit(9)
"""


@pytest.mark.slow
async def test_a_save_carries_the_settings_that_change_results(runtime, session):
    await session.run(SETTINGS)
    defaults = (await session.run("settings()")).value
    assert (await session.run(CHANGE_SETTINGS)).status == "ok"
    changed = (await session.run("settings()")).value
    assert not [pair for pair in zip(defaults, changed, strict=True) if pair[0] == pair[1]]
    assert "Not saved" not in (await session.save("tuned")).text
    later = await runtime.create_session("later")
    assert "Not loaded" not in (await later.resume("tuned")).text
    assert (await later.run("settings()")).value == changed


@pytest.mark.slow
async def test_a_library_whose_settings_are_its_defaults_is_not_imported_by_resume(
    runtime, session
):
    names = ["decimal", "matplotlib", "pandas", "polars", "sklearn"]
    await session.run(f"names = {names}; list(map(__import__, names));")
    await session.save("plain")
    later = await runtime.create_session("later")
    await later.resume("plain")
    assert (await later.run("import sys; [n for n in names if n in sys.modules]")).value == []


async def test_a_resumed_session_goes_on_with_its_logs(runtime, session, project):
    code = """
import logging, logging.handlers
logging.basicConfig(filename="all.log", filemode="w", level="INFO", format="%(name)s %(message)s")
log = logging.getLogger("fit"); log.setLevel("DEBUG")
log.addHandler(logging.StreamHandler()); log.addHandler(logging.handlers.MemoryHandler(9))
log.debug("before")
"""
    assert (await session.run(code)).status == "ok"
    unsaved = (await session.save("logged")).text.partition("Not saved")[2]
    assert unsaved.count("`") == 2 and "handler 2 of logger fit" in unsaved
    later = await runtime.create_session()
    for _ in range(2):
        assert "Not loaded" not in (await later.resume("logged")).text
    assert (await later.run("log.debug('after'); logging.info('root')")).output == "after"
    assert (project / "all.log").read_text() == "fit before\nfit after\nroot root\n"


async def test_warnings_are_errors_again_once_the_variables_are_loaded(runtime, session):
    code = """
import warnings
class Old:
    def __reduce__(self): return warnings.warn, ("old",)
old = Old()
warnings.simplefilter("error"); warnings.filterwarnings("ignore", "harmless")
"""
    assert (await session.run(code)).status == "ok"
    await session.save("strict")
    later = await runtime.create_session()
    assert "Not loaded" not in (await later.resume("strict")).text
    assert (await later.run("warnings.warn('harmless')")).status == "ok"
    assert (await later.run("warnings.warn('grave')")).error.type == "UserWarning"


async def test_a_save_carries_assignments_in_modules_and_the_settings_of_databases(
    runtime, session, project
):
    (project / "tuning.py").write_text("RATE = 1\ndef fee(): return 1")
    code = """
import duckdb, sqlite3, tuning
tuning.RATE += 4; tuning.fee = lambda: 0
lite = sqlite3.connect(":memory:"); lite.execute("pragma case_sensitive_like = 1")
duck = duckdb.connect(); duck.execute("set integer_division = true")
"""
    assert (await session.run(code)).status == "ok"
    unsaved = (await session.save("assigned")).text.partition("Not saved")[2]
    assert unsaved.count("`") == 2 and "tuning.fee" in unsaved
    later = await runtime.create_session()
    assert "Not loaded" not in (await later.resume("assigned")).text
    seen = "tuning.RATE, *lite.execute('select ? like ?', 'aA'),*duck.sql('select 3/2').fetchall()"
    assert (await later.run(seen)).output == "(5, (0,), (1,))"
