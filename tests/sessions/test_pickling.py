"""What is pickled comes back right, or is named."""

import sys
from contextlib import nullcontext

import pytest
from support.pythons import TOOLS, find_python

import recoil
from recoil.kernel.system import LINUX

# Builds a random graph in the variables v0, v1, ... `shape` describes it, sharing included.
GRAPH = """
import collections, dataclasses, functools, random, numpy
@dataclasses.dataclass(eq=False)
class Box:
    item: object = None
class Slotted:
    __slots__ = ("item",)
def closures():
    item = None
    def put(value):
        nonlocal item
        item = value
    return [put, lambda: item]
def link(node, other):
    if isinstance(node, (list, collections.deque)): node.append(other)
    elif isinstance(node, dict): node[len(node)] = other
    elif isinstance(node, (Box, Slotted)): node.item = other
    elif getattr(node, "__name__", "") == "put": node(other)
def build(seed):
    chance, nodes = random.Random(seed), []
    for _ in range(chance.randint(2, 25)):
        old = chance.choice(nodes) if nodes else None
        whole = numpy.arange(12.0).reshape(3, 4).copy(chance.choice("CF"))
        nodes += chance.choice([
            [[]], [{}], [collections.deque()], [Box()], [Slotted()], closures(), [(old, 1)],
            [functools.partial(print, old)], [bytearray(2)], [whole, whole[1:, ::-2], whole.T],
        ])
    for _ in range(chance.randint(0, len(nodes))):
        link(chance.choice(nodes), chance.choice(nodes))
    chosen = chance.choices(nodes, k=chance.randint(2, 12))
    globals().update({f"v{seed}_{n}": node for n, node in enumerate(chosen)})
def shape():
    nodes = [value for name, value in sorted(globals().items()) if name[0] == "v"]
    numbers, arrays, lines = {}, [], []
    for node in nodes:
        if type(node) is tuple:
            nodes += node
            continue
        if id(node) in numbers or node is None or type(node) is int:
            lines.append(numbers.get(id(node), node))
            continue
        numbers[id(node)] = len(numbers)
        lines.append(type(node).__name__)
        if isinstance(node, numpy.ndarray):
            lines += [node.tolist(), [numpy.shares_memory(each, node) for each in arrays]]
            arrays.append(node)
        elif isinstance(node, dict): nodes += node.values()
        elif isinstance(node, (list, collections.deque)): nodes += node
        elif isinstance(node, (Box, Slotted)): nodes.append(getattr(node, "item", None))
        elif isinstance(node, functools.partial): nodes += node.args
        elif callable(node): nodes += node.__closure__
        elif type(node).__name__ == "cell": nodes.append(node.cell_contents)
    return __import__("hashlib").sha1(repr(lines).encode()).hexdigest(), len(lines)
"""


async def text(session, code):
    result = await session.run(code, timeout=100)
    assert result.status == "ok", result.text
    return result.output


async def carried(runtime, code):
    """A new session with the variables that `code` made, and what was said of their losses."""
    first, second = await runtime.create_session(), await runtime.create_session()
    await text(first, code)
    said = (await first.save("work")).notices[1:] + (await second.resume("work")).notices[1:]
    return second, " ".join(notice for notice in said if "earlier save" not in notice)


async def test_random_graphs_keep_their_shape(runtime):
    code = GRAPH + "for seed in range(150): build(seed)\nbefore = shape()"
    session, losses = await carried(runtime, code)
    assert losses == ""
    assert await text(session, "shape() == before, before[1] > 1000") == "(True, True)"
    await session.save("again")
    await session.restart()
    await session.resume("again")
    assert await text(session, "shape() == before") == "True"


FUNCTIONS = """
import functools
@functools.lru_cache(7)
def fib(n): return n if n < 2 else fib(n - 1) + fib(n - 2)
@functools.cache
def warm(): return []
warm()
class Base:
    def size(self): return 1
class Report(Base):
    @functools.cached_property
    def total(self): return super().size() + 1
def recursive():
    def down(n): return n and down(n - 1)
    return down
down, report, prices, scope = recursive(), Report(), {}, globals()
keys, view = prices.keys(), memoryview(bytearray(1))
"""


@pytest.mark.parametrize("version", ["3.9", "3.14"])
async def test_functions_and_classes_come_back_whole(project, version):
    async with recoil.open_runtime(project, python=str(find_python(version))) as runtime:
        session, losses = await carried(runtime, FUNCTIONS)
        assert losses.count("`") == 4
        assert "`warm` (only its cached results)" in losses and "`view`" in losses
        look = "prices['a'] = 1; fib(9), fib.cache_info().maxsize, report.total, down(3), [*keys]"
        assert await text(session, look + ", scope is globals()") == "(34, 7, 2, 0, ['a'], True)"


DETAILS = """
import dataclasses, json
class Refused(Exception):
    def __init__(self, who, why="no reason"):
        super().__init__(f"{who}: {why}")
        self.who = who
@dataclasses.dataclass
class Point: x: int
errors = [Refused("ada", "late"), OSError(2, "gone", "a.csv"), json.JSONDecodeError("bad", "{", 1)]
"""


@pytest.mark.parametrize("version", [None, "3.9", "3.14"])
async def test_exceptions_keep_their_words_and_fields_gain_no_default(project, version):
    python = find_python(version) if version else sys.executable
    async with recoil.open_runtime(project, python=str(python)) as runtime:
        session, losses = await carried(runtime, DETAILS)
        assert losses == ""
        look = "str(errors[0]), errors[0].who, errors[1].filename, errors[2].pos"
        assert await text(session, look) == "('ada: late', 'ada', 'a.csv', 1)"
        result = await session.run("@dataclasses.dataclass\nclass Child(Point): pass\nChild()")
        assert "missing 1 required positional argument: 'x'" in result.text


async def test_attributes_set_on_frames_and_arrays_are_kept(runtime):
    code = """
import numpy, pandas
class Measured(numpy.ndarray): pass
array, frame = numpy.arange(3).copy().view(Measured), pandas.DataFrame({"a": [1, 2]})
array.unit, frame.source, frame.attrs["by"] = "m", "sales.csv", "ada"
"""
    session, losses = await carried(runtime, code)
    assert losses == ""
    look = "array.unit, array.tolist(), frame.source, frame.attrs, frame.a.tolist()"
    assert await text(session, look) == "('m', [0, 1, 2], 'sales.csv', {'by': 'ada'}, [1, 2])"


async def test_annotations_that_python_defers_are_kept(project):
    code = """
import dataclasses, typing
class Plain: a: int
class Typed(typing.TypedDict): a: int
class Named(typing.NamedTuple): a: int
class Early:
    a: Later
    def method(self, a: Later): pass
@dataclasses.dataclass
class Data: a: Later
def function(a: Later): pass
"""
    async with recoil.open_runtime(project, python=str(find_python("3.14"))) as runtime:
        session, losses = await carried(runtime, code)
        assert losses == ""
        kinds = "Plain, Typed, Named, Early, Early.method, Data, function"
        look = f"Later = int; [k for k in ({kinds}) if typing.get_type_hints(k) != dict(a=int)]"
        assert await text(session, look) == "[]"


async def test_arrays_stay_on_their_memory_and_frames_stay_apart(runtime, project):
    code = """
import numpy, pandas, polars
mapped = numpy.memmap("m", "u1", "w+", shape=3); part = mapped[1:]
shrunk = numpy.memmap("s", "u1", "w+", shape=3); open("s", "w").close()
frame = pandas.DataFrame({"a": [1, 2], "t": pandas.to_datetime([1, 2]), "o": [[], []]})
later, column = frame[:], frame["a"]
polars.DataFrame({"a": range(10**5), "s": "text"}).write_csv("x.csv")
read = polars.read_csv("x.csv"); read.group_by("s").len()
chunked = polars.concat([read.head(10)] * 500, rechunk=False)
"""
    code += "lazy = chunked.lazy()" if LINUX else "lazy = chunked.rechunk().lazy()"
    session, losses = await carried(runtime, code)
    assert losses.count("`") == 2 and "`shrunk` (ValueError" in losses
    await text(session, "part[0] = 7; part.flush(); later.iloc[0, 0] = 9; column.iloc[1] = 9")
    assert (project / "m").read_bytes() == b"\0\7\0"
    look = "frame.a.tolist(), read.height, lazy.collect().height"
    assert await text(session, look) == "([1, 2], 100000, 5000)"


async def test_databases_in_memory_are_carried(runtime):
    code = """
import duckdb, sqlite3
duckdb.sql("create table mine as select 1")
con = duckdb.connect(); cursor = con.cursor(); filed = duckdb.connect("f.duckdb")
con.sql("create table t as from range(5); create view v as from t; create temp table tt as from t")
con.sql("attach ':memory:' as other; create table other.o as select 3")
held = {"db": sqlite3.connect(":memory:", isolation_level=None)}
held["db"].row_factory = sqlite3.Row; held["db"].execute("create table t as select 7 as n")
"""
    session, losses = await carried(runtime, code)
    assert losses.count("`") == 2 and "`filed`" in losses
    await text(
        session, "cursor.sql('insert into t values (5)'); duckdb.sql('create table new (n int)')"
    )
    look = "[con.sql(f'select count(*) from {t}').fetchall()[0][0] for t in ('v', 'tt', 'other.o')]"
    assert await text(session, look) == "[6, 5, 1]"
    assert await text(session, "held['db'].execute('select * from t').fetchone()['n']") == "7"
    assert "`" not in (await session.resume("work")).text
    assert await text(session, "duckdb.sql('show tables').fetchall()") == "[('mine',), ('new',)]"


@pytest.mark.parametrize("version", [None, "3.9"])
async def test_an_sqlite_database_keeps_its_row_ids_and_all_of_its_text(runtime, project, version):
    code = """
import sqlite3
def make():
    db = sqlite3.connect(":memory:")
    db.executescript("pragma page_size = 512; pragma user_version = 3; create table t (a)")
    db.execute("insert into t (rowid, a) values (7, ?)", ["a\\0b"])
    return db
done, pending, empty = make(), make(), sqlite3.connect(":memory:"); done.commit()
"""
    if not version:
        code += "pending.execute('create virtual table f using fts5(a)')\n"
        code += "pending.execute('insert into f values (?)', ['word'])"
    old = version and recoil.open_runtime(project, python=str(find_python(version)))
    async with old or nullcontext(runtime) as runtime:
        session, losses = await carried(runtime, code)
        assert losses.count("`") == 2 and "`pending`" in losses
        # Python 3.9 can read a database in a transaction only as SQL.
        assert ("row ids" in losses) == bool(version)
        for db in ("done",) if version else ("done", "pending"):
            look = f"next({db}.execute('select t.rowid, * from t, pragma_user_version'))"
            assert await text(session, look) == "(7, 'a\\x00b', 3)"
        if not version:
            look = "next(pending.execute('select * from f(?)', ['word']))"
            assert await text(session, look) == "('word',)"


async def test_among_many_losses_only_the_names_are_given(runtime):
    _, losses = await carried(
        runtime, "globals().update(dict.fromkeys('abcdefghijk', (n for n in ())))"
    )
    assert losses == "Not saved: a, b, c, d, e, f, g, h, i, j, k."


@pytest.mark.slow
async def test_torch_keeps_its_state_gradients_and_views(project):
    python = TOOLS / "libraries" / "bin" / "python"
    if not python.exists():
        pytest.skip("torch is not installed")
    code = """
import torch
torch.set_default_dtype(torch.float64)
model = torch.nn.Linear(2, 1); optimizer = torch.optim.SGD(model.parameters(), lr=1)
loss = model(torch.ones(2)).sum(); loss.backward()
whole = torch.zeros(3); tail = whole[1:]; before = model.bias.item()
torch.manual_seed(0); expected = torch.rand(1).item(); torch.manual_seed(0); None
"""
    async with recoil.open_runtime(project, python=str(python)) as runtime:
        session, losses = await carried(runtime, code)
        assert losses == "Not saved: `loss` (only its autograd graph)."
        await text(session, "optimizer.step(); tail[:] = 7")
        look = "torch.rand(1).item() == expected, round(before - model.bias.item()), max(whole)"
        assert await text(session, look) == "(True, 1, tensor(7.))"
