"""From a server's launch to its tools and its first result, and a cell from a shell."""

import subprocess
import sys
import time
from functools import partial

from benchmarks.harness import BIN, Row, StdioServer, interleave, variables
from benchmarks.peers import Console

CELL = "print(1+1)"
PYTHON = ("--python", sys.executable)
KEEP = ("--keep-seconds", 120)


def run(scratch):
    (scratch / "project").mkdir(exist_ok=True)
    recoil = BIN / "recoil"
    options = {"cwd": scratch / "project", "env": variables(scratch), "capture_output": True}

    def shell(*words):
        subprocess.run(list(map(str, words)), check=True, **options)

    def launch(*flags, cell=True):
        began = time.perf_counter()
        with StdioServer([recoil, "serve", *PYTHON, *flags], scratch) as server:
            server.request("tools/list")
            if cell:
                server.call("python", "2", code=CELL)
            return time.perf_counter() - began

    def launch_and_stop():
        seconds = launch(*KEEP, "--max-sessions", 1)
        shell(recoil, "stop")
        return seconds

    def console(cell=True):
        began = time.perf_counter()
        with Console(scratch) as server:
            server.request("tools/list")
            if cell:
                server.python(CELL, expect="2")
            return time.perf_counter() - began

    cold = {
        "list": partial(launch, cell=False),
        "result": launch,
        "to be kept": launch_and_stop,
        "console's list": partial(console, cell=False),
        "console": console,
    }
    ms = interleave(cold, rounds=3)
    try:
        launch(*KEEP)
        ms |= interleave({"kept": partial(launch, *KEEP)}, rounds=7)
        commands = {
            "run": partial(shell, recoil, "run", *PYTHON, *KEEP, "-c", CELL),
            "pass": partial(shell, sys.executable, "-c", "pass"),
        }
        ms |= interleave(commands, rounds=15)
    finally:
        shell(recoil, "stop")
    yield Row("Launch to `tools/list`", ms["list"], "ms", "mcp-console", ms["console's list"])
    for name, how in [
        ("result", ""),
        ("to be kept", ", starting a runtime to keep"),
        ("kept", ", with a kept runtime"),
    ]:
        yield Row(f"Launch to first result{how}", ms[name], "ms", "mcp-console", ms["console"])
    yield Row("Warm `recoil run`", ms["run"], "ms", "`python -c pass`", ms["pass"])
