"""Reading requirements files, and those that they include with `-r` and `-c`."""

import os
import re
from collections.abc import Iterable
from pathlib import Path

from recoil.environments.reading import read_text

_COMMENT = re.compile(r"(^|\s)#.*")
_INCLUDE = re.compile(r"(?:-([rc])|--([rc])(?:equirement|onstraint)s?)[\s=]*(.+)")


def read_lines(file: Path, project: Path) -> list[str]:
    return requirement_lines(read_text(file, inside=project) or "")


def requirement_lines(text: str) -> list[str]:
    """The logical lines of a requirements file, without comments."""
    lines = (_COMMENT.sub("", line) for line in text.splitlines())
    joined = "\n".join(line.rstrip() for line in lines).replace("\\\n", " ")
    return [line.strip() for line in joined.splitlines() if line.strip()]


def with_included(files: Iterable[Path], project: Path, *, pins: bool = False) -> list[Path]:
    """The real paths of `files` and of all that they include, as far as those are in the project.

    A file of constraints installs nothing, so it counts only with `pins`.
    """
    found: list[Path] = []
    pending = list(files)
    while pending:
        file = pending.pop(0)
        real = Path(os.path.realpath(file))
        if real in found or not (real.is_relative_to(project) and real.is_file()):
            continue
        found.append(real)
        for include in filter(None, map(_INCLUDE.fullmatch, read_lines(real, project))):
            if (pins or "r" in (include[1], include[2])) and "\0" not in include[3]:
                pending.append(file.parent / include[3].strip("'\""))
    return found
