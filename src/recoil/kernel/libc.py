"""The few C functions that Python does not expose. `_ctypes` loads far less than `ctypes`."""

from __future__ import annotations

import os
import sys
from typing import Any

from .system import LINUX

_PR_SET_CHILD_SUBREAPER = 36
_CLONE_PARENT = 0x8000
_SIGCHLD = 17
_POLLIN = 1
_CLONE_NUMBERS = {"x86_64": 56, "aarch64": 220}

try:
    _ctypes: Any = __import__("_ctypes")
    Long: Any = type("Long", (_ctypes._SimpleCData,), {"_type_": "l"})
    # The second flag keeps the interpreter lock held during the call.
    _flags = _ctypes.FUNCFLAG_CDECL | _ctypes.FUNCFLAG_PYTHONAPI
    _Function: Any = type("Function", (_ctypes.CFuncPtr,), {"_flags_": _flags, "_restype_": Long})
except ImportError:
    _ctypes = None


def symbol(name: str, library: str | None = None) -> int:
    """The address of a C symbol, or 0 if there is none."""
    try:
        return int(_ctypes.dlsym(_ctypes.dlopen(library, os.RTLD_NOW), name))
    except (AttributeError, OSError):
        return 0


def function(name: str, library: str | None = None) -> Any:
    """A C function of whole numbers, or None if there is none. A call keeps the GIL."""
    address = symbol(name, library)
    return _Function(address) if address else None


def words(count: int, *values: int) -> Any:
    """A C array of `count` longs."""
    return (Long * count)(*values)


def address_of(array: Any) -> int:
    return int(_ctypes.addressof(array))


def int_at(address: int) -> int:
    """The unsigned 32-bit number at `address`."""
    return int(Long.from_address(address).value & 0xFFFFFFFF)


def syscall(*arguments: Any) -> int:
    """A Linux system call, of whole numbers and arrays. Negative if it failed."""
    result: int = _syscall(*[Long(each) if type(each) is int else each for each in arguments])
    return result


_prctl = function("prctl") if LINUX else None
_fflush = function("fflush")
_syscall = function("syscall")
_clone_number = _CLONE_NUMBERS.get(os.uname().machine) if LINUX else None
can_clone_sibling = bool(_syscall and _clone_number and sys.maxsize > 1 << 32)
if can_clone_sibling:
    _clone_arguments = [Long(n) for n in (_clone_number, _CLONE_PARENT | _SIGCHLD, 0, 0, 0, 0)]


def adopt_orphans() -> bool:
    """Make this process a subreaper. False where the system has none."""
    return bool(_prctl and not _prctl(_PR_SET_CHILD_SUBREAPER, *map(Long, (1, 0, 0, 0))))


def flush_streams() -> None:
    if _fflush:
        _fflush(None)


def wait_holding_lock(fd: int) -> None:
    """Wait until `fd` is readable or a signal comes, while no other thread runs Python code."""
    if poll := function("poll"):
        poll(words(1, _POLLIN << 32 | fd), Long(1), Long(-1))


def clone_sibling() -> int:
    """Fork a child of this process's parent. No fork handler runs, so no thread may be at work."""
    pid: int = _syscall(*_clone_arguments)
    if pid < 0:
        raise OSError("the system refused another process")
    return pid
