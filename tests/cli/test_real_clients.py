"""Each client as `recoil setup --yes` leaves it, in a network namespace that has only loopback."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from support import mock_model
from support.client import server_variables
from support.ray_cluster import isolated

TOOLS = Path(__file__).parents[2] / ".tools"
PROGRAMS = TOOLS / "clients/node_modules/.bin"
CODE = "visits = globals().get('visits', 0) + 1; print(f'visit number {visits}')"
PROVIDER = f'{{name = "mock", base_url = "{mock_model.ADDRESS}/v1", wire_api = "responses"}}'
# Claude Code and Gemini CLI leave approval to their own command line.
COMMANDS = {
    "claude-code": ["claude", "--allowedTools", "mcp__recoil", "--print", "Go."],
    "codex": [
        *("codex", "exec", "--skip-git-repo-check", "--model", "mock"),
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

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not PROGRAMS.exists(), reason="No clients in .tools; .ci/run installs them"),
]


@pytest.mark.parametrize("client", COMMANDS)
def test_a_client_runs_a_cell_and_finds_its_variable_after_a_restart(client, project, home):
    (home / ".gemini").mkdir()
    (home / ".gemini/settings.json").write_text(GEMINI_SETTINGS)
    path = os.pathsep.join(map(str, [PROGRAMS, TOOLS / "node22/bin", os.environ["PATH"]]))
    options = {"cwd": project, "env": server_variables({**VARIABLES, "PATH": path}), "text": True}
    setup = [sys.executable, "-m", "recoil", "setup", "--yes", "--no-check", "--client", client]
    subprocess.run([*setup, "--python", sys.executable], check=True, **options)
    twice = ["sh", "-c", '"$@" && "$@"', "sh", *COMMANDS[client]]
    command = isolated(sys.executable, "-P", mock_model.__file__, CODE, *twice)
    done = subprocess.run(command, capture_output=True, timeout=150, **options)
    assert "visit number 2" in done.stdout, done.stdout + done.stderr
    assert "Continuing the kept sessions" in done.stdout
