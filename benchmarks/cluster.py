"""Sessions on Ray: the time added to a cell, throughput, and what a session and a node cost."""

import asyncio
import dataclasses
import json
import statistics
import subprocess
import sys
import time
from functools import partial
from pathlib import Path

import psutil

import recoil
from benchmarks.harness import Recoil, Row, interleave, variables
from tests.support.ray_cluster import ADDRESS, isolated, obstacle, open_cluster

CELL = "print(1+1)"
SESSIONS = 8
THROUGHPUT_SECONDS = 5


def run(scratch):
    """Measures in a copy of this module, inside a network namespace that has only loopback."""
    if reason := obstacle():
        raise SystemExit(f"The cluster benchmark cannot run: {reason}.")
    command = isolated(sys.executable, "-m", __name__, scratch)
    subprocess.run(command, env=variables(scratch), stdout=sys.stderr, check=True)
    for fields in json.loads((scratch / "rows.json").read_text()):
        yield Row(**fields)


def measure(scratch):
    with open_cluster() as cluster:
        import ray

        cluster.start("head")
        ray.init(ADDRESS, log_to_driver=False)
        yield from latency(scratch, ray)
        yield from asyncio.run(costs(scratch))
        local = asyncio.run(throughput(scratch, None))
        for nodes in ("one node", "two nodes"):
            if nodes == "two nodes":
                cluster.start("second")
            rate = asyncio.run(throughput(scratch, ADDRESS))
            yield Row(f"{SESSIONS} busy sessions on {nodes}", rate, "cells/s", "no Ray", local)
        ray.shutdown()


def latency(scratch, ray):
    @ray.remote(num_cpus=0)
    class Echo:
        def echo(self, text):
            return text

    actor = Echo.remote()
    with Recoil(scratch) as local, Recoil(scratch, "--ray", ADDRESS) as remote:
        calls = {
            "local": partial(local.python, CELL),
            "remote": partial(remote.python, CELL),
            "bare": lambda: ray.get(actor.echo.remote(CELL)),
        }
        interleave(calls, rounds=1, batch=50)
        ms = interleave(calls, rounds=20, batch=50)
    yield Row("Warm cell on Ray", ms["remote"], "ms", "no Ray", ms["local"])
    added = ms["remote"] - ms["local"]
    yield Row("Time that Ray adds to a warm cell", added, "ms", "bare actor call", ms["bare"])


def open_runtime(scratch, address):
    return recoil.open_runtime(scratch / "project", python=sys.executable, ray=address)


async def costs(scratch):
    async with open_runtime(scratch, ADDRESS) as runtime:
        times = []
        for _ in range(SESSIONS):
            began = time.perf_counter()
            await (await runtime.create_session()).run(CELL)
            times.append((time.perf_counter() - began) * 1000)
        titled = psutil.process_iter(["cmdline"])
        actor = next(each for each in titled if "RecoilNode" in "".join(each.info["cmdline"] or ()))
        sessions = sum(each.memory_full_info().pss for each in actor.children(recursive=True))
        return [
            Row("First session on a node", times[0]),
            Row("Each further session", statistics.median(times[1:])),
            Row("Memory of an actor", actor.memory_full_info().pss / 2**20, "MB"),
            Row("Memory of an empty session", sessions / SESSIONS / 2**20, "MB"),
        ]


async def throughput(scratch, address):
    async def work(session, until):
        count = 0
        while time.perf_counter() < until:
            count += (await session.run(CELL)).text == "2"
        return count

    async with open_runtime(scratch, address) as runtime:
        sessions = [await runtime.create_session() for _ in range(SESSIONS)]
        until = time.perf_counter() + THROUGHPUT_SECONDS
        counts = await asyncio.gather(*(work(session, until) for session in sessions))
    return sum(counts) / THROUGHPUT_SECONDS


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    rows = [dataclasses.asdict(row) for row in measure(folder)]
    (folder / "rows.json").write_text(json.dumps(rows))
