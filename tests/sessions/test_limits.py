import asyncio
import sys
from functools import partial

import pytest
from support.client import until

import recoil
from recoil.kernel.system import LINUX


@pytest.fixture
def limited(project):
    return partial(recoil.open_runtime, project, python=sys.executable)


HOGS = {
    "growing": "hog = []\nfor _ in range(100): hog.append(b'x' * 10**7); time.sleep(0.01)",
    "at once": "hog = b'x' * (190 << 20)",
    "in children": """child = "import time; x = b'x' * (70 << 20); time.sleep(60)"
[each.wait() for each in [subprocess.Popen([sys.executable, "-c", child]) for _ in range(3)]]""",
}


async def test_a_memory_hog_costs_its_own_cell(limited):
    async with limited(memory_mb=150) as runtime:
        session = await runtime.create_session()
        await session.run("import subprocess, sys, time; kept = b'k' * (60 << 20)")
        for _ in range(9):  # Each copy maps those pages, and they count once.
            assert (await session.run("time.sleep(0.03)")).status == "ok"
        for hog in HOGS.values():
            result = await session.run(hog)
            assert (result.status, result.code) == ("crashed", "LIMIT_ERROR"), result.text
            assert "150 MB" in result.text
            assert (await session.run("len(kept) >> 20, 'hog' in dir()")).text == "(60, False)"
        script = await runtime.run_script(code="import time\n" + HOGS["growing"])
        assert (script.status, script.code) == ("crashed", "LIMIT_ERROR")


async def test_old_checkpoints_give_way_before_a_cell_does(limited):
    async with limited(memory_mb=300) as runtime:
        session = await runtime.create_session()
        await session.checkpoint("named")
        for n in range(8):
            code = f"data = None; data = bytes([{n}]) * (80 << 20); import time; time.sleep(0.03)"
            assert (await session.run(code)).status == "ok"
        with pytest.raises(recoil.RecoilError, match="It can go back"):
            await session.undo(6)
        await session.undo()
        assert (await session.run("data[0]")).text == "6"
        await session.restore("named")


async def test_the_session_that_passes_the_total_pays_for_it(limited):
    async with limited(memory_mb=1000, total_memory_mb=400) as runtime:
        first, second = [await runtime.create_session() for _ in range(2)]
        await first.run("import time; data = b'x' * (250 << 20); time.sleep(0.03)")
        result = await second.run("import time; data = b'x' * (200 << 20); time.sleep(5)")
        assert (result.code, "total_memory_mb" in result.text) == ("LIMIT_ERROR", True)
        assert (await first.run("len(data) >> 20")).text == "250"


async def test_a_runaway_spawner_costs_its_own_cell(limited):
    async with limited(max_processes=20) as runtime:
        session = await runtime.create_session()
        await session.run("import subprocess, time; kept = 7")
        # Without a subreaper, a process that leaves its session too is not followed.
        orphan = ["setsid", "--fork", "sleep", "60"] if LINUX else ["sh", "-c", "sleep 60 &"]
        code = f"for _ in range(300): subprocess.run({orphan})"
        result = await session.run(code + "\ntime.sleep(60)")
        assert (result.status, result.code) == ("crashed", "LIMIT_ERROR")
        assert (await session.run("time.sleep(0.3); kept")).text == "7"


async def test_sessions_are_limited_and_expire_only_when_idle(limited):
    async with limited(max_sessions=2, idle_seconds=1) as runtime:
        busy = await runtime.create_session("busy")
        await busy.run("import time; time.sleep(100)", wait=0)
        idle = await runtime.create_session("idle")
        with pytest.raises(recoil.RecoilError, match="max_sessions"):
            await runtime.create_session()
        await until(lambda: idle.closed)
        with pytest.raises(recoil.RecoilError, match=r"after being idle\. Sessions: busy"):
            runtime.session("idle")


async def test_cells_past_the_queue_are_refused(limited):
    settings = {"max_concurrent_cells": 1, "max_queued_cells": 1, "queue_timeout_seconds": 0.5}
    async with limited(**settings) as runtime:
        first, *others = [await runtime.create_session() for _ in range(3)]
        await first.run("import time; time.sleep(100)", wait=0.1)
        results = await asyncio.gather(*(session.run("1") for session in others))
        assert [result.code for result in results] == ["LIMIT_ERROR"] * 2
        await first.interrupt()
        assert (await others[0].run("1")).text == "1"
