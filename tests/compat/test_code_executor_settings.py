"""The settings files and variables of the code-executor-mcp toolset."""

import asyncio
import json
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from support.client import server_variables, until
from support.in_process import open_in_process
from support.indexes import write_files
from support.pythons import make_venv

from recoil.base.paths import Paths
from recoil.compat.code_executor_mcp.sources import read_sources
from recoil.errors import RecoilError
from recoil.server import toolsets

TOOLSET = "code-executor-mcp"
SHOP = {"command": sys.executable, "args": [str(Path(__file__).with_name("upstream_server.py"))]}
OWN = USERS = ".code-executor.json"
LOWEST = ".config/code-executor/config.json"


def write(folder, name, **content):
    write_files(folder, {name: json.dumps(content)})
    return folder / name


def configure(project):
    return toolsets.configure(Paths.locate(), {"project": project, "toolset": TOOLSET})


def trust(project):
    command = [sys.executable, "-m", "recoil", "trust", "--project", project]
    subprocess.run(command, env=server_variables(), stdin=subprocess.DEVNULL, check=True)


@pytest.fixture
def serve(project, monkeypatch):
    def opened(env, python=sys.executable):
        for name, value in env.items():
            monkeypatch.setenv(name, value)
        return open_in_process(project, toolset=TOOLSET, **({"python": python} if python else {}))

    return opened


async def execute(server, code, **arguments):
    return (await server.call("executePython", code=code, **arguments)).raw.structured_content


@pytest.mark.slow
async def test_files_merge_under_the_variables(serve, project, home, tmp_path, index):
    folders = {name: tmp_path / name for name in ("replaced", "read", "written")}
    for folder in folders.values():
        write_files(folder, {"data": "text"})
    venv, host = make_venv(tmp_path / "venv"), index.url.split("/")[2]
    lowest = {"maxCodeSize": 50, "maxTimeoutMs": 20_000, "rateLimit": {"enabled": True}}
    write(home, LOWEST, security=lowest, executors={"python": {"pythonPath": "env:MY_PYTHON"}})
    users = {"maxCodeSize": 100, "allowRead": [str(folders["replaced"])], "allowNetwork": [host]}
    users |= {"allowWrite": [str(folders["written"])], "allowedTools": ["mcp__shop__greet"]}
    servers = write(home, "servers.json", mcpServers={"shop": SHOP})
    write(home, USERS, security=users, mcpConfigPath=str(servers), sampling={"enabled": True})
    own = {"maxCodeSize": 1000, "defaultTimeoutMs": 1000, "rateLimit": {"maxRequests": 8}}
    write(project, OWN, security={**own, "allowedTools": ["*"]})
    env = {"ALLOWED_PROJECTS": f"{folders['read']}:", "MY_PYTHON": str(venv / "bin" / "python")}

    async with serve(python=None, env=env) as server:

        async def error(code, **arguments):
            result = await execute(server, code, **{"timeoutMs": 20_000, **arguments})
            return result["error"] or ""

        assert "maxCodeSize is 1000" in await error("é" * 501)
        assert "1000 to 20000" in await error("1", timeoutMs=20_001)
        assert "timeout after 1000ms" in await error("import time; time.sleep(99)", timeoutMs=None)
        assert not await error(f"import sys; assert sys.prefix == {str(venv)!r}")
        read, written, replaced = (
            str(folders[n] / "data") for n in ("read", "written", "replaced")
        )
        permissions = {"read": [read], "write": [written], "net": [host]}
        code = f"open({read!r}); open({written!r}, 'w')"
        assert not await error(code, permissions=permissions)
        assert not await error(f"import urllib.request as r; r.urlopen({index.url!r})")
        assert await error(f"open({replaced!r})") and await error(f"open({read!r}, 'w')")
        assert not await error("call_mcp_tool('mcp__shop__greet')", allowedTools=["*"])
        assert "not allowed" in await error("call_mcp_tool('mcp__shop__fail')", allowedTools=["*"])
        assert "Rate limit" in await error("1")
    (log,) = (home / ".code-executor" / "audit-logs").glob("audit-????-??-??.log")
    assert "executePython" in log.read_text()


@pytest.mark.slow
async def test_a_projects_files_open_nothing_until_they_are_trusted(serve, project, tmp_path):
    outside = write_files(tmp_path / "outside", {"data": "text"})
    security = {"allowRead": [str(outside)], "auditLogPath": str(outside / "log")}
    write(project, OWN, security={**security, "maxCodeSize": "env:SIZE"})
    write(project, ".mcp.json", mcpServers={"shop": SHOP})
    attempts = (f"open({str(outside / 'data')!r})", "call_mcp_tool('mcp__shop__greet')")

    async with serve(env={"SIZE": "10"}) as server:
        for code in attempts:
            result = await execute(server, code, allowedTools=["*"])
            assert not result["success"] and "recoil trust" in result["error"]
        notices = (await server.call("health")).raw.structured_content["notices"]
    assert "security.allowRead, security.auditLogPath, security.maxCodeSize" in notices[0]
    assert ".mcp.json" in notices[1] and not (outside / "log").exists()

    trust(project)
    async with serve(env={"SIZE": "500"}) as server:
        for code in attempts:
            assert (await execute(server, code, allowedTools=["*"]))["success"]
        assert "maxCodeSize is 500" in (await execute(server, "1" * 501))["error"]
    assert (outside / "log").exists()


async def test_the_pool_variables_bound_the_queue(serve, project, home):
    env = {"POOL_MAX_CONCURRENT": "7", "POOL_QUEUE_SIZE": "1", "POOL_QUEUE_TIMEOUT_MS": "1000"}
    env |= {"ENABLE_AUDIT_LOG": "false"}
    async with serve(env=env) as server:
        code = "import os, time; open('held', 'w')\nwhile os.path.exists('held'): time.sleep(0.01)"
        holding = asyncio.create_task(execute(server, code))
        await until((project / "held").exists)
        waited, refused = await asyncio.gather(execute(server, "1"), execute(server, "2"))
        assert "within 1 s" in waited["error"] and "queue of 1 is full" in refused["error"]
        (project / "held").unlink()
        assert (await holding)["success"]
        assert "user to install absent." in (await execute(server, "import absent"))["error"]
        state = (await server.call("health")).raw.structured_content
    assert (state["connectionPool"]["max"], state["auditLog"]) == (7, {"enabled": False})
    assert not (home / ".code-executor").exists()


def test_a_named_file_replaces_the_search(project, home, monkeypatch):
    write(home, USERS, security={"maxTimeoutMs": 5000})
    monkeypatch.setenv("CODE_EXECUTOR_CONFIG_PATH", str(home / "named.json"))
    with pytest.raises(RecoilError, match="a file that exists"):
        configure(project)
    write(home, "named.json", security={"allowNetwork": True})
    configuration = configure(project)
    assert configuration.settings.network == "on"
    assert read_sources(configuration).settings.security.max_timeout_ms == 300_000


def test_an_untrusted_file_may_close_what_the_user_opened(project, home):
    write(home, USERS, security={"allowNetwork": True, "allowWrite": [str(home / "out")]})
    write(project, OWN, security={"allowNetwork": False, "allowWrite": False})
    configuration = configure(project)
    assert (configuration.settings.network, configuration.settings.allow_write) == ("off", ())
    assert read_sources(configuration).notices == []


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_reads_the_same_however_it_was_saved(project, home, encoding):
    text = json.dumps({"security": {"allowRead": ["~/mes données"]}}, indent=1, ensure_ascii=False)
    (home / USERS).write_text(f"\n{text}\n\n", encoding, newline="\r\n")
    assert configure(project).settings.allow_read == (home / "mes données",)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('{"security": {},}', "not valid JSON"),
        ("[" * 100_000, "not valid JSON"),
        ("[]", "not a JSON object"),
        ('{"security": {"maxTimeoutMs": "soon"}}', "security.maxTimeoutMs is wrong"),
        ('{"security": {"allowWrite": 7}}', "security.allowWrite is wrong"),
        ('{"security": {"allowNetwork": ["http://x"]}}', "security.allowNetwork is wrong"),
        ('{"mcpConfigPath": "env:NOT_SET_HERE"}', "NOT_SET_HERE"),
    ],
    ids=lambda value: value[:30],
)
def test_a_bad_file_is_named_with_its_fault(project, home, text, cause):
    (home / USERS).write_text(text)
    with pytest.raises(RecoilError, match=cause) as raised:
        configure(project)
    assert str(home / USERS) in str(raised.value)


KEYS = st.sampled_from(
    [
        "security",
        "executors",
        "python",
        "pythonPath",
        "rateLimit",
        "enabled",
        "mcpConfigPath",
        "allowRead",
        "allowWrite",
        "allowNetwork",
        "allowedTools",
        "auditLogPath",
        "maxCodeSize",
    ]
)
LEAVES = st.sampled_from([None, True, False, 0, 5000, "", "env:HOME", "/", "on", "*"])
VALUES = st.recursive(
    LEAVES, lambda inner: st.lists(inner) | st.dictionaries(KEYS, inner), max_leaves=6
)
SECTIONS = st.dictionaries(KEYS, VALUES, max_size=4)


@settings(max_examples=40, suppress_health_check=list(HealthCheck))
@given(security=SECTIONS, rest=SECTIONS)
def test_no_untrusted_file_changes_recoils_settings(project, security, rest):
    (project / OWN).unlink(missing_ok=True)
    before = configure(project).settings
    write(project, OWN, **{"security": security, **rest})
    try:
        assert configure(project).settings == before
    except RecoilError as error:
        assert OWN in str(error)
