"""What Git needs from outside the project: the user's identity, and a work tree's repository."""

import os
import shutil
import subprocess
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from recoil.base.safe_files import open_regular
from recoil.sandbox.layout import is_within

# Git runs what these hold outside the sandbox, the next time that the user commits.
CONTROLS = ("hooks", "config")
_QUERY = ("config", "--global", "--includes", "-z", "--get-regexp", r"^user\.(name|email)$")
# Code can put a pipe where Git expects the repository's settings.
_TIMEOUT_SECONDS = 5
# What a commit changes. The repository's hooks and settings are not among them.
_CONTENTS = ("objects", "refs", "logs", "reftable", "rr-cache", "lfs")


def identity(project: Path, search_path: str) -> str:
    """A settings file with the name and address that the user's own gives in `project`."""
    lines = ["[user]"]
    with suppress(OSError, subprocess.TimeoutExpired):
        if git := shutil.which("git", path=search_path):
            found = subprocess.run(
                (git, *_QUERY),
                cwd=project,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                timeout=_TIMEOUT_SECONDS,
            )
            for entry in found.stdout.decode(errors="replace").split("\0")[:-1]:
                key, _, value = entry.partition("\n")
                quoted = value.replace("\\", "\\\\").replace('"', '\\"').replace("\n", " ")
                lines.append(f'{key.removeprefix("user.")} = "{quoted}"')
    return "\n".join(lines) + "\n"


def worktree_folders(project: Path, writable: Collection[Path]) -> tuple[list[Path], list[Path]]:
    """What to read and what to write, if `project` is a linked work tree.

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
    """What to keep read-only in a writable folder. Nothing before `git init`, which writes them."""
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
