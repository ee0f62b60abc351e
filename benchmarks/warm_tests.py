"""Rerunning one test, beside `pytest` in a shell. Both run with no network but loopback."""

import json
import os
import subprocess
import sys
from dataclasses import asdict
from functools import partial
from pathlib import Path

from benchmarks import suites
from benchmarks.harness import BIN, Row, StdioServer, interleave, variables

MODEL = """import pandas as pd
from sklearn.linear_model import LinearRegression

def slope():
    return LinearRegression().fit(pd.DataFrame({"x": [1, 2]}), [2, 4]).coef_[0]
"""
TEST = "import model\n\ndef test_slope():\n    assert round(model.slope()) == 2\n"


def run(scratch):
    suites.prepare(scratch, "flask")
    program = "import sys, benchmarks.warm_tests as w; w.report(w.Path(sys.argv[1]))"
    as_root = ["--map-root-user"] if os.geteuid() else []
    command = [*suites.ISOLATED, *as_root, *suites.LOOPBACK_THEN, sys.executable, "-c", program]
    printed = subprocess.check_output([*command, scratch], cwd=Path(__file__).parents[1])
    return [Row(**fields) for fields in json.loads(printed)]


def report(scratch):
    flask, model = suites.prepare(scratch, "flask"), scratch / "model"
    model.mkdir()
    (model / "model.py").write_text(MODEL)
    (model / "test_model.py").write_text(TEST)
    test = "tests/test_basic.py::test_options_work"
    work = "Rerun one test that imports pandas and scikit-learn"
    rows = [
        rerun("Rerun one test of Flask's suite", flask, flask / ".venv/bin/python", test, 9),
        rerun(work, model, sys.executable, "test_model.py", 5),
    ]
    print(json.dumps(list(map(asdict, rows))))


def rerun(work, project, python, test, rounds):
    scratch = project.parent
    serve = [BIN / "recoil", "serve", "--project", project, "--python", python]
    shell = {"cwd": project, "env": variables(scratch), "check": True, "capture_output": True}
    with StdioServer(serve, scratch) as server:
        call = partial(server.call, "project", "1 passed", action="test", paths=[test], wait=600)
        contenders = {
            "shell": partial(subprocess.run, [python, "-m", "pytest", test], **shell),
            "recoil": call,
        }
        for contender in (*contenders.values(), call):  # Bytecode, the cold run, the template.
            contender()
        ms = interleave(contenders, rounds, pause=0.05)
    return Row(work, ms["recoil"], "ms", "`pytest` in a shell", ms["shell"])
