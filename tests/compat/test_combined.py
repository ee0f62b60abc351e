"""Toolsets together, and what they make of their variables at the start."""

import json
import logging
import subprocess

import pytest
from support.client import serve_command, server_variables

from recoil.base.paths import Paths
from recoil.core import open_configured
from recoil.errors import RecoilError
from recoil.server import toolsets
from recoil.server.dispatch import Dispatcher

ALL = ("recoil", "mcp-code-executor", "python-executor", "py3repl", "code-executor-mcp")


def configure(project, *names, **given):
    return toolsets.configure(Paths.locate(), {"project": project, "toolset": names, **given})


async def test_all_five_work_side_by_side_without_any_variable(serve):
    async with serve(*(word for name in ALL for word in ("--toolset", name))) as server:
        names = [tool.name for tool in (await server.sdk.list_tools()).tools]
        assert len(set(names)) == len(names) == 7 + 9 + 11 + 2 + 2
        for tool in ("python", "execute_code", "execute_python", "python_execute", "executePython"):
            reply = await server.call(tool, code="print(6000 * 7)")
            assert reply.status == "ok" and "42000" in reply.text
        await server.ok("shared = 1")
        assert (await server.call("python_execute", code="shared")).text == "1"


@pytest.mark.parametrize(
    ("names", "given", "network"),
    [
        (ALL[1:4], {}, "on"),
        (["py3repl"], {"network": "off"}, "off"),
        (["py3repl", "recoil"], {}, "off"),
        (["python-executor", "code-executor-mcp"], {}, "off"),
        (ALL, {"network": "on"}, "on"),
    ],
)
def test_the_network_is_on_only_if_every_toolset_had_it(project, names, given, network):
    assert configure(project, *names, **given).settings.network == network


def test_folders_add_up_and_the_lower_limit_wins_unless_a_flag_sets_it(project, home, monkeypatch):
    variables = {"CODE_STORAGE_DIR": "~/code", "OUTPUT_PATH": "~/out", "VENV_PATH": "~/venv"}
    variables |= {"MAX_CONCURRENT_EXECUTIONS": "3", "POOL_MAX_CONCURRENT": "9"}
    for name, value in {**variables, "AUDIT_LOG_RETENTION_DAYS": "7"}.items():
        monkeypatch.setenv(name, value)
    settings = configure(project, *ALL, allow_write=[home / "own"]).settings
    assert settings.allow_write == (home / "own", home / "code", home / "out")
    assert settings.allow_read == (home / "venv", home / ".python-executor" / "venvs")
    assert (settings.max_concurrent_cells, settings.audit_retention_days) == (3, 7)
    assert configure(project, *ALL, max_concurrent_cells=50).settings.max_concurrent_cells == 50


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("ENV_TYPE", "poetry"),
        ("CODE_STORAGE_DIR", "~/file/below"),
        ("DEFAULT_VENV_NAME", "../up"),
        ("EXECUTION_TIMEOUT_MS", "30s"),
        ("MAX_MEMORY_MB", "-1"),
        ("AUDIT_LOG_RETENTION_DAYS", "366"),
        ("ENABLE_AUDIT_LOG", "maybe"),
    ],
)
async def test_a_bad_variable_is_named(project, home, monkeypatch, name, value):
    (home / "file").touch()
    monkeypatch.setenv(name, value)
    with pytest.raises(RecoilError, match=name):
        async with open_configured(configure(project, *ALL)) as runtime:
            toolsets.build(runtime)


def test_a_bad_settings_file_stops_the_server_with_a_message(project):
    (project / ".code-executor.json").write_text("{")
    command = serve_command(project, "--toolset", "code-executor-mcp")
    done = subprocess.run(command, env=server_variables(), input="", capture_output=True, text=True)
    assert done.returncode == 1 and ".code-executor.json: it is not valid JSON" in done.stderr


async def test_owners_over_http_share_no_folder(project, home, monkeypatch):
    for name in ("CODE_STORAGE_DIR", "VENVS_BASE_PATH", "OUTPUT_PATH"):
        monkeypatch.setenv(name, str(home / "shared"))

    async def call(dispatcher, tool, **arguments):
        return json.loads((await dispatcher.call(tool, arguments, None)).texts[0])

    async with (
        open_configured(configure(project, *ALL, http="127.0.0.1:0")) as host,
        host.open_for_owner("ada") as first,
        host.open_for_owner("bob") as second,
    ):
        ada, bob = Dispatcher(first, "ada"), Dispatcher(second, "bob")
        path = (await call(ada, "initialize_code_file", content="1"))["file_path"]
        assert (await call(bob, "read_code_file", file_path=path))["status"] == "error"
        assert (await call(ada, "execute_python", code="1", venvName="hers"))["hasError"] is False
        assert (await call(bob, "list_venvs"))["venvs"] == []
    assert not (home / "shared").exists()


@pytest.mark.parametrize(("level", "is_logged"), [("info", True), ("error", False)])
async def test_log_level_decides_whether_runs_are_logged(
    project, monkeypatch, caplog, request, level, is_logged
):
    request.addfinalizer(lambda: logging.getLogger("recoil").setLevel(logging.NOTSET))
    monkeypatch.setenv("LOG_LEVEL", level)
    async with open_configured(configure(project, "python-executor")) as runtime:
        await Dispatcher(runtime).call("execute_python", {"code": "1"}, None)
    assert ("A run in the venv default ended: ok" in caplog.text) is is_logged
