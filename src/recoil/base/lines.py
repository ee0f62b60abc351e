"""Splitting a stream of bytes into lines, with a limit on the memory that one line may take."""

import sys
from typing import NamedTuple

# Of a line that is too long, this much of each end is kept.
KEPT_END_BYTES = 512


class Line(NamedTuple):
    """A line without its newline. If it was too long, `data` holds only its two ends."""

    data: bytearray
    is_too_long: bool


class LineSplitter:
    """Takes chunks of a stream as they arrive, and gives back the lines that they complete."""

    def __init__(self, max_bytes: int = sys.maxsize) -> None:
        # Whether the unfinished line has passed the limit.
        self.is_too_long = False
        self._max_bytes = max_bytes
        self._unfinished = bytearray()

    def feed(self, data: bytes) -> list[Line]:
        lines = []
        *ends, rest = data.split(b"\n")
        for end in ends:
            self._add(end)
            lines.append(Line(self._unfinished, self.is_too_long))
            self._unfinished, self.is_too_long = bytearray(), False
        self._add(rest)
        return lines

    def _add(self, data: bytes) -> None:
        self._unfinished += data
        self.is_too_long |= len(self._unfinished) > self._max_bytes
        if self.is_too_long:
            del self._unfinished[KEPT_END_BYTES:-KEPT_END_BYTES]
