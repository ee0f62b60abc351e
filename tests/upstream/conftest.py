import json
import sys
from contextlib import AsyncExitStack
from pathlib import Path

import pytest

import recoil

SERVERS = Path(__file__).parent / "servers"
PRELUDE = """
import asyncio, mcp_tools

def failure(function, *args, **kwargs):
    try:
        function(*args, **kwargs)
    except mcp_tools.ToolError as error:
        return f"{error.reason}: {error}"
"""


class Lab:
    """One copy of servers/lab.py, and what it has seen."""

    def __init__(self, folder):
        self.folder = folder
        folder.mkdir()

    def entry(self, *mode, **extra):
        args = ["-S", str(SERVERS / "lab.py"), str(self.folder), *mode]
        return {"command": sys.executable, "args": args, **extra}

    def offer(self, *tools):
        (self.folder / "tools.json").write_text(json.dumps(tools))

    def count(self, event):
        events = self.folder / "events"
        return events.read_text().splitlines().count(event) if events.exists() else 0

    def release(self):
        (self.folder / "release").touch()


class Cells:
    def __init__(self, runtime, session):
        self.runtime = runtime
        self.session = session

    @classmethod
    async def open(cls, runtime):
        cell = cls(runtime, await runtime.create_session("work"))
        await cell(PRELUDE)
        return cell

    def audited(self):
        """The upstream calls in the audit log."""
        files = self.runtime._core.configuration.paths.audit.glob("*.log")
        lines = [json.loads(line) for file in files for line in file.read_text().splitlines()]
        return [line for line in lines if line["eventType"] == "upstream_call"]

    async def __call__(self, code):
        """What a cell that must succeed shows, without Recoil's own lines."""
        result = await self.session.run(code)
        assert result.status == "ok", result.text
        return result.output.strip()


@pytest.fixture
def lab(tmp_path):
    return Lab(tmp_path / "lab")


@pytest.fixture
def other(tmp_path):
    return Lab(tmp_path / "other")


@pytest.fixture
def write_servers(tmp_path):
    def write(servers, path=tmp_path / "servers.json"):
        path.write_text(json.dumps({"mcpServers": servers}))
        return path

    return write


@pytest.fixture
async def start(project, lab, write_servers):
    """`cell = await start(**settings)`: like `use`, in a runtime of its own."""
    async with AsyncExitStack() as stack:

        async def open_cells(servers=None, **settings):
            if "mcp_config" not in settings:
                settings["mcp_config"] = write_servers(servers or {"lab": lab.entry()})
            settings = {"allow_tool": "*", "python": sys.executable, **settings}
            runtime = await stack.enter_async_context(recoil.open_runtime(project, **settings))
            return await Cells.open(runtime)

        yield open_cells


@pytest.fixture(scope="module")
async def module_runtime(tmp_path_factory):
    folder = tmp_path_factory.mktemp("upstream")
    (folder / "servers.json").write_text('{"mcpServers": {}}')
    settings = {"mcp_config": folder / "servers.json", "allow_tool": "*", "python": sys.executable}
    project = tmp_path_factory.mktemp("my projé")
    async with recoil.open_runtime(project, home=folder / "recoil", **settings) as runtime:
        yield runtime


@pytest.fixture
async def use(module_runtime, write_servers):
    """`cell = await use(servers)`: a new session with `mcp_tools`, in which all is allowed."""

    async def open_cells(servers):
        write_servers(servers, module_runtime._core.settings.mcp_config)
        return await Cells.open(module_runtime)

    yield open_cells
    for session in module_runtime._core.registry.sessions():
        await session.close()
    paths = module_runtime._core.configuration.paths
    for file in (*paths.audit.glob("*.log"), *paths.cache.glob("tools/*")):
        file.write_text("") if file.suffix == ".log" else file.unlink()


@pytest.fixture
async def cell(use, lab):
    return await use({"lab": lab.entry()})
