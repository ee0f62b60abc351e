"""Keeping the plots of different cells apart.

Figures stay open after their cell, so that a later one can label or save them. But when pyplot is
asked for its current figure in order to draw, and that is an earlier cell's, it gets a new one.
"""

from __future__ import annotations

import re
import sys
from functools import wraps
from typing import Any
from weakref import WeakSet

from ..cell import sources
from ..hooks import imports
from . import images

_DRAWS = (
    r"\w*plot\w*|acorr|axes|bar|barbs|barh|broken_barh|cohere|contourf?|csd|draw(_networkx)?|ecdf"
    r"|errorbar|fill(_betweenx?)?|grouped_bar|heatmap|hexbin|hist|hist2d|imshow|loglog|matshow"
    r"|pcolor(mesh)?|pie|polar|psd|quiver|scatter|semilog[xy]|spy|\w*spec(gram|trum)|stairs|stem"
    r"|step|tri\w+|violin|xcorr"
)
_LEAVES = r"savefig|show|close|clf|figure|subplots|subplots_adjust|subplot_mosaic"
_IS_DRAWING = re.compile(rf"(?!{_LEAVES})({_DRAWS})")
_NEXT_CALL = re.compile(rf"\.(?:(?P<leaves>{_LEAVES})|plot\.\w+|{_DRAWS})\(")

# The figures that earlier cells drew, and that this cell has not chosen by name.
_earlier: WeakSet[Any] = WeakSet()
# The figure that this cell got in place of an earlier one, on the guess that it would be drawn on.
_started: list[Any] = []


def adapt(pyplot: Any) -> None:
    registry, original = pyplot._pylab_helpers.Gcf, pyplot.gcf
    set_active = registry.set_active

    @wraps(original)
    def gcf() -> Any:
        figure, frame = original(), sys._getframe()
        while frame.f_back and frame.f_back.f_globals is vars(pyplot):
            frame = frame.f_back
        function = frame.f_code.co_name
        if function == "savefig" and _drop_unused():
            return original()
        if figure in _earlier and _starts_plot(figure, function, frame.f_back):
            figure = pyplot.figure()
            is_users = frame.f_back and not imports.is_installed(frame.f_back.f_code.co_filename)
            _started[:] = [] if is_users and _IS_DRAWING.fullmatch(function) else [figure]
        return figure

    def choose(manager: Any) -> None:
        _earlier.discard(manager.canvas.figure)
        set_active(manager)

    pyplot.gcf, registry.set_active = gcf, staticmethod(choose)
    pyplot.savefig, pyplot.Figure.savefig = map(_unnoticed, (pyplot.savefig, pyplot.Figure.savefig))
    pyplot.rcParams["figure.max_open_warning"] = 0


def end_cell() -> None:
    # A plot of no data still shows its axes, unless the cell has gone on to another figure.
    if _started:
        active = sys.modules["matplotlib._pylab_helpers"].Gcf.get_active()
        if not (_started[0].axes and active and active.canvas.figure is _started[0]):
            _drop_unused()
    _started.clear()
    _earlier.clear()
    _earlier.update(filter(_has_data, images.open_figures()))


def _unnoticed(save: Any) -> Any:
    """Wrap `savefig`, which marks a figure as changed and so would have it sent again."""

    @wraps(save)
    def savefig(*given: Any, **named: Any) -> Any:
        sent = list(filter(images.is_unchanged, images.open_figures()))
        saved = save(*given, **named)
        for figure in sent:
            figure.stale_callback.is_sent = True
        return saved

    return savefig


def _starts_plot(figure: Any, function: str, caller: Any) -> bool:
    """Does the call of pyplot's `function`, from the frame `caller`, begin a new plot?"""
    if function == "savefig" or not _has_data(figure):
        return False
    filename = caller.f_code.co_filename if caller else ""
    if _IS_DRAWING.fullmatch(function) or imports.is_installed(filename):
        return True
    if filename not in sources.by_filename:
        return function in ("gca", "gcf")
    # A title or a label belongs to the plot that follows it, if one does.
    following = _NEXT_CALL.search("".join(sources.lines_of(filename)[caller.f_lineno - 1 :]))
    return bool(following and not following["leaves"] and images.is_unchanged(figure))


def _drop_unused() -> bool:
    """Close the guessed figure if it is empty: a library may ask for one, and draw on another."""
    is_unused = bool(_started) and not _has_data(_started[0])
    if is_unused:
        sys.modules["matplotlib.pyplot"].close(_started.pop())
    return is_unused


def _has_data(figure: Any) -> bool:
    return any(axes.has_data() or axes.texts or axes.tables for axes in figure.axes)
