"""From a server's launch to its tools and its first result, and a cell from a shell."""

import subprocess
import sys
import time
from functools import partial

from benchmarks import release
from benchmarks.harness import BIN, Row, StdioServer, interleave, variables
from benchmarks.peers import Console

CELL = "print(1+1)"
PYTHON = ("--python", sys.executable)
KEEP = ("--keep-seconds", 120)


def run(scratch):
    (scratch / "project").mkdir(exist_ok=True)
    recoil, old = [BIN / "recoil"], release.command(scratch)
    options = {"cwd": scratch / "project", "env": variables(scratch), "capture_output": True}

    def shell(*words):
        subprocess.run(list(map(str, words)), check=True, **options)

    def launch(program, *flags, cell=True):
        began = time.perf_counter()
        with StdioServer([*program, "serve", *PYTHON, *flags], scratch) as server:
            server.request("tools/list")
            if cell:
                server.call("python", "2", code=CELL)
            return time.perf_counter() - began

    def launch_and_stop():
        seconds = launch(recoil, *KEEP, "--max-sessions", 1)
        shell(*recoil, "stop")
        return seconds

    def console():
        began = time.perf_counter()
        with Console(scratch) as server:
            server.request("tools/list")
            server.python(CELL, expect="2")
            return time.perf_counter() - began

    cold = {
        "list": partial(launch, recoil, cell=False),
        "old list": partial(launch, old, cell=False),
        "result": partial(launch, recoil),
        "result, to be kept": launch_and_stop,
        "old result": partial(launch, old),
    }
    ms = interleave(cold, rounds=5)
    try:
        launch(recoil, *KEEP)
        ms |= interleave({"kept": partial(launch, recoil, *KEEP), "console": console}, rounds=7)
        commands = {
            "run": partial(shell, *recoil, "run", *PYTHON, *KEEP, "-c", CELL),
            "pass": partial(shell, sys.executable, "-c", "pass"),
        }
        ms |= interleave(commands, rounds=40)
    finally:
        shell(*recoil, "stop")
    yield Row("Launch to `tools/list`", ms["list"], "ms", release.NAME, ms["old list"], 0.15)
    work = "Launch to first result"
    yield Row(work, ms["result"], "ms", release.NAME, ms["old result"], 1)
    started = ms["result, to be kept"]
    yield Row(
        f"{work}, starting a runtime to keep", started, "ms", release.NAME, ms["old result"], 1
    )
    yield Row(f"{work}, with a kept runtime", ms["kept"], "ms", "mcp-console", ms["console"], 0.2)
    yield Row("Warm `recoil run`", ms["run"], "ms", "`python -c pass`", ms["pass"], 4)
