"""Locks an environment's folder and stages changes, so that a kill leaves none half made.

The caller holds the lock of `changing`. What a kill leaves behind never counts as an environment,
and the next change removes it.
"""

import asyncio
import hashlib
import os
import shutil
from collections.abc import AsyncIterator, Iterator
from contextlib import ExitStack, asynccontextmanager, contextmanager
from pathlib import Path

from recoil.base.paths import private_folder
from recoil.environments.environment import unfinished_marker
from recoil.environments.services import EnvironmentServices
from recoil.errors import ErrorCode, RecoilError

# A file lock cannot be awaited, so a waiting change tries again at this interval.
RETRY_SECONDS = 0.05


@asynccontextmanager
async def changing(services: EnvironmentServices, target: Path) -> AsyncIterator[None]:
    """Hold the lock on `target`. The system releases it if the holder is killed."""
    with ExitStack() as held:
        if not _try_lock(services, target, held):
            services.say(f"Waiting for another change to {target.name} to finish.\n")
            while not _try_lock(services, target, held):
                await asyncio.sleep(RETRY_SECONDS)
        yield


@contextmanager
def making(target: Path, *, in_place: bool = False) -> Iterator[Path]:
    """An empty folder that counts as `target` once the block has ended without an error.

    It is a draft beside `target`, or for what cannot be moved, `target` itself under a marker.
    """
    folder = target if in_place else _draft(target)
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        _remove_leftovers(target)
        if os.path.lexists(target):
            target.rmdir()  # This fails unless the folder is empty.
        try:
            if in_place:
                unfinished_marker(target).touch(exist_ok=False)
            folder.mkdir()
            yield folder
            if in_place:
                unfinished_marker(target).unlink()
            else:
                folder.rename(target)
        finally:
            _remove_leftovers(target)
    except OSError as error:
        raise RecoilError(
            ErrorCode.ENV_ERROR,
            f"Cannot create an environment at {target}: {error.strerror or error}.",
            "Move away what is there, or make its folder writable.",
        ) from error


def discard(target: Path) -> None:
    _remove_leftovers(target)
    target.rename(_draft(target))
    _remove_leftovers(target)


def sweep(services: EnvironmentServices, base: Path) -> None:
    """Remove what a killed server left unfinished in `base`."""
    for path in (*base.glob(".*.draft"), *base.glob(".*.unfinished")):
        with ExitStack() as held:
            if path.stem.strip(".") and _try_lock(services, base / path.stem[1:], held):
                _remove_leftovers(base / path.stem[1:])


def _try_lock(services: EnvironmentServices, target: Path, held: ExitStack) -> bool:
    import filelock

    name = hashlib.sha256(os.fsencode(os.path.realpath(target))).hexdigest()[:32]
    lock = filelock.FileLock(private_folder(services.paths.data / "locks") / f"{name}.lock")
    try:
        held.enter_context(lock.acquire(blocking=False))
    except filelock.Timeout:
        return False
    return True


def _draft(target: Path) -> Path:
    return target.parent / f".{target.name.lstrip('.')}.draft"


def _remove_leftovers(target: Path) -> None:
    marker = unfinished_marker(target)
    for path in (_draft(target), *([target, marker] if os.path.lexists(marker) else [])):
        if path.is_dir() and not path.is_symlink():
            shutil.rmtree(path, ignore_errors=True)
        else:
            path.unlink(missing_ok=True)
