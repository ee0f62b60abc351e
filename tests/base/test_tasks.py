import asyncio

import pytest

from recoil.base.tasks import TaskScope


async def fail():
    raise ValueError("on purpose")


async def test_leaving_a_scope_ends_its_tasks():
    async with TaskScope() as tasks:
        task = tasks.start(asyncio.sleep(3600))
    assert task.cancelled()
    assert not tasks


async def test_a_failure_is_logged_and_spares_the_other_tasks(caplog):
    async with TaskScope() as tasks:
        other = tasks.start(asyncio.sleep(3600))
        await asyncio.wait([tasks.start(fail())])
        assert "on purpose" in caplog.text
        assert not other.done()


async def test_work_is_finished_although_its_caller_is_cancelled():
    tasks, go, done = TaskScope(), asyncio.Event(), []

    async def work():
        await go.wait()
        done.append(True)

    with pytest.raises(TimeoutError):
        await asyncio.wait_for(tasks.finish(work()), 0.01)
    go.set()
    await tasks.wait()
    assert done


async def test_a_periodic_check_goes_on_after_a_failure(caplog):
    calls = asyncio.Queue()

    async def check():
        calls.put_nowait(None)
        await fail()

    async with TaskScope() as tasks:
        tasks.repeat(0.001, check)
        for _ in range(3):
            await calls.get()
    assert "on purpose" in caplog.text
