"""One cell's text, in bounded memory and bounded disk space. Offsets count characters."""

import bisect
import tempfile
import weakref
from collections import deque
from pathlib import Path
from typing import IO

from recoil.model.command_result import Excerpt

MEMORY_CHARS = 1 << 16
# Past this, only the last TAIL_CHARS are kept.
MAX_SPILL_BYTES = 64 << 20
TAIL_CHARS = 1 << 19


class OutputLog:
    """A cell's text: in memory while it is short, and then in a spill file.

    The spill file has no name, so it is deleted when the last session that has this log drops it.
    """

    def __init__(self, folder: Path) -> None:
        self.length = 0
        self.spilled_bytes = 0
        self._folder = folder
        self._file: IO[bytes] | None = None
        self._full = False
        # Where each block of the file starts, in characters and in bytes, then where the last ends.
        self._block_chars = [0]
        self._block_bytes = [0]
        self._tail: deque[str] = deque()
        self._tail_chars = 0

    def append(self, text: str) -> None:
        if not text:
            return
        self._tail.append(text)
        self._tail_chars += len(text)
        self.length += len(text)
        if self._tail_chars > MEMORY_CHARS and not self._full:
            self._spill()
        while self._tail_chars - (len(self._tail[0]) if self._tail else 0) >= TAIL_CHARS:
            self._tail_chars -= len(self._tail.popleft())

    @property
    def dropped(self) -> range:
        """The characters that were not kept."""
        return range(self._block_chars[-1], self.length - self._tail_chars)

    def read(self, start: int, end: int) -> str:
        """The characters from `start` to `end` that were kept."""
        tail_start = self.length - self._tail_chars
        if not tail_start:
            return "".join(self._tail)[start:end]
        tail = "".join(self._tail) if end > tail_start else ""
        return self._read_file(start, end) + tail[max(0, start - tail_start) : end - tail_start]

    def has_same_text(self, other: "OutputLog") -> bool:
        """Whether both logs are whole, and equal."""
        if self.length != other.length or self.dropped or other.dropped:
            return False
        pieces = (
            (at, min(at + MEMORY_CHARS, self.length)) for at in range(0, self.length, MEMORY_CHARS)
        )
        return all(self.read(*piece) == other.read(*piece) for piece in pieces)

    def excerpt(self, start: int, chars: int, cell: int | None = None) -> Excerpt:
        """The text from `start` on, with at most `chars` of each end."""
        dropped, end = self.dropped, self.length
        kept_until = max(start, dropped.start) if dropped and start < dropped.stop else end
        head = self.read(start, min(start + chars, kept_until))
        if len(head) == end - start:
            return Excerpt(start, end, head, cell=cell)
        tail_start = max(end - chars, start + len(head) // 2, dropped.stop if dropped else 0)
        return Excerpt(start, end, head, self.read(tail_start, end), cell)

    def _spill(self) -> None:
        text = "".join(self._tail)
        try:
            if self._file is None:
                self._file = tempfile.TemporaryFile(dir=self._folder, buffering=0)  # noqa: SIM115
                weakref.finalize(self, self._file.close)
            self._file.seek(self.spilled_bytes)
            data = text.encode()
            if self._file.write(data) < len(data):
                raise OSError
        except OSError:  # A full disk costs the middle of the output, not the cell.
            self._full = True
            return
        self.spilled_bytes += len(data)
        self._block_chars.append(self.length)
        self._block_bytes.append(self.spilled_bytes)
        self._tail.clear()
        self._tail_chars = 0
        self._full = self.spilled_bytes >= MAX_SPILL_BYTES

    def _read_file(self, start: int, end: int) -> str:
        end = min(end, self._block_chars[-1])
        if self._file is None or start >= end:
            return ""
        first = bisect.bisect_right(self._block_chars, start) - 1
        last = bisect.bisect_left(self._block_chars, end)
        self._file.seek(self._block_bytes[first])
        text = self._file.read(self._block_bytes[last] - self._block_bytes[first]).decode()
        return text[start - self._block_chars[first] : end - self._block_chars[first]]
