"""Descriptors that only join a process's threads to each other, noted so as to be made anew.

A copy that shared an epoll, an event counter or a pipe with its original would steal its wake-ups.
Linux only. No other thread may do I/O while these are noted or made.
"""

from __future__ import annotations

import _socket
import fcntl
import os
import select
from collections.abc import Callable

from .. import libc
from ..processor.current import cpu

# Makes one new descriptor, or the two ends of a pair.
Maker = Callable[[], tuple[int, ...]]

_EPOLL_CTL_ADD, _F_SETPIPE_SZ, _F_GETPIPE_SZ, _SPLICE_F_NONBLOCK = 1, 1031, 1032, 2
_PAIR_ATTEMPTS = 5
_ANONYMOUS = ("anon_inode:[eventpoll]", "anon_inode:[eventfd]", "anon_inode:[timerfd]")


class InternalDescriptors:
    """The epolls, counters, timers, pipes, socket pairs and listeners among some descriptors."""

    def __init__(self, fds: list[int]) -> None:
        # Each maker, with the numbers that each of its descriptors had.
        self._makers: list[tuple[Maker, list[list[int]]]] = []
        self._watches: list[tuple[int, int, bytes]] = []
        self._listeners: list[_Listener] = []
        by_target: dict[str, list[int]] = {}
        for fd in fds:
            by_target.setdefault(os.readlink(f"/proc/self/fd/{fd}"), []).append(fd)
        ends = {}
        for target, numbers in by_target.items():
            if target in _ANONYMOUS:
                for same in _by_description(numbers):
                    self._note_anonymous(same)
            elif target.startswith("pipe:"):
                self._note_pipe(numbers)
            elif target.startswith("socket:") and self._is_paired(numbers):
                ends[os.fstat(numbers[0]).st_ino] = numbers
        for inode in sorted(ends):  # The two ends of a pair are numbered one after the other.
            if inode in ends and inode + 1 in ends:
                self._note_pair(ends.pop(inode), ends.pop(inode + 1))
        self.flags = {
            fd: fcntl.fcntl(fd, fcntl.F_GETFL)
            for _, places in self._makers
            for numbers in places
            for fd in numbers
        }

    def restore(self) -> None:
        """Make each of them anew under its old number, with its unread data."""
        for make, places in self._makers:
            for made, numbers in zip(make(), places):
                fcntl.fcntl(made, fcntl.F_SETFL, self.flags[numbers[0]])
                _install(made, numbers)

    def listen_again(self) -> None:
        for listener in self._listeners:
            listener.listen_again()

    def finish(self) -> None:
        """Fill the epolls again. Call this last, when every other descriptor is in place."""
        for listener in self._listeners:
            listener.silence()
        for epoll, fd, event in self._watches:
            libc.syscall(cpu.EPOLL_CTL, epoll, _EPOLL_CTL_ADD, fd, event)

    def _note_anonymous(self, numbers: list[int]) -> None:
        with open(f"/proc/self/fdinfo/{numbers[0]}", "rb") as file:
            lines = file.read().decode().splitlines()
        facts = dict(line.split(":", 1) for line in lines)
        self._makers.append((lambda: (_make_anonymous(facts),), [numbers]))
        for line in lines:
            if line.startswith("tfd:"):
                fd, events, data = line.split()[1:6:2]
                event = int(events, 16).to_bytes(cpu.EPOLL_DATA_OFFSET, "little")
                event += int(data, 16).to_bytes(8, "little")
                self._watches.append((numbers[0], int(fd), event))

    def _note_pipe(self, numbers: list[int]) -> None:
        readers = [fd for fd in numbers if not fcntl.fcntl(fd, fcntl.F_GETFL) & os.O_ACCMODE]
        writers = [fd for fd in numbers if fd not in readers]
        if not (readers and writers):
            return
        size = fcntl.fcntl(readers[0], _F_GETPIPE_SZ)
        unread = b""
        if _events(readers[0]) & select.POLLIN:
            spare = _make_pipe(size, b"")
            if libc.syscall(cpu.TEE, readers[0], spare[1], size, _SPLICE_F_NONBLOCK) > 0:
                unread = os.read(spare[0], size)
            for fd in spare:
                os.close(fd)
        self._makers.append((lambda: _make_pipe(size, unread), [readers, writers]))

    def _is_paired(self, numbers: list[int]) -> bool:
        with _Borrowed(numbers[0]) as end:
            if end.getsockopt(_socket.SOL_SOCKET, _socket.SO_ACCEPTCONN):
                self._listeners.append(_Listener(end, numbers))
            elif (end.family, end.type) == (_socket.AF_UNIX, _socket.SOCK_STREAM):
                hung_up = _events(numbers[0]) & (select.POLLHUP | select.POLLRDHUP)
                return not (hung_up or end.getsockname() or end.getpeername())
        return False

    def _note_pair(self, *places: list[int]) -> None:
        unread = []
        for numbers in places:
            with _Borrowed(numbers[0]) as end:
                size = 2 * end.getsockopt(_socket.SOL_SOCKET, _socket.SO_SNDBUF)
                waiting = _events(numbers[0]) & select.POLLIN
                unread.append(end.recv(size, _socket.MSG_PEEK) if waiting else b"")
        self._makers.append((lambda: _make_pair(unread), list(places)))


class _Listener:
    """A listening socket, which a woken kernel binds again or replaces by a silent descriptor.

    On the usual placeholder, which is always readable and never accepts, a server's thread would
    spin.
    """

    def __init__(self, listening: _socket.socket, numbers: list[int]) -> None:
        self._family, self._address = listening.family, listening.getsockname()
        self._numbers, self._blocking = numbers, os.get_blocking(numbers[0])
        self._listening = False

    def listen_again(self) -> None:
        if self._family == _socket.AF_UNIX:  # Its file would have to be replaced.
            return
        try:
            listening = _socket.socket(self._family)
            listening.setsockopt(_socket.SOL_SOCKET, _socket.SO_REUSEADDR, 1)
            listening.bind(self._address)
            listening.listen()
        except OSError:
            return
        listening.setblocking(self._blocking)
        _install(listening.detach(), self._numbers)
        self._listening = True

    def silence(self) -> None:
        if not self._listening:
            _install(_check(libc.syscall(cpu.EVENTFD, 0, os.O_NONBLOCK)), self._numbers)


class _Borrowed:
    """A socket object on the user's descriptor, which leaves it open and its mode unchanged."""

    def __init__(self, fd: int) -> None:
        self._fd, self._blocking = fd, os.get_blocking(fd)

    def __enter__(self) -> _socket.socket:
        self._socket = _socket.socket(fileno=self._fd)
        return self._socket

    def __exit__(self, *_: object) -> None:
        os.set_blocking(self._socket.detach(), self._blocking)


def _by_description(numbers: list[int]) -> list[list[int]]:
    """Group duplicates. These all have one inode, but a flag set on one shows on its duplicates."""
    groups = []
    while numbers:
        flags = fcntl.fcntl(numbers[0], fcntl.F_GETFL)
        fcntl.fcntl(numbers[0], fcntl.F_SETFL, flags | os.O_APPEND)
        groups.append([fd for fd in numbers if fcntl.fcntl(fd, fcntl.F_GETFL) & os.O_APPEND])
        fcntl.fcntl(numbers[0], fcntl.F_SETFL, flags)
        numbers = [fd for fd in numbers[1:] if fd not in groups[-1]]
    return groups


def _make_anonymous(facts: dict[str, str]) -> int:
    if "eventfd-count" in facts:
        fd = _check(libc.syscall(cpu.EVENTFD, 0, int(facts.get("eventfd-semaphore", 0))))
        os.write(fd, int(facts["eventfd-count"], 16).to_bytes(8, "little"))
        return fd
    if "clockid" not in facts:
        return _check(libc.syscall(cpu.EPOLL_CREATE, 0))
    fd = _check(libc.syscall(cpu.TIMERFD_CREATE, int(facts["clockid"]), 0))
    interval, left = (facts[key].strip(" ()").split(",") for key in ("it_interval", "it_value"))
    times = libc.words(4, *map(int, interval + (["0", "1"] if int(facts["ticks"]) else left)))
    libc.syscall(cpu.TIMERFD_SETTIME, fd, 0, times, 0)
    return fd


def _make_pipe(size: int, unread: bytes) -> tuple[int, int]:
    reader, writer = os.pipe()
    if fcntl.fcntl(reader, _F_GETPIPE_SZ) != size:
        fcntl.fcntl(reader, _F_SETPIPE_SZ, size)
    os.write(writer, unread)
    return reader, writer


def _make_pair(unread: list[bytes]) -> tuple[int, ...]:
    ends = _socket.socketpair()
    # The next checkpoint knows a pair by its numbers, and another process can take one in between.
    for _ in range(_PAIR_ATTEMPTS):
        if os.fstat(ends[0].fileno()).st_ino + 1 == os.fstat(ends[1].fileno()).st_ino:
            break
        for end in ends:
            end.close()
        ends = _socket.socketpair()
    for sender, data in zip(reversed(ends), unread):
        sender.setblocking(False)
        if data:  # Sent in other pieces, a full buffer's worth may need more room.
            sender.setsockopt(_socket.SOL_SOCKET, _socket.SO_SNDBUF, 1 << 30)
            sender.sendall(data)
    return tuple(end.detach() for end in ends)


def _install(made: int, numbers: list[int]) -> None:
    for fd in numbers:
        os.dup2(made, fd, os.get_inheritable(fd))
    os.close(made)


def _events(fd: int) -> int:
    poll = select.poll()
    poll.register(fd, select.POLLIN | select.POLLRDHUP)
    return dict(poll.poll(0)).get(fd, 0)


def _check(fd: int) -> int:
    if fd < 0:
        raise OSError("the system refused another descriptor")
    return fd
