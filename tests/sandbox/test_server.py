"""The sandbox as an agent meets it, through a real client."""

import shlex
import socket
import subprocess
import sys

import pytest
from click.testing import CliRunner

from recoil.cli.main import main


def follow_advice(reply):
    (line,) = [line for line in reply.text.splitlines() if "recoil allow" in line]
    assert line.startswith("[recoil] ")
    program, *words = shlex.split(line.partition("to run: ")[2])
    assert (program, CliRunner().invoke(main, words).exit_code) == ("recoil", 0)


@pytest.mark.parametrize("mode", ["bwrap", "landlock"])
@pytest.mark.slow
async def test_a_session_moves_into_the_wider_sandbox_with_its_variables(
    mode, sandbox_for, serve, home
):
    await sandbox_for(mode)
    (table := home / "my sales.csv").write_text("region,total")
    with socket.create_server(("127.0.0.1", 0)) as listener:
        address = listener.getsockname()
        async with serve("--sandbox", mode) as client:
            await client.ok(f"import socket; path, address = {str(table)!r}, {address}")
            for code, result in (
                ("open(path).read()", "'region,total'"),
                ("socket.create_connection(address).send(b'hi')", "2"),
            ):
                refused = await client.python(code)
                assert refused.status == "error"
                follow_advice(refused)
                assert result in (await client.ok(code)).splitlines()

            program = f"open({str(table)!r}, 'a').write('!')"
            follow_advice(await client.call("script", code=program))
            assert (await client.call("script", code=program)).status == "ok"
    assert table.read_text() == "region,total!"


async def test_the_servers_own_variables_do_not_reach_code(serve, home):
    own = {"PYTHONPATH": str(home), "VIRTUAL_ENV": str(home), "API_KEY": "k", "REGION": "north"}
    code = f"""
import os
print([os.environ.get(name) == value for name, value in {own}.items()])
"""
    async with serve("--pass-env", "REGION", env=own) as client:
        assert await client.ok(code) == "[False, False, False, True]"


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")
def test_with_no_mechanism_the_server_runs_no_code(project, home):
    done = subprocess.run(
        [sys.executable, "-m", "recoil", "serve", "--project", project],
        env={"PATH": str(home), "RECOIL_HOME": str(home), "RECOIL_LANDLOCK_ABI": "0"},
        input="",
        capture_output=True,
        text=True,
    )
    assert done.returncode
    assert "--sandbox off" in done.stderr
