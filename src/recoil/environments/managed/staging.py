"""Making and removing environment folders so that a kill leaves none half made.

The caller holds the target's lock. What a kill leaves behind never counts as an environment, and
the next change removes it.
"""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from recoil.environments.environment import unfinished_marker
from recoil.errors import ErrorCode, RecoilError


@contextmanager
def drafted(target: Path) -> Iterator[Path]:
    """An empty folder that becomes `target` if the block ends without an error."""
    with _clean_slate(target):
        _draft(target).mkdir()
        yield _draft(target)
        _draft(target).rename(target)


@contextmanager
def made_in_place(target: Path) -> Iterator[Path]:
    """`target` itself, empty, for what cannot be moved. It counts once the block has ended."""
    with _clean_slate(target):
        unfinished_marker(target).touch(exist_ok=False)
        target.mkdir()
        yield target
        unfinished_marker(target).unlink()


def discard(target: Path) -> None:
    remove_leftovers(target)
    target.rename(_draft(target))
    remove_leftovers(target)


def remove_leftovers(target: Path) -> None:
    _remove(_draft(target))
    if os.path.lexists(unfinished_marker(target)):
        _remove(target)
        _remove(unfinished_marker(target))


def targets_with_leftovers(base: Path) -> set[Path]:
    leftovers = (*base.glob(".*.draft"), *base.glob(".*.unfinished"))
    return {base / path.stem[1:] for path in leftovers if path.stem.strip(".")}


@contextmanager
def _clean_slate(target: Path) -> Iterator[None]:
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        remove_leftovers(target)
        if os.path.lexists(target):
            target.rmdir()  # Only an empty folder gives way.
        try:
            yield
        finally:
            remove_leftovers(target)
    except OSError as error:
        raise RecoilError(
            ErrorCode.ENV_ERROR,
            f"Cannot create an environment at {target}: {error.strerror or error}.",
            "Move away what is there, or make its folder writable.",
        ) from error


def _draft(target: Path) -> Path:
    return target.parent / f".{target.name.lstrip('.')}.draft"


def _remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path, ignore_errors=True)
    else:
        path.unlink(missing_ok=True)
