"""Which paths have their changes recorded."""

import re
from collections.abc import Iterable
from pathlib import Path

CACHES = ("__pycache__", ".pytest_cache", ".mypy_cache", ".ruff_cache", ".hypothesis")
_ENVIRONMENTS = (".venv", ".tox", ".nox", "site-packages")
_SKIPPED = re.compile("/(?:" + "|".join(map(re.escape, (*CACHES, *_ENVIRONMENTS))) + ")(?:/|$)")


class Scope:
    """The nearest of these folders above a path decides. What Git ignores counts: it is data."""

    def __init__(self, writable: Iterable[Path], hidden: Iterable[Path] = ()) -> None:
        verdicts = dict.fromkeys(writable, True) | dict.fromkeys(hidden, False)
        self._folders = sorted(
            ((str(folder).rstrip("/") + "/", verdict) for folder, verdict in verdicts.items()),
            reverse=True,
        )

    def allows(self, path: str) -> bool:
        return self._root(path) is not None

    def records(self, path: str) -> bool:
        root = self._root(path)
        return root is not None and not _SKIPPED.search(path, len(root) - 1)

    def is_environment(self, path: str) -> bool:
        """Is it the top of one? Nothing in it is recorded, but its own removal is."""
        parent, _, name = path.rpartition("/")
        return name in _ENVIRONMENTS and self.records(parent)

    def _root(self, path: str) -> str | None:
        path += "/"
        for folder, verdict in self._folders:
            if path.startswith(folder):
                return folder if verdict else None
        return None
