"""Checkpoints of sessions that have threads.

Uses the libraries that CI installs in .tools/libraries.
"""

import time
from functools import partial
from pathlib import Path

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
    def compare(setup, action, **options):
        """The time of `action` in a session that has run `setup`, and in an empty one."""
        command = [BIN / "recoil", "serve", "--python", PYTHON]
        with StdioServer(command, scratch) as loaded, StdioServer(command, scratch) as empty:
            loaded.call("python", code=setup, wait=600)
            cell(empty)
            servers = {"loaded": partial(action, loaded), "empty": partial(action, empty)}
            ms = interleave(servers, **options)
        return ms["loaded"], "ms", "an empty session", ms["empty"]

    yield Row("`undo` with polars, duckdb and torch loaded", *compare(LIBRARIES, undo, rounds=5))
    work = "A cell with 32 idle threads, back to back"
    yield Row(work, *compare(IDLE_THREADS, cell, rounds=5, batch=20))


def undo(server):
    cell(server)
    time.sleep(0.2)
    began = time.perf_counter()
    server.call("session", "Undid", action="undo")
    return time.perf_counter() - began


def cell(server):
    server.call("python", "2", code="print(1 + 1)", wait=600)
