"""What recording by comparison adds to a client's own call, and to a cell with the sandbox off."""

import itertools
import json
import shutil
import subprocess
import time
from functools import partial

from benchmarks.harness import BIN, Recoil, Row, interleave, variables

SIZES = (5000, 50_000)
OFF = "`--file-history-mb 0`"
_numbers = itertools.count()


def run(scratch):
    project, made = scratch / "project", 0
    try:
        for files in SIZES:
            for number in range(made, made := files):
                (folder := project / f"{number // 2500}/{number // 50}").mkdir(
                    parents=True, exist_ok=True
                )
                (folder / f"{number}.py").write_text(f"value = {number}\n" * 50)
            yield from hooks(scratch, files)
            yield from cells(scratch, files)
    finally:
        shutil.rmtree(scratch / "home/recoil/data/hooks")  # That ends the hook service.


def hooks(scratch, files):
    project, env = scratch / "project", variables(scratch)

    def send(name, call):
        event = {"hook_event_name": name, "session_id": "s", "cwd": str(project), **call}
        data = json.dumps(event).encode()
        return subprocess.run([BIN / "recoil", "hook"], input=data, env=env, capture_output=True)

    def pair(*, overwrites):
        call = {"tool_name": "Bash", "tool_input": {"command": "x"}}
        call["tool_use_id"] = str(number := next(_numbers))
        send("PreToolUse", call)
        if overwrites:
            (project / "0/0/0.py").write_text(str(number))
        assert (b"Overwrote" in send("PostToolUse", call).stdout) == overwrites

    subprocess.run(["git", "init", "-q", project], check=True)
    shutil.rmtree(scratch / "home/recoil/data/file-history", ignore_errors=True)
    began = time.perf_counter()
    pair(overwrites=False)
    yield Row(f"The first pair of hooks, {files:,} files", time.perf_counter() - began, "s")
    calls = {"changes nothing": False, "overwrites a file": True}
    pairs = {name: partial(pair, overwrites=each) for name, each in calls.items()}
    for name, median in interleave(pairs, 7, pause=0.1).items():
        yield Row(f"A pair of hooks, if the call {name}, {files:,} files", median)


def cells(scratch, files):
    flags = ("--sandbox", "off")
    with Recoil(scratch, *flags) as on, Recoil(scratch, *flags, "--file-history-mb", 0) as off:
        servers = {"on": on, "off": off}
        for work, setup, code in (
            ("A cell that writes nothing", "open('first', 'w').close()", "len('x')"),
            ("The same with NumPy loaded", "import numpy", "len('x')"),
            ("A cell that runs a program", "import os", "os.system('date > out')"),
        ):
            for server in servers.values():
                server.python(setup)
            contenders = {name: partial(each.python, code) for name, each in servers.items()}
            times = interleave(contenders, 3, pause=0.15 + files / 100_000)
            label = f"{work}, sandbox off, {files:,} files"
            yield Row(label, times["on"], "ms", OFF, times["off"])
