"""Holding the cells of all nodes to the server's limit. While there is room it costs no message."""

import asyncio
from contextvars import ContextVar

from recoil.base.admission import Admission
from recoil.base.tasks import TaskScope
from recoil.errors import RecoilError

# Its result is the refusal, or None to go ahead.
AdmissionResult = asyncio.Future[RecoilError | None]

# On a node: set for a request that was sent before it had a slot. Its cell inherits it.
awaited_verdict: ContextVar[AdmissionResult | None] = ContextVar("verdict", default=None)


class SessionSlot:
    """The server's slot for one remote session. Its cells run in turn, so one slot covers all."""

    def __init__(self, admission: Admission) -> None:
        self.verdict: AdmissionResult = asyncio.get_running_loop().create_future()
        self._holding = TaskScope()
        self._holding.start(self._hold(admission))

    @property
    def refused(self) -> bool:
        return self.verdict.done() and self.verdict.result() is not None

    @property
    def held(self) -> bool:
        return self.verdict.done() and not self.refused

    def release(self) -> None:
        self._holding.cancel()
        self._decide(None)  # No cell is left to act on it, but the node can stop expecting it.

    async def _hold(self, admission: Admission) -> None:
        try:
            async with admission:
                self._decide(None)
                await asyncio.Future()
        except RecoilError as refusal:
            self._decide(refusal)

    def _decide(self, refusal: RecoilError | None) -> None:
        if not self.verdict.done():
            self.verdict.set_result(refusal)


class RelayedAdmission(Admission):
    """Admission on a node: a cell waits for the server's verdict on its slot."""

    def __init__(self) -> None:
        pass

    async def acquire(self) -> None:
        if (verdict := awaited_verdict.get()) and (refusal := await asyncio.shield(verdict)):
            raise refusal

    def release(self) -> None:
        pass
