"""Allowing a path, a host or a variable while a session runs."""

import os
import socket
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from click.testing import CliRunner

from recoil.cli.main import main

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")

# Nothing here is held by a variable, or could be pickled.
WORK = """
import decimal, os, sqlite3, subprocess, threading, time
threading.Thread(target=time.sleep, args=[300], daemon=True, name="sleeper").start()
child = subprocess.Popen(["sleep", "300"]).pid
decimal.getcontext().prec = 50
db = sqlite3.connect(":memory:"); db.execute("create table t(a)")
db.execute("insert into t values (1)")
def state():
    is_alive = os.path.exists(f"/proc/{child}")
    return threading.active_count(), is_alive, decimal.getcontext().prec, db.in_transaction
"""
INTACT = "(2, True, 50, True)"


def allow(project, *words):
    done = CliRunner().invoke(main, ["allow", *map(str, words), "--project", str(project)])
    assert done.exit_code == 0, done.output
    return done.output


class Greeter(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.end_headers()
        self.wfile.write(b"hello")

    def log_message(self, *_):
        pass


@pytest.fixture
def web_port():
    with HTTPServer(("127.0.0.1", 0), Greeter) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server.server_port
        server.shutdown()


@pytest.mark.slow
async def test_a_grant_of_a_path_costs_the_session_nothing(sandbox_for, serve, project, home):
    await sandbox_for("bwrap")
    for folder in ("data", "out/.git"):
        (home / folder).mkdir(parents=True)
    (home / "data/a.txt").write_text("a")
    (home / "out/.git/config").write_text("")
    (beside := project.parent / "beside.txt").write_text("b")
    async with serve("--sandbox", "bwrap") as client:
        await client.ok(WORK + f"home = {str(home)!r}")
        await client.ok("1")
        allow(project, "read", home / "data")
        assert await client.ok("open(home + '/data/a.txt').read()") == "'a'"
        assert (await client.python("open(home + '/data/b.txt', 'w')")).status == "error"

        allow(project, "write", home / "out")
        await client.ok("open(home + '/out/new.txt', 'w').close()")
        assert (home / "out/new.txt").exists()
        assert (await client.python("os.unlink(home + '/out/.git/config')")).status == "error"

        allow(project, "read", project.parent)
        moved = "open('x', 'w').close(); os.rename('x', os.getcwd() + '/y');"
        assert "'b'" in await client.ok(f"{moved} open({str(beside)!r}).read()")
        assert await client.ok("state()") == INTACT

        await client.do("undo", steps=6)
        assert "'a'" in await client.ok("open(home + '/data/a.txt').read()")

        assert "threads" in allow(project, "read", home / "data", "--remove")
        assert (await client.python("open(home + '/data/a.txt')")).status == "error"
        script = await client.call("script", code=f"open({str(home / 'data/a.txt')!r})")
        assert script.status == "error"


@pytest.mark.slow
@pytest.mark.parametrize("mode", ["bwrap", "landlock"])
async def test_a_grant_of_a_host_or_a_variable_costs_the_session_nothing(
    mode, sandbox_for, serve, project, web_port
):
    await sandbox_for(mode)
    fetch = f"import urllib.request as r; r.urlopen('http://127.0.0.1:{web_port}').read()"
    unlisted = "r.urlopen('http://unlisted.invalid')"
    async with serve("--sandbox", mode, env={"REGION": "north"}) as client:
        await client.ok(WORK)
        assert (await client.python(fetch)).status == "error"
        allow(project, "net", f"localhost:{web_port}")
        assert await client.ok(fetch) == "b'hello'"
        assert "403" in (await client.python(unlisted)).text

        with socket.create_server(("127.0.0.1", 0)) as second:
            allow(project, "net", f"localhost:{second.getsockname()[1]}")
            await client.ok(f"import socket; socket.create_connection({second.getsockname()});")
        allow(project, "env", "REGION")
        assert await client.ok("os.environ['REGION']") == "'north'"
        assert await client.ok("state()") == INTACT


@pytest.mark.slow
async def test_a_move_to_a_new_sandbox_names_all_that_it_loses(sandbox_for, serve, project, home):
    await sandbox_for("landlock")
    (home / "data").mkdir()
    async with serve("--sandbox", "landlock") as client:
        await client.ok(WORK)
        allow(project, "read", home / "data")
        reply = await client.ok("1")
    for loss in ("sleeper", "sleep 300", "transaction", "imported anew"):
        assert loss in reply


async def test_a_named_pipe_in_a_read_only_folder_takes_no_writes(sandbox_for, place):
    (folder := place.home / "data").mkdir()
    os.mkfifo(pipe := folder / "pipe")
    code = (
        f"import os; os.mkfifo('own'); os.open('own', os.O_RDWR); os.open({str(pipe)!r}, os.O_RDWR)"
    )
    printed = await place.run(await sandbox_for("bwrap"), code, allow_read=[folder])
    assert f"Read-only file system: {str(pipe)!r}" in printed


@pytest.mark.slow
async def test_a_folder_that_is_allowed_later_is_a_forks_own_too(sandbox_for, serve, project, home):
    await sandbox_for("bwrap")
    (out := home / "out").mkdir()
    async with serve("--sandbox", "bwrap") as client:
        await client.do("fork", name="fork")
        await client.ok(WORK + "open('first', 'w');", session="fork")
        allow(project, "write", out)
        await client.ok(f"os.rename('first', 'second'); open('{out}/new', 'w');", session="fork")
        assert await client.ok("state()", session="fork") == INTACT
        assert (os.listdir(out), os.listdir(project)) == ([], [])
        await client.do("adopt", name="fork")
    assert (os.listdir(out), os.listdir(project)) == (["new"], ["second"])
