"""Asking the user to allow what was blocked, through a real client in both protocol eras."""

import json
import socket
from contextlib import asynccontextmanager

import mcp
import pytest
from support.client import Client, serve_command, server_variables

from recoil.base.paths import Paths
from recoil.config import Configuration
from recoil.errors import RecoilError
from recoil.sandbox import consent


@asynccontextmanager
async def user_who_answers(answers, project, *flags, mode="auto"):
    """A client, and the questions that its user saw."""
    questions = []

    async def answer(context, request):
        questions.append(request.message)
        (field,) = request.requested_schema["properties"]
        choice = answers.pop(0)
        return mcp.types.ElicitResult(action="accept", content={field: choice} if choice else {})

    command, *args = serve_command(project, *flags)
    server = mcp.StdioServerParameters(command=command, args=args, env=server_variables())
    async with mcp.Client(server, mode=mode, elicitation_callback=answer) as sdk:
        yield Client(sdk), questions


@pytest.mark.parametrize("mode", ["auto", "legacy"])
@pytest.mark.slow
async def test_the_user_decides_and_is_asked_once(mode, project, home):
    files = [home / name for name in ("once.csv", "always.csv", "never.csv", "unseen.csv")]
    (home / ".aws").mkdir()
    for file in (*files, home / ".aws/config"):
        file.write_text("data")
    answers = ["session", "project", "no", None]
    async with user_who_answers(answers, project, mode=mode) as (client, questions):
        await client.ok("kept = 42")
        for file in files[:2]:
            code = f"open('runs', 'a').write('.'); open({str(file)!r}).read(), kept"
            reply = await client.python(code)
            assert "run it again" in reply.text and "recoil allow" not in reply.text
            assert "('data', 42)" in await client.ok(code)
        assert "refused" in (await client.python(f"open({str(files[2])!r})")).text
        for file in (files[3], *files[2:], home / ".aws/config"):
            assert "recoil allow read" in (await client.python(f"open({str(file)!r})")).text
    assert (project / "runs").read_text() == "...."
    assert [question.rpartition(" ")[2] for question in questions] == [f"{f}?" for f in files]
    paths = Paths.locate()
    assert Configuration(paths, {"project": project}).settings.allow_read == (files[1],)
    lines = [line for log in paths.audit.iterdir() for line in log.read_text().splitlines()]
    audited = [entry.get("answer") for entry in map(json.loads, lines) if "answer" in entry]
    assert audited == ["session", "project", "no", "none"]


@pytest.mark.slow
async def test_a_child_process_that_was_blocked_leads_to_a_question_too(project):
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
        program = f"import socket; socket.create_connection(('127.0.0.1', {port})); print('in')"
        code = "import subprocess, sys; _ = subprocess.run([sys.executable, 'child.py'])"
        (project / "child.py").write_text(program)
        async with user_who_answers(["session"], project) as (client, questions):
            assert "run it again" in await client.ok(code)
            assert "in" in (await client.ok(code)).splitlines()
            assert questions[0].endswith(f"reach localhost:{port}?")

            serving = "import socket; own = socket.create_server(('127.0.0.1', 0))"
            printing = "print(f'Running on http://127.0.0.1:{own.getsockname()[1]}')"
            assert "browser cannot" in await client.ok(f"{serving}; {printing}")
            assert "browser" not in await client.ok(printing)
            assert "~/out is in a private" in await client.ok("%cd ~\n!mkdir out; touch out/a")


async def test_no_ask_leaves_the_command(project, home):
    (file := home / "data.csv").touch()
    async with user_who_answers([], project, "--no-ask") as (client, questions):
        assert "recoil allow read" in (await client.python(f"open({str(file)!r})")).text
    assert questions == []


def test_only_one_host_or_plain_data_is_offered(place):
    home, paths = place.home, place.paths
    for name in ("data/a.csv", ".ssh/config", ".config/gh/hosts", "keys/id_rsa", "run/log"):
        (home / name).parent.mkdir(parents=True)
        (home / name).touch()
    paths.config.mkdir(parents=True)
    (home / "link").symlink_to(home / ".ssh")
    refused = [home, home.parent, "/tmp", "/", "/proc/1/environ", "/etc/passwd", paths.config]
    names = (".ssh", ".ssh/config", ".config/gh", "keys", "keys/id_rsa", "link", "run", "run/s")
    refused += [home / name for name in (*names, "absent", "data/../.ssh")]
    with socket.create_server(str(home / "run/s"), family=socket.AF_UNIX):
        assert [path for path in refused if consent.may_offer(paths, "read", str(path))] == []
    hosts = ("on", "*.test", "a.test,b.test", "localhost", "169.254.7.7:80", "HOST:PORT", "a\n")
    assert [host for host in hosts if consent.may_offer(paths, "net", host)] == []
    for kind, value in (("write", "/usr/lib"), ("socket", home / "data"), ("env", "HOME")):
        with pytest.raises(RecoilError, match="recoil allow"):
            consent.allow(paths, place.project, kind, str(value), via="page")
    for kind, value in (("write", home / "data"), ("net", "a.test:443")):
        assert str(value) in consent.allow(paths, place.project, kind, str(value), via="page")
    policy = place.access().policy()
    assert (home / "data" in policy.write, policy.network) == (True, "a.test:443")
