"""Checkpoints of sessions that have threads, beside the first release's transplants.

Uses the libraries that CI installs in .tools/libraries.
"""

import time
from functools import partial
from pathlib import Path

from benchmarks import release
from benchmarks.harness import BIN, Row, StdioServer, interleave

PYTHON = Path(__file__).parents[1] / ".tools/libraries/bin/python"
LIBRARIES = """
import duckdb, polars, torch
frame = polars.DataFrame({"a": range(100_000)}); frame.group_by("a").len()
duckdb.sql("create table t as select range a from range(100000)")
weights = torch.rand(300, 300, requires_grad=True); (weights @ weights).sum().backward()
"""
IDLE_THREADS = """
import threading
for _ in range(32): threading.Thread(target=threading.Event().wait, daemon=True).start()
"""


def run(scratch):
    programs = {"now": [BIN / "recoil"], "old": release.command(scratch)}

    def compare(setup, action, **options):
        commands = [[*program, "serve", "--python", PYTHON] for program in programs.values()]
        with StdioServer(commands[0], scratch) as now, StdioServer(commands[1], scratch) as old:
            for server in (now, old):
                server.call("python", code=setup, wait=600)
            return interleave({"now": partial(action, now), "old": partial(action, old)}, **options)

    ms = compare(LIBRARIES, undo, rounds=3)
    work = "`undo` with polars, duckdb and torch loaded"
    yield Row(work, ms["now"], "ms", release.NAME, ms["old"], 1 / 20)
    ms = compare(IDLE_THREADS, checkpoint, rounds=40, pause=0.02)
    yield Row(
        "`checkpoint` with 32 idle threads (the release loses them)",
        ms["now"],
        "ms",
        release.NAME,
        ms["old"],
    )
    ms = compare("pass", cell, rounds=10, batch=50)
    yield Row(
        "A warm cell with one thread, back to back", ms["now"], "ms", release.NAME, ms["old"], 1
    )


def undo(server):
    cell(server)
    time.sleep(0.2)
    began = time.perf_counter()
    server.call("session", "Undid", action="undo")
    return time.perf_counter() - began


def checkpoint(server):
    server.call("session", action="checkpoint", name="latest")


def cell(server):
    server.call("python", "2", code="print(1 + 1)", wait=600)
