"""The parts of Python's standard library that need too little for a module each."""

from __future__ import annotations

import sys
from typing import Any

from ..transfer.pickling import DeferredCall
from ..transfer.reducing import inherits

_DEFAULT_RECURSION_LIMIT = 1000
_DEFAULT_CSV_FIELD_LIMIT = 128 << 10


def settings() -> dict[str, Any]:
    state = {}
    if (limit := sys.getrecursionlimit()) > _DEFAULT_RECURSION_LIMIT:
        state["the recursion limit"] = DeferredCall(sys.setrecursionlimit, limit)
    if (csv := sys.modules.get("_csv")) and csv.field_size_limit() != _DEFAULT_CSV_FIELD_LIMIT:
        state["csv's field limit"] = DeferredCall(csv.field_size_limit, csv.field_size_limit())
    if locale := sys.modules.get("_locale"):
        # Python sets LC_CTYPE itself as it starts.
        for name in ("LC_COLLATE", "LC_MONETARY", "LC_NUMERIC", "LC_TIME"):
            if (current := locale.setlocale(category := getattr(locale, name))) != "C":
                state[f"the locale's {name}"] = DeferredCall(locale.setlocale, category, current)
    return state


def final_settings() -> dict[str, Any]:
    """The filters of warnings, if one makes a warning an error. The others change no result."""
    filters = getattr(sys.modules.get("warnings"), "filters", [])
    if not any(action == "error" for action, *_ in filters):
        return {}
    return {"the filters of warnings": DeferredCall(_set_warning_filters, list(filters))}


def _set_warning_filters(filters: list[Any]) -> None:
    warnings = __import__("warnings")
    warnings.resetwarnings()
    warnings.filters.extend(filters)


def _reduce_exception(pickler: Any, error: Any) -> Any:
    """pickle would call a class's own `__init__` again, with the message for its arguments."""
    kind = type(error)
    builtin = next(each for each in kind.__mro__ if each.__module__ == "builtins")
    has_fields = builtin.__basicsize__ != BaseException.__basicsize__ or hasattr(kind, "__slots__")
    is_plain = inherits(kind, builtin, "__new__", "__reduce__", "__reduce_ex__")
    if has_fields or not is_plain or inherits(kind, builtin, "__init__"):
        return NotImplemented
    return _new_exception, (kind, error.args), vars(error) or None


def _new_exception(kind: Any, arguments: Any) -> Any:
    return kind.__new__(kind, *arguments)


def _reduce_marker(pickler: Any, marker: Any) -> Any:
    """dataclasses knows MISSING by its identity, and would take a copy for a default."""
    module = sys.modules["dataclasses"]
    names = [name for name, value in vars(module).items() if value is marker]
    return (getattr, (module, names[0])) if names else NotImplemented


REDUCERS = {
    "builtins.BaseException": _reduce_exception,
    "dataclasses._KW_ONLY_TYPE": _reduce_marker,
    "dataclasses._MISSING_TYPE": _reduce_marker,
}
