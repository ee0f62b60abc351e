"""What recording changes to files costs, beside a server that records none."""

import os
import statistics
import time
from contextlib import contextmanager
from functools import partial

from benchmarks.harness import Recoil, Row, interleave

OFF = "`--file-history-mb 0`"
FILES = 5000
# Each leaves what the next needs.
SMALL_FILES = {
    "Creating": "os.mkdir('made')\nfor name in names: open(name, 'w').write('x' * 1000)",
    "Overwriting": "for name in names: open(name, 'w').write('y' * 1000)",
    "Deleting": "shutil.rmtree('made')",
}
TESTS = {"action": "test", "args": ["--pyargs", "numpy.lib.tests.test_loadtxt"], "wait": 600}


@contextmanager
def both(scratch):
    with Recoil(scratch) as on, Recoil(scratch, "--file-history-mb", 0) as off:
        yield {"on": on, "off": off}


def run(scratch):
    with both(scratch) as servers:
        yield from small_files(servers)
        tests = {
            name: partial(server.call, "project", "passed", **TESTS)
            for name, server in servers.items()
        }
        interleave(tests, rounds=2)  # The first runs are cold, and make the template of the others.
        ms = interleave(tests, rounds=5)
        yield Row("NumPy's tests of `loadtxt`", ms["on"], "ms", OFF, ms["off"], 1.1)
    for count in (200, 200_000):
        fill(scratch / "project" / "tree", count)
        with both(scratch) as servers:
            cells = {name: partial(server.python, "x = 1") for name, server in servers.items()}
            ms = interleave(cells, rounds=30, batch=10, pause=0.005)
        work = f"A cell that writes nothing, in a project of {count:,} files"
        yield Row(work, ms["on"], "ms", OFF, ms["off"], 1.05)


def small_files(servers):
    """Each is timed from the call to the reply, so with the record's completion."""
    samples = {(work, name): [] for work in SMALL_FILES for name in servers}
    for server in servers.values():
        server.python(f"import os, shutil; names = [f'made/{{n}}' for n in range({FILES})]")
    for name, server in [*servers.items()] * 3:
        for work, code in SMALL_FILES.items():
            began = time.perf_counter()
            server.python(code)
            samples[work, name].append((time.perf_counter() - began) * 1000)
    for work in SMALL_FILES:
        on, off = (statistics.median(samples[work, name]) for name in ("on", "off"))
        yield Row(f"{work} {FILES:,} small files", on, "ms", OFF, off, 2.5)


def fill(folder, count):
    for number in range(count):
        if number % 1000 == 0:
            (inner := folder / f"{count}-{number}").mkdir(parents=True)
        os.mknod(inner / str(number))
