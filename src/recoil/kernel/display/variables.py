"""Describing the session's variables, at a cost that does not grow with their size."""

from __future__ import annotations

import reprlib
import sys
from collections.abc import Callable
from itertools import islice
from typing import Any

from ..cell import tracebacks
from ..checkpoint import throwaway_fork
from ..hooks.imports import is_instance
from ..protocol.wire import Message
from . import value_text

MAX_LISTED = 1000
_PREVIEW_CHARS = 80
_DETAIL_CHARS = 8000
_PAGE_ROWS = 50
_PAGE_COLUMNS = 200
_STALL_SECONDS = 1.0
_FRAMES = ("pandas.DataFrame", "polars.DataFrame")
_CONTAINERS = (dict, list, tuple, set, frozenset)


def users_names(namespace: dict[str, Any]) -> list[str]:
    names = (name for name in list(namespace) if isinstance(name, str))
    return [name for name in names if not (name.startswith("__") and name.endswith("__"))]


def answer(namespace: dict[str, Any], request: Message) -> Message:
    """Answer a request to describe variables. With an `offset`, a table comes with its rows."""
    name, offset = request["name"], request.get("offset")
    if offset is not None and _is_table(namespace.get(name)):
        return throwaway_fork.run(lambda *_: _page(namespace[name], offset), _STALL_SECONDS)
    return describe(namespace, name)


def describe(namespace: dict[str, Any], only: str | None) -> Message:
    names = [name for name in users_names(namespace) if only in (None, name)]
    described: dict[str, Message] = {}

    def work(skipped: set[str], begin: Callable[[str], None]) -> Message:
        for name in names[:MAX_LISTED]:
            value = namespace[name]
            entry = {"name": name[:200], "type": type.__repr__(type(value))[8:-2].split(".")[-1]}
            if name in skipped:
                entry.update(size="", preview="<its repr hangs or crashes>")
            else:
                begin(name)
                entry.update(size=_attempt(_size, value), preview=_attempt(_preview, value, only))
            described[name] = entry
        return {"variables": list(described.values()), "total": len(names)}

    return throwaway_fork.run(work, _STALL_SECONDS)


def _is_table(value: Any) -> bool:
    kinds = (*_FRAMES, "pandas.Series", "polars.Series", "numpy.ndarray")
    return is_instance(value, *kinds) and len(value.shape) in (1, 2)


def _page(table: Any, offset: int) -> Message:
    """A table's rows from `offset`, read by column: that keeps types, and needs no threads."""
    length = table.shape[0]
    rows = slice(offset, offset + _PAGE_ROWS)
    labels: Any = range(length)[rows]
    table = table.to_frame() if hasattr(type(table), "to_frame") else table
    if is_instance(table, "pandas.DataFrame"):
        labels = table.index[rows]
        columns = list(table.iloc[rows, :_PAGE_COLUMNS].items())
    elif is_instance(table, "polars.DataFrame"):
        columns = [(each.name, each[rows]) for each in table.get_columns()[:_PAGE_COLUMNS]]
    else:
        # The rows of a matrix are matrices themselves.
        table = table.A if is_instance(table, "numpy.matrix") else table
        table = table[:, None] if table.ndim == 1 else table
        columns = list(enumerate(table[rows, :_PAGE_COLUMNS].T))
    return {
        "columns": [[_entry(name), _entry(values.dtype)] for name, values in columns],
        "rows": [list(map(_entry, row)) for row in zip(labels, *(each for _, each in columns))],
        "shape": [length, table.shape[1]],
        "step": _PAGE_ROWS,
    }


def _entry(value: Any) -> str:
    if is_instance(value, "polars.Series"):  # One cell of a column of lists.
        value = value[:_PREVIEW_CHARS].to_list()
    return _shorten(_attempt(str, value), _PREVIEW_CHARS)


def _attempt(function: Callable[..., str], *arguments: Any) -> str:
    try:
        return function(*arguments)
    except BaseException as error:
        return "" if function is _size else f"<repr raised {tracebacks.summarize(error)[:60]}>"


def _size(value: Any) -> str:
    if hasattr(type(value), "shape") and isinstance(value.shape, tuple):
        dtype = f" {value.dtype}" if hasattr(type(value), "dtype") else ""
        return f"shape {tuple(value.shape)}{dtype}"[:_PREVIEW_CHARS]
    return f"length {len(value)}" if hasattr(type(value), "__len__") else ""


def _preview(value: Any, detailed: str | None) -> str:
    if detailed:
        if is_instance(value, *_FRAMES):
            table, columns = value_text.render(value), value_text.list_columns(value)
            return (table if table.endswith(columns) else f"{table}\n{columns}")[:_DETAIL_CHARS]
        return _shorten(_Bounded(50, 2000).repr(value), _DETAIL_CHARS)
    if is_instance(value, *_FRAMES):
        return _shorten("columns " + ", ".join(map(str, value.columns[:20])), _PREVIEW_CHARS)
    return _shorten(" ".join(_Bounded(6, _PREVIEW_CHARS).repr(value).split()), _PREVIEW_CHARS)


def _shorten(text: str, limit: int) -> str:
    return text if len(text) <= limit else text[: limit - 3] + "..."


class _Bounded(reprlib.Repr):
    """A `reprlib.Repr` whose cost is bounded.

    `reprlib` alone sorts whole sets and dicts, and renders all of bytes and of subclasses.
    """

    def __init__(self, items: int, chars: int) -> None:
        super().__init__()
        self.maxlevel = 3
        self.maxlist = self.maxtuple = self.maxset = self.maxfrozenset = items
        self.maxdict = self.maxdeque = self.maxarray = items
        self.maxstring = self.maxother = self.maxlong = chars

    def repr1(self, x: Any, level: int) -> str:
        kind = type(x)
        if kind is str or issubclass(kind, (bytes, bytearray)):
            return _shorten(repr(x[: self.maxstring]), self.maxstring)
        if issubclass(kind, int) and x.bit_length() > 4 * self.maxlong:
            return f"<an integer of {x.bit_length()} bits>"
        base: Any = next((each for each in _CONTAINERS if issubclass(kind, each)), None)
        if base and base.__len__(x) > self.maxlist:
            x = base(islice(dict.items(x) if base is dict else base.__iter__(x), self.maxlist + 1))
        elif kind is type(sys):
            return f"<module {x.__name__}>"
        return super().repr1(x, level)

    def repr_instance(self, x: Any, level: int) -> str:
        return _shorten(repr(x), self.maxother)
