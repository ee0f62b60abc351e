"""Which paths have their changes recorded."""

import re
from collections.abc import Iterable, Mapping
from enum import Enum, auto
from pathlib import Path

CACHES = ("__pycache__", ".pytest_cache", ".mypy_cache", ".ruff_cache", ".hypothesis")
ENVIRONMENTS = (".venv", ".tox", ".nox", "site-packages")
_SKIPPED = re.compile("/(?:" + "|".join(map(re.escape, (*CACHES, *ENVIRONMENTS))) + ")(?:/|$)")
_REBUILDABLE = ("/node_modules/", "/build/", "/dist/", "/target/", "/.next/", "/.cache/")


class Area(Enum):
    """What a folder is to the file history."""

    WRITABLE = auto()
    # The temporary folder or the private home.
    TEMPORARY = auto()
    # A place such as /tmp, where the sandbox may show a temporary folder.
    ALIAS = auto()
    HIDDEN = auto()


class Scope:
    """The folders whose changes are recorded. The nearest of them above a path decides.

    Files that Git ignores are recorded too: they are often the data. `aliases` maps places in the
    sandbox to the temporary folders that it shows there.
    """

    def __init__(
        self,
        writable: Iterable[Path],
        hidden: Iterable[Path] = (),
        temporary: Iterable[Path] = (),
        aliases: Mapping[Path, Path] | None = None,
    ) -> None:
        self._aliases = {_prefix(place): _prefix(real) for place, real in (aliases or {}).items()}
        areas = dict.fromkeys(self._aliases, Area.ALIAS)
        areas |= dict.fromkeys(map(_prefix, writable), Area.WRITABLE)
        areas |= dict.fromkeys(map(_prefix, hidden), Area.HIDDEN)
        areas |= dict.fromkeys(map(_prefix, temporary), Area.TEMPORARY)
        self._areas = sorted(areas.items(), reverse=True)

    @property
    def roots(self) -> list[str]:
        """The writable folders."""
        return [root[:-1] for root, area in self._areas if area is Area.WRITABLE]

    @property
    def excluded(self) -> list[str]:
        """The hidden and the temporary folders."""
        return [root[:-1] for root, area in self._areas if area in (Area.HIDDEN, Area.TEMPORARY)]

    def area(self, path: str) -> Area | None:
        """The area of a path that is recorded, and None for any other."""
        root, area = self._root(path)
        return None if area is Area.HIDDEN or _SKIPPED.search(path, len(root) - 1) else area

    def allows(self, path: str) -> bool:
        """Whether a way back may write to the path."""
        return self._root(path)[1] in (Area.WRITABLE, Area.TEMPORARY)

    def records(self, path: str) -> bool:
        return self.area(path) in (Area.WRITABLE, Area.TEMPORARY)

    def is_environment(self, path: str) -> bool:
        """Whether the path is the top of an environment, of which only the removal is recorded."""
        parent, _, name = path.rpartition("/")
        return name in ENVIRONMENTS and self.area(parent) is Area.WRITABLE

    def resolve_alias(self, path: str) -> str:
        """The host's name for a path whose area is ALIAS."""
        root = self._root(path)[0]
        return (self._aliases[root] + path[len(root) :]).rstrip("/")

    def _root(self, path: str) -> tuple[str, Area]:
        path += "/"
        for root, area in self._areas:
            if path.startswith(root):
                return root, area
        return "/", Area.HIDDEN


def is_rebuildable(path: str) -> bool:
    """Whether the path lies in a folder that a command can make again, such as `node_modules`."""
    return any(name in path for name in _REBUILDABLE)


def _prefix(folder: Path) -> str:
    return str(folder).rstrip("/") + "/"
