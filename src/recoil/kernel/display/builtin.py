"""The `display` function that cells have as a builtin."""

from __future__ import annotations

from typing import Any

from .output import send


def display(*values: Any, raw: bool = False, display_id: Any = None, **_: object) -> Any:
    """Show each value here in the output, as the final value of a cell is shown."""
    from types import SimpleNamespace

    from . import bundles

    for value in values:
        send(*(bundles.from_raw(value) if raw else bundles.from_value(value)))
    if display_id:  # Nothing can be replaced in a reply, so an update is shown below.
        return SimpleNamespace(display_id=display_id, display=display, update=display)
    return None


# Where pickles find it.
display.__module__ = "builtins"
