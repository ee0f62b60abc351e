import json
import tomllib

import pytest

from recoil.cli.setup.legacy import toolset_replacing

CURSOR = ".cursor/mcp.json"
OLD = """{
  "mcpServers": {
    "runner": {
      "command": "node", // version 20
      "args": ["/src/mcp_code_executor/build/index.js"],
      "env": {"ENV_TYPE": "venv", /* mine */ "API_KEY": "sk-0123456789abcdef"}
    }
  }
}
"""


@pytest.mark.parametrize(
    ("command", "toolset"),
    [
        ("node /src/mcp_code_executor/build/index.js", "mcp-code-executor"),
        ("docker run -i --rm mcp-code-executor:latest", "mcp-code-executor"),
        ("npx -y @smithery/cli run @bazinga012/mcp_code_executor", "mcp-code-executor"),
        ("node C:\\src\\python-executor\\build\\index.js", "python-executor"),
        ("/src/mcp-python-executor-main/build/index.js", "python-executor"),
        ("uv --directory /src/mcp-py3repl run server.py", "py3repl"),
        ("python -m mcp_py3repl.server", "py3repl"),
        ("cmd /c npx -y code-executor-mcp@1.0.5", "code-executor-mcp"),
        ("node /src/code-executor-MCP/dist/index.js", "code-executor-mcp"),
        ("npx -y server-filesystem /src/mcp_code_executor", None),
        ("uvx mcp-server-git --repository ~/python-executor", None),
        ("uvx mcp-safe-local-python-executor", None),
        ("/bin/recoil serve --toolset py3repl", None),
    ],
)
def test_an_older_server_is_known_by_what_it_runs(command, toolset):
    program, *arguments = command.split()
    assert toolset_replacing("x", {"command": program, "args": arguments}) == toolset


def test_a_renamed_checkout_is_known_by_its_variables_or_its_name():
    entry = {"command": "node", "args": ["/opt/x/index.js"]}
    assert toolset_replacing("x", entry | {"env": {"VENVS_BASE_PATH": "/v"}}) == "python-executor"
    assert toolset_replacing("mcp-py3repl", entry) == "py3repl"
    assert toolset_replacing("python-executor", entry) is None


def test_a_switched_entry_keeps_its_name_variables_and_comments(setup, write):
    file = write(CURSOR, OLD)
    shown = setup()
    assert "sk-0123456789abcdef" not in shown
    text = file.read_text()
    assert OLD.splitlines()[5] in text and "// version 20" in text
    plain = json.loads(text.replace("// version 20", "").replace("/* mine */", ""))["mcpServers"]
    assert plain["runner"]["command"] == plain["recoil"]["command"]
    assert plain["runner"]["args"][-3:] == ["serve", "--toolset", "mcp-code-executor"]
    assert "Nothing to change" in setup()


@pytest.mark.parametrize(("flags", "answers"), [(["--no-switch"], None), ([], "\n" * 5 + "n\ny\n")])
def test_the_offer_can_be_declined(setup, write, flags, answers):
    file = write(CURSOR, OLD)
    setup(*flags, answers=answers)
    assert "mcp_code_executor/build" in file.read_text() and '"recoil"' in file.read_text()


def test_variables_that_were_arguments_become_variables_and_go_back(setup, write):
    old = '[mcp_servers.x]\ncommand = "docker"\nargs = ["run", "-e", "A=1", "mcp-code-executor"]\n'
    file = write(".codex/config.toml", old + "\n# mine\n[tui]\n")
    setup()
    assert tomllib.loads(file.read_text())["mcp_servers"]["x"]["env"] == {"A": "1"}
    file.write_text("# later\n" + file.read_text())
    setup("--remove")
    assert file.read_text() == "# later\n" + old + "\n# mine\n[tui]\n"


def test_entries_of_one_project_are_switched_where_they_stand(setup, write, project):
    old = {"mcpServers": {"py": {"command": "uvx", "args": ["mcp-py3repl"]}}}
    user = write(".claude.json", json.dumps({"projects": {"/work/a": old, "/work/b": {}}}))
    shared = write(project / ".mcp.json", json.dumps(old))
    setup()
    for servers in (
        json.loads(user.read_text())["projects"]["/work/a"]["mcpServers"],
        json.loads(shared.read_text())["mcpServers"],
    ):
        assert list(servers) == ["py"] and servers["py"]["args"][-1] == "py3repl"


def test_later_flags_reach_an_entry_that_was_switched_earlier(setup, write):
    file = write(CURSOR, OLD)
    setup()
    setup("--network", "off")
    assert file.read_text().count('"--network"') == 2
    file.write_text(file.read_text() + "// later\n")
    setup("--remove")
    assert "--network" not in file.read_text() and '"node"' in file.read_text()


def test_project_scope_leaves_the_users_own_entries_alone(setup, write):
    file = write(CURSOR, OLD)
    setup("--scope", "project")
    assert file.read_text() == OLD
