"""Each client as `recoil setup --yes` leaves it, in a network namespace that has only loopback."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from support import mock_model
from support.client import server_variables
from support.ray_cluster import isolated
from support.trees import plant, tree

TOOLS = Path(__file__).parents[2] / ".tools"
PROGRAMS = TOOLS / "clients/node_modules/.bin"
CODE = "visits = globals().get('visits', 0) + 1; print(f'visit number {visits}')"
PROVIDER = f'{{name = "mock", base_url = "{mock_model.ADDRESS}/v1", wire_api = "responses"}}'
# Claude Code and Gemini CLI leave approval to their own command line.
COMMANDS = {
    "claude-code": ["claude", "--allowedTools", "mcp__recoil", "--print", "Go."],
    "codex": [
        *("codex", "exec", "--skip-git-repo-check", "-c", "model=mock"),
        # Else it tries the network, and waits for that before it exits.
        *("-c", "features.plugins=false", "-c", "analytics.enabled=false"),
        *("-c", "model_provider=mock", "-c", f"model_providers.mock={PROVIDER}", "Go."),
    ],
    "gemini": ["gemini", "--yolo", "--model", "gemini-2.5-flash", "--prompt", "Go."],
}
VARIABLES = {
    "ANTHROPIC_BASE_URL": mock_model.ADDRESS,
    "ANTHROPIC_API_KEY": "mock",
    "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
    "ENABLE_TOOL_SEARCH": "false",  # Else the model has to search for an MCP tool first.
    "GOOGLE_GEMINI_BASE_URL": mock_model.ADDRESS,
    "GEMINI_API_KEY": "mock",
    "GEMINI_CLI_NO_RELAUNCH": "true",  # Else it starts twice, to give itself a larger heap.
    "GEMINI_CLI_TRUST_WORKSPACE": "true",
}
GEMINI_SETTINGS = """{
  "security": {"auth": {"selectedType": "gemini-api-key"}},
  "privacy": {"usageStatisticsEnabled": false}
}"""

RECOIL = [sys.executable, "-m", "recoil"]
CLEAN = "git clean -fdx -e notes.txt"
PATCH = "*** Begin Patch\n*** Update File: notes.txt\n@@\n-mine\n+lost\n*** End Patch\n"
# The second stands for the user's review in /hooks.
CODEX_UNATTENDED = ("--sandbox", "workspace-write", "--dangerously-bypass-hook-trust")
# The flags that let each client run its own tools unattended, and its calls.
OWN_TOOLS = {
    "claude-code": (
        ["--allowedTools", "Bash,Read,Write"],
        lambda notes: [
            ["Bash", {"command": f"{CLEAN}; exit 1"}],
            ["Read", {"file_path": notes}],
            ["Write", {"file_path": notes, "content": "lost"}],
        ],
    ),
    "codex": (
        [*CODEX_UNATTENDED, "--model", "gpt-5.5"],  # An unknown model gets no apply_patch.
        lambda _: [["exec_command", {"cmd": CLEAN}], ["apply_patch", PATCH]],
    ),
    "gemini": (
        [],
        lambda notes: [
            ["run_shell_command", {"command": CLEAN}],
            ["write_file", {"file_path": notes, "content": "lost"}],
        ],
    ),
}

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not PROGRAMS.exists(), reason="No clients in .tools; .ci/run installs them"),
]


@pytest.fixture
def run(project, home):
    """Run a command in the project. With `calls`, it runs beside a model that makes those."""
    (home / ".gemini").mkdir()
    (home / ".gemini/settings.json").write_text(GEMINI_SETTINGS)
    folders = [PROGRAMS, TOOLS / "node22/bin", Path(sys.executable).parent, os.environ["PATH"]]
    variables = server_variables({**VARIABLES, "PATH": os.pathsep.join(map(str, folders))})

    def run_command(*command, calls=None):
        if calls:
            command = isolated(
                sys.executable, "-P", mock_model.__file__, json.dumps(calls), *command
            )
        options = {"cwd": project, "env": variables, "text": True, "timeout": 150}
        done = subprocess.run(command, capture_output=True, **options)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    yield run_command
    shutil.rmtree(home / "recoil/data/hooks", ignore_errors=True)  # That ends the hook service.


@pytest.mark.parametrize("client", COMMANDS)
def test_a_client_runs_a_cell_and_finds_its_variable_after_a_restart(client, run):
    run(*RECOIL, "setup", "--yes", "--no-check", "--client", client, "--python", sys.executable)
    twice = ["sh", "-c", '"$@" && "$@"', "sh", *COMMANDS[client]]
    said = run(*twice, calls=[["python", {"code": CODE}]])
    assert "visit number 2" in said and "Continuing the kept sessions" in said, said


@pytest.mark.parametrize("client", COMMANDS)
def test_what_a_clients_own_tools_destroy_is_named_and_comes_back(client, run, project):
    plant(project, {".gitignore": "*.db\n", "app.db": "rows", "notes.txt": "mine"})
    run("sh", "-c", "git init -q && git add .gitignore")
    before = tree(project)
    run(
        *RECOIL,
        "setup",
        "--yes",
        "--no-check",
        "--hooks",
        "--client",
        client,
        "--keep-seconds",
        "0",
    )
    (flags, calls), (*words, prompt) = OWN_TOOLS[client], COMMANDS[client]
    at = 2 if client == "codex" else 1
    said = run(*words[:at], *flags, *words[at:], prompt, calls=calls(str(project / "notes.txt")))
    assert "[recoil] Deleted app.db." in said and "[recoil] Overwrote notes.txt." in said, said
    assert not (project / "app.db").exists()
    listed = run(*RECOIL, "changes", "--all")
    assert 'prompt 1, "Go."' in listed.splitlines()[0] and f"{client}, {CLEAN}" in listed
    run(*RECOIL, "revert", "--yes", "--since", listed.split()[0])
    assert all(tree(project)[name] == before[name] for name in ("app.db", "notes.txt"))


def test_codex_reaches_the_hooks_and_the_server_from_its_code_mode(run, project):
    """Codex's newest models have one tool, whose JavaScript calls the others."""
    plant(project, {"app.db": "rows", "notes.txt": "mine\n"})
    before = tree(project)
    run(*RECOIL, "setup", "--yes", "--no-check", "--hooks", "--client=codex", "--keep-seconds=0")
    scripts = [
        f"await tools.exec_command({{cmd: 'rm app.db'}}); await tools.apply_patch({PATCH!r})",
        "text(await tools.mcp__recoil__session({action: 'revert', session: 'codex', since: 1}))",
    ]
    command, flags = COMMANDS["codex"], (*CODEX_UNATTENDED, "--model", "gpt-6.3-astra")
    said = run(*command[:2], *flags, *command[2:], calls=[["exec", code] for code in scripts])
    assert "[recoil] Deleted app.db." in said and "[recoil] Overwrote notes.txt." in said, said
    # Codex's sandbox puts empty folders in the project for a moment, which a hook may find too.
    assert "Restored app.db, notes.txt" in said, said
    assert all(tree(project)[name] == before[name] for name in before)


def test_the_plugin_is_valid_and_works_in_the_users_project(run, project):
    root = TOOLS.parent
    for folder in (root, root / "plugin"):
        assert "Validation passed" in run("claude", "plugin", "validate", folder)
    plant(project, {"app.db": "rows"})
    run("claude", "plugin", "marketplace", "add", root)
    run("claude", "plugin", "install", "recoil@recoil")
    calls = [["Bash", {"command": "rm app.db"}], ["session", {"action": "revert"}]]
    tools = "Bash,mcp__plugin_recoil_recoil"
    said = run("claude", "--allowedTools", tools, "--print", "Go.", calls=calls)
    assert "[recoil] Deleted app.db." in said and "Restored app.db." in said, said
    assert (project / "app.db").read_text() == "rows"
