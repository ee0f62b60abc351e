"""What fork and undo save, and what checkpoints cost, with a gibibyte in memory."""

import time
from functools import partial

from benchmarks.harness import Recoil, Row, interleave

ARRAY = "import numpy, pickle; array = numpy.ones(2**27)"
PANDAS = "import pandas; frame = pandas.DataFrame({'k': range(1000), 'v': 1.0}) % 7"
STRINGS = "strings = [str(n) for n in range(10_000_000)]"


def run(scratch):
    yield from copies(scratch)
    for work, setup, cell in [
        ("Reading a 1 GiB array", ARRAY, "_ = array.sum()"),
        ("Overwriting a 1 GiB array in place", ARRAY, "array += 1"),
        ("Iterating over ten million strings", STRINGS, "for _ in strings: pass"),
        ("A small pandas group-by", PANDAS, "_ = frame.groupby('k').v.sum()"),
    ]:
        with Recoil(scratch) as on, Recoil(scratch, "--checkpoints", 0) as off:
            servers = {"on": on, "off": off}
            for server in servers.values():
                server.python(setup)
            calls = {name: partial(server.python, cell) for name, server in servers.items()}
            ms = interleave(calls, rounds=5, pause=0.3)
        yield Row(work, ms["on"], "ms", "`--checkpoints 0`", ms["off"])


def copies(scratch):
    with Recoil(scratch) as recoil, Recoil(scratch, "--checkpoints", 0) as plain:
        for server in (recoil, plain):
            server.python(ARRAY)

        def timed(action, **arguments):
            time.sleep(0.2)
            began = time.perf_counter()
            recoil.session(action, **arguments)
            return time.perf_counter() - began

        def fork():
            took = timed("fork", name="copy")
            recoil.session("close", name="copy")
            return took

        def undo():
            recoil.python("x = 1")
            return timed("undo")

        pickling = partial(plain.python, "_ = len(pickle.loads(pickle.dumps(array)))")
        ms = interleave({"fork": fork, "undo": undo, "pickle": pickling}, rounds=7)
    for action in ("fork", "undo"):
        work = f"`{action}` with a 1 GiB array"
        yield Row(work, ms[action], "ms", "pickling and loading it", ms["pickle"])
