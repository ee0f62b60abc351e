"""Finding the processes that have a file open for writing."""

import os
import stat
import sys
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

_DELETED = " (deleted)"
# In place of a descriptor's number.
MAPPING = -1


class Holder(NamedTuple):
    """A descriptor, or a shared mapping, through which a process can write to a file."""

    pid: int
    descriptor: int

    @property
    def device(self) -> int | None:
        with suppress(OSError):
            return os.stat(f"/proc/{self.pid}/fd/{self.descriptor}").st_dev
        return None

    @property
    def only_appends(self) -> bool:
        with suppress(OSError):
            for line in Path(f"/proc/{self.pid}/fdinfo/{self.descriptor}").read_text().splitlines():
                if line.startswith("flags:"):
                    return int(line.split()[1], 8) & (os.O_APPEND | os.O_RDWR) == os.O_APPEND
        return False


class Holders:
    """The holders of files with the given last names, at one moment. Each process is read once.

    Files of other names are never touched, since one on a dead network disk would hang the search.
    """

    def __init__(self, names: Collection[str]) -> None:
        self._names = names
        self._descriptors: dict[int, list[tuple[int, int]]] = {}
        self._mappings: dict[int, set[int]] = {}
        self._all_pids: list[int] | None = None

    def among(self, pids: Iterable[int], inode: int) -> list[Holder]:
        """The descriptors and mappings of these processes."""
        pids = list(pids)
        found = self._with_descriptor(pids, inode)
        return found or [Holder(pid, MAPPING) for pid in pids if inode in self._mapped_by(pid)]

    def anywhere(self, inode: int, device: int | None = None) -> list[Holder]:
        """The descriptors of all processes that the server may inspect.

        A fork's copy of a file has the same inode, and only `device` tells the two apart.
        """
        if self._all_pids is None:
            self._all_pids = _all_pids()
        found = self._with_descriptor(self._all_pids, inode)
        return [each for each in found if device is None or each.device in (device, None)]

    def _with_descriptor(self, pids: Iterable[int], inode: int) -> list[Holder]:
        found = []
        for pid in pids:
            if pid not in self._descriptors:
                self._descriptors[pid] = list(_writable_descriptors(pid, self._names))
            found += [Holder(pid, fd) for fd, each in self._descriptors[pid] if each == inode]
        return found

    def _mapped_by(self, pid: int) -> set[int]:
        if pid not in self._mappings:
            self._mappings[pid] = set()
            with suppress(OSError):
                lines = Path(f"/proc/{pid}/maps").read_bytes().splitlines()
                self._mappings[pid] = {int(line.split()[4]) for line in lines if b" rw-s " in line}
        return self._mappings[pid]


def _all_pids() -> list[int]:
    if sys.platform == "linux":
        return [int(name) for name in os.listdir("/proc") if name.isdigit()]
    import psutil

    return psutil.pids()


def _writable_descriptors(pid: int, names: Collection[str]) -> Iterator[tuple[int, int]]:
    """Yield the number and the inode of each. Outside Linux, readers count too."""
    if sys.platform != "linux":
        import psutil

        with suppress(OSError, psutil.Error):
            files = [f for f in psutil.Process(pid).open_files() if Path(f.path).name in names]
            yield from ((file.fd, os.stat(file.path).st_ino) for file in files)
        return
    folder = f"/proc/{pid}/fd"
    with suppress(OSError):
        for number in os.listdir(folder):
            with suppress(OSError):
                link = f"{folder}/{number}"
                name = os.readlink(link).rpartition("/")[2].removesuffix(_DELETED)
                # A descriptor's link has the permissions of its access mode.
                if name in names and os.lstat(link).st_mode & stat.S_IWUSR:
                    yield int(number), os.stat(link).st_ino
