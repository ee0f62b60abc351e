"""The cost of each unit of work at ten times the usual size, beside its cost at the usual size."""

import time
from functools import partial

from benchmarks.harness import Recoil, Row, interleave


def cells(recoil, count):
    for number in range(count):
        recoil.python(f"x = {number}")


def sessions(recoil, count):
    for name in map(str, range(count)):
        recoil.session("create", name=name)
        recoil.python("x = 1", session=name)


def variables(recoil, count):
    recoil.python(f"globals().update((f'v{{n}}', [n]) for n in range({count}))")
    recoil.session("variables")
    recoil.session("save", name="many")
    recoil.session("resume", name="many")


def output(recoil, count):
    recoil.python(f"for _ in range({count} * 100): print('x' * 9999)")


def code(recoil, count):
    recoil.python("x = [1, 2]\n" * count)


WORK = [
    (cells, 500, "cell in one session"),
    (sessions, 20, "session"),
    (variables, 1000, "variable listed, saved and resumed"),
    (output, 20, "MB of output"),
    (code, 5000, "line of code"),
]


def run(scratch):
    def each(work, count):
        with Recoil(scratch) as recoil:
            recoil.python("pass")
            began = time.perf_counter()
            work(recoil, count)
            return (time.perf_counter() - began) / count

    for work, usual, unit in WORK:
        ms = interleave({n: partial(each, work, n) for n in (usual, 10 * usual)}, rounds=3)
        yield Row(
            f"Per {unit}, at {10 * usual:,}", ms[10 * usual], "ms", f"at {usual:,}", ms[usual]
        )
