"""Control messages: a four-byte length, then JSON. Descriptors ride along on Unix sockets.

Uses the C halves of `json` and `socket`, whose Python halves are slow to import and patchable.
"""

from __future__ import annotations

import _json
import _socket
import _thread
import os
import select
import sys
from collections.abc import Sequence
from typing import Any

Message = dict[str, Any]

HEADER_BYTES = 4
MAX_FRAME_BYTES = 16 << 20
MAX_DESCRIPTORS = 8
_DESCRIPTOR_BYTES = 4
# With their header.
_ROOM_FOR_DESCRIPTORS = 32 + MAX_DESCRIPTORS * _DESCRIPTOR_BYTES
_READ_BYTES = 32 << 10


class _DecoderOptions:
    """The attributes that `_json`'s scanner reads from a `json.JSONDecoder`."""

    strict = True
    object_hook = object_pairs_hook = array_hook = None
    parse_float = parse_constant = float
    parse_int = int


_json_c: Any = _json
scan_json = _json_c.make_scanner(_DecoderOptions)
_encode = _json_c.make_encoder(
    None, repr, _json_c.encode_basestring_ascii, None, ":", ",", False, False, True
)


def frame(message: Message) -> bytes:
    """`message` as the bytes that go on a channel."""
    body = "".join(_encode(message, 0)).encode("ascii")
    return len(body).to_bytes(HEADER_BYTES, "big") + body


def attach(descriptors: Sequence[int]) -> list[tuple[int, int, bytes]]:
    """The ancillary data with which `sendmsg` passes `descriptors`."""
    packed = b""
    for fd in descriptors:
        packed += fd.to_bytes(_DESCRIPTOR_BYTES, sys.byteorder)
    return [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, packed)]


def read_with_descriptors(connection: Any, size: int, descriptors: list[int]) -> bytes:
    """Read from a socket, adding the descriptors that arrive to `descriptors`."""
    received = connection.recvmsg(size, _ROOM_FOR_DESCRIPTORS)
    data: bytes = received[0]
    for _, kind, packed in received[1]:
        if kind == _socket.SCM_RIGHTS:
            for fd in memoryview(packed).cast("i"):
                os.set_inheritable(fd, False)
                descriptors.append(fd)
    return data


class Frames:
    """Cuts received bytes into the bodies of frames. It does no I/O."""

    def __init__(self, limit: int = 1 << 32) -> None:
        self.received = bytearray()
        self._limit = limit

    @property
    def complete(self) -> bool:
        """Whether a whole frame has come. ValueError if it is announced as over the limit."""
        size = int.from_bytes(self.received[:HEADER_BYTES], "big")
        if size > self._limit:
            raise ValueError("an oversized message")
        return len(self.received) >= HEADER_BYTES + size

    def take(self) -> str:
        end = HEADER_BYTES + int.from_bytes(self.received[:HEADER_BYTES], "big")
        body = self.received[HEADER_BYTES:end].decode()
        del self.received[:end]
        return body


class Wire:
    """One end of a channel: a Unix socket or, with `write_fd`, two pipes."""

    def __init__(self, fd: int, write_fd: int | None = None) -> None:
        self.fd = fd
        self._write_fd = fd if write_fd is None else write_fd
        self.socket = None
        if write_fd is None:
            self.socket = _socket.socket(_socket.AF_UNIX, _socket.SOCK_STREAM, 0, fd)
            self.socket.setblocking(True)  # whatever socket.setdefaulttimeout says
        self._frames = Frames()
        self._descriptors: list[int] = []
        self._unsent = memoryview(b"")
        self._sending = _thread.allocate_lock()

    @classmethod
    def pair(cls) -> tuple[Wire, Wire]:
        near, far = _socket.socketpair()
        return cls(near.detach()), cls(far.detach())

    def send(self, message: Message, descriptors: Sequence[int] = ()) -> None:
        with self._sending:
            self._flush()  # what an interrupt cut short
            if descriptors and self.socket:
                data = frame({**message, "fds": len(descriptors)})
                self._unsent = memoryview(data)[self.socket.sendmsg([data], attach(descriptors)) :]
            else:
                self._unsent = memoryview(frame(message))
            self._flush()

    def _flush(self) -> None:
        while self._unsent:
            self._unsent = self._unsent[os.write(self._write_fd, self._unsent) :]

    def receive(self) -> Message | None:
        """The next message, with its descriptors under "fds". None once the peer has gone."""
        while not self._frames.complete:
            try:
                if self.socket:
                    data = read_with_descriptors(self.socket, _READ_BYTES, self._descriptors)
                else:
                    data = os.read(self.fd, _READ_BYTES)
            except ConnectionError:
                return None
            if not data:
                return None
            self._frames.received += data
        message: Message = scan_json(self._frames.take(), 0)[0]
        if count := message.get("fds"):
            message["fds"] = self._descriptors[:count]
            del self._descriptors[:count]
        return message

    def ready(self, seconds: float | None = 0, *, also: int | None = None) -> bool:
        """Wait for a message or the peer's end. Gives up early if `also` becomes readable."""
        if self._frames.complete:
            return True
        if not self.socket:
            return False  # Windows cannot poll a pipe.
        poll = select.poll()
        for fd in (self.fd,) if also is None else (self.fd, also):
            poll.register(fd, select.POLLIN)
        return self.fd in dict(poll.poll(None if seconds is None else seconds * 1000))

    @property
    def carries_descriptors(self) -> bool:
        return self.socket is not None

    def detach(self) -> int:
        return self.socket.detach() if self.socket else self.fd

    def close(self) -> None:
        if self.socket:
            self.socket.close()
