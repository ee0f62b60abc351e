"""One project's records on disk, within their limits of size, age and free space."""

import math
import os
import shutil
import threading
import time
from contextlib import suppress
from pathlib import Path

from recoil.base.paths import Paths, private_folder, project_key
from recoil.file_undo.records import is_live

# Records take only a sixteenth of the last gigabyte on a disk.
_LOW_DISK_BYTES = 1 << 30
_LOW_DISK_SHARE = 16
# Other servers add to the same folder.
_RECOUNT_SECONDS = 10
_DAY_SECONDS = 86_400

_last_id = 0
_id_lock = threading.Lock()


def new_id() -> str:
    """The time in microseconds, so that ids sort by age."""
    global _last_id
    with _id_lock:
        _last_id = max(_last_id + 1, time.time_ns() // 1000)
        return f"{_last_id:x}"


def time_of(record_id: str) -> float:
    return int(record_id, 16) / 1e6


class Store:
    """Without limits, as for a command that cannot know the server's, no record is deleted."""

    def __init__(
        self, paths: Paths, project: Path, limit: float = math.inf, days: float = math.inf
    ) -> None:
        self.project = project
        self.folder = paths.data / "file-history" / project_key(project)
        self.limit = limit
        # With 0, a server removes its own as it ends, and this is for one that was killed.
        self._days = max(days, 1)
        self._lock = threading.RLock()
        self._sizes: dict[str, int] = {}
        self._noted = False
        self._used = 0
        self._room = 0.0
        self._counted = -math.inf

    def log(self, record_id: str) -> Path:
        return self.folder / f"{record_id}.log"

    def ids(self) -> list[str]:
        """Newest first."""
        return sorted((log.stem for log in self.folder.glob("*.log")), reverse=True)

    def create(self) -> None:
        private_folder(self.folder.parent)
        private_folder(self.folder)
        if self._days < math.inf and not self._noted:
            self._noted = True
            with suppress(OSError):
                self.folder.with_suffix(".days").write_text(str(self._days))

    def reserve(self, record_id: str, size: int, *, evict: bool = True) -> bool:
        """Is there room for `size` more bytes? Older records make way."""
        with self._lock:
            if time.monotonic() > self._counted + _RECOUNT_SECONDS:
                with suppress(OSError):  # With no folder there is no room, and the reply says so.
                    self._count()
            own = self._sizes.get(record_id, 0) + size
            if own > min(self._room, self.limit):
                return False
            if evict:
                self._evict(size)
            if self._used + size > (min(self._room, self.limit) if evict else self._room):
                return False
            self._sizes[record_id] = own
            self._used += size
            return True

    def trim(self) -> bool:
        """Delete the oldest records until the rest fit. False if the disk is still too full."""
        with self._lock, suppress(OSError):
            self._measure_room()
            self._evict(0)
        return self._used <= self._room

    def remove(self, record_id: str) -> None:
        for copy in self.folder.glob(f"{record_id}/*"):
            self.remove_copy(copy)
        with self._lock:
            self._used -= self._sizes.pop(record_id, 0)
        _remove(self.log(record_id))

    def remove_copy(self, copy: Path) -> None:
        with self._lock, suppress(OSError):
            status = copy.stat()
            copy.unlink()
            owner = copy.parent.name
            size = min(status.st_size, self._sizes.get(owner, 0))
            self._sizes[owner] = self._sizes.get(owner, 0) - size
            if status.st_nlink == 1:
                self._used = max(0, self._used - status.st_size)

    def remove_expired(self) -> None:
        """In every project, since some are never opened again: each by its own last setting."""
        for noted in self.folder.parent.glob("*.days"):
            folder = noted.with_suffix("")
            with suppress(OSError, ValueError):
                _expire(folder, self._days if folder == self.folder else float(noted.read_text()))

    def _count(self) -> None:
        self._counted = time.monotonic()
        self.create()
        if self._days < math.inf:
            _expire(self.folder, self._days)
        sizes: dict[str, int] = {}
        for path in self.folder.iterdir():
            with suppress(OSError):
                for status in map(os.stat, path.iterdir() if path.is_dir() else [path]):
                    sizes[path.stem] = sizes.get(path.stem, 0) + status.st_size // status.st_nlink
        self._sizes, self._used = sizes, sum(sizes.values())
        self._measure_room()

    def _measure_room(self) -> None:
        available = shutil.disk_usage(self.folder).free + self._used
        self._room = max(available - _LOW_DISK_BYTES, available / _LOW_DISK_SHARE)

    def _evict(self, size: int) -> None:
        most = min(self._room, self.limit) - size
        if self._used <= most or self.limit == math.inf:
            return
        for record_id in sorted(self._sizes):
            if self._used > most and not is_live(self.log(record_id)):
                self.remove(record_id)


def _expire(folder: Path, days: float) -> None:
    for path in list(folder.iterdir()):
        with suppress(OSError):
            log = path.with_suffix(".log")
            if time.time() - path.stat().st_mtime > days * _DAY_SECONDS and not is_live(log):
                _remove(log)


def _remove(log: Path) -> None:
    with suppress(OSError):
        log.unlink()
    shutil.rmtree(log.with_suffix(""), ignore_errors=True)
