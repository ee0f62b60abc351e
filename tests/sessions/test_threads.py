"""Checkpoints that keep their threads: Linux on x86-64 and ARM64."""

import sys

import psutil
import pytest
from support.client import until
from support.pythons import find_python
from support.shared_runtime import text
from support.threads import CRASH, PRELUDE, check_every_way_back

import recoil

# A cell that makes some state, an expression that uses it, and that expression's value.
STATES = {
    "a busy thread": (
        "n = [0, 0]\ndef spin(i):\n    while True: n[i] += 1\nstart(spin, 0); start(spin, 1)",
        "before = list(n); until(lambda: n[0] > before[0] and n[1] > before[1])",
        "True",
    ),
    "a thread's own variables, mask, name, processors and signal stack": (
        """
local = threading.local(); area = ctypes.create_string_buffer(1 << 16)
def arrange():
    local.value = 5; signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR2])
    libc.prctl(15, b"named"); os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
    libc.sigaltstack((ctypes.c_long * 3)(ctypes.addressof(area), 0, len(area)), None)
def look():
    stack = (ctypes.c_long * 3)(); libc.sigaltstack(None, stack)
    return (local.value, signal.pthread_sigmask(0, []) == {signal.SIGUSR2},
            open("/proc/thread-self/comm").read(), len(os.sched_getaffinity(0)),
            stack[0] == ctypes.addressof(area), libc.sched_getcpu() in os.sched_getaffinity(0))
in_worker(arrange)""",
        "in_worker(look)",
        "(5, True, 'named\\n', 1, True, True)",
    ),
    "thread ids": (
        "pass",
        "signal.pthread_kill(worker.ident, 0); signal.pthread_kill(threading.get_ident(), 0)\n"
        "(in_worker(threading.get_native_id) == worker.native_id,"
        " threading.main_thread().native_id == os.getpid(), jobs.put(None), worker.join())",
        "(True, True, None, None)",
    ),
    "a held recursive lock": (
        "mutex = (ctypes.c_int * 10)(0, 0, 0, 0, 1)\n"
        "in_worker(lambda: libc.pthread_mutex_lock(mutex))",
        "in_worker(lambda: libc.pthread_mutex_unlock(mutex)), libc.pthread_mutex_trylock(mutex)",
        "(0, 0)",
    ),
    "waits in C": (
        """
r, w = os.pipe(); epoll = select.epoll(); epoll.register(r, select.EPOLLIN); woke = []
event, polled = (ctypes.c_int * 3)(), (ctypes.c_int * 2)(r, select.POLLIN)
waits = [start(lambda wait: woke.append(wait()), each) for each in (
    lambda: libc.epoll_wait(epoll.fileno(), event, 1, -1),
    lambda: libc.epoll_wait(epoll.fileno(), event, 1, 999_000),
    lambda: libc.poll(polled, 1, 999_000))]""",
        "early = list(woke); os.write(w, b'x'); [each.join() for each in waits]; early, woke",
        "([], [1, 1, 1])",
    ),
    "what was in pipes and counters": (
        "r, w = os.pipe(); os.write(w, b'pipe'); a, b = socket.socketpair(); a.send(b'pair')\n"
        "counter = libc.eventfd(17, 0); same = os.dup(counter)",
        "os.write(same, (1).to_bytes(8, 'little')); b.send(b'back')\n"
        "os.read(r, 9), b.recv(9), a.recv(9), os.read(counter, 8)[0]",
        "(b'pipe', b'pair', b'back', 18)",
    ),
    "an event loop in a thread": (
        """
import asyncio
loop = asyncio.new_event_loop(); start(loop.run_forever); loop.call_later(999, int)
async def nap():
    await asyncio.sleep(0.001)
    return asyncio.get_running_loop() is loop""",
        "asyncio.run_coroutine_threadsafe(nap(), loop).result()",
        "True",
    ),
    "work under way in a pool": (
        "import concurrent.futures as cf; go = threading.Event()\n"
        "future = cf.ThreadPoolExecutor().submit(go.wait)",
        "go.set(); future.result()",
        "True",
    ),
    "a thread that keeps writing": (
        """
log = open("log", "ab", 0); written = [0]
def write():
    while True: log.write(b"."); written[0] += 1; time.sleep(0.001)
start(write)""",
        "before = written[0]; until(lambda: written[0] > before)",
        "True",
    ),
}


@pytest.mark.parametrize("state", STATES)
async def test_threads_go_on_as_they_were(session, state):
    await check_every_way_back(session, *STATES[state])


@pytest.mark.slow
@pytest.mark.parametrize("version", ["3.9", "3.14"])
async def test_other_pythons_keep_threads_too(project, version):
    async with recoil.open_runtime(project, python=str(find_python(version))) as runtime:
        for state in STATES.values():
            await check_every_way_back(await runtime.create_session(), *state)


async def test_a_fork_says_whose_work_now_happens_twice(session):
    await text(
        session, PRELUDE + "import concurrent.futures as cf; cf.ThreadPoolExecutor().submit(int)"
    )
    assert "happen twice: 'worker'." in (await (await session.fork("fork")).news()).text
    await text(session, "pass")
    assert "twice" not in (await session.undo()).text


async def test_polars_and_a_busy_thread_survive_an_undo_and_a_crash(session):
    make = (
        "import polars as pl; frame = pl.DataFrame({'k': [1, 2] * 500}); sums = [0]\n"
        "numbers = (n for n in range(9))\n"
        "def spin():\n    while True: sums[0] += frame.group_by('k').len().height\nstart(spin)"
    )
    use = "before = sums[0]; until(lambda: sums[0] > before), frame['k'].sum(), next(numbers)"
    await check_every_way_back(session, make, use, "(True, 1500, 0)")


@pytest.mark.parametrize("wait", ["select.epoll().poll, 0.3", "libc.usleep, 300_000"])
async def test_checkpoints_do_not_put_off_a_timeout(session, wait):
    await text(session, PRELUDE + f"waiter = start({wait})")
    for _ in range(5000):
        if await text(session, "waiter.is_alive()") == "False":
            return
    pytest.fail("The wait never ended.")


async def test_no_signal_is_lost_to_a_stop(session):
    await text(
        session,
        PRELUDE
        + """
r, w = os.pipe(); os.set_blocking(w, False); signal.set_wakeup_fd(w); sent = [0]
signal.signal(signal.SIGUSR1, lambda *_: None); signal.pthread_sigmask(0, [signal.SIGUSR1])
def ping():
    while True: os.kill(os.getpid(), signal.SIGUSR1); os.read(r, 1); sent[0] += 1
start(ping)""",
    )
    for _ in range(20):
        await text(session, "before = sent[0]; until(lambda: sent[0] > before)")


async def test_a_thread_fails_quietly_on_a_lost_child(session):
    await text(
        session,
        PRELUDE
        + """
import subprocess
child = subprocess.Popen(["cat"], stdin=subprocess.PIPE); codes = []; go = threading.Event()
waiter = start(lambda: codes.append(child.wait()))
writer = start(lambda: (go.wait(), os.write(child.stdin.fileno(), b"x")))""",
    )
    await text(session, "pass")
    assert "`child` (its child process)" in (await session.undo()).text
    assert await text(session, "go.set(); writer.join(); waiter.join(); codes") == "[-9]"


async def test_a_fork_leaves_its_parents_workers_alone(session):
    await text(
        session,
        "import concurrent.futures as cf, multiprocessing as mp, os, threading, joblib\n"
        "pool, other = cf.ProcessPoolExecutor(1), mp.Pool(1)\n"
        "def use(): return (pool.submit(os.getpid).result(), other.apply(os.getpid),\n"
        "    joblib.Parallel(2)(joblib.delayed(abs)(n) for n in (-1, -2)))\n"
        "first = use()",
    )
    fork = await session.fork("fork")
    assert (await fork.run("now = use(); now[0] != first[0], now[2]")).output == "(True, [1, 2])"
    await fork.close()
    assert await text(session, "use() == first") == "True"
    assert "survive" not in (await session.undo()).text
    await text(session, "import time\nwhile threading.active_count() > 4: time.sleep(0.001)")
    assert await text(session, "use()[2]") == "[1, 2]"


async def test_a_server_in_a_thread_listens_again_but_not_in_a_fork(project):
    get = "urllib.request.urlopen(f'http://127.0.0.1:{server.server_port}').status"
    async with recoil.open_runtime(project, python=sys.executable, network="on") as runtime:
        session = await runtime.create_session()
        await text(
            session,
            PRELUDE + "import http.server as h, urllib.request\n"
            "class Quiet(h.SimpleHTTPRequestHandler): log_message = lambda *_: None\n"
            "server = h.HTTPServer(('127.0.0.1', 0), Quiet); start(server.serve_forever, 0.01)",
        )
        fork = await session.fork("fork")
        assert "survive" not in (await session.run(CRASH)).text
        assert await text(session, get) == "200"
        idle = await fork.run("select.select([server], [], [], 0)[0], server.shutdown()")
        assert idle.output == "([], None)"


async def test_without_ptrace_the_loss_is_said_once(session):
    await text(session, PRELUDE)
    # The kernel's own child stands in for a debugger.
    await text(
        session,
        """
r, w = os.pipe(); libc.prctl(0x59616D61, ctypes.c_long(-1))
if not os.fork():
    os.write(w, b"%d" % libc.ptrace(0x4206, worker.native_id, None, None))
    while True: os.waitpid(-1, 0x40000000)
assert os.read(r, 9) == b"0"; kept = 1""",
    )
    said = [await text(session, "pass") for _ in range(3)]
    assert "".join(said).count("lose the threads, since ptrace is denied") == 1
    assert "thread 'worker'" in (await session.run(CRASH)).text
    assert await text(session, "kept") == "1"


async def test_a_chain_of_restores_leaves_nothing_behind(session):
    await text(session, PRELUDE + "r, w = os.pipe(); epoll = select.epoll(); n = 0")
    count = "len(os.listdir('/proc/self/fd')), len(os.listdir('/proc/self/task'))"
    before = await text(session, count)
    tree = psutil.Process().children
    others = len(tree(recursive=True))
    for n in range(1, 31):
        assert await text(session, "n = in_worker(lambda: n + 1); n") == str(n)
        await session.checkpoint("last")
        await session.restore("last")
    assert await text(session, count) == before
    # A checkpoint for each cell, and a few more. A leak in each restore would add another 30.
    await until(lambda: len(tree(recursive=True)) <= others + 40)


async def test_a_copy_that_crashes_on_waking_is_not_woken_again(session):
    await text(session, PRELUDE + "n = 1")
    await text(
        session,
        "n = 2; first = os.getpid()\n"
        "start(lambda: until(lambda: os.getpid() != first) and (time.sleep(0.3), os.abort()))",
    )
    assert "after cell 2" in (await session.run(CRASH)).text
    await until(lambda: not session._context.timeline.kernel.alive)
    result = await session.run("n")
    assert result.output == "1"
    assert "after cell 2 crashed on waking" in result.text


async def test_a_throwaway_copy_answers_and_resumes_no_thread(session, project):
    await text(session, PRELUDE + "first = os.getpid()")
    await text(session, "start(lambda: until(lambda: os.getpid() != first) and open('ran', 'w'))")
    await session.checkpoint("settled")
    reply, state = await session._context.timeline.ask_checkpoint(
        {"op": "variables", "name": "first"}, 30
    )
    assert "first" in str(reply)
    assert state.cell == 2
    assert not (project / "ran").exists()


async def test_cells_without_a_checkpoint_are_named_when_lost(session):
    await text(session, "import os, threading\nn = 1\ndef spin():\n    while True: pass")
    await text(
        session,
        "import zmq; socket = zmq.Context().socket(zmq.PAIR)\n"
        "n = 2; threading.Thread(target=spin, name='spinner', daemon=True).start()",
    )
    said = [await text(session, "pass") for _ in range(2)]
    assert "".join(said).count("checkpoint was skipped: thread 'spinner' is busy") == 1
    with pytest.raises(recoil.RecoilError, match="'spinner' is busy"):
        await session.fork("fork")
    assert "after cell 2, 3, 4: run that again" in (await session.run("os._exit(1)")).text
    assert await text(session, "n") == "1"


async def test_no_garbage_is_collected_before_a_woken_kernel_has_its_descriptors(session):
    await session.run(
        "import gc, os, stat, threading, time\n"
        "threading.Thread(target=time.sleep, args=(99,), daemon=True).start()\n"
        "reader, writer = os.pipe(); seen = set()\n"
        "gc.callbacks.append(lambda *_: seen.add(stat.S_ISFIFO(os.fstat(reader).st_mode)))\n"
        "gc.set_threshold(1, 10**6)"
    )
    assert "as it was after cell 1" in (await session.run("os._exit(1)")).text
    assert (await session.run("gc.isenabled(), seen")).text == "(True, {True})"
