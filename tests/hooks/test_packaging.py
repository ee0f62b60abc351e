"""The plugin, `server.json` and `recoil-mcp`. The plugin also runs in `test_real_clients.py`."""

import json
import subprocess
import sys
import tomllib
from pathlib import Path

from support.client import server_variables

import recoil
from recoil.cli.setup import clients, hooks

ROOT = Path(__file__).parents[2]


def read(name):
    return json.loads((ROOT / name).read_text())


def test_the_plugin_has_the_hooks_that_setup_writes():
    (client,) = clients.clients_named("claude-code")
    wanted = hooks.wanted(client, {})
    wanted["Stop"][0]["hooks"][0]["command"] = "recoil hook || true"  # All events share the hook.
    assert read("plugin/hooks/hooks.json") == {"hooks": wanted}


def test_the_manifests_name_this_package_and_version():
    server, plugin = read("server.json"), read("plugin/.claude-plugin/plugin.json")
    (package,) = server["packages"]
    assert {server["version"], package["version"], plugin["version"]} == {recoil.__version__}
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    assert package["identifier"] == project["name"] and project["name"] in project["scripts"]
    assert len(server["description"]) <= 100


def test_recoil_mcp_serves_the_project_even_from_the_plugins_folder(project):
    client = {"protocolVersion": "2025-11-25", "capabilities": {}}
    call = {"name": "python", "arguments": {"code": "import os; print(os.getcwd())"}}
    messages = [
        {
            "id": 1,
            "method": "initialize",
            "params": client | {"clientInfo": {"name": "t", "version": "1"}},
        },
        {"method": "notifications/initialized"},
        {"id": 2, "method": "tools/call", "params": call},
    ]
    folders = {"CLAUDE_PLUGIN_ROOT": str(ROOT / "plugin"), "CLAUDE_PROJECT_DIR": str(project)}
    command = [Path(sys.executable).with_name("recoil-mcp"), "--python", sys.executable]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(
        command, cwd=ROOT / "plugin", env=server_variables(folders), **pipes
    ) as server:
        server.stdin.writelines(json.dumps({"jsonrpc": "2.0", **each}) + "\n" for each in messages)
        server.stdin.flush()
        reply = next(each for each in map(json.loads, server.stdout) if each.get("id") == 2)
        server.stdin.close()
        server.wait()
    assert str(project) in reply["result"]["content"][0]["text"]
