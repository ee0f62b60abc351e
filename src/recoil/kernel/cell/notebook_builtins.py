"""What a cell has as in a notebook, and a script lacks: `_`, `display`, and adapted libraries."""

from __future__ import annotations

import _thread
import builtins
import os
import sys
from typing import TYPE_CHECKING, Any

from ..display.builtin import display
from ..hooks import imports
from . import sources

if TYPE_CHECKING:
    from .cells import Cells


class NotebookBuiltins:
    """Installs `_`, `display` and the magics' entry point as builtins, and adapts libraries."""

    def __init__(self, cells: Cells) -> None:
        self._cells = cells
        self._last_value: Any = None
        self._figures: Any = None
        vars(builtins).update(display=display, __magics__=cells.magics)
        # After the standard library, so that no folder that a cell moves to can shadow that.
        packages = (i for i, entry in enumerate(sys.path) if entry.endswith("-packages"))
        sys.path.insert(next(packages, len(sys.path)), "")
        # Workers that last, such as joblib's, would keep what they print in their buffers.
        os.environ["PYTHONUNBUFFERED"] = imports.START_VARIABLES["PYTHONUNBUFFERED"] = "1"
        imports.when_imported("asyncio", self._adapt_asyncio)
        imports.when_imported("matplotlib.pyplot", self._adapt_pyplot)
        imports.when_imported("numba.core.caching", _adapt_numba)
        imports.when_imported("pandas", _adapt_pandas)

    def begin_cell(self) -> None:
        """Reset the record of shown warnings, which Python shows only once for each place."""
        self._cells.namespace.pop("__warningregistry__", None)
        if forget_shown := getattr(sys.modules.get("warnings"), "_filters_mutated", None):
            forget_shown()

    def end_cell(self) -> None:
        if self._figures:
            self._figures.end_cell()

    def keep_value(self, value: Any) -> None:
        """Store the value as the builtin `_`, unless `gettext.install` or the like has set that."""
        if vars(builtins).get("_", self._last_value) is self._last_value:
            vars(builtins)["_"] = self._last_value = value

    def _adapt_pyplot(self, pyplot: Any) -> None:
        from ..display import figures

        figures.adapt(pyplot)
        self._figures = figures

    def _adapt_asyncio(self, asyncio: Any) -> None:
        original = asyncio.create_task

        def create_task(coro: Any, **options: Any) -> Any:
            in_cell = sys._getframe(1).f_globals is self._cells.namespace
            if in_cell and not asyncio._get_running_loop() and _is_main_thread():
                return self._cells.open_event_loop().current().create_task(coro, **options)
            return original(coro, **options)

        imports.replace(asyncio, create_task)


def _is_main_thread() -> bool:
    return bool(sys.modules["threading"].main_thread().ident == _thread.get_ident())


def _adapt_numba(caching: Any) -> None:
    """Make `cache=True` do nothing for a cell's function, which has no file to cache beside."""

    def new(cls: type, py_func: Any = None) -> Any:
        in_cell = py_func is not None and py_func.__code__.co_filename in sources.by_filename
        return caching.NullCache() if in_cell else object.__new__(cls)

    caching.Cache.__new__ = staticmethod(new)


def _adapt_pandas(pandas: Any) -> None:
    """Show 20 columns, as in Jupyter. Elsewhere pandas shows only what fits in a terminal."""
    pandas.set_option("display.max_columns", 20)
