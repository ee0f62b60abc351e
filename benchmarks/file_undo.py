"""What recording and taking back changes to files costs, beside a server that records none."""

import os
import shutil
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
DATABASE = """
import sqlite3
db = sqlite3.connect('{name}.db')
db.execute('create table t(a)')
db.executemany('insert into t values (zeroblob(3000) || randomblob(1000))', [()] * 125_000)
db.commit()
"""
TESTS = {"action": "test", "args": ["--pyargs", "numpy.lib.tests.test_loadtxt"], "wait": 600}


def run(scratch):
    with both(scratch) as servers:
        yield from small_files(servers)
        yield from test_suite(servers)
        yield from resets(servers["on"], scratch / "project")
        yield from large_folder(servers, scratch / "project")
        yield from commits(servers)


@contextmanager
def both(scratch):
    with Recoil(scratch) as on, Recoil(scratch, "--file-history-mb", 0) as off:
        yield {"on": on, "off": off}


def milliseconds(function, *arguments, **keywords):
    began = time.perf_counter()
    function(*arguments, **keywords)
    return (time.perf_counter() - began) * 1000


def small_files(servers):
    """Each is timed from the call to the reply, so with the record's completion."""
    samples = {(work, name): [] for work in SMALL_FILES for name in servers}
    for server in servers.values():
        server.python(f"import os, shutil; names = [f'made/{{n}}' for n in range({FILES})]")
    for name, server in [*servers.items()] * 3:
        for work, code in SMALL_FILES.items():
            time.sleep(0.5)  # The last step is being indexed.
            samples[work, name].append(milliseconds(server.python, code))
    for work in SMALL_FILES:
        on, off = (statistics.median(samples[work, name]) for name in ("on", "off"))
        yield Row(f"{work} {FILES:,} small files", on, "ms", OFF, off)


def test_suite(servers):
    tests = {
        name: partial(server.call, "project", "passed", **TESTS) for name, server in servers.items()
    }
    interleave(tests, rounds=2)  # The first runs are cold, and make the template of the others.
    ms = interleave(tests, rounds=3)
    yield Row("NumPy's tests of `loadtxt`", ms["on"], "ms", OFF, ms["off"])


def resets(server, project):
    (project / "episode").mkdir()
    for number in range(200):
        (project / "episode" / str(number)).write_text(str(number))
    server.session("checkpoint", name="start")
    times = []
    for _ in range(26):
        server.python("shutil.rmtree('episode')")
        time.sleep(0.1)
        times.append(milliseconds(server.session, "restore", name="start", files=True))
    late, early = statistics.median(times[-3:]), statistics.median(times[:3])
    yield Row("The 24th to 26th reset of 200 files", late, "ms", "the first three", early)


def large_folder(servers, project):
    for number in range(50_000):
        if number % 1000 == 0:
            (inner := project / "tree" / str(number)).mkdir(parents=True)
        os.mknod(inner / str(number))

    def with_undo():
        servers["on"].python("os.rename('tree', 'moved')")
        servers["on"].session("undo", files=True)

    def by_hand():
        servers["off"].python("os.rename('tree', 'moved')")
        servers["off"].session("undo")
        (project / "moved").rename(project / "tree")

    ms = interleave({"on": with_undo, "off": by_hand}, rounds=5, pause=0.1)
    yield Row("Renaming a folder of 50,000 files, and undoing it", ms["on"], "ms", OFF, ms["off"])
    cells = {name: partial(server.python, "x = 1") for name, server in servers.items()}
    ms = interleave(cells, rounds=10, batch=10, pause=0.005)
    yield Row("A cell that writes nothing, beside that folder", ms["on"], "ms", OFF, ms["off"])
    shutil.rmtree(project / "tree")


def commits(servers):
    for name, server in servers.items():
        server.python(DATABASE.format(name=name))
    time.sleep(3)  # The baseline is being stored.
    commit = "db.execute('insert into t values (1)'); db.commit()"
    cells = {name: partial(server.python, commit) for name, server in servers.items()}
    ms = interleave(cells, rounds=5, pause=1)
    work = "One commit to an open 500 MB SQLite file, a second after the last"
    yield Row(work, ms["on"], "ms", OFF, ms["off"])
