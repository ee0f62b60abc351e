"""The few C functions that Python does not expose. `_ctypes` loads far less than `ctypes`."""

from __future__ import annotations

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_PR_SET_CHILD_SUBREAPER = 36
_CLONE_PARENT = 0x8000
_SIGCHLD = 17
_CLONE_NUMBERS = {"x86_64": 56, "aarch64": 220}

try:
    _ctypes: Any = __import__("_ctypes")
    _Long: Any = type("Long", (_ctypes._SimpleCData,), {"_type_": "l"})
    # The second flag keeps the interpreter lock held during the call.
    _flags = _ctypes.FUNCFLAG_CDECL | _ctypes.FUNCFLAG_PYTHONAPI
    _Function: Any = type("Function", (_ctypes.CFuncPtr,), {"_flags_": _flags, "_restype_": _Long})
except ImportError:
    _ctypes = None


def function(name: str, library: str | None = None) -> Any:
    """A C function of whole numbers, or None where it cannot be had."""
    try:
        return _Function(_ctypes.dlsym(_ctypes.dlopen(library, os.RTLD_NOW), name))
    except (AttributeError, NameError, OSError):
        return None


_prctl = function("prctl")
_fflush = function("fflush")
_syscall = function("syscall")
_clone_number = _CLONE_NUMBERS.get(os.uname().machine) if sys.platform == "linux" else None
can_clone_sibling = bool(_syscall and _clone_number and sys.maxsize > 1 << 32)
if can_clone_sibling:
    _clone_arguments = [_Long(n) for n in (_clone_number, _CLONE_PARENT | _SIGCHLD, 0, 0, 0, 0)]


def adopt_orphans() -> None:
    if _prctl:
        _prctl(_PR_SET_CHILD_SUBREAPER, *map(_Long, (1, 0, 0, 0)))


def flush_streams() -> None:
    if _fflush:
        _fflush(None)


def clone_sibling() -> int:
    """Fork a child of this process's parent. No fork handler runs, so no thread may be at work."""
    pid: int = _syscall(*_clone_arguments)
    if pid < 0:
        raise OSError("the system refused another process")
    return pid
