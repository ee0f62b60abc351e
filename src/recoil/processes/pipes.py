"""Reads a process's output in the server: in the kernel, C code could block the reading thread."""

import codecs
import io
import os
from collections.abc import Callable

from recoil.processes.readiness import when_readable

Sink = Callable[[bytes], None]

# As much as a pipe can be made to hold, so that one read takes everything written so far.
_buffer = memoryview(bytearray(1 << 20))


class OutputPipe:
    """A pipe whose data goes to `sink` as it arrives. The caller owns `write_fd`."""

    def __init__(self, sink: Sink) -> None:
        read_fd, self.write_fd = os.pipe()
        os.set_blocking(read_fd, False)
        self._sink = sink
        self._file = io.FileIO(read_fd)
        self._stop = when_readable(read_fd, self.drain)

    def drain(self) -> None:
        """Pass on what has been written so far. Any descendant may hold the pipe, so never wait."""
        if self._file.closed:
            return
        count = self._file.readinto(_buffer)
        if count:
            self._sink(bytes(_buffer[:count]))
        elif count == 0:
            self._stop()
            self._file.close()

    def close(self) -> None:
        self.drain()
        if not self._file.closed:
            self._stop()
            self._file.close()


class Capture:
    """A sink that keeps the text, dropping the middle of what exceeds `limit` bytes."""

    def __init__(self, limit: int, on_text: Callable[[str], None] | None = None) -> None:
        self._half = limit // 2
        self._on_text = on_text
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._head = bytearray()
        self._tail = bytearray()
        self._dropped = 0

    def __call__(self, data: bytes) -> None:
        room = self._half - len(self._head)
        self._head += data[:room]
        self._tail += data[room:]
        excess = max(0, len(self._tail) - self._half)
        del self._tail[:excess]
        self._dropped += excess
        if self._on_text:
            self._on_text(self._decoder.decode(data))

    @property
    def text(self) -> str:
        gap = f"\n... {self._dropped:,} bytes left out ...\n" if self._dropped else ""
        return (self._head + gap.encode() + self._tail).decode(errors="replace")
