"""Creating an environment and installing pandas from a warm cache, beside venv with pip.

Both use the machine's package index, and both leave compiled bytecode.
"""

import itertools
import subprocess
import sys
import time

from benchmarks.harness import Recoil, Row, interleave, variables


def run(scratch):
    names = (f"round-{number}" for number in itertools.count())

    def with_pip():
        prefix = scratch / next(names)
        for command in (
            [sys.executable, "-m", "venv", prefix],
            [prefix / "bin" / "pip", "install", "-qq", "--disable-pip-version-check", "pandas"],
        ):
            subprocess.run(command, env=variables(scratch), check=True)

    with Recoil(scratch) as recoil:

        def with_recoil():
            name, began = next(names), time.perf_counter()
            recoil.call("environments", "Created", action="create", name=name)
            install = {"action": "install", "packages": ["pandas"], "wait": 600}
            recoil.call("packages", "pandas==", environment=name, **install)
            took = time.perf_counter() - began
            recoil.call("script", code="import pandas", environment=name)
            return took

        contenders = {"recoil": with_recoil, "pip": with_pip}
        interleave(contenders, rounds=1)  # Fills both caches.
        ms = interleave(contenders, rounds=3)
    work = "New environment with pandas, from a warm cache"
    yield Row(work, ms["recoil"], "ms", "`python -m venv` and pip", ms["pip"])
