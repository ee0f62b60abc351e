"""Raw access to one traced thread: ptrace requests, register sets and memory."""

from __future__ import annotations

from typing import Any

from .. import libc
from ..supervise.process_tree import read_small

_GETREGSET, _SETREGSET = 0x4204, 0x4205
_GENERAL_REGISTERS = 1
# Room for the largest register set, of AMX or of SVE.
_LARGEST_SET_BYTES = 16384

_ptrace = libc.function("ptrace")
_read_memory, _write_memory = libc.function("process_vm_readv"), libc.function("process_vm_writev")


class Unready(Exception):
    """The process cannot be copied at this moment, but a later try may succeed."""


class Tracee:
    """A thread, by its id. Most requests need it to be stopped, and raise OSError otherwise."""

    def __init__(self, tid: int) -> None:
        self.tid = tid

    def try_request(self, request: int, address: int = 0, data: Any = 0) -> bool:
        return _call(_ptrace, request, self.tid, address, data) >= 0

    def request(self, request: int, address: int = 0, data: Any = 0) -> None:
        if not self.try_request(request, address, data):
            raise OSError(f"ptrace request {request:#x} failed")

    def read_proc(self, name: str) -> bytes:
        """One of the thread's files in /proc, or nothing if the thread has gone."""
        return read_small(f"/proc/{self.tid}/task/{self.tid}/{name}")

    def sleeps(self) -> int:
        """How often the thread has blocked. Each ptrace stop counts too."""
        count = self.read_proc("status").partition(b"\nvoluntary_ctxt_switches:")[2]
        return int(count.split(None, 1)[0]) if count else -1

    def read_general(self, count: int) -> list[int]:
        values = libc.words(count)
        self.request(_GETREGSET, _GENERAL_REGISTERS, _span(values, 8 * count))
        return list(values[:])

    def write_general(self, values: list[int]) -> None:
        array = libc.words(len(values), *values)
        self.request(_SETREGSET, _GENERAL_REGISTERS, _span(array, 8 * len(values)))

    def read_set(self, kind: int, size: int = _LARGEST_SET_BYTES) -> bytes:
        """Up to `size` bytes of the register set with this ELF note type."""
        array = libc.words(size // 8 + 1)
        span = _span(array, size)
        self.request(_GETREGSET, kind, span)
        return bytes(array)[: span[1]]

    def write_set(self, kind: int, data: bytes) -> None:
        array = _array_of(data)
        self.request(_SETREGSET, kind, _span(array, len(data)))

    def read(self, address: int, size: int) -> bytes:
        array = libc.words(size // 8 + 1)
        self._copy(_read_memory, array, address, size)
        return bytes(array)[:size]

    def write(self, address: int, data: bytes) -> None:
        self._copy(_write_memory, _array_of(data), address, len(data))

    def _copy(self, function: Any, array: Any, address: int, size: int) -> None:
        there = libc.words(2, address, size)
        if _call(function, self.tid, _span(array, size), 1, there, 1, 0) != size:
            raise OSError("a thread's memory is out of reach")


def _call(function: Any, *arguments: Any) -> int:
    return int(
        function(*[libc.Long(value) if type(value) is int else value for value in arguments])
    )


def _span(array: Any, size: int) -> Any:
    """A `struct iovec`. The caller must keep `array` alive while it is in use."""
    return libc.words(2, libc.address_of(array), size)


def _array_of(data: bytes) -> Any:
    array = libc.words(len(data) // 8 + 1)
    memoryview(array).cast("B")[: len(data)] = data
    return array
