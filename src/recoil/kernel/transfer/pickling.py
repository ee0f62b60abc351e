"""The helpers that both pickling and unpickling need.

The workers that `multiprocessing` spawns run this as a plain file, so it has no relative imports.
"""

from __future__ import annotations

import pickle
import sys
import types
from importlib.machinery import SourceFileLoader
from typing import Any

# Saved sessions refer to this name. The user's own cloudpickle, if any, stays theirs.
_CLOUDPICKLE = "_recoil_cloudpickle"


def load_cloudpickle(path: str) -> Any:
    if _CLOUDPICKLE not in sys.modules:
        module = sys.modules[_CLOUDPICKLE] = types.ModuleType(_CLOUDPICKLE)
        SourceFileLoader(_CLOUDPICKLE, path).exec_module(module)
    return sys.modules[_CLOUDPICKLE]


class DeferredCall:
    """Unpickles as the result of a call."""

    def __init__(self, function: Any, *arguments: Any) -> None:
        self._reduced = (function, arguments)

    def __reduce__(self) -> Any:
        return self._reduced

    def __call__(self, *arguments: Any) -> None:
        """Do nothing. pickle requires the function of an outer `DeferredCall` to be callable."""


def define_in_main(cloudpickle_path: str, pickles: list[bytes]) -> None:
    """In a spawned worker: define what importing the script again would have defined."""
    load_cloudpickle(cloudpickle_path)
    for data in pickles:
        try:
            vars(sys.modules["__main__"]).update(pickle.loads(data))
        except Exception:  # A task that needs it will say that the name is missing.
            continue
