"""Disks that another system shares, on which a Landlock rule may not hold.

A rule belongs to an inode. WSL's Windows drives (9p) make a new inode for a folder that nobody
holds open, and Docker Desktop's shares may do so even for one that is held.
"""

import os
import re
from collections.abc import Iterable
from contextlib import ExitStack, suppress
from pathlib import Path

_SHARED_MOUNT = re.compile(
    rb"^\d+ \d+ (\d+):(\d+) .* - (9p|drvfs|fakeowner|virtiofs|vboxsf|fuse\S*) ", re.MULTILINE
)


def shared_disk_of(path: Path) -> str | None:
    """The type of the file system that `path` is on, if it is a shared one."""
    with suppress(OSError):
        return _shared_devices().get(path.stat().st_dev)
    return None


def hold_open(paths: Iterable[str], held: ExitStack) -> None:
    """Keep the inodes of the `paths` that are on shared disks, until `held` closes."""
    if devices := _shared_devices():
        for path in paths:
            with suppress(OSError):
                if os.lstat(path).st_dev in devices:
                    held.callback(os.close, os.open(path, os.O_PATH | os.O_NOFOLLOW))


def _shared_devices() -> dict[int, str]:
    mounts = _SHARED_MOUNT.findall(Path("/proc/self/mountinfo").read_bytes())
    return {os.makedev(int(major), int(minor)): os.fsdecode(kind) for major, minor, kind in mounts}
