"""Code behaves the same with checkpoints on or off."""

import sys

import pytest

import recoil
from recoil.kernel.system import LINUX

IDLE_THREAD = (
    "import threading, time; threading.Thread(target=time.sleep, args=(999,), daemon=True).start()"
)
PROGRAMS = {
    "a pipe reaches end of file": (["r, w = os.pipe()", "os.close(w); os.read(r, 1)"], "b''"),
    "a socket's peer sees it close": (
        ["import socket; a, b = socket.socketpair()", "a.close(); b.recv(1)"],
        "b''",
    ),
    "a lock is free once closed": (
        [
            "import fcntl; f = open('lock', 'w'); fcntl.flock(f, fcntl.LOCK_EX)",
            "f.close(); fcntl.flock(open('lock'), fcntl.LOCK_EX | fcntl.LOCK_NB)",
        ],
        "",
    ),
    "a buffer is written once": (
        ["f = open('log', 'a'); f.write('x')", *["pass"] * 12, "f.close(); open('log').read()"],
        "'x'",
    ),
    "a temporary folder lasts": (
        [
            "import tempfile; d = tempfile.TemporaryDirectory()",
            *["pass"] * 12,
            "os.listdir(d.name)",
        ],
        "[]",
    ),
    "a written program can run": (
        [
            "f = open('run', 'w'); f.write('#!/bin/sh\\nexit 3'); os.chmod('run', 0o700)",
            "f.close(); import subprocess; subprocess.call(['./run'])",
        ],
        "3",
    ),
    "there are no strange children": (
        [
            "import signal, warnings; warnings.simplefilter('always'); seen = []",
            "signal.signal(signal.SIGCHLD, lambda *_: seen.append(1)); None",
            "try: os.wait()\nexcept ChildProcessError: print(seen)",
        ],
        "[]",
    ),
    "descriptors get the usual numbers": (["pass", "os.open('.', os.O_RDONLY)"], "3"),
}


@pytest.mark.parametrize("setup", ["pass", IDLE_THREAD], ids=["one thread", "two threads"])
@pytest.mark.parametrize("checkpoints", [0, 8])
async def test_checkpoints_are_invisible(project, checkpoints, setup):
    async with recoil.open_runtime(
        project, python=sys.executable, checkpoints=checkpoints
    ) as runtime:
        for name, (cells, expected) in PROGRAMS.items():
            session = await runtime.create_session()
            results = [await session.run(code, timeout=20) for code in ["import os", setup, *cells]]
            assert (name, results[-1].output.rstrip()) == (name, expected)
            assert not any("Warning" in result.text for result in results)
            said = [notice for result in results for notice in result.notices]
            assert all("will lose the threads" in notice and not LINUX for notice in said)


async def test_a_closed_port_is_free(project):
    async with recoil.open_runtime(project, python=sys.executable, network="on") as runtime:
        session = await runtime.create_session()
        await session.run(
            "import socket; s = socket.create_server(('127.0.0.1', 0)); at = s.getsockname()"
        )
        assert (await session.run("s.close(); s = socket.create_server(at)")).status == "ok"
        assert (
            "`s` (a connection on 127.0.0.1:" in (await session.run("import os; os._exit(1)")).text
        )
        assert (await session.run("t = socket.create_server(at)")).status == "ok"


async def test_open_files_come_back_at_their_offsets(session, project):
    (project / "data").write_bytes(b"abcdef")
    await session.run("import tempfile; f = open('data', 'rb', 0); f.read(2)")
    await session.run("t = tempfile.TemporaryFile(buffering=0); t.write(b'kept'); t.seek(0)")
    fork = await session.fork("fork")
    await session.run("f.read(); t.close()")
    assert "survive" not in (await session.undo()).text
    for each in (session, fork):
        assert (await each.run("f.read(2), t.read()")).output == "(b'cd', b'kept')"


async def test_a_pending_buffer_is_written_once_whatever_happens(session, project):
    await session.run("import os; log = open('log', 'a'); log.write('a')")
    await session.run("os._exit(1)")
    await session.run("log.write('b')")
    fork = await session.fork("fork")
    await session.run("log.write('c'); log.flush()")
    await session.undo()
    for each in (session, fork):
        await each.run("log.close()")
    assert (project / "log").read_text() == "abc"


async def test_closing_a_parent_leaves_its_forks_temporary_folder(session):
    await session.run("import os, tempfile; d = tempfile.TemporaryDirectory()")
    fork = await session.fork("fork")
    await session.close()
    assert (await fork.run("os.path.isdir(d.name)")).output == "True"
