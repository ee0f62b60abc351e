"""Caching bytecode for the folders that the sandbox keeps read-only, and never using it stale.

PYTHONPYCACHEPREFIX would give a cache too, but it makes Python ignore the bytecode that is already
there, and so compile the standard library and every installed package again.
"""

from __future__ import annotations

import os
from _frozen_importlib_external import SourceFileLoader
from collections.abc import Callable
from typing import Any

from . import imports

_CACHE = os.environ.get("RECOIL_BYTECODE_CACHE") if os.name == "posix" else None


def use_private_cache() -> None:
    """Send the bytecode that cannot be written beside its source to the private cache."""
    if not _CACHE:
        return
    read, write = SourceFileLoader.get_data, SourceFileLoader.set_data

    def get_data(self: SourceFileLoader, path: str) -> bytes:
        return read(self, _stored_at(path))

    def set_data(self: SourceFileLoader, path: str, data: bytes, *, _mode: int = 0o666) -> None:
        write(self, path, data, _mode=_mode)  # This fails in silence.
        try:
            landed = get_data(self, path) == data
        except OSError:
            landed = False
        if not landed:
            write(self, f"{_CACHE}/{path}", data, _mode=_mode)

    SourceFileLoader.get_data = get_data  # type: ignore[method-assign, assignment]
    SourceFileLoader.set_data = set_data  # type: ignore[method-assign, assignment]


def watch_project(on_load: Callable[[str, str], None] | None = None) -> None:
    """Compile a project's module anew if in doubt, and tell `on_load` its name and path first."""
    read, stat = SourceFileLoader.get_data, SourceFileLoader.path_stats

    def get_data(self: SourceFileLoader, path: str) -> bytes:
        is_own = str(path).endswith(".pyc") and imports.is_projects(str(self.path))
        if is_own and may_be_stale(_stored_at(path), self.path):
            raise FileNotFoundError(path)
        return read(self, path)

    def path_stats(self: SourceFileLoader, path: str) -> Any:
        if on_load and imports.is_projects(str(path)):
            on_load(self.name, str(path))
        return stat(self, path)

    SourceFileLoader.get_data = get_data  # type: ignore[method-assign, assignment]
    SourceFileLoader.path_stats = path_stats  # type: ignore[method-assign]


def may_be_stale(compiled: Any, source: Any) -> bool:
    """Bytecode records its source's size and time in whole seconds, which misses a quick edit."""
    try:
        return os.stat(source).st_ctime_ns >= os.stat(compiled).st_mtime_ns
    except OSError:
        return True


def _stored_at(path: str) -> str:
    is_cached = _CACHE and str(path).endswith(".pyc") and os.access(f"{_CACHE}/{path}", os.R_OK)
    return f"{_CACHE}/{path}" if is_cached else path
