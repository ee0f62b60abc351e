"""What a fork's own files cost: making one, and running a real test suite in one."""

import re
import shutil
import subprocess
import time
from functools import partial
from importlib.util import find_spec
from pathlib import Path

from benchmarks.harness import Recoil, Row, interleave, variables

SHARED = "`files=false`"
GIT = ["git", "-c", "user.name=Ada", "-c", "user.email=ada@example.com", "-c", "gc.auto=0"]
# These read and write many files.
SUITES = ("test_loadtxt.py", "test__datasource.py")


def run(scratch):
    small, large = (list(making(scratch / str(count), count)) for count in (200, 50_000))
    yield from (*small, *large)
    yield Row("`fork` at 50,000 files", large[0].value, "ms", "at 200", small[0].value)
    yield suite(scratch / "suite")


def making(scratch, count):
    project = scratch / "project"
    for number in range(count):
        if number % 100 == 0:
            (folder := project / f"package{number // 100}").mkdir(parents=True)
        # Few different contents keep the commit quick, and cost a checkout the same.
        (folder / f"module{number}.py").write_text(f"value = {number % 100}\n" * 50)
    git = partial(subprocess.run, cwd=project, env=variables(scratch), check=True)
    for words in (["init", "-q"], ["add", "-A"], ["commit", "-qm", "All"]):
        git([*GIT, *words])

    with Recoil(scratch) as server:
        server.python("x = 1")

        def fork(files):
            began = time.perf_counter()
            server.session("fork", name="copy", files=files)
            took = time.perf_counter() - began
            server.session("close", name="copy")
            return took

        ms = interleave({"own": partial(fork, True), "shared": partial(fork, False)}, 30, 1, 0.03)

    def copy(make):
        began = time.perf_counter()
        make(scratch / "copy")
        took = time.perf_counter() - began
        shutil.rmtree(scratch / "copy")
        return took

    others = {
        "`git worktree add`": lambda path: git([*GIT, "worktree", "add", "-qf", "--detach", path]),
        "`shutil.copytree`": partial(shutil.copytree, project),
    }
    ms |= interleave({name: partial(copy, make) for name, make in others.items()}, rounds=1)
    work = f"`fork` in a project of {count:,} files"
    yield Row(work, ms["own"], "ms", SHARED, ms["shared"])
    yield from (Row(work, ms["own"], "ms", name, ms[name]) for name in others)


def suite(scratch):
    tests = Path(find_spec("numpy").origin).parent / "lib/tests"
    shutil.copytree(tests, scratch / "project/tests")
    paths = [f"tests/{name}" for name in SUITES]
    arguments = {"action": "test", "paths": paths}
    counts = set()
    with Recoil(scratch) as server:
        server.session("fork", name="fork", files=True)

        def test(session):
            text = server.call("project", "passed", session=session, wait=600, **arguments)
            counts.add(tuple(re.findall(r"\d+ (?:passed|failed|skipped|errors?)", text)))

        runs = {name: partial(test, name) for name in ("default", "fork")}
        interleave(runs, rounds=1)  # The first runs are cold, and make the template of the others.
        ms = interleave(runs, rounds=3)
    if len(counts) > 1:
        raise RuntimeError(f"The results differ: {counts}")
    work = "NumPy's tests of loading files, in a fork"
    return Row(work, ms["fork"], "ms", "its parent", ms["default"])
