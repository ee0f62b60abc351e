"""The private temporary folder of a runtime, and the lock that marks a folder as in use."""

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
def temporary_folder(parent: Path | None = None) -> Iterator[Path]:
    """A new private folder in `parent`, or else in the system's temporary folder.

    It is locked while in use, so that `remove_abandoned` can tell one that a kill left behind.
    """
    place = parent or _parent()
    with (
        tempfile.TemporaryDirectory(None, _PREFIX, place, ignore_cleanup_errors=True) as name,
        locked_folder(name),
    ):
        yield Path(name).resolve()


def remove_abandoned(parent: Path | None = None) -> None:
    """Remove the folders of `temporary_folder` whose process has died."""
    if sys.platform == "win32":
        return
    for folder in Path(parent or _parent()).glob(f"{_PREFIX}*"):
        with suppress(OSError):
            status = folder.lstat()
            if status.st_uid == os.getuid() and status.st_mtime < time.time() - _SETTLED_SECONDS:
                with locked_folder(folder):
                    shutil.rmtree(folder, ignore_errors=True)


def _parent() -> str:
    """The system's temporary folder, unless its path leaves no room for sockets, as on macOS."""
    usual = os.path.realpath(tempfile.gettempdir())
    too_long = len(os.fsencode(usual)) > _MAX_PARENT_BYTES and sys.platform != "win32"
    return "/tmp" if too_long and os.access("/tmp", os.W_OK) else usual


@contextmanager
def locked_folder(
    folder: str | Path, *, shared: bool = False, wait: bool = False
) -> Iterator[None]:
    """Hold a `flock` on a folder. Raises OSError if the lock is taken, or the path is a symlink.

    `filelock` locks no folder and has no shared lock. Windows needs no lock, since open files
    cannot be removed there.
    """
    if sys.platform == "win32":
        yield
        return
    import fcntl

    fd = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    try:
        kind = fcntl.LOCK_SH if shared else fcntl.LOCK_EX
        fcntl.flock(fd, kind if wait else kind | fcntl.LOCK_NB)
        yield
    finally:
        os.close(fd)
