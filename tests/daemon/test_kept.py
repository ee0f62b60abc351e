import os
import re
import shutil
import signal
import socket
from contextlib import ExitStack, contextmanager
from pathlib import Path

import cloudpickle
import psutil
import pytest
from support.client import until
from support.raw import raw_server

import recoil
from recoil.base.paths import Paths
from recoil.daemon import control, link
from recoil.errors import RecoilError
from recoil.model import commands
from recoil.model.notices.sessions import user_widened

KEEP = ("--keep-seconds", 600)
WAITS = """
import os, time
open("started", "w").close()
while not os.path.exists("go"): time.sleep(0.02)
print("meanwhile")
"""


@contextmanager
def visit(project, *flags):
    """A client that leaves by closing stdin."""
    with raw_server(project, *KEEP, *flags) as server:
        yield server
        server.stdin.close()
        assert server.wait(60) == 0


async def runtimes():
    return await control.list_runtimes(Paths.locate())


async def processes():
    (runtime,) = await runtimes()
    root = psutil.Process(runtime.pid)
    return [root, *root.children(recursive=True)]


def have_ended(tree):
    for process in tree:
        try:
            if process.status() != psutil.STATUS_ZOMBIE:
                return False
        except psutil.NoSuchProcess:
            continue
    return True


def resumed(server, reply, name):
    """The value of `name`, from the save that `reply` points to."""
    assert 'name="kept-' in reply, reply
    server.call("session", action="resume", name=re.search(r'name="(kept-[^"]+)"', reply)[1])
    return server.python(name)


async def test_sessions_checkpoints_and_a_running_cell_outlive_their_client(project):
    with visit(project) as first:
        first.python("x = 1")
        first.call("session", action="checkpoint", name="one")
        first.python("x = 2")
    with visit(project):
        pass  # As a client does that only lists the tools.
    with raw_server(project, *KEEP, start_new_session=True) as killed:
        value, said = killed.python("x").splitlines()
        assert (value, "'default'" in said, 'action="restart"' in said) == ("2", True, True)
        killed.send("tools/call", name="python", arguments={"code": WAITS})
        await until((project / "started").exists)
        assert psutil.Process(killed.pid).children() == []
        os.killpg(killed.pid, signal.SIGKILL)
        killed.stdout.read()  # Nothing else holds the pipe open.
    (project / "go").touch()
    with visit(project) as last:
        output, said = last.call("python").splitlines()
        assert (output, "Cell 4 went on" in said) == ("meanwhile", True)
        last.call("session", action="restore", name="one")
        assert last.python("x") == "1"


@pytest.mark.slow
async def test_only_a_free_runtime_with_the_same_terms_is_taken(project, monkeypatch):
    monkeypatch.setenv("UV_GIVEN", "one")
    flags = ("--pass-env", "UV_GIVEN")
    with visit(project, *flags) as first:
        first.python("x = 1")
        with visit(project, *flags) as second:
            assert "NameError" in second.python("x")
            second.call("session", action="close")
    for other in ((*flags, "--network", "on"), (*flags, "--keep-seconds", 0)):
        with visit(project, *other) as server:
            assert "default" not in server.call("session", action="list")
    monkeypatch.setenv("UV_GIVEN", "two")
    with visit(project, *flags) as server:
        assert "default" not in server.call("session", action="list")
    monkeypatch.setenv("UV_GIVEN", "one")
    monkeypatch.setenv("UV_NOT_GIVEN", "two")
    with visit(project / ".." / project.name, *flags) as server:
        assert server.python("x").startswith("1\n")
    assert len(await runtimes()) == 1  # Those with no state have ended at once.


@pytest.mark.slow
async def test_when_the_time_is_up_variables_are_saved_and_all_ends(project):
    with visit(project, "--keep-seconds", 0.2) as server:
        server.python("x = 41; import subprocess; subprocess.Popen(['sleep', '1000'])")
        server.python("x += 1\n" + WAITS, wait=0)
        await until((project / "started").exists)
        tree = await processes()
    await until(lambda: have_ended(tree))
    with visit(project):
        pass
    with visit(project) as server:
        reply = server.python("1")
        assert "their time was up" in reply
        assert resumed(server, reply, "x") == "42"


@pytest.mark.slow
async def test_the_users_cell_keeps_a_runtime_and_the_next_agent_hears_of_it(project):
    with visit(project, "--keep-seconds", 0.5) as server:
        server.python("x = 41")
        (runtime,) = await runtimes()
        code = "import time; time.sleep(3); x += 1"
        await control.send(runtime, "default", commands.Run(code, wait=0, actor="user"))
        tree = await processes()
    await until(lambda: have_ended(tree))
    with visit(project) as server:
        reply = server.python("1")
        assert "The user ran cell 2" in reply
        assert resumed(server, reply, "x") == "42"


@pytest.mark.parametrize(
    "change",
    ["upgrade", *(pytest.param(each, marks=pytest.mark.slow) for each in ("settings", "project"))],
)
@pytest.mark.slow
async def test_an_outdated_runtime_saves_and_gives_way(project, home, change, monkeypatch):
    def install():
        """As an installer does it: the old files go."""
        shutil.rmtree(home / "site", ignore_errors=True)
        for package in (recoil, cloudpickle):
            shutil.copytree(Path(package.__file__).parent, home / "site" / package.__name__)
        (home / "site/recoil/__init__.py").touch()

    if change == "upgrade":
        monkeypatch.setattr("support.client.PASSED_PREFIXES", ("RECOIL_", "PYTHONPATH"))
        monkeypatch.setenv("PYTHONPATH", str(home / "site"))
        install()
    with visit(project) as server:
        server.python("x = 42")
        tree = await processes()
    if change == "upgrade":
        install()
    elif change == "settings":
        (home / "recoil/config").mkdir(exist_ok=True)
        (home / "recoil/config/recoil.toml").write_text("max_queued_cells = 5\n")
    else:
        shutil.rmtree(project)
        await until(lambda: have_ended(tree))
        project.mkdir()
    with visit(project) as server:
        assert resumed(server, server.python("1"), "x") == "42"
    await until(lambda: have_ended(tree))


@pytest.mark.slow
async def test_a_killed_runtime_is_reported_and_its_socket_removed(project, monkeypatch, home):
    monkeypatch.setenv("RECOIL_HOME", str(home / ("too long for an address " * 5).strip()))
    with raw_server(project, *KEEP) as server:
        server.python("x = 1")
        server.stdin.close()
        server.wait(60)
    (runtime,), tree = await runtimes(), await processes()
    tree[0].kill()
    await until(lambda: have_ended(tree))
    with raw_server(project, *KEEP) as server:
        assert "'default' was killed" in server.python("x")
        assert not os.path.exists(runtime.socket + link.SOCKET)
        (await processes())[0].kill()
        assert server.wait(60) == 1


@pytest.mark.parametrize("sandbox", ["bwrap", "landlock"])
async def test_code_cannot_reach_the_socket(project, home, sandbox):
    flags = ("--sandbox", sandbox, "--network", "on", "--allow-write", home)
    with raw_server(project, *flags) as server:
        server.python("import socket")
        path = (await runtimes())[0].socket + link.SOCKET
        with socket.socket(socket.AF_UNIX) as outside:
            outside.connect(path)
        reply = server.python(f"socket.socket(socket.AF_UNIX).connect({path!r})")
    assert re.search("FileNotFoundError|PermissionError", reply)


async def test_a_runtime_takes_commands_while_a_client_holds_it(project, shell):
    with raw_server(project) as server:
        server.python("x = 1")
        (runtime,) = await runtimes()
        assert (runtime.held, runtime.project) == (True, str(project))
        await control.send(runtime, "default", commands.Run("x += 1", actor="user"))
        await control.announce(runtime, user_widened(said="Hello."))
        with pytest.raises(RecoilError, match="does not exist"):
            await control.send(runtime, "nothing", commands.Interrupt())
        assert "left running" in (await shell.here("stop", "--project", project)).stdout
        reply = server.python("x")
        assert (reply[0], "The user ran" in reply, "Hello." in reply) == ("2", True, True)


@pytest.mark.slow
async def test_of_several_fronts_at_once_one_continues(project):
    with visit(project) as server:
        server.python("x = 1")
    with ExitStack() as stack:
        fronts = [stack.enter_context(raw_server(project, *KEEP, greet=False)) for _ in range(5)]
        for front in fronts:
            front.greet()
        listings = [front.call("session", action="list") for front in fronts]
        assert sum("Continuing" in listing for listing in listings) == 1
        for front in fronts:
            front.stdin.close()
        assert [front.wait(100) for front in fronts] == [0] * 5
    assert len(await runtimes()) == 1
