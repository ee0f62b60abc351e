"""Caching bytecode for the folders that the sandbox keeps read-only.

PYTHONPYCACHEPREFIX would do that too, but it makes Python ignore the bytecode that is already
there, and so compile the standard library and every installed package again.
"""

from __future__ import annotations

import os
from _frozen_importlib_external import SourceFileLoader


def use_private_cache() -> None:
    """Send the bytecode that cannot be written beside its source to the private cache."""
    cache = os.environ.get("RECOIL_BYTECODE_CACHE")
    if not cache or os.name != "posix":
        return
    read, write = SourceFileLoader.get_data, SourceFileLoader.set_data

    def get_data(self: SourceFileLoader, path: str) -> bytes:
        is_cached = str(path).endswith(".pyc") and os.access(f"{cache}/{path}", os.R_OK)
        return read(self, f"{cache}/{path}" if is_cached else path)

    def set_data(self: SourceFileLoader, path: str, data: bytes, *, _mode: int = 0o666) -> None:
        write(self, path, data, _mode=_mode)  # This fails in silence.
        try:
            landed = get_data(self, path) == data
        except OSError:
            landed = False
        if not landed:
            write(self, f"{cache}/{path}", data, _mode=_mode)

    SourceFileLoader.get_data = get_data  # type: ignore[method-assign, assignment]
    SourceFileLoader.set_data = set_data  # type: ignore[method-assign, assignment]
