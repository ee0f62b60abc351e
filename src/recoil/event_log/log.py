"""The writing end of one event log."""

import asyncio
import logging
import os
import time
from array import array
from pathlib import Path

from recoil.model.codec import dump_record, load_record
from recoil.model.events import Actor, Display, Event, Output, Record

# Past this, a cell's text is recorded only at its end, and its displays are not recorded.
MAX_LOG_BYTES = 256 << 20
_MAX_UNWRITTEN_BYTES = 16 << 20
# Events are encoded and written in batches, after the reply has left.
_FLUSH_SECONDS = 0.05


class EventLog:
    """Appends events to a file of JSON lines. On a full disk, they wait in memory."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._new: list[tuple[int, float, Actor, Event]] = []
        self._count = 0
        # Where each encoded record starts, then where the last one ends.
        self._offsets = array("Q", [0])
        self._written = 0
        self._unwritten = bytearray()
        self._flushing: asyncio.TimerHandle | None = None
        self._failing = False

    @property
    def is_full(self) -> bool:
        return self._written > MAX_LOG_BYTES

    @property
    def drops_output(self) -> bool:
        """Whether so much waits for a full disk that cells are recorded without their text."""
        return len(self._unwritten) > _MAX_UNWRITTEN_BYTES

    def append(self, event: Event, actor: Actor = "agent") -> int:
        """Add an event, and return its sequence number."""
        is_dropped = (isinstance(event, Display) and self.is_full) or (
            isinstance(event, Output | Display) and self.drops_output
        )
        if not is_dropped:
            self._new.append((self._count, time.time(), actor, event))
            self._count += 1
        if self._flushing is None:
            self._flushing = asyncio.get_running_loop().call_later(_FLUSH_SECONDS, self.flush)
        return self._count - 1

    def read(self, first: int, last: int) -> list[Record]:
        """The records numbered `first` to `last`."""
        if last + 1 >= len(self._offsets):
            self.flush()
        start, end = self._offsets[first], self._offsets[last + 1]
        data = b""
        if start < self._written:
            with self.path.open("rb") as file:
                file.seek(start)
                data = file.read(min(end, self._written) - start)
        data += self._unwritten[max(start - self._written, 0) : max(end - self._written, 0)]
        return [record for line in data.splitlines() if (record := load_record(line))]

    def flush(self) -> None:
        if self._flushing:
            self._flushing.cancel()
        new, self._new, self._flushing = self._new, [], None
        for record in new:
            self._unwritten += dump_record(*record)
            self._offsets.append(self._written + len(self._unwritten))
        try:
            with open(self.path, "ab", buffering=0, opener=_private) as file:
                while self._unwritten:
                    count = file.write(self._unwritten)
                    del self._unwritten[:count]
                    self._written += count
            self._failing = False
        except OSError as error:
            if not self._failing:
                logging.getLogger("recoil").warning("History waits in memory: %s", error)
            self._failing = True


def _private(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)
