"""What an actor tells its server unasked."""

import asyncio
from typing import Any

from recoil.audit import AuditLog
from recoil.cluster.messages import Audited, Event, Stderr

# A flood that outruns the network loses its middle, as a flood on one machine does.
_MAX_STDERR_BYTES = 32 << 20


class Outbox:
    def __init__(self) -> None:
        self.count = 0
        self._events: list[Event] = []
        self._stderr_bytes = 0
        self._filled = asyncio.Event()

    def put(self, event: Event) -> None:
        if isinstance(event, Stderr):
            self._stderr_bytes += len(event.data)
            if self._stderr_bytes > _MAX_STDERR_BYTES:
                return
        self._events.append(event)
        self.count += 1
        self._filled.set()

    async def take(self) -> list[Event]:
        await self._filled.wait()
        self._filled.clear()
        events, self._events, self._stderr_bytes = self._events, [], 0
        return events


class RelayedAudit(AuditLog):
    """Only the server writes the log: appends from several machines can tear each other's lines."""

    def __init__(self, outbox: Outbox) -> None:
        self._outbox = outbox

    def record(self, event_type: str, status: str, **details: Any) -> None:
        self._outbox.put(Audited(event_type, status, details))
