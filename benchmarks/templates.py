"""Scripts and new sessions, which fork from templates."""

import itertools
import os
import sys
import time
from contextlib import ExitStack
from functools import partial
from unittest import mock

import psutil

from benchmarks.harness import Recoil, Row, interleave
from benchmarks.peers import Jupyter, plain_python

GROUP = """import pandas as pd
print(pd.DataFrame({"k": list("abab"), "v": range(4)}).groupby("k").v.sum().to_dict())
"""
SESSIONS = 200
KERNELS = 5


def run(scratch):
    with Recoil(scratch) as recoil:
        yield script(scratch, recoil, "An empty `script`", "", rounds=30)
        work = "A `script` that imports pandas and groups a frame"
        yield script(scratch, recoil, work, GROUP, rounds=3)
        yield new_session(scratch, recoil)
    yield from toolsets(scratch)
    yield memory(scratch)


def script(scratch, recoil, work, source, rounds):
    (scratch / "project/program.py").write_text(source)
    contenders = {
        "recoil": partial(recoil.call, "script", path="program.py"),
        "plain": partial(plain_python, scratch, "program.py"),
    }
    contenders["recoil"]()
    ms = interleave(contenders, rounds, batch=3)
    return Row(work, ms["recoil"], "ms", "`python FILE`", ms["plain"])


def toolsets(scratch):
    """The older servers' tools for a fresh process, with the project as their storage."""
    program = scratch / "project/program.py"
    program.write_text(GROUP)
    old = {"CODE_STORAGE_DIR": str(program.parent), "ENV_TYPE": "venv", "VENV_PATH": sys.prefix}
    with (
        mock.patch.dict(os.environ, old),
        Recoil(scratch, "--toolset", "mcp-code-executor") as recoil,
    ):
        contenders = {
            "recoil": partial(recoil.call, "execute_code", "success", code=GROUP),
            "plain": partial(plain_python, scratch, "program.py"),
        }
        contenders["recoil"]()
        ms = interleave(contenders, rounds=3, batch=3)
    work = "The pandas script through `execute_code`"
    yield Row(work, ms["recoil"], "ms", "`python FILE`", ms["plain"])


def new_session(scratch, recoil):
    names = map(str, itertools.count())

    def with_recoil():
        began = time.perf_counter()
        recoil.session("create", name=(name := next(names)))
        recoil.python("import pandas as pd", session=name)
        took = time.perf_counter() - began
        recoil.session("close", name=name)
        return took

    def with_jupyter():
        began = time.perf_counter()
        with Jupyter(scratch) as kernel:
            kernel.python("import pandas as pd")
            return time.perf_counter() - began

    with_recoil()
    with_recoil()
    ms = interleave({"recoil": with_recoil, "jupyter": with_jupyter}, rounds=3)
    work = "New session whose first cell imports pandas"
    return Row(work, ms["recoil"], "ms", "a new ipykernel", ms["jupyter"])


def proportional_mb(*pids):
    roots = [psutil.Process(pid) for pid in pids]
    tree = [process for root in roots for process in (root, *root.children(recursive=True))]
    return sum(process.memory_full_info().pss for process in tree) / 2**20


def memory(scratch):
    """Each session has run one cell. The server's own growth counts."""
    with Recoil(scratch) as recoil:
        recoil.python("x = 1")
        time.sleep(0.5)
        before = proportional_mb(recoil.pid)
        for name in map(str, range(SESSIONS)):
            recoil.session("create", name=name)
            recoil.python("x = 1", session=name)
        time.sleep(0.5)
        ours = (proportional_mb(recoil.pid) - before) / SESSIONS
    with ExitStack() as stack:
        kernels = [stack.enter_context(Jupyter(scratch)) for _ in range(KERNELS)]
        for kernel in kernels:
            kernel.python("x = 1")
        theirs = sum(psutil.Process(each.pid).memory_full_info().uss for each in kernels) / 2**20
    work = f"Memory per extra idle session, at {SESSIONS} sessions"
    return Row(work, ours, "MB", "ipykernel", theirs / len(kernels))
