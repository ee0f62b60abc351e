"""polars: its configuration, and frames whose pickling needs its threads."""

from __future__ import annotations

import os
import pickle
import sys
from typing import Any

from ..checkpoint import objects
from ..supervise.process_tree import read_small
from ..system import LINUX
from ..transfer.pickling import DeferredCall

_DEFAULTS = {"set_fmt_float": "mixed", "set_decimal_separator": "."}


def settings() -> dict[str, Any]:
    """The formats of numbers. Its other options are environment variables, which a save carries."""
    state = sys.modules["polars"].Config.state().items()
    changed = {n: v for n, v in state if n.startswith("set_") and v not in (_DEFAULTS.get(n), "")}
    changed = {name: value for name, value in changed.items() if value is not False}
    return {"polars' configuration": DeferredCall(_configure, changed)} if changed else {}


def _configure(changed: dict[str, Any]) -> None:
    for setter, value in changed.items():
        getattr(__import__("polars").Config, setter)(value)


def prepare_pickling(cache: dict[Any, Any]) -> None:
    """Reduce the lazy frames now: that needs polars' threads, which the pickling fork lacks."""
    tasks = os.listdir("/proc/self/task") if LINUX else ()
    if any(read_small(f"/proc/self/task/{task}/comm").startswith(b"polars") for task in tasks):
        for lazy in objects.by_class(["polars.LazyFrame"])["polars.LazyFrame"]:
            try:
                cache[id(lazy)] = (lazy, lazy.__reduce_ex__(pickle.HIGHEST_PROTOCOL))
            except Exception:  # It will fail again, and be named.
                continue


def _reduce_lazy_frame(pickler: Any, lazy: Any) -> Any:
    return pickler.cache.get(id(lazy), (lazy, NotImplemented))[1]


def _reduce_frame(pickler: Any, frame: Any) -> Any:
    """polars joins a frame's chunks on its threads, but one column's on the caller's."""
    is_chunked = max(frame.n_chunks("all"), default=1) > 1
    return (type(frame), (frame.get_columns(),)) if is_chunked else NotImplemented


def _reduce_series(pickler: Any, series: Any) -> Any:
    return series.rechunk().__reduce_ex__(pickle.HIGHEST_PROTOCOL)


REDUCERS = {
    "polars.DataFrame": _reduce_frame,
    "polars.LazyFrame": _reduce_lazy_frame,
    "polars.Series": _reduce_series,
}
