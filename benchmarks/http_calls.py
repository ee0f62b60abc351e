"""Calls a second over HTTP, from 50 clients that cost next to nothing. Half use each era."""

import asyncio
import json
import re
import subprocess
import sys
import time
from contextlib import contextmanager

from benchmarks.harness import BIN, Row, interleave, variables
from recoil.base.paths import Paths
from recoil.config.tokens import TokenStore
from recoil.server import protocol

CLIENTS = 50
CALLS = 20
ENVELOPE = {protocol.VERSION_KEY: protocol.STATELESS_VERSIONS[0], protocol.CAPABILITIES_KEY: {}}


class Client:
    """HTTP/1.1 by hand, since any client library takes more of the CPU than the server does."""

    def __init__(self, token, number):
        self._session, self._is_modern = f"s{number}", number % 2
        self._headers = {
            "Host": "localhost",
            "Authorization": f"Bearer {token}",
            "Accept": "application/json, text/event-stream",
            "Content-Type": "application/json",
            "MCP-Protocol-Version": protocol.STATELESS_VERSIONS[0]
            if self._is_modern
            else "2025-11-25",
        }

    async def connect(self, port):
        self._reader, self.writer = await asyncio.open_connection("127.0.0.1", port)
        if not self._is_modern:
            hello = {"capabilities": {}, "clientInfo": {"name": "bench", "version": "1"}}
            head, _ = await self._post(
                "initialize", {"protocolVersion": "2025-11-25", **hello}, id=0
            )
            self._headers["Mcp-Session-Id"] = re.search(rb"mcp-session-id: (\w+)", head)[1].decode()
            await self._post("notifications/initialized", {})
        await self._call("session", action="create", name=self._session)

    async def run_cells(self):
        for _ in range(CALLS):
            await self._call("python", code="print(1+1)", session=self._session)

    async def _call(self, tool, **arguments):
        params = {"name": tool, "arguments": arguments}
        if self._is_modern:
            params["_meta"] = ENVELOPE
        _, body = await self._post("tools/call", params, id=1)
        if b'"status":"ok"' not in body:
            raise RuntimeError(body)

    async def _post(self, method, params, **id):
        body = json.dumps({"jsonrpc": "2.0", "method": method, "params": params, **id})
        own = {"Mcp-Method": method, "Mcp-Name": params.get("name"), "Content-Length": len(body)}
        lines = "".join(f"{name}: {value}\r\n" for name, value in (self._headers | own).items())
        self.writer.write(f"POST /mcp HTTP/1.1\r\n{lines}\r\n{body}".encode())
        head = await self._reader.readuntil(b"\r\n\r\n")
        if length := re.search(rb"content-length: (\d+)", head):
            return head, await self._reader.readexactly(int(length[1]))
        return head, await self._reader.readuntil(b"\r\n0\r\n\r\n")


@contextmanager
def serving(scratch, loop, *flags):
    """Gives a function that has every client run its cells."""
    (scratch / "project").mkdir(parents=True)
    env, log = variables(scratch), scratch / "log"
    token = TokenStore(Paths.locate(env["RECOIL_HOME"])).add("owner")
    command = [BIN / "recoil", "serve", "--http", "127.0.0.1:0", "--python", sys.executable]
    command += ["--max-requests-per-second", "1000000", *flags]
    clients = [Client(token, number) for number in range(CLIENTS)]

    async def run_cells():
        await asyncio.gather(*(client.run_cells() for client in clients))

    with (
        log.open("w") as file,
        subprocess.Popen(command, cwd=scratch / "project", env=env, stderr=file) as server,
    ):
        try:
            while not (found := re.search(r":(\d+)/mcp", log.read_text())):
                if server.poll() is not None:
                    raise RuntimeError(log.read_text())
                time.sleep(0.05)
            for client in clients:
                loop.run(client.connect(int(found[1])))
            yield lambda: loop.run(run_cells())
            for client in clients:
                client.writer.close()
        finally:
            server.terminate()


def run(scratch):
    with (
        asyncio.Runner() as loop,
        serving(scratch / "on", loop) as on,
        serving(scratch / "off", loop, "--checkpoints=0") as off,
    ):
        ms = interleave({"on": on, "off": off}, rounds=3)
    rates = {name: CLIENTS * CALLS * 1000 / total for name, total in ms.items()}
    work = f"HTTP, {CLIENTS} light clients: throughput"
    yield Row(work, rates["on"], "calls/s", "`--checkpoints 0`", rates["off"])
