"""One change to an environment at a time, across all of the user's servers."""

import asyncio
import hashlib
import os
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from pathlib import Path

from recoil.base.paths import Paths, private_folder
from recoil.environments.services import Progress

# A file lock cannot be awaited, so a waiting change tries again at this interval.
RETRY_SECONDS = 0.05


@contextmanager
def try_changing(paths: Paths, target: Path) -> Iterator[bool]:
    """Take the lock on `target` if it is free. The system releases a killed holder's lock."""
    import filelock

    name = hashlib.sha256(os.fsencode(os.path.realpath(target))).hexdigest()[:32]
    lock = filelock.FileLock(private_folder(paths.data / "locks") / f"{name}.lock")
    try:
        lock.acquire(blocking=False)
    except filelock.Timeout:
        yield False
        return
    try:
        yield True
    finally:
        lock.release()


@asynccontextmanager
async def changing(paths: Paths, target: Path, on_output: Progress = None) -> AsyncIterator[None]:
    while True:
        with try_changing(paths, target) as held:
            if held:
                yield
                return
        if on_output:
            on_output(f"Waiting for another change to {target.name} to finish.\n")
            on_output = None
        await asyncio.sleep(RETRY_SECONDS)
