"""Owners on one server can neither see nor reach each other."""

import asyncio
import sys
import tempfile
from pathlib import Path

import pytest
from support.client import until
from support.hosted import hosting, tool_call

from recoil.base.paths import Paths
from recoil.config import Configuration
from recoil.config.tokens import TokenStore

PLANT = """
import os, socket, tempfile
places = [os.getcwd(), tempfile.gettempdir(), os.environ["XDG_CACHE_HOME"], "/dev/shm"]
files = [os.path.join(place, "recoil-test-of-ada") for place in places]
for file in files:
    os.makedirs(os.path.dirname(file), exist_ok=True)
    with open(file, "w") as opened: opened.write("private")
listener = socket.create_server(("127.0.0.1", 0))
print(listener.getsockname()[1], *files, sep="\\n")
"""


@pytest.fixture
async def ada(team):
    async with team.client("ada") as client:
        await client.do("create", name="work")
        yield client
        await client.do("close", name="work")


@pytest.fixture
async def bo(team):
    async with team.client("bo", "legacy") as client:
        await client.do("create", name="work")
        yield client
        await client.do("close", name="work")


async def test_sessions_saves_and_environments_are_each_owners_own(ada, bo):
    await ada.ok("salary = 7", session="work")
    await ada.do("fork", session="work", name="payroll")
    await ada.do("save", session="work", name="january")
    assert (await ada.call("environments", action="create", name="models")).status == "ok"
    assert "NameError" in (await bo.python("salary", session="work")).text
    assert (await bo.python("1", session="payroll")).code == "SESSION_ERROR"
    assert (await bo.session("resume", session="work", name="january")).status == "error"
    seen = [
        await bo.session("list"),
        await bo.python("1", session="unknown"),
        await bo.session("resume", session="work", name="unknown"),
        await bo.call("environments", action="list"),
    ]
    text = " ".join(reply.text for reply in seen)
    assert not [name for name in ("payroll", "january", "models") if name in text]


async def test_a_forks_kept_files_are_its_owners_alone(ada, bo):
    if "own files" not in await ada.do("fork", session="work", name="draft"):
        pytest.skip("a fork's own files need bubblewrap")
    await ada.ok("!echo 7 > bonus.txt", session="draft")
    await ada.do("close", name="draft")
    assert "draft" not in await bo.do("list")
    assert (await bo.session("adopt", session="work", name="draft")).status == "error"
    assert (await ada.call("files", action="read", path="bonus.txt")).status == "error"
    await ada.do("adopt", session="work", name="draft")
    assert await ada.ok("!cat bonus.txt", session="work") == "7"


async def test_no_tool_or_code_reaches_anothers_files_or_ports(team, ada, bo):
    port, *files = (await ada.ok(PLANT, session="work")).splitlines()
    for file in [*files, str(team.store.file)]:
        assert await bo.ok(f"import os; os.path.exists({file!r})", session="work") == "False"
        assert (await bo.call("files", action="read", path=file)).code == "FILE_ERROR"
    workspace = str(Path(files[0]).parent)
    assert (await bo.session("create", project=workspace)).code == "FILE_ERROR"
    for each in (port, team.address.rpartition(":")[2]):
        code = f"import socket; socket.create_connection(('127.0.0.1', {each}))"
        assert "ConnectionRefusedError" in (await bo.python(code, session="work")).text


async def test_an_environment_that_all_share_cannot_be_changed(ada):
    reply = await ada.call("packages", action="uninstall", packages=["not-installed-anywhere"])
    assert (reply.code, "shared by everyone" in reply.text) == ("ENV_ERROR", True)


async def test_an_mcp_session_id_is_useless_with_another_token(team):
    ping = {
        "headers": await team.handshake("ada"),
        "json": {"jsonrpc": "2.0", "id": 2, "method": "ping"},
    }
    assert [(await team.post(name, ping)).status_code for name in ("bo", "ada")] == [404, 200]


async def test_revoking_ends_running_work_and_a_new_token_finds_only_the_files(team):
    before = set(team.descendants())
    team.add("cy")
    await team.post("cy", tool_call("session", action="create", name="work"))
    code = "open('kept', 'w').close(); import time; time.sleep(100)"
    call = asyncio.create_task(team.post("cy", tool_call("python", code=code, session="work")))
    await until((team.store.file.parents[1] / "data/owners/cy/workspace/kept").exists)
    team.store.revoke("cy")
    assert (await call).json()["result"]["_meta"]["recoil"]["status"] != "running"
    assert (await team.get("/metrics", "cy")).status_code == 401
    await until(lambda: set(team.descendants()) <= before)
    team.add("cy")
    async with team.client("cy") as cy:
        assert "no sessions" in await cy.do("list")
        assert "kept" in (await cy.call("files", action="list")).text


@pytest.mark.slow
async def test_a_lone_owner_keeps_the_project_when_others_join(tmp_path):
    where = "import os; print(os.getcwd(), os.path.exists({!r}))".format(
        f"{tmp_path}/project/notes"
    )
    with hosting(tmp_path, "--sandbox", "bwrap") as first:
        async with first.client("ada") as ada:
            await ada.call("files", action="write", path="notes", content="private")
            await ada.call("files", action="write", path="recoil.toml", content="max_sessions = 1")
        first.add("bo")
        async with first.client("bo") as bo:
            assert (await bo.call("script", code=where)).text.endswith("bo/workspace False")
    with hosting(tmp_path, "--sandbox", "bwrap", owners=()) as second:
        second.tokens = first.tokens
        async with second.client("bo") as bo, second.client("ada") as ada:
            assert (await ada.call("script", code=where)).text == f"{tmp_path}/project True"
            assert [(await bo.session("create")).status for _ in "12"] == ["ok", "ok"]
            assert [(await ada.session("create")).status for _ in "12"] == ["ok", "error"]


async def test_one_owner_cannot_take_every_place_for_cells(tmp_path):
    flags = ("--sandbox", "bwrap", "--max-concurrent-cells", 2, "--max-queued-cells", 0)
    with hosting(tmp_path, *flags, owners=("ada", "bo")) as server:
        async with server.client("ada") as ada, server.client("bo") as bo:
            slow = await ada.call("script", code="import time; time.sleep(100)", wait=0.1)
            refused = await ada.call("script", code="print(1)")
            assert (slow.status, refused.code) == ("running", "LIMIT_ERROR")
            assert (await bo.call("script", code="print(1)")).text == "1"


def configure(project, **given):
    return Configuration(Paths.locate(), {"project": project, "http": "127.0.0.1:0", **given})


def test_an_interpreter_in_one_owners_project_is_not_given_to_others(project):
    store = TokenStore(Paths.locate())
    store.add("ada")
    store.offer_project("ada", project)
    python = project / ".venv/bin/python"
    python.parent.mkdir(parents=True)
    python.symlink_to(sys.executable)
    server = configure(project, python=str(python))
    assert [server.for_owner(name).settings.python for name in ("ada", "bo")] == [str(python), None]


def test_no_owner_is_allowed_the_folder_of_everyones_temporary_files(project):
    owner = configure(project, allow_read=[tempfile.gettempdir(), project]).for_owner("ada")
    assert owner.settings.allow_read == (project,)
    assert "temporary files" in owner.notices[0]


def test_a_broken_settings_file_in_a_workspace_does_not_lock_its_owner_out(project):
    server = configure(project)
    (server.for_owner("ada").settings.project / "recoil.toml").write_text("= broken")
    assert "not valid TOML" in server.for_owner("ada").notices[0]
