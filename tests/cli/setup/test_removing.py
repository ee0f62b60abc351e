import json

import pytest

CURSOR = ".cursor/mcp.json"
OLD = {"command": "npx", "args": ["code-executor-mcp"], "env": {"A": "1"}}


def edit(file, change):
    content = json.loads(file.read_text())
    change(content)
    file.write_text(json.dumps(content, indent=4))


@pytest.mark.parametrize(
    ("path", "content"),
    [
        (CURSOR, ""),
        (CURSOR, "{ }"),
        (
            CURSOR,
            '\ufeff{"mcpServers": {"x": {"command": "py3repl", "args": [ /* none */ ]}},}\r\n',
        ),
        (".codex/config.toml", "[mcp_servers.x]\r\ncommand = 'py3repl' # old"),
    ],
)
def test_a_file_that_only_setup_wrote_gets_its_bytes_back(setup, write, path, content):
    file = write(path, content)
    setup()
    setup("--network", "on")
    setup("--remove")
    assert file.read_bytes() == content.encode()
    assert "Nothing to remove" in setup("--remove")


def test_a_file_and_folder_that_setup_made_are_deleted(setup, snapshot):
    setup("--client", "cursor,codex")
    setup("--remove")
    assert snapshot() == {}


def test_later_edits_survive(setup, write):
    file = write(CURSOR, json.dumps({"mcpServers": {"old": OLD}}))
    setup()
    edit(file, lambda c: c["mcpServers"].update(new={"command": "n"}))
    edit(file, lambda c: c["mcpServers"]["old"]["env"].update(B="2"))
    setup("--gpu")
    setup("--remove")
    assert json.loads(file.read_text())["mcpServers"] == {
        "old": OLD | {"env": {"A": "1", "B": "2"}},
        "new": {"command": "n"},
    }


def test_removal_needs_no_backup(setup, write, home):
    file = write(CURSOR, '{\n  "a": 1\n}\n')
    setup()
    next(home.rglob("*.bak")).unlink()
    setup("--remove")
    assert file.read_text() == '{\n  "a": 1\n}\n'


def test_an_entry_that_the_user_edited_goes_only_on_a_yes(setup, write):
    file = write(CURSOR, "{}")
    setup()
    edit(file, lambda c: c["mcpServers"]["recoil"]["args"].append("--gpu"))
    assert "was edited" in setup("--remove", status=1)
    assert "--gpu" in file.read_text()
    setup("--remove", answers="y\ny\n")
    assert json.loads(file.read_text()) == {}


def test_an_entry_that_now_starts_something_else_is_only_forgotten(setup, write):
    file = write(CURSOR, "{}")
    setup()
    file.write_text(mine := '{"mcpServers": {"recoil": {"command": "mine"}}}')
    assert "no longer starts Recoil" in setup("--remove")
    assert file.read_text() == mine
    assert "Nothing to remove" in setup("--remove")


def test_removal_can_be_rehearsed_and_limited_to_a_client(setup, home, snapshot):
    setup("--client", "cursor", "--client", "gemini")
    before = snapshot()
    assert '- "recoil": {' in setup("--remove", "--dry-run")
    assert snapshot() == before
    setup("--remove", "--client", "gemini")
    assert (home / CURSOR).exists() and not (home / ".gemini").exists()


def test_a_record_from_a_newer_recoil_is_refused(setup, write):
    write("recoil/data/setup/record.json", '{"version": 2}')
    assert "newer Recoil" in setup("--remove", status=1)
