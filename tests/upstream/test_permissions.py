"""Who decides what may be called and started, and the record of it."""

import json
import os
import sys

import pytest
from click.testing import CliRunner

import recoil
from recoil.cli.main import main
from recoil.upstream import names

SECRET = "tok-91b7e55d20aa"


async def test_nothing_is_callable_by_default_and_a_refusal_starts_nothing(start, lab):
    cell = await start(allow_tool=None)
    assert await cell("print(failure(mcp_tools.lab.echo))") == (
        "forbidden: lab.echo is not allowed. "
        "Ask the user to start Recoil with --allow-tool lab.echo."
    )
    assert lab.count("start") == 0


async def test_a_tool_is_not_allowed_by_looking_like_one_that_is(start, lab):
    lab.offer({"name": "do-it"}, {"name": "do_it"})
    cell = await start(allow_tool="lab.do-it")
    assert await cell("mcp_tools.lab['do-it']()") == "{}"
    assert "forbidden" in await cell("failure(mcp_tools.lab.do_it)")
    assert lab.count("call do_it") == 0


@pytest.mark.parametrize(
    ("pattern", "server", "tool", "allowed"),
    [
        ("*", "git", "log", True),
        ("git.*", "git", "odd.name", True),
        ("git.*", "github", "log", False),
        ("git.*", "git.hub", "log", False),
        ("git.hub.log", "git.hub", "log", True),
        ("*.read_*", "fs", "read_file", True),
        ("fs.read_file", "fs", "read_files", False),
        ("fs.read_file", "FS", "read_file", False),
        ("git", "git", "log", False),
        ("mcp__*", "git", "log", True),
        ("mcp__git__*", "git", "log", True),
        ("mcp__git__*", "git__hub", "log", False),
        ("mcp__my__server__a", "my__server", "a", True),
    ],
)
def test_a_pattern_matches_whole_names(pattern, server, tool, allowed):
    assert names.allows([pattern], server, tool) is allowed


async def test_a_sessions_own_rule_decides_in_place_of_the_setting(start):
    cell = await start(allow_tool="lab.crash")
    cell.session.allowed_tools = lambda server, tool: tool == "echo"
    assert await cell("mcp_tools.call('mcp__lab__echo')") == "{}"
    assert "allowedTools" in await cell("failure(mcp_tools.lab.crash)")


async def test_every_call_is_audited_without_its_arguments(start):
    cell = await start(allow_tool=["lab.echo", "lab.hold", "lab.crash"])
    await cell(
        "mcp_tools.lab.echo(note='private words')\n"
        "failure(mcp_tools.lab.babble)\n"
        "failure(mcp_tools.call, 'nowhere', 'echo')\n"
        "failure(mcp_tools.call, 'lab', 'hold', timeout=0.2)\n"
        "failure(mcp_tools.lab.crash)"
    )
    assert [(entry["tool"], entry["status"], entry["session"]) for entry in cell.audited()] == [
        ("lab.echo", "success", "work"),
        ("lab.babble", "rejected", "work"),
        ("nowhere.echo", "rejected", "work"),
        ("lab.hold", "timeout", "work"),
        ("lab.crash", "failure", "work"),
    ]
    assert "private words" not in str(cell.audited())


@pytest.mark.slow
async def test_a_client_sees_no_upstream_tool_and_its_request_is_tied_to_the_call(
    serve, write_servers, lab
):
    def request_ids(event):
        listed = CliRunner().invoke(main, ["audit", "--json", "--event", event]).stdout
        return [json.loads(line)["correlationId"] for line in listed.splitlines()]

    lab.offer(*({"name": f"report_{n}"} for n in range(1000)))
    path = write_servers({"lab": lab.entry()})
    async with serve("--mcp-config", path, "--allow-tool", "lab.*") as client:
        before = (await client.sdk.list_tools()).model_dump_json(by_alias=True, exclude_none=True)
        assert lab.count("start") == 0
        for tool in ("python", "script"):
            await client.call(tool, code="import mcp_tools; mcp_tools.lab.echo()")
        after = await client.sdk.list_tools(cache_mode="refresh")
    assert after.model_dump_json(by_alias=True, exclude_none=True) == before
    assert len(before) <= 8000
    assert request_ids("upstream_call") == request_ids("tool_call")
    assert len(set(request_ids("tool_call"))) == 2


async def test_a_server_gets_its_own_credential_and_code_gets_none(use, lab, other, monkeypatch):
    monkeypatch.setenv("SOURCE", SECRET)
    env = {"API_KEY": "env:SOURCE"}
    cell = await use({"lab": lab.entry(env=env), "dead": other.entry("dead", env=env)})
    await cell("value, length = mcp_tools.lab.variable(name='API_KEY')")
    assert await cell("value[:7], length") == f"('[masked', {len(SECRET)})"
    assert await cell("mcp_tools.lab.variable(name='SOURCE')") == "[None, 0]"
    assert await cell("'no licence for [masked' in failure(mcp_tools.dead.echo)") == "True"


async def test_a_package_runner_starts_outside_the_project(use, tmp_path, lab, other):
    (tmp_path / "npx").symlink_to(os.path.realpath(sys.executable))
    npx = {"command": str(tmp_path / "npx")}
    cell = await use({"lab": lab.entry() | npx, "other": other.entry(cwd=".") | npx})
    await cell("mcp_tools.search('echo')")
    assert (lab.count("in /"), other.count(f"in {cell.runtime._core.settings.project}")) == (1, 1)


def trust(path):
    assert CliRunner().invoke(main, ["trust", "-y", str(path)]).exit_code == 0


async def test_an_edit_to_a_file_in_the_project_starts_nothing_until_it_is_trusted(
    start, project, write_servers, lab, other
):
    path = write_servers({"lab": lab.entry()}, project / "servers.json")
    cell = await start(mcp_config=path)
    write_servers({"lab": other.entry(), "new": other.entry()}, path)
    assert await cell("mcp_tools.lab.echo()") == "{}"
    assert "recoil trust" in await cell("failure(lambda: mcp_tools.new.echo())")
    assert (lab.count("start"), other.count("start")) == (1, 0)
    trust(path)
    assert await cell("mcp_tools.new.echo()") == "{}"


async def test_a_file_that_the_project_names_needs_trust_of_its_own(
    start, project, write_servers, lab
):
    path = write_servers({"lab": lab.entry()}, project / "servers.json")
    (project / "recoil.toml").write_text('mcp_config = "servers.json"')
    trust(project / "recoil.toml")
    cell = await start(mcp_config=None)
    assert "recoil trust" in await cell("mcp_tools.search('echo')")
    trust(path)
    assert await cell("mcp_tools.lab.echo()") == "{}"


async def test_the_users_edit_takes_effect_and_a_broken_one_loses_nothing(
    cell, write_servers, lab, other
):
    path = cell.runtime._core.settings.mcp_config
    await cell("mcp_tools.lab.echo()")
    write_servers({"lab": lab.entry(), "new": other.entry()}, path)
    assert await cell("mcp_tools.lab.echo(), mcp_tools.new.echo()") == "({}, {})"
    path.write_text("{")
    assert await cell("mcp_tools.new.echo()") == "{}"
    assert "is not valid JSON" in await cell("mcp_tools.search('echo')")
    assert lab.count("start") == 1


@pytest.mark.parametrize(
    ("content", "cause"), [(None, "does not exist"), ("{,", "not valid JSON"), ("[]", "mcpServers")]
)
async def test_an_unfit_file_is_refused_at_the_start(project, tmp_path, content, cause):
    if content:
        (tmp_path / "servers.json").write_text(content)
    with pytest.raises(recoil.RecoilError, match=cause):
        async with recoil.open_runtime(project, mcp_config=tmp_path / "servers.json"):
            pass
