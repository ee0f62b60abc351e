"""The server's end of a control channel. What arrives is untrusted: capped JSON, never a pickle."""

import asyncio
import json
import logging
import os
import socket
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, Self

from recoil.kernel.protocol import messages, wire
from recoil.kernel.system import LINUX
from recoil.processes.message_checks import conforms
from recoil.processes.readiness import Stop, when_readable, when_writable

Message = dict[str, Any]

_READ_BYTES = 32 << 10
# Enough reads to empty a full socket. The bound ends a drain even if the peer keeps sending.
_DRAIN_READS = 64
# A peer that dies before it has said anything is noticed only after this long.
_TRANSIT_SECONDS = 5


class ChannelClosed(Exception):
    """The peer ended, or broke the protocol, before it replied."""


class Channel:
    """A non-blocking connection to a template, a keeper or a runner.

    Replies answer requests in order, and any other message goes to `on_message`.
    A handler that wants a message's descriptors pops "fds"; those left are closed.
    """

    def __init__(self, fd: int, write_fd: int | None = None) -> None:
        self.on_message: Callable[[Message], None] = lambda message: None
        self.on_reply: Callable[[], None] = lambda: None
        self.on_close: Callable[[], None] = lambda: None
        self.closed = False
        self.sent = 0
        # The peer ended without reading the last message, so it did not act on it.
        self.last_unread = False
        self._fd = fd
        self._write_fd = fd if write_fd is None else write_fd
        self._socket = socket.socket(fileno=fd) if write_fd is None else None
        os.set_blocking(fd, False)
        os.set_blocking(self._write_fd, False)
        self._frames = wire.Frames(wire.MAX_FRAME_BYTES)
        self._has_logged = False
        self._descriptors: list[int] = []
        self._unsent: deque[tuple[memoryview, Sequence[int]]] = deque()
        self._replies: deque[asyncio.Future[Message | None]] = deque()
        self._stop_reading = when_readable(fd, self._read)
        self._stop_writing: Stop | None = None
        self._drop_far_end: Stop = lambda: None

    @classmethod
    def pair(cls) -> tuple[Self, int]:
        """A channel, and the descriptor of its other end."""
        near, far = socket.socketpair()
        channel = cls(near.detach())
        if not LINUX:  # macOS destroys a socket that is open nowhere while it is in transit.
            channel._drop_far_end = far.dup().close
            asyncio.get_running_loop().call_later(_TRANSIT_SECONDS, channel._drop_far_end)
        return channel, far.detach()

    def send(self, message: Message, descriptors: Sequence[int] = ()) -> None:
        """Queue a message, without blocking. Takes ownership of `descriptors`."""
        self.sent += 1
        if self.closed:
            self.last_unread = True
            close_all(descriptors)
            return
        data = wire.frame({**message, "fds": len(descriptors)} if descriptors else message)
        self._unsent.append((memoryview(data), descriptors))
        self._write()

    async def request(self, message: Message, descriptors: Sequence[int] = ()) -> Message:
        self.send(message, descriptors)
        return await self.next_reply()

    async def next_reply(self) -> Message:
        if self.closed:
            raise ChannelClosed
        future = asyncio.get_running_loop().create_future()
        self._replies.append(future)
        reply: Message | None = await future
        if reply is None:
            raise ChannelClosed
        return reply

    def drain(self) -> None:
        """Handle the messages that have already arrived."""
        for _ in range(_DRAIN_READS):
            if self.closed or not self._read():
                return

    def close(self) -> None:
        if self.closed:
            return
        self.closed = True
        self._stop_reading()
        self._drop_unsent()
        close_all(self._descriptors)
        self._drop_far_end()
        if self._socket:
            if not LINUX:  # For the same reason, whoever sent this socket may still have it open.
                with suppress(OSError):
                    self._socket.shutdown(socket.SHUT_RDWR)
            self._socket.close()
        else:
            close_all((self._fd, self._write_fd))
        for future in self._replies:
            if not future.done():
                future.set_result(None)
        self.on_close()

    def _write(self) -> None:
        try:
            while self._unsent:
                data, descriptors = self._unsent[0]
                if descriptors and self._socket:
                    sent = self._socket.sendmsg([data], wire.attach(descriptors))
                else:
                    sent = os.write(self._write_fd, data)
                close_all(descriptors)
                self._unsent[0] = (data[sent:], ())
                if sent < len(data):
                    raise BlockingIOError
                self._unsent.popleft()
        except BlockingIOError:
            self._stop_writing = self._stop_writing or when_writable(self._write_fd, self._write)
            return
        except OSError:  # The reader closes the channel, after the peer's last messages.
            self.last_unread = True
        self._drop_unsent()

    def _drop_unsent(self) -> None:
        while self._unsent:
            close_all(self._unsent.pop()[1])
        if self._stop_writing:
            self._stop_writing()
            self._stop_writing = None

    def _read(self) -> bool:
        try:
            if self._socket:
                data = wire.read_with_descriptors(self._socket, _READ_BYTES, self._descriptors)
            else:
                data = os.read(self._fd, _READ_BYTES)
            if not data:
                raise EOFError
            self._drop_far_end()
            self._frames.received += data
            while not self.closed and self._frames.complete:
                self._deliver(_checked(json.loads(self._frames.take())))
            if len(self._descriptors) > wire.MAX_DESCRIPTORS:
                raise ValueError("descriptors without a message")
        except BlockingIOError:
            return False
        except (OSError, EOFError, ValueError, RecursionError) as error:
            self.last_unread |= isinstance(error, ConnectionResetError)
            self.close()
        return True

    def _deliver(self, message: Message) -> None:
        count = message.get("fds", 0)
        message["fds"] = self._descriptors[:count]
        del self._descriptors[:count]
        try:
            if message["op"] != "reply":
                self.on_message(message)
            elif self._replies:
                if not (future := self._replies.popleft()).done():
                    future.set_result(message)
                self.on_reply()
        except Exception:  # The server's own fault must not cost the user a kernel.
            if not self._has_logged:
                logging.getLogger("recoil").exception("Cannot handle %.40r", message["op"])
            self._has_logged = True
        finally:
            close_all(message.pop("fds", ()))


def _checked(message: object) -> Message:
    if isinstance(message, dict) and isinstance(operation := message.get("op"), str):
        shape = messages.EVENTS.get(operation)
        if isinstance(message.get("fds", 0), int) and (not shape or conforms(message, shape)):
            return message
    raise ValueError("not a message")


def close_all(descriptors: Sequence[int]) -> None:
    for fd in descriptors:
        os.close(fd)
