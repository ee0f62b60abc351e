"""The official conformance scenarios that need no fixture tools, and the Inspector's CLI."""

import asyncio
import json
import os
from contextlib import suppress
from pathlib import Path
from urllib.parse import urlsplit

import pytest
from support.client import serve_command, server_variables
from support.hosted import hosting

TOOLS = Path(__file__).parents[3] / ".tools"
NODE = TOOLS / "node22/bin"
PROGRAMS = TOOLS / "mcp/node_modules/.bin"

# With the checks that are expected to fail: these call a tool that only the suite's server has.
SCENARIOS = {
    "server-initialize": set(),
    "server-session-lifecycle": set(),
    "ping": set(),
    "tools-list": set(),
    "server-sse-multiple-streams": set(),
    "dns-rebinding-protection": set(),
    "http-header-validation": set(),
    "server-stateless": {
        "sep-2575-server-rejects-undeclared-capability",
        "sep-2575-missing-capability-http-400",
        "sep-2575-server-no-log-without-loglevel",
        "sep-2575-http-server-no-independent-requests-on-stream",
    },
}

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(
        not (NODE.exists() and PROGRAMS.exists()),
        reason="Node 22 and the MCP test tools are not in .tools; .ci/run installs them",
    ),
]


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with hosting(tmp_path_factory.mktemp("server")) as opened:
        yield opened


@pytest.fixture
async def url_without_token(server):
    """The suite cannot send a token, so a relay adds one to each request and changes no more."""
    target = urlsplit(server.url)
    header = f"Authorization: Bearer {server.tokens['ada']}\r\n".encode()

    async def forward(reader, writer, edit):
        with suppress(ConnectionError):
            while data := await reader.read(65536):
                writer.write(edit(data))
        writer.close()

    async def relay(reader, writer):
        answers, requests = await asyncio.open_connection(target.hostname, target.port)
        line = b" /mcp HTTP/1.1\r\n"
        await asyncio.gather(
            forward(reader, requests, lambda data: data.replace(line, line + header)),
            forward(answers, writer, bytes),
        )

    async with await asyncio.start_server(relay, "127.0.0.1", 0) as listener:
        yield f"http://127.0.0.1:{listener.sockets[0].getsockname()[1]}/mcp"


async def run(program, *arguments):
    variables = server_variables({"PATH": f"{NODE}{os.pathsep}{os.environ['PATH']}"})
    process = await asyncio.create_subprocess_exec(
        PROGRAMS / program, *arguments, env=variables, stdout=asyncio.subprocess.PIPE
    )
    output, _ = await process.communicate()
    return process.returncode, output.decode()


@pytest.mark.parametrize("scenario", SCENARIOS)
async def test_the_server_conforms(scenario, url_without_token, tmp_path):
    options = ("--url", url_without_token, "--scenario", scenario, "--output-dir", tmp_path)
    _, output = await run("conformance", "server", *options)
    [report] = tmp_path.rglob("checks.json")
    checks = json.loads(report.read_text())
    failed = {check["id"] for check in checks if check["status"] == "FAILURE"}
    assert failed == SCENARIOS[scenario], output
    assert any(check["status"] == "SUCCESS" for check in checks), output


@pytest.mark.parametrize("era", ["legacy", "modern"])
async def test_the_inspector_lists_portable_tools_and_runs_code(server, era):
    header = f"Authorization: Bearer {server.tokens['ada']}"
    connect = ("--cli", server.url, "--header", header, "--protocol-era", era)
    status, output = await run("mcp-inspector", *connect, "--method", "tools/list", "--strict")
    assert (status, len(json.loads(output)["tools"])) == (0, 7)
    call = ("--method", "tools/call", "--tool-name", "script", "--tool-arg", "code=print(6 * 7)")
    status, output = await run("mcp-inspector", *connect, *call)
    assert (status, json.loads(output)["content"][0]["text"]) == (0, "42")


async def test_the_inspector_runs_code_over_stdio(project):
    command, *arguments = serve_command(project)
    entry = {"command": command, "args": arguments, "env": server_variables()}
    config = project / "servers.json"
    config.write_text(json.dumps({"mcpServers": {"recoil": entry}}))
    call = ("--method", "tools/call", "--tool-name", "python", "--tool-arg", "code=6 * 7")
    _, output = await run("mcp-inspector", "--cli", "--config", config, "--server", "recoil", *call)
    assert json.loads(output)["content"][0]["text"] == "42"
