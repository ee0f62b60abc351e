import asyncio

import pytest

from recoil.base.admission import Admission
from recoil.errors import ErrorCode, RecoilError


async def queued(work):
    task = asyncio.ensure_future(work)
    await asyncio.sleep(0)
    return task


def test_a_free_slot_is_taken_without_suspending():
    admission = Admission(1, 0, 30)
    with pytest.raises(StopIteration):
        admission.acquire().send(None)
    assert (admission.active, admission.waiting, admission.max) == (1, 0, 1)


async def test_waiters_go_in_order_and_a_newcomer_cannot_jump_the_queue():
    admission, order = Admission(1, 10, 30), []

    async def work(number):
        async with admission:
            order.append(number)

    await admission.acquire()
    tasks = [await queued(work(number)) for number in range(5)]
    assert admission.waiting == 5
    admission.release()
    assert not admission.try_acquire()
    await asyncio.gather(*tasks)
    assert (order, admission.active) == ([0, 1, 2, 3, 4], 0)


async def test_a_full_queue_refuses_at_once():
    admission = Admission(1, 1, 3600)
    await admission.acquire()
    waiter = await queued(admission.acquire())
    with pytest.raises(RecoilError, match=r"queue of 1 is full.*max_concurrent_cells") as raised:
        await admission.acquire()
    assert raised.value.code == ErrorCode.LIMIT_ERROR
    admission.release()
    await waiter


async def test_a_wait_that_lasts_too_long_is_refused_and_leaves_the_queue():
    admission = Admission(1, 1, 0.01)
    await admission.acquire()
    with pytest.raises(RecoilError, match=r"within 0\.01 s"):
        await admission.acquire()
    assert (admission.active, admission.waiting) == (1, 0)


@pytest.mark.parametrize("steps", [("cancel", "release"), ("release", "cancel")])
async def test_a_cancelled_waiter_passes_its_slot_on(steps):
    admission = Admission(1, 2, 30)
    await admission.acquire()
    first, second = await queued(admission.acquire()), await queued(admission.acquire())
    for step in steps:
        {"cancel": first.cancel, "release": admission.release}[step]()
    await second
    assert first.cancelled()
    assert (admission.active, admission.waiting) == (1, 0)
