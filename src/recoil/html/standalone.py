"""The report: a session as one HTML file that loads nothing."""

from collections.abc import Callable
from dataclasses import replace
from datetime import date
from pathlib import Path

from recoil.html import documents, markup
from recoil.html.entries import cells_in_memory
from recoil.model.events import Display


def render_report(
    log: Path, name: str, python: str, version: str, mask: Callable[[str], str] = str
) -> bytes:
    """Render the cells of `log` that led to the present state, as the other exports do.

    `mask` is for secrets in the code that became known only after it was logged.
    """
    cells = [replace(cell, code=mask(cell.code)) for cell in cells_in_memory(log)][::-1]
    displays = (event for cell in cells for event in cell.log if isinstance(event, Display))
    has_plotly = any(markup.PLOTLY in display.bundle for display in displays)
    plotly = markup.data_url("text/plain", documents.plotly_script(python) if has_plotly else b"")
    day = date.fromtimestamp(cells[-1].time) if cells else date.today()
    template = documents.templates().get_template("report.html")
    html = template.render(cells=cells, name=name, version=version, day=day, plotly=plotly)
    return html.encode(errors="backslashreplace")
