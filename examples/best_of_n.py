"""Best-of-N search: try each candidate in a fork of one session, and go on with the best.

The data is loaded once. A candidate may change it or crash, and no other candidate can tell.
"""

import sys
from concurrent.futures import ThreadPoolExecutor

import recoil

SETUP = """
xs = [n / 10 for n in range(-50, 50)]
ys = [3 * x * x + 1 for x in xs]

def error_of(model):
    return sum((model(x) - y) ** 2 for x, y in zip(xs, ys)) / len(xs)
"""
# In a real search, a model writes these.
CANDIDATES = {
    "mean": "mean = sum(ys) / len(ys); model = lambda x: mean",
    "absolute": "model = lambda x: 12 * abs(x)",
    "quadratic": "model = lambda x: 3 * x**2 + 1",
    "careless": "ys.clear(); import ctypes; ctypes.string_at(0)",
}


def attempt(base, name):
    fork = base.fork(name)
    result = fork.run(CANDIDATES[name] + "\nerror_of(model)", timeout=10)
    return result.value if result.status == "ok" else float("inf"), result.status, fork


with recoil.connect(python=sys.executable) as runtime, ThreadPoolExecutor() as pool:
    base = runtime.create_session("base")
    base.run(SETUP)
    attempts = sorted(pool.map(lambda name: attempt(base, name), CANDIDATES), key=lambda a: a[0])
    for error, status, fork in attempts:
        print(f"{fork.name:10} {status:8} {error:.2f}")
    best, *others = (fork for _, _, fork in attempts)
    for fork in others:
        fork.close()
    print(f"Best: {best.name}, which predicts {best.run('model(10)').value} at 10.")
