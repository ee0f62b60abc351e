"""What becomes of a fork's change, by the place of the file."""

import os
from dataclasses import dataclass
from enum import Enum, auto
from functools import cached_property
from pathlib import Path

from recoil.file_undo.scope import CACHES, ENVIRONMENTS

_CACHES, _ENVIRONMENTS = frozenset(CACHES), frozenset(ENVIRONMENTS)
# What Git runs, or is led by, outside the sandbox. A `.git` file names another repository.
_GIT_CONTROLS = ("hooks", "config", "config.worktree", "commondir", "gitdir")
# The folders in a repository that hold names which the user chose, such as a branch `config`.
_GIT_NAMES = ("refs", "logs")


class Place(Enum):
    # Listed, checked for conflicts and adopted.
    SHARED = auto()
    # The temporary folder and programs' settings and caches. Adopted along with memory, unlisted.
    PRIVATE = auto()
    # Made again when it is needed, so it is neither listed nor adopted.
    CACHE = auto()
    # These two are listed, and never adopted.
    ENVIRONMENT = auto()
    GIT_CONTROL = auto()


@dataclass(frozen=True)
class Places:
    """The folders that code can write to, by their real paths. The nearest above a file decides."""

    shared: tuple[Path, ...]
    private: tuple[Path, ...]
    hidden: tuple[Path, ...]
    # The private home folder. Files there are the user's results, unless they start with a dot.
    home: Path | None = None

    def of(self, path: Path) -> Place | None:
        """None for a path that code cannot write to."""
        text = f"{path}/"
        prefix, place = next((e for e in self._folders if text.startswith(e[0])), ("", None))
        if place is None:
            return None
        names = text[len(prefix) :].split("/")
        if not _CACHES.isdisjoint(names):
            return Place.CACHE
        if place is Place.PRIVATE and (prefix != f"{self.home}/" or names[0][:1] in ("", ".")):
            return Place.PRIVATE
        if not _ENVIRONMENTS.isdisjoint(names):
            return Place.ENVIRONMENT
        return Place.GIT_CONTROL if _is_git_control(text) else Place.SHARED

    @cached_property
    def _folders(self) -> list[tuple[str, Place | None]]:
        """Each folder as the start of a path, innermost first. Every write looks one up."""
        places: dict[Path, Place | None] = dict.fromkeys(self.shared, Place.SHARED)
        places |= dict.fromkeys(self.private, Place.PRIVATE) | dict.fromkeys(self.hidden)
        prefixes = {os.path.join(folder, ""): place for folder, place in places.items()}
        return [(prefix, prefixes[prefix]) for prefix in sorted(prefixes, reverse=True)]


def _is_git_control(path: str) -> bool:
    names = path.lower().strip("/").split("/")
    if ".git" not in names:
        return False
    inside = names[names.index(".git") + 1 :]
    if not inside or inside[0] in _GIT_NAMES:
        return False
    # Submodules and work trees have controls of their own, further down.
    return "hooks" in inside or inside[-1] in _GIT_CONTROLS
