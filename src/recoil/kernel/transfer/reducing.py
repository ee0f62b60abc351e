"""Helpers that the reducers of several libraries share."""

from __future__ import annotations

import pickle
from typing import Any

ON_A_FILE = "it is, or holds, a connection to a file"


def inherits(kind: type, base: type, *methods: str) -> bool:
    return all(getattr(kind, name) is getattr(base, name) for name in methods)


def reduce_with_attributes(pickler: Any, value: Any) -> Any:
    """Keep the attributes that the user has set on an array or a frame, which its library drops."""
    kind, own = type(value), getattr(value, "__dict__", {})
    added = {n: v for n, v in own.items() if not (n.startswith("_") or hasattr(kind, n))}
    if not added or len(reduced := value.__reduce_ex__(pickle.HIGHEST_PROTOCOL)) < 3:
        return NotImplemented
    return *reduced[:2], (reduced[2], added), None, None, _set_state_and_attributes


def _set_state_and_attributes(value: Any, state: Any) -> None:
    value.__setstate__(state[0])
    vars(value).update(state[1])


def quoted(name: str) -> str:
    return '"{}"'.format(name.replace('"', '""'))
