"""Making the `show` and `display` of libraries reach the server, once they are imported."""

from __future__ import annotations

from typing import Any

from ..hooks import imports
from . import builtin, images, output


def adapt() -> None:
    imports.when_imported("matplotlib.pyplot", _adapt_pyplot)
    imports.when_imported("PIL.Image", lambda module: setattr(module.Image, "show", _show))
    imports.when_imported("plotly.io._renderers", lambda module: setattr(module, "show", _show))
    imports.when_imported("plotly.offline.offline", _adapt_plotly_offline)
    imports.when_imported("altair", _adapt_altair)
    imports.when_imported("IPython.core.display_functions", adapt_ipython)


def _show(fig: Any, *_: object, **__: object) -> None:
    from . import bundles

    bundle, text = bundles.from_value(_plotly_figure(fig) if isinstance(fig, dict) else fig)
    output.send(bundle, "" if bundles.has_picture(bundle) else text)


def _plotly_figure(data: Any) -> Any:
    return __import__("plotly.graph_objects").graph_objects.Figure(data)


def _adapt_pyplot(pyplot: Any) -> None:
    def show(*_: object, block: bool | None = None, **__: object) -> None:
        images.send_changed_figures()
        if block is not False:  # as when a person closes the windows
            pyplot.close("all")

    imports.replace(pyplot, show)
    pyplot.Figure.show = images.send_figure


def _adapt_plotly_offline(module: Any) -> None:
    def init_notebook_mode(connected: bool = False) -> None:
        """Do nothing: there is no page to load plotly's script into."""

    def iplot(figure_or_data: Any, *_: object, **__: object) -> None:
        _show(_plotly_figure(figure_or_data))

    imports.replace(module, init_notebook_mode, iplot)


def _adapt_altair(altair: Any) -> None:
    altair.TopLevelMixin.show = altair.TopLevelMixin.display = _show


def adapt_ipython(module: Any) -> None:
    def publish_display_data(data: Any, *_: object, **__: object) -> None:
        builtin.display(data, raw=True)

    def clear_output(wait: bool = False) -> None:
        """Do nothing: what a reply has shown cannot be taken back."""

    imports.replace(module, publish_display_data, clear_output)
    module.display = builtin.display
