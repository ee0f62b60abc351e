"""The private temporary folder of a runtime."""

import os
import shutil
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

_PREFIX = "recoil-tmp-"
# A folder is locked a moment after it is made.
_SETTLED_SECONDS = 60
# A socket's path has at most 103 bytes on macOS. This folder adds 20, and multiprocessing 32.
_MAX_PARENT_BYTES = 51


@contextmanager
def temporary_folder() -> Iterator[Path]:
    """It is locked while in use, so that a later server can remove one that a kill left behind."""
    with tempfile.TemporaryDirectory(
        prefix=_PREFIX, dir=_parent(), ignore_cleanup_errors=True
    ) as name:
        if sys.platform == "win32":
            yield Path(name)
            return
        with _locked(name):
            yield Path(name).resolve()


def remove_abandoned() -> None:
    if sys.platform == "win32":
        return
    for folder in Path(_parent()).glob(f"{_PREFIX}*"):
        with suppress(OSError):
            status = folder.lstat()
            if status.st_uid == os.getuid() and status.st_mtime < time.time() - _SETTLED_SECONDS:
                with _locked(folder):
                    shutil.rmtree(folder, ignore_errors=True)


def _parent() -> str:
    """The system's temporary folder, unless its path leaves no room for sockets, as on macOS."""
    usual = os.path.realpath(tempfile.gettempdir())
    too_long = len(os.fsencode(usual)) > _MAX_PARENT_BYTES and sys.platform != "win32"
    return "/tmp" if too_long and os.access("/tmp", os.W_OK) else usual


@contextmanager
def _locked(folder: str | Path) -> Iterator[None]:
    import fcntl

    fd = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    try:
        fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
        yield
    finally:
        os.close(fd)
