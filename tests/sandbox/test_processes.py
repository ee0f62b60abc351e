import asyncio
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from recoil.errors import ErrorCode, RecoilError
from recoil.sandbox.detect import choose_sandbox, run_trial
from recoil.sandbox.policy import CommandLine, Policy

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")


async def test_ordinary_work_is_unaffected(sandbox, place):
    code = """
import asyncio, getpass, multiprocessing, os, pty, shutil, sqlite3, ssl, subprocess, tempfile
from multiprocessing import shared_memory
with multiprocessing.get_context("fork").Pool(2) as pool:
    print(pool.map(abs, [-1, -2]))
memory = shared_memory.SharedMemory(create=True, size=8)
memory.close(), memory.unlink()
print(asyncio.run(asyncio.to_thread(int, "3")))
sqlite3.connect("data.db").executescript("pragma journal_mode=wal; create table t(x)")
shutil.move("data.db", tempfile.mkdtemp())
master, terminal = pty.openpty()
os.write(terminal, b"typed")
print(os.read(master, 5).decode(), os.isatty(terminal))
ssl.create_default_context(), getpass.getuser()
print(subprocess.check_output("yes | head -1 > /dev/stdout", shell=True, text=True))
"""
    assert (await place.run(sandbox, code)).splitlines() == ["[1, 2]", "3", "typed True", "y"]


async def test_the_command_is_told_when_it_has_no_unix_sockets(sandbox, place):
    code = """
import os, socket
try:
    socket.socket(socket.AF_UNIX).close()
    print("RECOIL_NO_UNIX_SOCKETS" not in os.environ)
except PermissionError:
    print(os.environ["RECOIL_NO_UNIX_SOCKETS"] == "1")
"""
    assert await place.run(sandbox, code) == "True"


async def test_the_command_gets_its_own_descriptors_and_no_others(sandbox, place):
    source, sink = os.pipe()
    os.write(sink, b"sent\n")
    script = f"head -1 /dev/fd/{source}; ls /proc/$$/fd; grep SigIgn /proc/$$/status"
    command = CommandLine(("/bin/sh", "-c", script), {}, place.project, (source,))
    _, output = await run_trial(sandbox, command, Policy(write=(place.project,)))
    os.close(source), os.close(sink)
    sent, *descriptors, _, ignored = output.split()
    assert (sent, set(descriptors)) == ("sent", {"0", "1", "2", str(source)})
    assert not int(ignored, 16) & (1 << signal.SIGPIPE - 1)


async def test_variables_take_effect_only_after_confinement(sandbox, place):
    # The loader writes this file from every program that starts with these variables.
    traced = {"LD_DEBUG": "files", "LD_DEBUG_OUTPUT": str(place.home / "trace")}
    await run_trial(sandbox, CommandLine(("/bin/true",), traced, Path("/")), Policy())
    assert os.listdir(place.home) == []
    await run_trial(
        sandbox, CommandLine(("/bin/true",), traced, Path("/")), Policy(write=(place.home,))
    )
    assert len(os.listdir(place.home)) == 1


async def test_another_terminal_and_another_processs_limits_are_out_of_reach(sandbox, place):
    master, terminal = os.openpty()
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as bystander:
        code = f"""
import resource
for action in (
    lambda: open({os.ttyname(terminal)!r}, "w"),
    lambda: resource.prlimit({bystander.pid}, resource.RLIMIT_CORE, (0, 0)),
):
    try:
        action()
    except OSError:
        print("stopped")
"""
        assert (await place.run(sandbox, code)).split() == ["stopped"] * 2
    os.close(master), os.close(terminal)


async def test_a_missing_program_is_named(sandbox, place):
    status, output = await run_trial(sandbox, CommandLine(("/no/python",), {}, Path("/")), Policy())
    assert status == 127
    assert "/no/python" in output


async def test_confining_leaves_no_descriptor_or_task_behind(sandbox_for, place):
    sandbox = await sandbox_for("bwrap")
    await place.run(sandbox, "pass")
    before = (psutil.Process().num_fds(), asyncio.all_tasks())
    for network in ("off", "localhost:5432"):
        await place.run(sandbox, "pass", network=network)
    assert psutil.Process().num_fds() <= before[0]
    assert asyncio.all_tasks() == before[1]


async def test_a_bubblewrap_tree_ends_with_a_killed_server(sandbox_for):
    await sandbox_for("bwrap")
    code = """
import asyncio, subprocess, time
from pathlib import Path
from recoil.sandbox.detect import choose_sandbox
from recoil.sandbox.policy import CommandLine, Policy

async def main():
    command = CommandLine(("/bin/sh", "-c", "setsid sleep 100 & echo $$; sleep 100"), {}, Path("/"))
    async with (await choose_sandbox("bwrap")).confine(command, Policy()) as confined:
        subprocess.run(confined.argv, pass_fds=confined.pass_fds, start_new_session=True)

asyncio.run(main())
"""
    with subprocess.Popen([sys.executable, "-c", code], stdout=subprocess.PIPE) as server:
        assert server.stdout.readline() == b"2\n"
        server.kill()
        # The pipe ends only once every process that holds it has.
        assert server.communicate(timeout=30)[0] == b""


def fake_bubblewrap(folder):
    program = folder / "bwrap"
    program.write_text('#!/bin/sh\n: > "$0.ran"; echo "no user namespaces here" >&2; exit 1\n')
    program.chmod(0o755)
    return folder / "bwrap.ran"


async def test_auto_takes_the_strongest_mode_that_starts(sandbox_for, place, monkeypatch):
    await sandbox_for("bwrap"), await sandbox_for("landlock")
    assert (await choose_sandbox("auto")).name == "bwrap"
    fake_bubblewrap(place.home)
    monkeypatch.setenv("PATH", str(place.home))
    fallback = await choose_sandbox("auto")
    assert fallback.name == "landlock"
    assert "no user namespaces here" in fallback.description
    with pytest.raises(RecoilError, match="no user namespaces here"):
        await choose_sandbox("bwrap")


@pytest.mark.skipif(not shutil.which("bwrap"), reason="needs bubblewrap")
async def test_a_bubblewrap_planted_in_the_project_is_never_run(place, monkeypatch):
    ran = fake_bubblewrap(place.project)
    monkeypatch.setenv("PATH", f"{place.project}{os.pathsep}{os.environ['PATH']}")
    await choose_sandbox("auto", writable=[place.project])
    assert not ran.exists()


@linux_only
@pytest.mark.parametrize(
    ("mode", "named"),
    [("auto", "apt install bubblewrap"), ("landlock", "no Landlock"), ("seatbelt", "linux")],
)
async def test_with_no_mechanism_recoil_refuses_and_says_why(mode, named, place, monkeypatch):
    monkeypatch.setenv("PATH", str(place.home))
    monkeypatch.setenv("RECOIL_LANDLOCK_ABI", "0")
    with pytest.raises(RecoilError, match=named) as refusal:
        await choose_sandbox(mode)
    assert refusal.value.code == ErrorCode.ENV_ERROR
    assert "--sandbox off" in refusal.value.next_step


async def test_the_abi_variable_never_raises_the_abi(sandbox_for, monkeypatch):
    real = (await sandbox_for("landlock")).abi
    monkeypatch.setenv("RECOIL_LANDLOCK_ABI", "999")
    assert (await choose_sandbox("landlock")).abi == real
    monkeypatch.setenv("RECOIL_LANDLOCK_ABI", "four")
    with pytest.raises(RecoilError, match="whole number"):
        await choose_sandbox("landlock")
