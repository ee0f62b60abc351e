"""matplotlib: its `rcParams`, which hold the style. Figures are in `display`."""

from __future__ import annotations

import sys
from typing import Any

from ..transfer.pickling import DeferredCall

# The kernel chooses these itself.
_KERNELS = ("backend", "backend_fallback", "figure.max_open_warning")


def settings() -> dict[str, Any]:
    """Only what differs from `matplotlibrc`, so that a later edit of that file still counts."""
    matplotlib = sys.modules["matplotlib"]
    current, original = matplotlib.rcParams, matplotlib.rcParamsOrig
    names = [name for name in current if name not in _KERNELS]
    changed = {n: current[n] for n in names if repr(current[n]) != repr(original.get(n))}
    return {"matplotlib's rcParams": DeferredCall(_set_parameters, changed)} if changed else {}


def _set_parameters(changed: dict[str, Any]) -> None:
    __import__("matplotlib").rcParams.update(changed)
