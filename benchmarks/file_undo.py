"""What recording changes to files costs, beside a server that records none."""

import os
import shutil
import time
from contextlib import contextmanager
from functools import partial

from benchmarks.harness import Recoil, Row, interleave

OFF = "`--file-history-mb 0`"
FILES = 5000
SMALL_FILES = {
    "Creating": f"for n in range({FILES}): open(f'made/{{n}}', 'w').write('x' * 1000)",
    "Overwriting": f"for n in range({FILES}): open(f'made/{{n}}', 'w').write('y' * 1000)",
    "Deleting": "shutil.rmtree('made')",
}
NUMPY_TESTS = ["--pyargs", "numpy.lib.tests.test_io", "-p", "no:cacheprovider", "-k", "not big"]


@contextmanager
def both(scratch):
    with Recoil(scratch) as on, Recoil(scratch, "--file-history-mb", 0) as off:
        yield {"on": on, "off": off}


def run(scratch):
    with both(scratch) as servers:
        yield from small_files(servers, scratch / "project")
        tests = {
            name: partial(server.call, "project", "passed", action="test", args=NUMPY_TESTS)
            for name, server in servers.items()
        }
        ms = interleave(tests, rounds=3)
        yield Row("NumPy's tests of file input and output", ms["on"], "ms", OFF, ms["off"], 1.1)
    for count in (200, 200_000):
        fill(scratch / "project" / "tree", count)
        with both(scratch) as servers:
            cells = {name: partial(server.python, "x = 1") for name, server in servers.items()}
            ms = interleave(cells, rounds=30, batch=10, pause=0.005)
        work = f"A cell that writes nothing, in a project of {count:,} files"
        yield Row(work, ms["on"], "ms", OFF, ms["off"], 1.05)


def small_files(servers, project, rounds=3):
    """Each is timed from the call to the reply, so with the record's completion."""
    for server in servers.values():
        server.python("import shutil")
    for work, code in SMALL_FILES.items():

        def timed(server, work=work, code=code):
            shutil.rmtree(project / "made", ignore_errors=True)
            (project / "made").mkdir()
            for number in range(0 if work == "Creating" else FILES):
                (project / "made" / str(number)).write_text("x" * 1000)
            began = time.perf_counter()
            server.python(code)
            return time.perf_counter() - began

        ms = interleave({name: partial(timed, each) for name, each in servers.items()}, rounds)
        yield Row(f"{work} {FILES:,} small files", ms["on"], "ms", OFF, ms["off"], 2.5)


def fill(folder, count):
    for number in range(count):
        if number % 1000 == 0:
            (inner := folder / f"{count}-{number}").mkdir(parents=True)
        os.mknod(inner / str(number))
