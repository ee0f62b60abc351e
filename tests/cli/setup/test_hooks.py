import json
import shutil
import subprocess

import pytest

OWN = {"matcher": "Bash", "hooks": [{"type": "command", "command": "./check.sh"}]}
FILES = {
    "claude-code": (".claude/settings.json", "PreToolUse"),
    "codex": (".codex/hooks.json", "PreToolUse"),
    "gemini": (".gemini/settings.json", "BeforeTool"),
}


@pytest.mark.parametrize("client", FILES)
def test_hooks_join_the_users_own_once_and_go_again(client, setup, write):
    name, event = FILES[client]
    original = "\ufeff" + json.dumps({"hooks": {event: [OWN]}}, indent=2).replace("\n", "\r\n")
    file = write(name, original)
    assert " hook " in setup("--client", client, "--hooks")
    assert "Nothing to change" in setup("--client", client, "--hooks")
    own, recoils = json.loads(file.read_bytes())["hooks"][event]
    assert own == OWN and recoils["matcher"]
    setup("--remove")
    assert file.read_bytes() == original.encode()


def test_removal_keeps_the_hooks_that_the_user_has_added_since(setup, home):
    setup("--client", "claude-code", "--hooks")
    settings = json.loads((file := home / ".claude/settings.json").read_text())
    settings["hooks"]["Stop"][0]["hooks"] += OWN["hooks"]
    file.write_text(json.dumps(settings))
    setup("--remove", "--hooks")
    assert json.loads(file.read_text()) == {"hooks": {"Stop": [{"hooks": OWN["hooks"]}]}}
    assert "recoil" in json.loads((home / ".claude.json").read_text())["mcpServers"]


def test_yes_alone_writes_no_hooks_and_the_wizard_asks(setup, home, project):
    setup("--client", "claude-code")
    assert not (home / ".claude").exists()
    asked = setup("--client", "claude-code", "--scope", "project", answers="\n\n\n\ny\n\n")
    assert "Add hooks" in asked and (project / ".claude/settings.json").exists()
    setup("--remove")
    assert not list(project.iterdir())


def test_the_written_command_finds_recoils_folders_with_no_variables(setup, home, project):
    setup("--client", "claude-code", "--hooks")
    (group,) = json.loads((home / ".claude/settings.json").read_text())["hooks"]["UserPromptSubmit"]
    event = json.dumps({"hook_event_name": "UserPromptSubmit", "cwd": str(project)})
    command, env = group["hooks"][0]["command"], {"HOME": str(home), "PATH": "/usr/bin:/bin"}
    subprocess.run(command, shell=True, input=event, text=True, env=env, check=True)
    assert list((home / "recoil/data/hooks/conversations").iterdir())
    shutil.rmtree(home / "recoil/data/hooks")


def test_a_file_whose_hooks_are_no_lists_is_left_alone(setup, write):
    file = write(".claude/settings.json", '{"hooks": {"Stop": "x"}}')
    assert "is not a list" in setup("--client", "claude-code", "--hooks", status=1)
    assert file.read_text() == '{"hooks": {"Stop": "x"}}'
