"""Resolving the paths in settings files.

The files are read again while code runs. Code that swapped an allowed path for a symlink would
move what is allowed, so a symlink counts only where code cannot have made it.
"""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from recoil.config.layers import PATH_LISTS, Layer

_MAX_LINKS = 40


def resolve_safely(layer: Layer, writable: Sequence[Path]) -> tuple[Layer, list[str]]:
    """`layer` with its allowed paths free of symlinks, and a notice for each that was left out."""
    values = dict(layer.values)
    notices = []
    for key in PATH_LISTS:
        if key in values:
            real = {path: real_path(path, writable) for path in values[key]}
            values[key] = tuple(target for target in real.values() if target)
            notices += [
                f"{layer.origin(key)}: {key} has {path}, which is ignored because it leads through "
                "a symlink that code can change. Write the real path instead."
                for path, target in real.items()
                if target is None
            ]
    return replace(layer, values=values), notices


def real_path(path: Path, writable: Sequence[Path], links: int = _MAX_LINKS) -> Path | None:
    """Like `realpath`, but None at a symlink that lies in a `writable` folder."""
    real = Path(path.anchor)
    for part in path.parts[1:]:
        try:
            link = os.readlink(real / part)
        except OSError:
            real = real.parent if part == ".." else real / part
            continue
        if not links or any(real.is_relative_to(folder) for folder in writable):
            return None
        if (target := real_path(real / link, writable, links - 1)) is None:
            return None
        real = target
    return real
