"""A connection to or from a runtime, on the event loop. `link` has the format."""

import asyncio
import json
import os
import socket
from contextlib import suppress

from recoil.base.lines import LineSplitter
from recoil.daemon.link import Message, encode
from recoil.processes.readiness import when_readable

_READ_BYTES = 64 << 10


class AsyncLink:
    """Sends and receives JSON lines on a Unix socket, and collects the descriptors passed on it."""

    def __init__(self, connection: socket.socket) -> None:
        connection.setblocking(False)
        # The descriptors received so far. They are closed with the link.
        self.fds: list[int] = []
        self._socket = connection
        self._splitter = LineSplitter()
        self._lines: asyncio.Queue[bytearray] = asyncio.Queue()
        self._stop = when_readable(connection.fileno(), self._read)

    async def send(self, message: Message) -> None:
        with suppress(ConnectionError):
            await asyncio.get_running_loop().sock_sendall(self._socket, encode(message))

    async def receive(self) -> Message:
        """The next message, or an empty one once the other side has disconnected."""
        if line := await self._lines.get():
            return dict(json.loads(line))
        self._lines.put_nowait(line)
        return {}

    def close(self) -> None:
        self._stop()
        self._socket.close()
        while self.fds:
            os.close(self.fds.pop())

    def _read(self) -> None:
        try:
            data, fds, _, _ = socket.recv_fds(self._socket, _READ_BYTES, 2)
        except BlockingIOError:
            return
        except ConnectionError:
            data, fds = b"", []
        for fd in fds:
            os.set_inheritable(fd, False)
        self.fds += fds
        for line in self._splitter.feed(data):
            self._lines.put_nowait(line.data)
        if not data:
            self._stop()
            self._lines.put_nowait(bytearray())
