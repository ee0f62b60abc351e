"""`decimal`: its context decides the precision and rounding of every result."""

from __future__ import annotations

import sys
from typing import Any

from ..transfer.pickling import DeferredCall

_FIELDS = ("prec", "rounding", "Emin", "Emax", "capitals", "clamp", "traps")
_DEFAULTS = (28, "ROUND_HALF_EVEN", -999999, 999999, 1, 0)
_DEFAULT_TRAPS = {"DivisionByZero", "InvalidOperation", "Overflow"}


def settings() -> dict[str, Any]:
    """The main thread's context, and the default that other threads start from."""
    decimal = sys.modules["decimal"]
    contexts = decimal.getcontext(), decimal.DefaultContext
    if all(map(_is_default, contexts)):
        return {}
    return {"decimal's context": DeferredCall(_set_contexts, *(c.copy() for c in contexts))}


def _is_default(context: Any) -> bool:
    *values, traps = (getattr(context, name) for name in _FIELDS)
    return tuple(values) == _DEFAULTS and {s.__name__ for s in traps if traps[s]} == _DEFAULT_TRAPS


def _set_contexts(current: Any, default: Any) -> None:
    decimal = __import__("decimal")
    decimal.setcontext(current)
    for name in _FIELDS:
        setattr(decimal.DefaultContext, name, getattr(default, name))
