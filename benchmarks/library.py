"""The blocking library: a whole session's life, and a large value."""

import pickle
import sys
import time

import numpy

import recoil
from benchmarks.harness import Row, interleave
from benchmarks.peers import Jupyter


def run(scratch, rounds=3):
    (scratch / "project").mkdir(exist_ok=True)
    with recoil.connect(
        scratch / "project", home=scratch / "home", python=sys.executable
    ) as runtime:

        def new_session():
            with runtime.create_session() as session:
                assert session.run("1 + 1").value == 2

        def new_ipykernel():
            with Jupyter(scratch) as kernel:
                kernel.python("1 + 1")

        new_session()
        times = interleave({"own": new_session, "peer": new_ipykernel}, rounds, pause=0.1)
        work = "Library: a new session, one cell, close"
        yield Row(work, times["own"], "ms", "a new ipykernel", times["peer"])

        array = numpy.random.default_rng(0).random(12_500_000)

        def send():
            with runtime.create_session() as session:
                session.run("import numpy")
                began = time.perf_counter()
                session.set(array=array)
                seconds = time.perf_counter() - began
                assert session.run("float(array[-1])").value == array[-1]
                return seconds

        contenders = {"own": send, "peer": lambda: pickle.loads(pickle.dumps(array))}
        times = interleave(contenders, rounds, pause=0.1)
        work = "Library: `set` a 100 MB array"
        yield Row(work, times["own"], "ms", "pickling and loading it", times["peer"])
