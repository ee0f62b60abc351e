"""What it costs to keep a checkpoint of every cell: an undo's time, memory, and rewrites."""

import time
from functools import partial

import psutil

from benchmarks.harness import Recoil, Row, interleave

FRAME = """import numpy as np, pandas as pd
rng, n = np.random.default_rng(0), 1_000_000
df = pd.DataFrame({'k': rng.integers(0, 1000, n), 'a': rng.random(n), 'b': rng.random(n),
                   'c': rng.normal(size=n), 'day': rng.integers(0, 365, n)})"""
# Ten steps of an analysis, of which two change a column.
ANALYSIS = [
    "df.describe().shape",
    "by_key = df.groupby('k').a.mean()",
    "df['d'] = df.a * rng.random() + df.b",
    "top = df.nlargest(100, 'd')",
    "share = (df.c > rng.random()).mean()",
    "table = df.pivot_table(index='day', values=['a', 'd'], aggfunc='sum')",
    "df['c'] = df.c.clip(-3, 3) * 0.99",
    "counts = df[df.a > 0.5].k.value_counts()",
    "correlation = df[['a', 'b', 'd']].corr()",
    "first = df.sort_values('d').head(10).copy()",
]
# Longer than the monitor's pause between two looks at the budget.
SETTLE_SECONDS = 3


def run(scratch):
    yield undo_far_and_near(scratch)
    yield memory_of_an_analysis(scratch)
    yield from rewrites(scratch)


def undo_far_and_near(scratch):
    with Recoil(scratch) as recoil:
        recoil.python("n = 0")

        def undo(steps):
            for _ in range(100):
                recoil.python("n += 1")
            time.sleep(0.1)
            began = time.perf_counter()
            recoil.session("undo", steps=steps)
            return time.perf_counter() - began

        ms = interleave({"far": partial(undo, 100), "near": partial(undo, 1)}, rounds=5)
    return Row("`undo` of 100 cells", ms["far"], "ms", "`undo` of one", ms["near"])


def memory_of_an_analysis(scratch):
    megabytes = {}
    for steps, flags in {100: (), 8: ("--checkpoints", 8)}.items():
        with Recoil(scratch, *flags) as recoil:
            for code in [FRAME, *ANALYSIS * 10]:
                recoil.python(code)
            time.sleep(SETTLE_SECONDS)
            megabytes[steps] = _sandboxed_bytes(recoil) / 2**20
            recoil.session("undo", steps=steps)
    work = "Memory after 100 pandas cells on a million rows, all within reach"
    return Row(work, megabytes[100], "MiB", "`--checkpoints 8`", megabytes[8])


def rewrites(scratch):
    first, again = {}, {}
    # Two checkpoints, so that the benchmark needs little memory.
    for count in (1, 0):
        with Recoil(scratch, "--checkpoints", count) as recoil:
            recoil.python("import numpy; array = numpy.ones(2**27)")
            rewrite = {count: partial(recoil.python, "array += 1")}
            first |= interleave(rewrite, rounds=1, pause=0.1)
            again |= interleave(rewrite, rounds=3, pause=2.5 if count else 0.1)
    work = "Rewriting a 1 GiB array in place"
    yield Row(f"{work}, the first time", first[1], "ms", "`--checkpoints 0`", first[0])
    yield Row(f"{work} again, after a pause", again[1], "ms", "`--checkpoints 0`", again[0])


def _sandboxed_bytes(server):
    """The proportional set size of the interpreters under `server`."""
    tree = psutil.Process(server.pid).children(recursive=True)
    guests = [each for each in tree if any("boot.py" in word for word in each.cmdline())]
    return sum(each.memory_full_info().pss for each in guests)
