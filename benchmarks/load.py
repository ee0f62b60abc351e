"""Many clients of one HTTP server on loopback, while its kernels are killed at random.

LOAD_SESSIONS, LOAD_CLIENTS and LOAD_SECONDS give a smaller run. Needs Linux and bubblewrap.
"""

import asyncio
import itertools
import json
import os
import random
import re
import statistics
import subprocess
import sys
import time
from collections import Counter
from contextlib import AsyncExitStack, contextmanager, suppress
from dataclasses import dataclass

import httpx2
import psutil

from benchmarks.harness import BIN, Row, variables
from recoil.base.paths import Paths
from recoil.config.tokens import TokenStore
from recoil.processes.table import identify

SESSIONS = int(os.environ.get("LOAD_SESSIONS", 200))
CLIENTS = int(os.environ.get("LOAD_CLIENTS", 50))
SECONDS = float(os.environ.get("LOAD_SECONDS", 60))
OWNERS = 5
KILLS_PER_SECOND = 3
# A reply that takes longer counts as lost, and a process that stays longer as leaked.
PATIENCE_SECONDS = 30

SETUP = "import os, time; me, count = {!r}, 0"
CELL = """count += 1
time.sleep({pause})
print(me, {nonce}, count, os.readlink("/proc/self/ns/pid"), os.getpid())"""


@dataclass
class Session:
    """Owners use the same names, so that a call which reached another's session would show."""

    owner: str
    name: str
    count: int = 0
    # Its PID namespace, and its id there.
    kernel: tuple[str, int] | None = None
    was_killed: bool = False
    in_long_cell: bool = False

    @property
    def label(self):
        return f"{self.owner}/{self.name}"


class Client:
    """Bare JSON-RPC, in either protocol era, so that no client library takes the CPU."""

    def __init__(self, http, is_modern):
        self._http, self._is_modern, self._ids = http, is_modern, itertools.count()

    async def connect(self):
        self._http.headers["MCP-Protocol-Version"] = version = (
            "2026-07-28" if self._is_modern else "2025-11-25"
        )
        if not self._is_modern:
            about = {"capabilities": {}, "clientInfo": {"name": "load", "version": "1"}}
            response = await self._post("initialize", {"protocolVersion": version, **about}, id=-1)
            self._http.headers["Mcp-Session-Id"] = response.headers["mcp-session-id"]
            await self._post("notifications/initialized", {})

    async def call(self, tool, **arguments):
        """The text and the `_meta` of the reply."""
        params, number = {"name": tool, "arguments": arguments}, next(self._ids)
        if self._is_modern:
            params["_meta"] = {
                "io.modelcontextprotocol/protocolVersion": "2026-07-28",
                "io.modelcontextprotocol/clientCapabilities": {},
            }
        response = await self._post("tools/call", params, id=number)
        event = re.search(r"^data: (.*)", response.text, re.MULTILINE)
        reply = json.loads(event[1] if event else response.text)
        if reply["id"] != number:
            raise RuntimeError(f"request {number} was answered with {reply}")
        return reply["result"]["content"][0]["text"], reply["result"]["_meta"]["recoil"]

    async def must(self, tool, **arguments):
        text, meta = await self.call(tool, **arguments)
        if meta["status"] != "ok":
            raise RuntimeError(text)

    async def _post(self, method, params, **more):
        headers = {"Mcp-Method": method, "Mcp-Name": params.get("name", "")}
        message = {"jsonrpc": "2.0", "method": method, "params": params, **more}
        return (await self._http.post("/mcp", json=message, headers=headers)).raise_for_status()


class Load:
    def __init__(self, server):
        self.server = psutil.Process(server.pid)
        self.seen = set()
        self.tally = Counter()
        self.seconds = []
        self._chance = random.Random(0)
        self._nonces = itertools.count()

    def descendants(self):
        found = self.server.children(recursive=True)
        self.seen.update(found)
        return found

    async def work(self, client, sessions, end):
        while time.monotonic() < end:
            session, nonce = self._chance.choice(sessions), next(self._nonces)
            # Some cells last, so that kills meet running ones too.
            [pause] = self._chance.choices((0, 0.5), weights=(19, 1))
            code = CELL.format(pause=pause, nonce=nonce)
            began, session.in_long_cell = time.perf_counter(), bool(pause)
            try:
                text, meta = await client.call("python", code=code, session=session.name)
            except httpx2.HTTPError:
                self.tally["lost"] += 1
                continue
            session.in_long_cell = False
            self.seconds.append(time.perf_counter() - began - pause)
            verdict = judge(session, nonce, text, meta)
            self.tally[verdict] += 1
            if verdict in ("wrong", "mixed"):
                print(f"{verdict} reply in {session.label}: {text!r}", file=sys.stderr)

    async def kill_at_random(self, sessions, end):
        """Only among the server's own descendants."""
        while time.monotonic() < end - 1:
            await asyncio.sleep(1)
            kernels = await asyncio.to_thread(self._by_own_id)
            alive = [session for session in sessions if session.kernel in kernels]
            self._chance.shuffle(alive)
            running = [session for session in alive if session.in_long_cell][:1]
            others = [session for session in alive if session not in running]
            for session in (running + others)[:KILLS_PER_SECOND]:
                with suppress(psutil.NoSuchProcess):
                    kernels[session.kernel].kill()
                    session.was_killed, session.kernel = True, None
                    self.tally["killed"] += 1

    def _by_own_id(self):
        found = {}
        for process in self.descendants():
            with suppress(OSError):
                if identity := identify(process.pid):
                    found[os.readlink(f"/proc/{process.pid}/ns/pid"), identity.own_pid] = process
        return found


def judge(session, nonce, text, meta):
    """A kill may cost the cell that it hit, or one whose checkpoint it came before, if said so."""
    printed = re.search(r"^(\S+/\S+) (\d+) (\d+) (\S+) (\d+)$", text, re.MULTILINE)
    if meta["session"] != session.name or (
        printed and (printed[1], int(printed[2])) != (session.label, nonce)
    ):
        return "mixed"
    if session.was_killed and (undone := re.search(r"after cell ([\d, ]+): run that again", text)):
        session.count -= len(undone[1].split(","))
    if meta["status"] == "crashed" and session.was_killed:
        session.was_killed = False
        return "crashed"
    if meta["status"] != "ok" or not printed:
        return "wrong"
    expected, session.count = session.count + 1, int(printed[3])
    session.kernel = (printed[4], int(printed[5]))
    return "right" if session.count == expected else "wrong"


async def refusal_times(pairs):
    """Fill every place and the queue with cells that sleep, then time what is sent next."""
    sleep = {"code": "time.sleep(600)", "wait": 0.5}
    filling, extra = pairs[: 2 * CLIENTS], pairs[2 * CLIENTS :]
    await asyncio.gather(*(c.call("python", session=each.name, **sleep) for c, each in filling))
    seconds = []
    for client, session in extra:
        began = time.perf_counter()
        text, meta = await client.call("python", session=session.name, **sleep)
        seconds.append(time.perf_counter() - began)
        if meta.get("code") != "LIMIT_ERROR":
            raise RuntimeError(f"overload was answered with {text!r}")
    return seconds


async def measure(load, address, tokens):
    async with AsyncExitStack() as stack:
        owners, clients = list(tokens), []
        for number in range(CLIENTS):
            headers = {"Authorization": f"Bearer {tokens[owners[number % OWNERS]]}"}
            options = {"timeout": PATIENCE_SECONDS, "trust_env": False, "verify": False}
            http = httpx2.AsyncClient(base_url=address, headers=headers, **options)
            clients.append(Client(await stack.enter_async_context(http), number % 2 == 0))
            await clients[-1].connect()
        pairs = [
            (clients[n % CLIENTS], Session(owners[n % CLIENTS % OWNERS], f"s{n // OWNERS}"))
            for n in range(SESSIONS)
        ]
        for client in clients[:OWNERS]:  # Each owner's template stays, and is no leak.
            await client.must("session", action="create", name="first")
            await client.must("session", action="close", name="first")
        lasting = len(load.descendants())
        for client, session in pairs:
            await client.must("session", action="create", name=session.name)
            await client.must("python", code=SETUP.format(session.label), session=session.name)

        end, sessions = time.monotonic() + SECONDS, [session for _, session in pairs]
        working = (load.work(c, sessions[n::CLIENTS], end) for n, c in enumerate(clients))
        await asyncio.gather(load.kill_at_random(sessions, end), *working)
        refusals = await refusal_times(pairs)

        load.descendants()
        for client, session in pairs:
            await client.must("session", action="close", name=session.name)
        end = time.monotonic() + PATIENCE_SECONDS
        while (left := len(load.descendants()) - lasting) > 0 and time.monotonic() < end:
            await asyncio.sleep(0.2)
        return refusals, max(left, 0)


@contextmanager
def serving(scratch):
    """With a place and a seat in the queue for each client, and no limit on their rate."""
    limits = {"concurrent-cells": CLIENTS, "queued-cells": CLIENTS, "requests-per-second": 10**6}
    command = [BIN / "recoil", "serve", "--http", "127.0.0.1:0", "--python", sys.executable]
    command += [f"--max-{name}={value}" for name, value in limits.items()]
    log = scratch / "server.log"
    with (
        log.open("w") as file,
        subprocess.Popen(command, cwd=scratch, env=variables(scratch), stderr=file) as server,
    ):
        try:
            while not (found := re.search(r"(http://\S+)/mcp", log.read_text())):
                if server.poll() is not None:
                    raise RuntimeError(log.read_text())
                time.sleep(0.05)
            yield server, found[1]
        finally:
            server.terminate()


def run(scratch):
    if CLIENTS % OWNERS or SESSIONS <= 2 * CLIENTS:
        raise ValueError(f"use a multiple of {OWNERS} clients, and over twice as many sessions")
    store = TokenStore(Paths.locate(variables(scratch)["RECOIL_HOME"]))
    tokens = {f"owner{number}": store.add(f"owner{number}") for number in range(OWNERS)}
    with serving(scratch) as (server, address):
        load = Load(server)
        refusals, unclosed = asyncio.run(measure(load, address, tokens))
    _, outliving = psutil.wait_procs(load.seen, timeout=PATIENCE_SECONDS)

    tally, cuts = load.tally, statistics.quantiles(load.seconds, n=100)
    size = f"{SESSIONS} sessions, {CLIENTS} clients, {SECONDS:g} s"
    yield Row(f"Load ({size}): throughput", len(load.seconds) / SECONDS, "calls/s")
    yield Row("Load: median call, less its sleep", cuts[49] * 1000)
    yield Row("Load: 99th percentile", cuts[98] * 1000)
    yield Row("Load: kernels killed", tally["killed"], "kernels")
    yield Row("Load: cells that a kill hit", tally["crashed"], "cells")
    for fault in ("wrong", "mixed", "lost"):
        yield Row(f"Load: {fault} replies", tally[fault], "replies")
    yield Row("Load: left once sessions are closed", unclosed, "processes")
    yield Row("Load: left once the server has ended", len(outliving), "processes")
    yield Row("Load: median refusal of overload", statistics.median(refusals) * 1000)
