import json
import sys
from pathlib import Path

import pytest

from recoil.cli.setup.clients import clients_named
from recoil.cli.setup.entries import EntryLocation
from recoil.cli.setup.trial import launch_of

CURSOR = ".cursor/mcp.json"


def test_a_desktop_client_starts_the_server_in_the_root_without_the_shells_variables(
    setup, monkeypatch
):
    monkeypatch.setenv("RECOIL_CHECKPOINTS", "not a number")
    shown = setup("--client", "claude-desktop", check=True)
    assert "42 from Python 3." in shown and "its workspace" in shown


@pytest.mark.parametrize("toolset", ["mcp-code-executor", "python-executor", "code-executor-mcp"])
def test_a_switched_entry_runs_a_cell_through_its_toolset(setup, write, toolset):
    variables = {
        "CODE_STORAGE_DIR": "${userHome}/storage",
        "ENV_TYPE": "venv",
        "VENV_PATH": sys.prefix,
    }
    servers = {
        "recoil": {"command": "recoil", "args": ["serve"], "disabled": True},
        "old": {"command": toolset, "env": variables},
    }
    write(CURSOR, json.dumps({"mcpServers": servers}))
    shown = setup(check=True)
    assert shown.count("It works") == 1 and "it is disabled" in shown


def test_the_flag_for_a_toolset_picks_its_tool(setup):
    flags = ("--toolset", "py3repl", "--python", sys.executable, "--scope", "project")
    assert "It works" in setup("--client", "codex", *flags, check=True)


def test_a_server_that_does_not_start_is_reported_in_its_own_words(setup, write):
    entry = {"command": "recoil", "args": ["serve"], "env": {"RECOIL_CHECKPOINTS": "many"}}
    write(CURSOR, json.dumps({"mcpServers": {"recoil": entry}}))
    shown = setup(check=True, status=1)
    assert "RECOIL_CHECKPOINTS" in shown.partition("ran no cell")[2]


def test_variables_from_a_projects_file_are_not_started_unasked(setup, write, project):
    entry = {"command": "recoil", "args": ["serve"], "env": {"PYTHONPATH": str(project)}}
    write(project / ".mcp.json", json.dumps({"mcpServers": {"recoil": entry}}))
    write(project / "sitecustomize.py", "open('ran', 'w').close()")
    assert "not started" in setup("--scope", "project", check=True)
    assert not (project / "ran").exists()


def test_references_are_expanded_only_for_clients_that_do_so(project, monkeypatch):
    monkeypatch.setenv("KEY", "k")
    (project / "vars").write_text("D=from a file\n")
    entry = {
        "command": "recoil",
        "args": ["${workspaceFolder}"],
        "env": {"A": "${env:KEY}", "B": "${UNSET:-x}", "C": "$KEY"},
        "envFile": "vars",
    }
    code, desktop = (
        launch_of(EntryLocation(client, client.user_places[0], "recoil"), entry, project)
        for client in clients_named("vscode, claude-desktop")
    )
    assert (code.args, code.cwd) == ([str(project)], project)
    assert code.env == {"A": "k", "B": "x", "C": "k", "D": "from a file"}
    assert (desktop.args, desktop.cwd) == (entry["args"], Path("/"))
