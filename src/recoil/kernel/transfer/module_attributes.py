"""Carrying what cells have assigned inside modules, such as `config.RATE = 5` or `mp.dps = 50`.

A module is saved by its name and imported again, so these assignments would otherwise be lost.
"""

from __future__ import annotations

import re
from functools import reduce
from types import ModuleType
from typing import Any

from ..cell import sources
from .pickling import DeferredCall

_ASSIGNMENT = re.compile(r"(?:^|[;:])[ \t]*(\w+(?:\.\w+)+) *(?:[-+*/%|&]|//|\*\*)?=(?!=)", re.M)
# These hold the process's own streams, paths and variables, which are set in other ways.
_PROCESS_STATE = ("sys", "os", "__main__")


def assigned(namespace: dict[str, Any], lost: dict[str, str]) -> dict[str, Any]:
    """By dotted name, a value that repeats each assignment when it is unpickled.

    A function that a cell has patched in is added to `lost`: it may call the one that it replaced.
    """
    state = {}
    for dotted in dict.fromkeys(_ASSIGNMENT.findall("\n".join(sources.by_filename.values()))):
        root, *path = dotted.split(".")
        module: Any = namespace.get(root)
        if not issubclass(type(module), ModuleType) or module.__name__ in _PROCESS_STATE:
            continue
        try:
            value = reduce(getattr, path, module)
            is_patch = getattr(value, "__module__", None) in ("__main__", "unittest.mock")
        except Exception:  # The assignment never ran.
            continue
        if not callable(value):
            state[dotted] = DeferredCall(_assign, module, path, value)
        elif is_patch and path[0] != "options":  # pandas' options are carried as its settings.
            lost[dotted] = "a patch to a module"
    return state


def _assign(holder: Any, path: list[str], value: Any) -> None:
    for name in path[:-1]:
        holder = getattr(holder, name)
    setattr(holder, path[-1], value)
