"""What all benchmarks share. Each is a module here whose `run(scratch)` yields `Row`s."""

import itertools
import json
import os
import random
import statistics
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

BIN = Path(sys.executable).parent


@dataclass(frozen=True)
class Row:
    """One figure, optionally beside that of a peer or of Recoil with a feature off."""

    work: str
    value: float
    unit: str = "ms"
    peer: str = ""
    peer_value: float | None = None

    @property
    def ratio(self):
        return self.value / self.peer_value if self.peer_value else None


def interleave(contenders, rounds, batch=1, pause=0.0):
    """The median milliseconds of each function in `contenders`, by name.

    They take turns in a shuffled order, so that all meet the same noise. A function that returns a
    float has timed itself, in seconds.
    """
    chance = random.Random(0)
    samples = {name: [] for name in contenders}
    for _ in range(rounds):
        for name in chance.sample(sorted(contenders), len(contenders)):
            for _ in range(batch):
                if pause:
                    time.sleep(pause)
                began = time.perf_counter()
                own = contenders[name]()
                samples[name].append(own if type(own) is float else time.perf_counter() - began)
    return {name: statistics.median(times) * 1000 for name, times in samples.items()}


def variables(scratch):
    """A scratch HOME, and no settings of the person who runs the benchmark."""
    (scratch / "home").mkdir(exist_ok=True)
    kept = {k: v for k, v in os.environ.items() if not k.startswith(("RECOIL_", "XDG_"))}
    homes = {"HOME": str(scratch / "home"), "RECOIL_HOME": str(scratch / "home/recoil")}
    # Otherwise a long call would answer `running`, and be timed as if it had ended.
    return {**kept, **homes, "RECOIL_MAX_WAIT_SECONDS": "600"}


class StdioServer(subprocess.Popen):
    """Any MCP server over raw stdio, so that no client library is measured."""

    def __init__(self, command, scratch):
        (scratch / "project").mkdir(exist_ok=True)
        super().__init__(
            [str(word) for word in command],
            cwd=scratch / "project",
            env=variables(scratch),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        self._ids = itertools.count()
        client = {"name": "bench", "version": "1"}
        self.request("initialize", protocolVersion="2025-11-25", capabilities={}, clientInfo=client)
        self._write({"method": "notifications/initialized"})

    def request(self, method, **params):
        number = next(self._ids)
        self._write({"id": number, "method": method, "params": params})
        while (reply := json.loads(self.stdout.readline())).get("id") != number:
            pass
        return reply["result"]

    def call(self, tool, expect=None, **arguments):
        """The text of a call that must succeed, and must contain `expect`."""
        result = self.request("tools/call", name=tool, arguments=arguments)
        text = "".join(block.get("text", "") for block in result["content"])
        if result.get("isError") or (expect and expect not in text):
            raise RuntimeError(f"{tool} answered {text!r}")
        return text

    def _write(self, message):
        self.stdin.write(json.dumps({"jsonrpc": "2.0", **message}).encode() + b"\n")
        self.stdin.flush()


class Recoil(StdioServer):
    """With the sandbox, the audit log and checkpoints on, unless `flags` say otherwise."""

    def __init__(self, scratch, *flags):
        super().__init__([BIN / "recoil", "serve", "--python", sys.executable, *flags], scratch)

    def python(self, code, expect=None, **arguments):
        return self.call("python", expect, code=code, wait=600, **arguments)

    def session(self, action, **arguments):
        return self.call("session", action=action, **arguments)
