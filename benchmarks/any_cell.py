"""What it costs to keep a checkpoint of every cell: an undo's time, memory, and rewrites."""

import sys
import time
from functools import partial

import psutil

from benchmarks import release
from benchmarks.harness import BIN, Recoil, Row, StdioServer, interleave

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
# The last version that kept eight checkpoints, and did not trim them.
EIGHT_CHECKPOINTS = "f49c434"


def run(scratch):
    yield undo_far_and_near(scratch)
    yield memory_of_an_analysis(scratch)
    yield rewrite_again(scratch)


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

        ms = interleave({"far": partial(undo, 100), "near": partial(undo, 1)}, rounds=9)
    return Row("`undo` of 100 cells", ms["far"], "ms", "`undo` of one", ms["near"], 2)


def memory_of_an_analysis(scratch):
    megabytes = {}
    programs = {100: [BIN / "recoil"], 8: release.command(scratch, EIGHT_CHECKPOINTS)}
    for steps, program in programs.items():
        with StdioServer([*program, "serve", "--python", sys.executable], scratch) as server:
            for code in [FRAME, *ANALYSIS * 10]:
                server.call("python", code=code)
            time.sleep(SETTLE_SECONDS)
            megabytes[steps] = _sandboxed_bytes(server) / 2**20
            server.call("session", action="undo", steps=steps)
    work = "Memory after 100 pandas cells on a million rows, all within reach"
    return Row(work, megabytes[100], "MiB", f"the eight of {EIGHT_CHECKPOINTS}", megabytes[8], 2.5)


def rewrite_again(scratch):
    ms = {}
    # Two checkpoints, so that the benchmark needs little memory.
    for count in (1, 0):
        with Recoil(scratch, "--checkpoints", count) as recoil:
            recoil.python("import numpy; array = numpy.ones(2**27)")
            recoil.python("array += 1")
            rewrite = {"rewrite": partial(recoil.python, "array += 1")}
            ms[count] = interleave(rewrite, rounds=3, pause=2.5)["rewrite"]
    work = "Rewriting a 1 GiB array in place again, after a pause"
    return Row(work, ms[1], "ms", "`--checkpoints 0`", ms[0], 2)


def _sandboxed_bytes(server):
    """The proportional set size of the interpreters under `server`."""
    tree = psutil.Process(server.pid).children(recursive=True)
    guests = [each for each in tree if any("boot.py" in word for word in each.cmdline())]
    return sum(each.memory_full_info().pss for each in guests)
