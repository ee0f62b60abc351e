"""Cells with threads, and a check that the threads survive an undo, a crash and a fork."""

from support.shared_runtime import text

from recoil.model.notices.forks import relatives_wrote
from recoil.render.notices import word_all

CRASH = "import os; os._exit(1)"
PRELUDE = """
import ctypes, os, queue, select, signal, socket, sys, threading, time
libc = ctypes.CDLL(None, use_errno=True)
def start(target, *args, name=None):
    thread = threading.Thread(target=target, args=args, name=name, daemon=True)
    thread.start()
    return thread
def until(condition):
    while not condition():
        time.sleep(0.001)
    return True
jobs, results = queue.Queue(), queue.Queue()
def work():
    for job in iter(jobs.get, None):
        results.put(job())
def in_worker(job):
    jobs.put(job)
    return results.get()
worker = start(work, name="worker")
"""


async def check_nothing_to_say(session):
    """A fork that shares the session's files may be found to have written to one at any moment."""
    result = await session.run("pass", timeout=150)
    news = word_all(fact for fact in result.facts if not fact.is_a(relatives_wrote))
    assert (result.status, result.output, news) == ("ok", "", ()), result.text


async def check_every_way_back(session, make, use, value):
    await text(session, f"{PRELUDE}\n{make}")
    await check_nothing_to_say(session)
    fork = await session.fork("fork")
    assert await text(session, use) == value
    assert "survive" not in (said := (await session.undo()).text), said
    await check_nothing_to_say(session)
    assert "survive" not in (said := (await session.run(CRASH)).text), said
    for each in (session, fork):
        assert (await each.run(use, timeout=60)).output == value
    await fork.close()
    await session.close()
