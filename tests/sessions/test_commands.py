"""`script` with `command`: a shell command as a job."""

import re
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.anyio


async def shell(client, command, **arguments):
    return await client.call("script", command=command, **{"wait": 150, **arguments})


async def test_a_command_runs_in_the_activated_environment(client, project):
    command = 'pwd; python -c "import sys; print(sys.prefix)"; echo "$GREETING $(tr a-z A-Z)" >&2'
    reply = await shell(client, command, stdin="café\n", env=["GREETING=hello"])
    assert reply.status == "ok", reply.text
    folder, prefix, greeting = reply.text.splitlines()
    assert (Path(folder), prefix, greeting) == (project, sys.prefix, "hello CAFé")


@pytest.mark.parametrize(
    ("command", "status", "said"),
    [
        ("echo partly; exit 3", "error", r"partly\n.*exited with (code|status) 3"),
        ("no-such-program", "error", r"not found\n.* 127"),
        ("--version", "error", "not found"),
        ("kill -9 $$", "crashed", "SIGKILL"),
        ("cat; yes | head -n 1", "ok", r"^y\s*$"),
        ("sleep 600 & echo left", "ok", "left"),
    ],
)
async def test_the_reply_says_how_a_command_ended(client, command, status, said):
    reply = await shell(client, command)
    assert reply.status == status and re.search(said, reply.text), reply.text


async def test_a_long_command_is_polled_and_timed_out(client, project):
    reply = await shell(client, "until [ -e go ]; do sleep 0.02; done; echo went", wait=0.1)
    assert reply.status == "running"
    (project / "go").touch()
    assert "went" in await client.ok(None, session=reply.session)
    assert (await shell(client, "sleep 600 | cat", timeout=0.2)).status == "timeout"


async def test_a_command_is_a_step_of_its_session(client, project):
    (project / "notes.txt").write_text("first\n")
    await client.do("checkpoint", name="before")
    await shell(client, "sed -i s/first/second/ notes.txt && mkdir out && echo x > out/x")
    assert (project / "notes.txt").read_text() == "second\n"
    await client.do("restore", name="before", files=True)
    assert (project / "notes.txt").read_text() == "first\n" and not (project / "out").exists()


async def test_python_loses_no_output_when_it_is_killed(client):
    reply = await shell(client, "python -c 'import os; print(42); os.kill(os.getpid(), 9)'")
    assert reply.text.startswith("42\n")


async def test_in_a_fork_a_command_and_an_edit_work_on_its_files(sandboxed, serve, project):
    (project / "notes.txt").write_text("first")
    async with serve("--sandbox", "bwrap") as client:
        await client.do("fork", name="other", files=True)
        edit = {"action": "edit", "path": "notes.txt", "old": "first", "content": "second"}
        await client.call("files", session="other", **edit)
        reply = await shell(client, "cat notes.txt; touch new", session="other")
    assert reply.text.startswith("second")
    assert (project / "notes.txt").read_text() == "first" and not (project / "new").exists()


async def test_the_sandbox_confines_a_command_and_says_so(sandboxed, serve, tmp_path):
    (tmp_path / "outside.txt").write_text("private words")
    async with serve() as client:
        reply = await shell(client, f"cat {tmp_path}/outside.txt")
    assert reply.status == "error" and "private words" not in reply.text
    assert "recoil allow read" in reply.text


async def test_dotenv_reaches_a_command_only_when_it_is_on(client, project, serve):
    (project / ".env").write_text("COLOUR=blue\n")
    assert (await shell(client, "echo ${COLOUR:-unset}")).text.strip() == "unset"
    async with serve("--dotenv", "on") as other:
        assert (await shell(other, "echo ${COLOUR:-unset}")).text.startswith("blue")


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        ({"command": "touch ran", "code": "1"}, "exactly one"),
        ({"command": "touch", "args": ["ran"]}, "Write them into the command"),
        ({"command": "touch ran\0"}, "NUL"),
        ({"command": "touch ran #" + "é" * 50_000}, "the limit is 100,000"),
    ],
    ids=["two programs", "args", "nul", "too long"],
)
async def test_a_bad_command_is_refused(client, project, arguments, said):
    reply = await client.call("script", **arguments)
    assert reply.status == "error" and said in reply.text and not (project / "ran").exists()


async def test_the_library_runs_a_command(runtime):
    result = await runtime.run_script(command="echo $((6 * 7))")
    assert (result.status, result.output.strip()) == ("ok", "42")
