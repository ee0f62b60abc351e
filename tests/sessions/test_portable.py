"""Sessions without a subreaper, /proc, a raw clone or ptrace, as on macOS."""

import sys

import pytest
from support.shared_runtime import text

import recoil

SEGFAULT = "import ctypes; ctypes.string_at(0)"


@pytest.fixture(scope="module", autouse=True)
def portable():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("RECOIL_PORTABLE", "1")
        yield


async def test_a_restored_session_still_says_how_it_ended(session):
    await text(session, "import os; n = 1")
    for code in (3, 4, 5):
        assert f"exited with code {code}" in (await session.run(f"os._exit({code})")).text
    assert "SIGSEGV" in (await session.run(SEGFAULT)).text
    assert await text(session, "n") == "1"


async def test_a_restored_session_keeps_its_memory_limit(project):
    async with recoil.open_runtime(project, python=sys.executable, memory_mb=200) as runtime:
        session = await runtime.create_session()
        for _ in range(2):
            result = await session.run("hog = b'x' * (250 << 20); import time; time.sleep(30)")
            assert "memory limit of 200 MB" in result.text


async def test_a_fork_that_has_faulted_is_not_woken_the_same_way_again(session):
    """As NumPy does with Accelerate, this crashes in any fork of the process that first used it."""
    await text(
        session,
        "import os, sys; n = 1; sys.used_by = os.getpid()\n"
        "def use():\n    if getattr(sys, 'used_by', os.getpid()) != os.getpid(): os.abort()",
    )
    await session.run("os._exit(1)")
    await text(session, "n = 2")
    assert "moved into a fresh interpreter" in (await session.run("use()")).text
    assert await text(session, "use(); n") == "2"


async def test_a_lossy_checkpoint_is_said_once(session):
    said = [await text(session, code) for code in ("import polars; n = 1", "pass", "pass", "pass")]
    assert "".join(said).count("only the variables that can be pickled") == 1
    assert "moved into a fresh interpreter" in (await session.undo()).text
    assert await text(session, "n") == "1"


async def test_what_did_not_survive_is_named_and_does_not_hang(session):
    await session.run("""
import concurrent.futures, socket, subprocess, threading, time
worker = threading.Thread(target=time.sleep, args=(999,), name="napper"); worker.start()
child = subprocess.Popen(["cat"], stdin=subprocess.PIPE)
future = concurrent.futures.ThreadPoolExecutor().submit(time.sleep, 999)
lock = threading.Lock(); lock.acquire()
class Client: pass
client = Client(); client.connection, _peer = socket.socketpair()
""")
    await session.run("pass")
    lost = (await session.undo()).text
    for name in (
        "`worker`",
        "thread 'napper'",
        "`child`",
        "`lock`",
        "`future`",
        "`client` (a local connection)",
    ):
        assert name in lost
    code = (
        "worker.join(), child.wait(), type(future.exception()).__name__, client.connection.recv(1)"
    )
    assert (await session.run(code, timeout=30)).text == "(None, -9, 'RuntimeError', b'')"


async def test_joblib_prints_no_traceback_after_an_undo(session):
    use = "joblib.Parallel(2)([joblib.delayed(abs)(-1)])"
    await text(session, f"import gc, joblib; {use}")
    await text(session, "pass")
    assert "Error" not in (await session.undo()).text
    assert await text(session, f"gc.collect(); {use}") == "[1]"
