import json
import os
import re
import stat
import sys
import tomllib

import pytest

from recoil.cli.setup.clients import clients_named

KEEP = ("--keep-seconds", "7200")
CURSOR = ".cursor/mcp.json"
OTHER = (
    '{\n  "mcpServers": {\n    "git": {"command": "g", "env": {"TOKEN": "s3cret-value"}}\n  }\n}\n'
)


def entry(file, key="mcpServers"):
    load = tomllib.loads if file.suffix == ".toml" else json.loads
    return load(file.read_text())[key]["recoil"]


@pytest.mark.parametrize(
    ("client", "path", "key"),
    [
        ("claude-code", ".claude.json", "mcpServers"),
        ("claude-desktop", ".config/Claude/claude_desktop_config.json", "mcpServers"),
        ("cursor", CURSOR, "mcpServers"),
        ("vscode", ".copilot/mcp-config.json", "mcpServers"),
        ("vscode", ".config/Code/User/mcp.json", "servers"),
        ("codex", ".codex/config.toml", "mcp_servers"),
        ("gemini", ".gemini/settings.json", "mcpServers"),
    ],
)
def test_each_client_is_found_and_gets_recoil_by_absolute_path(
    setup, write, home, client, path, key
):
    file = write(path, "")
    setup()
    written = entry(file, key)
    assert os.path.isabs(written["command"]) and os.access(written["command"], os.X_OK)
    assert written["args"][-3:] == ["serve", *KEEP]
    assert written.get("required") == (True if client == "codex" else None)
    assert written["env"] == {"RECOIL_HOME": str(home / "recoil")}
    assert written.get("type") == ("stdio" if client in ("claude-code", "vscode") else None)
    assert "Nothing to change" in setup("--client", client)


@pytest.mark.parametrize(
    ("variable", "client", "name"),
    [
        ("CODEX_HOME", "codex", "config.toml"),
        ("COPILOT_HOME", "vscode", "mcp-config.json"),
        ("GEMINI_CLI_HOME", "gemini", ".gemini/settings.json"),
        ("CLAUDE_CONFIG_DIR", "claude-code", ".claude.json"),
        ("XDG_CONFIG_HOME", "claude-desktop", "Claude/claude_desktop_config.json"),
    ],
)
def test_a_variable_moves_a_clients_file(setup, home, monkeypatch, variable, client, name):
    monkeypatch.setenv(variable, str(home / "moved"))
    setup("--client", client)
    assert "serve" in (home / "moved" / name).read_text()


def test_clients_may_be_spelled_as_people_write_them():
    clients = clients_named("Claude Code, claude_desktop,VS Code, Gemini-CLI, codex cursor,claude")
    names = ["claude-code", "claude-desktop", "vscode", "gemini", "codex", "cursor"]
    assert [client.name for client in clients] == names


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ([], "No MCP client was found"),
        (["--client", "emacs"], "Use one of: claude-code"),
        (["--client", "cursor", "--network", "https://a.example"], "--network"),
        (["--client", "cursor", "--project", "missing"], "not a folder"),
        (["--client", "cursor", "--http", "127.0.0.1:1"], "--http does not apply"),
        (["--client", "claude-desktop", "--scope", "project"], "no settings per project"),
    ],
)
def test_bad_arguments_change_nothing(setup, snapshot, flags, cause):
    assert cause in setup(*flags, status=1)
    assert snapshot() == {}


def test_flags_reach_serve_with_absolute_paths_and_outlast_later_runs(setup, home, project):
    setup("--client", "cursor", "--project", ".", "--allow-read", "~/data", "--gpu")
    setup("--network", "example.com")
    assert entry(home / CURSOR)["args"][-10:] == [
        *("serve", "--project", str(project), "--allow-read", str(home / "data"), "--gpu"),
        *(*KEEP, "--network", "example.com"),
    ]


def test_a_second_run_touches_no_file(setup, write, snapshot):
    write(CURSOR, OTHER)
    write(".codex/config.toml", "model = 'x'\n")
    flags = ("--allow-write", "out", "--checkpoints", 3, "--network", "on")
    setup(*flags)
    before = snapshot()
    setup(*flags)
    setup()
    assert snapshot() == before


def test_a_dry_run_needs_no_answers_shows_the_entry_alone_and_writes_nothing(
    setup, write, snapshot, home
):
    write(CURSOR, OTHER)
    before = snapshot()
    shown = setup("--dry-run", answers="", check=True)
    assert '+ "recoil": {' in shown and "s3cret" not in shown
    assert snapshot() == before and not (home / "recoil").exists()


def test_a_linked_file_keeps_its_link_and_permissions_and_gets_a_private_backup(setup, write, home):
    target = write("dotfiles/cursor.json", OTHER)
    target.chmod(0o640)
    link = home / CURSOR
    link.parent.mkdir()
    link.symlink_to(target)
    setup()
    assert link.is_symlink() and entry(target)
    assert stat.S_IMODE(target.stat().st_mode) == 0o640
    assert os.listdir(target.parent) == ["cursor.json"] and os.listdir(link.parent) == ["mcp.json"]
    (backup,) = home.rglob("setup/backups/*")
    assert re.fullmatch(r"mcp\.json\.\d{8}-\d{6}\.bak", backup.name)
    assert backup.read_text() == OTHER and stat.S_IMODE(backup.stat().st_mode) == 0o600


@pytest.mark.parametrize(
    ("content", "mode", "cause"),
    [
        ('{"mcpServers": ', 0o600, "not valid JSON"),
        ("{}", 0o400, "read-only"),
        ('{"mcpServers": {"recoil": {"url": "http://127.0.0.1/mcp"}}}', 0o600, "Rename or delete"),
    ],
)
def test_an_unfit_file_is_left_alone_and_the_others_go_on(setup, write, content, mode, cause):
    unfit, good = write(CURSOR, content), write(".gemini/settings.json", "{}")
    unfit.chmod(mode)
    shown = setup(status=1)
    assert shown.count(cause) == 1 and str(unfit) in shown
    assert unfit.read_text() == content and os.listdir(unfit.parent) == ["mcp.json"]
    assert entry(good)


def test_an_entry_from_another_installation_keeps_its_flags_and_other_fields(setup, write):
    old = {"command": "uvx", "args": ["recoil-mcp", "serve", "--network=on"], "timeout": 5}
    file = write(CURSOR, json.dumps({"mcpServers": {"recoil": old}}))
    setup()
    assert entry(file)["args"][-4:] == ["serve", *KEEP, "--network=on"]
    assert entry(file)["timeout"] == 5
    assert os.path.isabs(entry(file)["command"])


def test_project_scope_writes_a_shared_file_once(setup, project, home):
    setup("--scope", "project", "--client", "claude-code", "--client", "vscode")
    assert entry(project / ".mcp.json")["args"][-2:] == ["--project", str(project)]
    assert os.listdir(project) == [".mcp.json"] and os.listdir(home) == ["recoil"]


def test_a_link_out_of_the_project_is_not_followed(setup, write, project):
    outside = write("settings.json", "{}")
    (project / ".mcp.json").symlink_to(outside)
    assert "symlink" in setup("--scope", "project", "--client", "claude-code", status=1)
    assert outside.read_text() == "{}"


def test_answers_may_come_through_a_pipe(setup, home, project):
    (data := home / "my data").mkdir()
    setup(answers=f"3, gemini\n.\n'{data}'\n\n\nlocalhost:5432\ny\n")
    assert entry(home / CURSOR) == entry(home / ".gemini/settings.json")
    assert entry(home / CURSOR)["args"][-6:] == [
        *("--project", str(project), "--allow-read", str(data), "--network", "localhost:5432")
    ]


@pytest.mark.parametrize(
    ("answers", "status"), [("", 1), ("\n" * 5, 1), ("\nnowhere\n", 1), ("\n" * 5 + "no\n", 0)]
)
def test_end_of_input_a_bad_answer_or_no_changes_nothing(setup, write, snapshot, answers, status):
    write(CURSOR, OTHER)
    before = snapshot()
    assert "Nothing was changed" in setup(answers=answers, status=status)
    assert snapshot() == before


def test_without_a_sandbox_it_is_turned_off_only_on_a_yes(setup, home, monkeypatch):
    monkeypatch.setenv("PATH", str(home))
    monkeypatch.setenv("RECOIL_LANDLOCK_ABI", "0")
    assert "--sandbox off" in setup("--client", "cursor", status=1)
    setup("--client", "cursor", answers="\n" * 9, status=1)
    assert not (home / CURSOR).exists()
    setup("--client", "cursor", answers="\n" * 4 + "y\ny\n")
    assert entry(home / CURSOR)["args"][-2:] == ["--sandbox", "off"]
    assert "Nothing to change" in setup()


def test_changes_go_to_the_audit_log(setup, home):
    setup("--client", "cursor")
    setup("--remove")
    (log,) = (home / "recoil/audit").iterdir()
    lines = [json.loads(line) for line in log.read_text().splitlines()]
    assert [(e["eventType"], e["status"], e["action"], e["file"]) for e in lines] == [
        ("setup", "success", action, str(home / CURSOR)) for action in ("add", "remove")
    ]


def test_an_installation_that_code_could_edit_is_warned_of(setup):
    assert "installed in the project" in setup("--client", "cursor", "--project", sys.prefix)


def test_a_write_that_fails_is_not_recorded_as_done(setup, write):
    write(".cursor", "a file where the folder should be")
    assert "Cannot write" in setup(status=1)
    assert "Nothing to remove" in setup("--remove")


@pytest.mark.parametrize(("sandbox", "mode"), [("auto", "approve"), ("off", None)])
def test_codex_runs_calls_unasked_only_in_a_sandbox(setup, home, sandbox, mode):
    said = setup("--client", "codex", "--sandbox", sandbox, "--keep-seconds", 0)
    written = entry(home / ".codex/config.toml", "mcp_servers")
    assert written.get("default_tools_approval_mode") == mode
    assert (written["args"][-2:], "required = true" in said) == (["--keep-seconds", "0"], True)


def test_codex_and_gemini_are_told_to_hand_over_passed_variables(setup, home, monkeypatch):
    monkeypatch.setenv("MY_KEY", "made-up-value-1")
    for _ in range(2):
        setup("--client", "codex,gemini", "--pass-env", "MY_KEY", "--pass-env", "REGION")
    assert entry(home / ".codex/config.toml", "mcp_servers")["env_vars"] == ["MY_KEY", "REGION"]
    variables = entry(home / ".gemini/settings.json", "mcpServers")["env"]
    assert (variables["MY_KEY"], variables["REGION"]) == ("${MY_KEY}", "${REGION}")
