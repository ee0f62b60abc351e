"""Finds the kernel or job that a process of the host belongs to, and the files that it has open."""

import os
import stat
import sys
import time
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from recoil.processes.process import Process
from recoil.processes.table import Identity, identify, process_tree

# A process runs a moment before the event loop has read its id.
_IDENTIFY_SECONDS = 5
_RETRY_SECONDS = 0.001


def owner_of(thread: int, processes: Callable[[], Collection[Process]]) -> Process | None:
    """The kernel or job that `thread` is part of, or descends from.

    This may block while a new process's id arrives, so never call it on the event loop.
    """
    line: dict[int, Identity] = {}
    while thread > 1 and thread not in line and (identity := identify(thread)):
        line[thread], thread = identity, identity.parent
    deadline = time.monotonic() + _IDENTIFY_SECONDS
    while True:
        near = [each for each in processes() if each.keeper.root_pid in line and not each.closed]
        unnamed = any(not each.pid for each in near)
        # From the top down, since code can make a namespace of its own, where ids start again.
        roots = {each.keeper.root_pid for each in near}
        depth = next((n for n, pid in enumerate(line) if pid in roots), 0)
        inside = list(line.values())[depth::-1]
        for identity in inside:
            for process in near:
                if process.pid in (identity.own_pid, identity.own_session) and process.pid:
                    return process
        if not unnamed or time.monotonic() > deadline:
            # A daemon has left its parent, but not its keeper.
            own_ids = {identity.own_pid for identity in inside}
            return next((each for each in near if each.keeper.pid in own_ids), None)
        time.sleep(_RETRY_SECONDS)


def open_in_tree(root: int, paths: Iterable[str]) -> set[str]:
    """Those of `paths` that a process or its descendants have open for writing, or mapped."""
    # By inode, since a descriptor keeps the name of a file that was deleted and then put back.
    missing: dict[int, list[str]] = {}
    for path in paths:
        with suppress(OSError):
            missing.setdefault(os.lstat(path).st_ino, []).append(path)
    found: set[str] = set()
    inodes = (inode for pid in process_tree(root) for inode in _open_inodes(pid))
    while missing and (inode := next(inodes, None)) is not None:
        found.update(missing.pop(inode, ()))
    return found


def _open_inodes(pid: int) -> Iterator[int]:
    import psutil

    with suppress(OSError, psutil.Error):
        if sys.platform != "linux":
            yield from (os.stat(file.path).st_ino for file in psutil.Process(pid).open_files())
            return
        for link in list(os.scandir(f"/proc/{pid}/fd")):
            with suppress(OSError):
                # A descriptor's link has the permissions of its access mode.
                is_writable = link.stat(follow_symlinks=False).st_mode & stat.S_IWUSR
                if is_writable and link.is_file():
                    yield link.stat().st_ino
        maps = Path(f"/proc/{pid}/maps").read_bytes().splitlines()
        yield from (int(line.split()[4]) for line in maps if b" rw-s " in line)
