"""Warm cells, and pure computation."""

from contextlib import ExitStack
from functools import partial

from benchmarks.harness import Recoil, Row, interleave
from benchmarks.peers import Console, ForkingLoop, Jupyter, plain_python

CELL = "print(1+1)"
BUSY = "def work():\n    return sum(n * n % 7 for n in range(4_000_000))\nprint(work())"


def run(scratch):
    yield from warm(scratch)
    with Recoil(scratch) as recoil:
        (scratch / "project/busy.py").write_text(BUSY)
        contenders = {
            "recoil": partial(recoil.python, BUSY),
            "plain": partial(plain_python, scratch, "busy.py"),
        }
        ms = interleave(contenders, rounds=7)
    yield Row("CPU-bound cell", ms["recoil"], "ms", "`python FILE`", ms["plain"])


def warm(scratch):
    with ExitStack() as stack:
        servers = {
            "on": Recoil(scratch),
            "off": Recoil(scratch, "--checkpoints", 0),
            "unconfined": Recoil(scratch, "--sandbox", "off"),
            "pandas": Recoil(scratch),
            "console": Console(scratch),
            "console with pandas": Console(scratch),
            "jupyter": Jupyter(scratch),
            "loop": ForkingLoop(),
            "loop with pandas": ForkingLoop(),
        }
        for name, server in servers.items():
            stack.enter_context(server).python("import pandas" if "pandas" in name else CELL)
        calls = {name: partial(server.python, CELL) for name, server in servers.items()}
        ms = interleave(calls, rounds=10, batch=40)
        some = {name: calls[name] for name in ("on", "pandas", "console", "console with pandas")}
        paused = interleave(some, rounds=20, pause=0.1)
    work = "Warm cell, back to back"
    yield Row(work, ms["on"], "ms", "mcp-console", ms["console"])
    yield Row(f"{work}, `--checkpoints 0`", ms["off"], "ms", "mcp-console", ms["console"])
    yield Row(work, ms["on"], "ms", "ipykernel", ms["jupyter"])
    yield Row(work, ms["on"], "ms", "`--sandbox off`", ms["unconfined"])
    loaded = "console with pandas"
    yield Row(f"{work}, pandas loaded", ms["pandas"], "ms", "mcp-console", ms[loaded])
    work = "A bare loop that runs the cell and forks"
    yield Row(work, ms["loop"], "ms", "mcp-console", ms["console"])
    yield Row(f"{work}, pandas loaded", ms["loop with pandas"], "ms", "mcp-console", ms[loaded])
    work = "Warm cell after a 100 ms pause"
    yield Row(work, paused["on"], "ms", "mcp-console", paused["console"])
    yield Row(f"{work}, pandas loaded", paused["pandas"], "ms", "mcp-console", paused[loaded])
