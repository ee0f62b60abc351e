"""Helpers for the libraries' `cut_off` hooks, which close a database and leave its file alone."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from ..database_files import DATABASE_SUFFIXES

# Each object that was closed, and the path of its file.
Closed = Iterator[tuple[Any, str]]


def detach(connection: Any, names: dict[str, str]) -> bool:
    """Detach the databases `names`, so that the connection keeps its others. False on failure."""
    try:
        for name in names:
            connection.execute('detach "{}"'.format(name.replace('"', '""')))
    except Exception:
        return False
    return True


@contextmanager
def journals_kept(databases: Iterable[str]) -> Iterator[None]:
    """Put back the journals of these databases, if a stale connection removes them as it closes."""
    links = {}
    for log in (path + suffix for path in databases for suffix in DATABASE_SUFFIXES):
        with suppress(OSError):
            os.link(log, link := f"{log}.{os.getpid()}.kept")
            links[log] = link
    try:
        yield
    finally:
        for log, link in links.items():
            if os.path.exists(log):
                os.unlink(link)
            else:
                os.rename(link, log)
