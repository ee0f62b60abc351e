"""A real HTTP server on loopback, and clients of it."""

import re
import subprocess
import tempfile
import time
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass
from pathlib import Path

import httpx2
import mcp
import psutil
import pytest
from mcp.client.streamable_http import streamable_http_client
from support.client import Client, serve_command, server_variables

from recoil.base.paths import Paths
from recoil.config.tokens import TokenStore

ERAS = ("auto", "legacy")
MODERN = "2026-07-28"


@dataclass
class Hosted:
    process: subprocess.Popen
    address: str
    log: Path
    store: TokenStore
    tokens: dict

    @property
    def url(self):
        return f"{self.address}/mcp"

    def add(self, name, **options):
        self.tokens[name] = self.store.add(name, **options)

    def bearer(self, name):
        return {"Authorization": f"Bearer {self.tokens[name]}"}

    def http(self, name=None):
        headers = self.bearer(name) if name else {}
        return httpx2.AsyncClient(
            base_url=self.address, headers=headers, timeout=150, trust_env=False, verify=False
        )

    async def get(self, path, name=None, **headers):
        async with self.http(name) as http:
            return await http.get(path, headers=headers)

    async def post(self, name, request):
        async with self.http(name) as http:
            return await http.post("/mcp", **request)

    async def handshake(self, name):
        """The header that carries on with it."""
        client = {"name": "test", "version": "1"}
        params = {"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": client}
        opening = {"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": params}
        opened = await self.post(name, {"json": opening})
        return {"Mcp-Session-Id": opened.headers["mcp-session-id"]}

    @asynccontextmanager
    async def client(self, name, mode="auto"):
        async with (
            self.http(name) as http,
            mcp.Client(streamable_http_client(self.url, http_client=http), mode=mode) as sdk,
        ):
            yield Client(sdk)

    def descendants(self):
        return psutil.Process(self.process.pid).children(recursive=True)


def tool_call(tool, **arguments):
    """The `headers` and `json` of a call that needs no handshake."""
    meta = {
        "io.modelcontextprotocol/protocolVersion": MODERN,
        "io.modelcontextprotocol/clientCapabilities": {},
    }
    params = {"name": tool, "arguments": arguments, "_meta": meta}
    return {
        "headers": {"MCP-Protocol-Version": MODERN, "Mcp-Method": "tools/call", "Mcp-Name": tool},
        "json": {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params},
    }


@contextmanager
def hosting(folder, *flags, owners=("ada",), bind="127.0.0.1", **options):
    """The project is `folder / "project"`. A second server in `folder` finds the first's files."""
    (folder / "project").mkdir(exist_ok=True)
    store = TokenStore(Paths.locate(folder / "recoil"))
    tokens = {name: store.add(name) for name in owners}
    command = serve_command(folder / "project", "--http", f"{bind}:0", *flags, **options)
    variables = server_variables({"RECOIL_HOME": str(folder / "recoil")})
    with (
        tempfile.NamedTemporaryFile(dir=folder, suffix=".log") as file,
        subprocess.Popen(command, env=variables, stdin=subprocess.DEVNULL, stderr=file) as process,
    ):
        try:
            log = Path(file.name)
            yield Hosted(process, f"http://{bind}:{_port(process, log)}", log, store, tokens)
        finally:
            process.terminate()
            process.wait()
        assert "Traceback" not in log.read_text(), log.read_text()


def _port(process, log):
    while not (found := re.search(r":(\d+)/mcp", log.read_text())):
        if process.poll() is not None:
            if "bubblewrap" in log.read_text():
                pytest.skip("bubblewrap cannot run here")
            pytest.fail(log.read_text())
        time.sleep(0.02)
    return found[1]
