import asyncio
import sys
from functools import partial

import pytest
from support.client import until
from support.linux import linux_only

import recoil
from recoil.kernel.system import LINUX
from recoil.processes.table import host_pid, memory_share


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


def kept_cells(session):
    return [each.state.cell for each in session._context.timeline.checkpoints.automatic]


async def test_a_named_checkpoint_is_not_dropped_in_vain(limited):
    async with limited(memory_mb=300) as runtime:
        session = await runtime.create_session()
        await session.run("import time; data = bytearray(b'x') * (180 << 20)")
        await session.checkpoint("loaded")
        await session.run("n = 1")
        rewrite = "for n in range(180): data[n << 20 : n + 1 << 20] = bytes(1 << 20)"
        result = await session.run(rewrite + "; time.sleep(0.002)\ntime.sleep(20)")
        assert (result.code, "dropped" in result.text) == ("LIMIT_ERROR", False)
        await session.restore("loaded")
        assert (await session.run("data[0], 'n' in dir()")).text == "(120, False)"


async def test_the_state_for_a_redo_gives_way_with_a_notice(limited):
    async with limited(memory_mb=250) as runtime:
        session = await runtime.create_session()
        await session.run("import time")
        await session.run("data = b'x' * (130 << 20)")
        timeline = session._context.timeline
        left = await timeline.freeze()
        await session.undo()
        timeline.checkpoints.keep_for_redo(left)
        result = await session.run("data = b'y' * (130 << 20); time.sleep(0.03)")
        await until(lambda: timeline.checkpoints.redo is None)
        told = result.text + (await session.run("1")).text
        assert result.status == "ok" and "`redo` would return to was dropped" in told


@linux_only
async def test_old_checkpoints_are_thinned_to_their_budget(limited, monkeypatch):
    monkeypatch.setattr("recoil.processes.monitor._BUDGET_BYTES", 60 << 20)
    monkeypatch.setattr("recoil.processes.monitor._IDLE_SECONDS", 0.1)
    async with limited() as runtime:
        cheap, costly = [await runtime.create_session() for _ in range(2)]
        for n in range(1, 31):
            await cheap.run(f"n = {n}")
            await costly.run(f"n = {n}; data = bytes([n]) * (8 << 20)")
        await until(lambda: 11 < len(kept_cells(costly)) < 20 and kept_cells(costly)[-1] == 30)
        assert kept_cells(costly)[-9:] == list(range(22, 31))
        assert any(cell and cell < 12 for cell in kept_cells(costly))
        await cheap.undo(29)
        assert (await cheap.run("n")).text == "1"


async def test_a_server_keeps_a_limited_number_of_old_checkpoints(limited, monkeypatch):
    monkeypatch.setattr("recoil.processes.checkpoint_memory._MOST_OPTIONAL", 20)
    async with limited() as runtime:
        sessions = [await runtime.create_session() for _ in range(3)]
        for session in sessions:
            for n in range(40):
                await session.run(f"n = {n}")
                assert sum(max(0, len(kept_cells(each)) - 9) for each in sessions) <= 20
        assert all(len(kept_cells(each)) >= 9 + 5 for each in sessions)


@linux_only
async def test_pages_that_a_cell_rewrote_are_copied_before_the_next_one(limited):
    async with limited() as runtime:
        session = await runtime.create_session()
        await session.run("import numpy; array = numpy.ones(12 << 20)")
        await session.run("for _ in range(8): array += 0.125")
        process = session._context.timeline.kernel.process
        pid = host_pid(process.keeper.root_pid, process.pid)
        await until(lambda: 2 in kept_cells(session))
        await until(lambda: memory_share(pid).private > 90 << 20)
        await session.run("array += 1")
        await session.undo()
        assert (await session.run("float(array.sum() / len(array))")).text == "2.0"
