"""A restored session works after real use of libraries that keep threads."""

import pytest

from recoil.kernel.system import LINUX

# The cell that uses the library, an expression that uses it again, and that expression's value.
USES = {
    "numpy": ("import numpy; a = numpy.ones((400, 400)); a @ a", "int((a @ a)[0, 0])", "400"),
    "pandas": (
        "import pandas; df = pandas.DataFrame({'k': ['a', 'b'] * 50_000, 'v': 1})\n"
        "df.to_parquet('t.parquet'); pandas.read_parquet('t.parquet')",
        "int(pandas.read_parquet('t.parquet').groupby('k').v.sum()['a'])",
        "50000",
    ),
    "matplotlib": (
        "import pandas, matplotlib.pyplot as plt; plt.title('fonts'); plt.savefig('a.png')",
        "plt.savefig('b.png'); plt.gca().get_title()",
        "'fonts'",
    ),
    "scikit-learn": (
        "import numpy; from sklearn.cluster import KMeans\n"
        "X = numpy.random.rand(5000, 4); KMeans(3, n_init=1).fit(X)",
        "len(KMeans(3, n_init=1).fit(X).cluster_centers_)",
        "3",
    ),
    "polars": (
        "import polars as pl; df = pl.DataFrame({'k': [1, 2] * 50_000}); lazy = df.lazy()\n"
        "def groups(): return lazy.group_by('k').len().collect().height\ngroups()",
        "groups() + df.sort('k').height",
        "100002",
    ),
    "duckdb": (
        "import duckdb; con = duckdb.connect()\n"
        "n = con.sql('select count(*) from range(9999999)').fetchall()[0][0]",
        "c = duckdb.connect(); m = c.sql('select 1').fetchall()[0][0]; c.close(); n + m",
        "10000000",
    ),
    "thread pool": (
        "import concurrent.futures as cf; pool = cf.ThreadPoolExecutor(2)\n"
        "list(pool.map(abs, range(9)))",
        "pool.submit(abs, -4).result()",
        "4",
    ),
    "process pools": (
        "import concurrent.futures as cf, multiprocessing as mp\n"
        "pool, other = cf.ProcessPoolExecutor(1), mp.Pool(1)\n"
        "pool.submit(abs, 1).result(), other.map(abs, [1])",
        "pool.submit(abs, -4).result() + other.apply(abs, [-1])",
        "5",
    ),
    "asyncio": (
        "import asyncio; await asyncio.to_thread(abs, 1); go = asyncio.Event()\n"
        "async def wait(): await go.wait(); return 1\ntask = asyncio.create_task(wait())",
        "go.set(); await task + await asyncio.to_thread(abs, -2)",
        "3",
    ),
}
TRANSPLANTED = () if LINUX else ("polars", "duckdb")


@pytest.mark.parametrize("library", USES)
async def test_a_restored_session_works(session, library):
    use, again, value = USES[library]
    assert (await session.run(f"numbers = (n for n in range(3))\n{use}")).status == "ok"
    await session.run("pass")  # Libraries have stopped their threads by the second checkpoint.
    crash = await session.run("import os; os._exit(1)")
    assert "as it was after cell 2" in crash.text
    if library in TRANSPLANTED:
        assert "`numbers` (TypeError: cannot pickle 'generator'" in crash.text
    else:
        assert "survive" not in crash.text
        assert (await session.run("next(numbers)")).text == "0"
    assert (await session.run(again, timeout=60)).text == value
    fork = await session.fork("fork")
    await session.undo()
    for each in (session, fork):
        assert (await each.run(again, timeout=60)).output == value
