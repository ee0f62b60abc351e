"""What becomes of a fork's change, by the place of the file."""

from dataclasses import dataclass
from enum import Enum, auto
from pathlib import Path

from recoil.file_undo.scope import CACHES, ENVIRONMENTS
from recoil.sandbox.layout import is_within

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
        every = (*self.private, *self.shared, *self.hidden)
        above = (folder for folder in every if is_within(path, [folder]))
        top = max(above, key=lambda folder: len(folder.parts), default=None)
        if top is None or top in self.hidden:
            return None
        names = path.parts[len(top.parts) :]
        if any(name in CACHES for name in names):
            return Place.CACHE
        if top in self.private and (top != self.home or not names or names[0].startswith(".")):
            return Place.PRIVATE
        if any(name in ENVIRONMENTS for name in names):
            return Place.ENVIRONMENT
        return Place.GIT_CONTROL if _is_git_control(path) else Place.SHARED


def _is_git_control(path: Path) -> bool:
    names = [name.lower() for name in path.parts]
    if ".git" not in names:
        return False
    inside = names[names.index(".git") + 1 :]
    if not inside or inside[0] in _GIT_NAMES:
        return False
    # Submodules and work trees have controls of their own, further down.
    return "hooks" in inside or inside[-1] in _GIT_CONTROLS
