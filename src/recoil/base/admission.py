"""A limit on work in progress, with a bounded queue that is served in order of arrival."""

import asyncio
from collections import deque

from recoil.errors import ErrorCode, RecoilError


class Admission:
    """A semaphore with a bounded queue and a timeout. `async with admission:` holds one slot.

    It does not suspend while a slot is free. `work` names what is counted, and `setting` what
    raises the limit; both appear in refusals.
    """

    def __init__(
        self,
        max_running: int,
        max_queued: int,
        timeout: float,
        *,
        work: str = "cells",
        setting: str = "max_concurrent_cells",
    ) -> None:
        self.max = max_running
        self.max_queued = max_queued
        self.timeout = timeout
        self.active = 0
        self._work = work
        self._setting = setting
        self._queue: deque[asyncio.Future[bool]] = deque()

    @property
    def waiting(self) -> int:
        return len(self._queue)

    def try_acquire(self) -> bool:
        """Take a slot if one is free.

        This never jumps the queue: `release` serves the queue first.
        """
        if self.active >= self.max:
            return False
        self.active += 1
        return True

    async def acquire(self) -> None:
        """Take a slot, waiting if need be. LIMIT_ERROR on a full queue or too long a wait."""
        if self.try_acquire():
            return
        if len(self._queue) >= self.max_queued:
            raise self._refusal(f"the queue of {self.max_queued} is full")
        if not await self._wait_for_turn():
            raise self._refusal(f"no place came free within {self.timeout:g} s")

    def release(self) -> None:
        while self._queue:
            turn = self._queue.popleft()
            if not turn.done():
                turn.set_result(True)
                return
        self.active -= 1

    async def __aenter__(self) -> None:
        await self.acquire()

    async def __aexit__(self, *_: object) -> None:
        self.release()

    async def _wait_for_turn(self) -> bool:
        loop = asyncio.get_running_loop()
        turn: asyncio.Future[bool] = loop.create_future()
        self._queue.append(turn)
        timer = loop.call_later(self.timeout, _expire, turn)
        try:
            return await turn
        except asyncio.CancelledError:
            # The slot can arrive in the same step of the loop as the cancellation.
            if not turn.cancelled() and turn.result():
                Admission.release(self)
            raise
        finally:
            timer.cancel()
            if turn in self._queue:
                self._queue.remove(turn)

    def _refusal(self, reason: str) -> RecoilError:
        return RecoilError(
            ErrorCode.LIMIT_ERROR,
            f"The limit on concurrent {self._work} ({self.max}) is reached, and {reason}.",
            f"Nothing ran. Try again when one has ended, or ask the user to raise {self._setting}.",
        )


class Slot:
    """One cell's slot.

    It is held in an `async with`, and released while the cell waits for input.
    """

    def __init__(self, admission: Admission) -> None:
        self._admission = admission
        self._held = False

    async def take(self) -> None:
        if not self._held:
            await self._admission.acquire()
            if self._held:  # Two answers came at once.
                self._admission.release()
            self._held = True

    def give_back(self) -> None:
        if self._held:
            self._held = False
            self._admission.release()

    async def __aenter__(self) -> None:
        await self.take()

    async def __aexit__(self, *_: object) -> None:
        self.give_back()


def _expire(turn: asyncio.Future[bool]) -> None:
    if not turn.done():
        turn.set_result(False)
