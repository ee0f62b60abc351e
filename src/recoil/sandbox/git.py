"""The parts of a Git repository that code may write, and the parts that stay read-only."""

import os
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from recoil.base.safe_files import open_regular
from recoil.sandbox.layout import is_within

# Git runs commands from these, outside the sandbox, the next time that the user commits.
CONTROLS = ("hooks", "config")
# What a commit changes. The repository's hooks and settings are not among them.
_CONTENTS = ("objects", "refs", "logs", "reftable", "rr-cache", "lfs")


def worktree_folders(project: Path, writable: Collection[Path]) -> tuple[list[Path], list[Path]]:
    """The repository's folders to read and to write, if `project` is a linked work tree.

    Code can write the `.git` file, so only the repository's own pointer back to it counts.
    """
    with suppress(OSError, ValueError):
        own = _target(project / ".git", "gitdir: ")
        repository = own.parent.parent
        if (
            own.parent.name == "worktrees"
            and not is_within(own, writable)
            and (repository / "objects").is_dir()
            and _target(own / "gitdir") == project / ".git"
        ):
            with suppress(OSError):
                (repository / "logs").mkdir(exist_ok=True)
            return [repository], [own, *(repository / name for name in _CONTENTS)]
    return [], []


def controls(folder: Path) -> list[Path]:
    """The paths of Git's hooks and settings in a writable folder, which stay read-only.

    A folder without a repository has none, so that `git init` can write them.
    """
    git = folder / ".git"
    if folder.parent.name == "worktrees" and os.path.isfile(folder / "gitdir"):
        return [folder / name for name in ("commondir", "gitdir", "config.worktree")]
    if os.path.islink(git) or not os.path.exists(git):
        return []
    # In a linked work tree `.git` is a file that says where the real folder is.
    return [git / name for name in CONTROLS] if git.is_dir() else [git]


def _target(pointer: Path, prefix: str = "") -> Path:
    with open(open_regular(pointer), "rb") as file:
        named = os.fsdecode(file.readline(8192)).rstrip("\r\n").removeprefix(prefix)
    return Path(os.path.realpath(pointer.parent / named))
