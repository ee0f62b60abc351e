"""The text for a cell's value: its `repr`, except that a table shows its shape and columns."""

from __future__ import annotations

import sys
from typing import Any

from ..hooks.imports import is_instance

_TABLE_COLUMNS = 20
_POLARS_COLUMNS = 8
_TABLE_WIDTH = 250
_TABLE_CHARS = 6000
_LISTING_CHARS = 3000


def render(value: Any) -> str:
    if is_instance(value, "pandas.DataFrame"):
        return _render_pandas(value)
    hides_columns = is_instance(value, "polars.DataFrame") and value.width > _POLARS_COLUMNS
    return f"{value!r}\n{list_columns(value)}" if hides_columns else repr(value)


def _render_pandas(frame: Any) -> str:
    pandas = sys.modules["pandas"]
    # Zero means "as many as the terminal holds", and there is no terminal.
    columns = pandas.get_option("display.max_columns")
    columns = _TABLE_COLUMNS if columns == 0 else columns
    width = max(pandas.get_option("display.width") or 0, _TABLE_WIDTH)
    options = ["display.max_columns", columns, "display.width", width]
    with pandas.option_context(*options, "display.show_dimensions", True):
        text = repr(frame)
        if len(text) > _TABLE_CHARS and pandas.get_option("display.max_rows") == 60:  # the default
            with pandas.option_context("display.max_rows", 6, "display.max_colwidth", 24):
                text = repr(frame)
    hidden = columns is not None and frame.shape[1] > columns
    return f"{text}\n{list_columns(frame)}" if hidden else text


def list_columns(frame: Any) -> str:
    listed: list[str] = []
    room = _LISTING_CHARS
    for name, kind in zip(frame.columns, frame.dtypes):
        listed.append(f"{name} ({kind})"[:100])
        room -= len(listed[-1]) + 2
        if room < 0:
            listed.append(f"and {frame.shape[1] - len(listed)} more")
            break
    return "Columns: " + ", ".join(listed)
