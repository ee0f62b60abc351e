"""A session's history as a page, or as a notebook or script that rebuilds the same state."""

import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from recoil.errors import ErrorCode, RecoilError
from recoil.model.results import Entry
from recoil.sessions.export.dependencies import ImportSources
from recoil.sessions.export.notebook import as_notebook
from recoil.sessions.export.script import as_script


class LoggedSession(NamedTuple):
    """What a page is made from. `mask` is for secrets that became known after they were logged."""

    log: Path
    name: str
    python: str
    mask: Callable[[str], str] = str


def render(
    entries: Sequence[Entry],
    path: Path,
    python_version: str,
    session: LoggedSession | None = None,
    sources: ImportSources | None = None,
) -> bytes:
    """The content for `path`, whose suffix picks the format.

    Only a page needs `session`. With `sources`, a script declares its dependencies.
    """
    formats: dict[str, Callable[[], bytes]] = {
        ".ipynb": lambda: as_notebook(entries, python_version).encode(errors="backslashreplace"),
        ".py": lambda: as_script(entries, python_version, sources).encode(
            errors="backslashreplace"
        ),
        ".html": lambda: _page(session, python_version),
    }
    if (write := formats.get(path.suffix.lower())) is None:
        raise RecoilError(
            ErrorCode.INVALID_ARGUMENT,
            f"There is no export format for {path.name!r}.",
            "Give a path that ends in .ipynb for a notebook, .py for a script or .html for a page.",
        )
    with warnings.catch_warnings(action="ignore"):  # The session has shown its SyntaxWarnings.
        return write()


def _page(session: LoggedSession | None, python_version: str) -> bytes:
    from recoil.html.standalone import render_report

    assert session
    return render_report(session.log, session.name, session.python, python_version, session.mask)
