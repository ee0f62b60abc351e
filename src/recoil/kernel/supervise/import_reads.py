"""The files that a package looked at while a template imported it.

Many packages read settings as they are imported, as matplotlib reads `matplotlibrc`. A fork of the
template is like a fresh process only while each such file is as it was, or is still missing.
Only what Python code does is seen: a C library's own reads are not.
"""

from __future__ import annotations

import _stat
import gc
import os
import sys
from typing import Any

from ..hooks import imports

# How a path was used. Each kind has its own notion of a change.
_PROBED, _LISTED, _OPENED, _WRITTEN = "p", "l", "o", "w"
_WATCHED = {
    "builtins": {"open": _OPENED},
    "io": {"open": _OPENED},
    "os": {
        "open": _OPENED,
        **dict.fromkeys(("access", "lstat", "readlink", "stat"), _PROBED),
        **dict.fromkeys(("listdir", "scandir"), _LISTED),
        **dict.fromkeys(("mkdir", "remove", "rename", "replace", "rmdir", "unlink"), _WRITTEN),
    },
}
_UNWATCHED_FOLDERS = ("/proc/", "/sys/", "/dev/", imports.KERNEL_FOLDER, *imports.STANDARD_PATH)


class ImportReads:
    """A context that records the paths which imports use, and later tells if any has changed."""

    def __init__(self) -> None:
        self.is_recording = False
        self._states: dict[str, object] = {}
        self._written: set[str] = set()
        self._spies: list[_Spy] = []
        # One string and one number: reading many objects in a fork would copy their pages.
        self._keys, self._fingerprint = "", 0

    def __enter__(self) -> ImportReads:
        for module, functions in _WATCHED.items():
            namespace = vars(sys.modules[module])
            for name, use in functions.items():
                self._spies.append(spy := _Spy(self, namespace[name], use))
                namespace[name] = spy
        # Before Python 3.11, pathlib keeps its own references to these functions.
        if accessor := getattr(sys.modules.get("pathlib"), "_normal_accessor", None):
            for spy in self._spies:
                if getattr(accessor, spy.__name__, None) is spy.__wrapped__:
                    vars(accessor)[spy.__name__] = spy
        self.is_recording = True
        return self

    def __exit__(self, *_: object) -> None:
        self.is_recording = False
        originals = {id(spy): spy.__wrapped__ for spy in self._spies}
        # Also where a package has kept one, as `from os import stat` does.
        namespaces = [vars(sys.modules[module]) for module in _WATCHED]
        for holder in (*namespaces, *gc.get_referrers(*self._spies)):
            for name, value in list(holder.items()) if type(holder) is dict else ():
                if id(value) in originals:
                    holder[name] = originals[id(value)]
        own = self._written | set(map(os.path.dirname, self._written))
        states = {k: _state(k) if k[1:] in own else state for k, state in self._states.items()}
        self._keys, self._fingerprint = "\0".join(states), hash(tuple(states.values()))
        self._states.clear()

    def have_changed(self) -> bool:
        keys = self._keys.split("\0") if self._keys else ()
        return hash(tuple(map(_state, keys))) != self._fingerprint

    def note(self, use: str, given: Any) -> None:
        try:
            path = os.path.join(os.getcwd(), os.fsdecode(given))
        except (OSError, TypeError):  # A descriptor has no path.
            return
        if use == _WRITTEN:
            self._written.add(path)
        elif use + path not in self._states and _is_watched(use, path):
            self._states[use + path] = _state(use + path)


class _Spy:
    """Stands in for a function that takes a path, and tells `ImportReads` of each call.

    It equals the function, since libraries ask such things as `os.stat in os.supports_fd`.
    """

    def __init__(self, reads: ImportReads, function: Any, use: str) -> None:
        self._reads, self.__wrapped__, self._use = reads, function, use

    def __call__(self, /, *given: Any, **named: Any) -> Any:
        if self._reads.is_recording and named.get("dir_fd") is None:
            mode = given[1] if len(given) > 1 else named.get("mode", "r")
            writes = mode & os.O_ACCMODE if type(mode) is int else set(str(mode)) & set("wax+")
            use = _WRITTEN if self._use == _OPENED and writes else self._use
            paths = given[: 2 if self._use == _WRITTEN else 1]
            for path in paths or [named.get("path") or named.get("file") or os.curdir]:
                self._reads.note(use, path)
        return self.__wrapped__(*given, **named)

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "__wrapped__"), name)

    def __eq__(self, other: object) -> bool:
        return other is self or other is self.__wrapped__

    def __hash__(self) -> int:
        return hash(self.__wrapped__)


def _is_watched(use: str, path: str) -> bool:
    """Installs retire a template anyway, so of a package only the data that was read counts."""
    if imports.is_installed(path):
        return use == _OPENED and "-info/" not in path
    return "\0" not in path and not path.startswith(_UNWATCHED_FOLDERS)


def _state(key: str) -> object:
    """What a use of a path depends on. `key` is the kind of use, followed by the path."""
    use, path = key[0], key[1:]
    try:
        if use == _LISTED:
            return frozenset(os.listdir(path))
        status = os.stat(path)
    except OSError as error:
        return error.errno
    if not _stat.S_ISREG(status.st_mode):  # A folder's times change with every file made in it.
        return status.st_mode
    return status.st_mtime_ns, status.st_ctime_ns, status.st_size, status.st_ino
