"""The folder of one project's file history: its layout, its lock and its budget."""

import math
import os
import shutil
import sys
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from recoil.base.paths import Paths, private_folder, project_key
from recoil.errors import ErrorCode, RecoilError
from recoil.file_undo.store.journal import is_locked

if TYPE_CHECKING:
    from recoil.file_undo.store.contents import Contents
    from recoil.file_undo.store.index import Index

if sys.platform != "win32":
    import fcntl

# The history leaves a gigabyte of the disk free or, with less than that, takes a sixteenth.
_LOW_DISK_BYTES = 1 << 30
_LOW_DISK_SHARE = 16
# The default budget is this part of the space that the history could have.
_FREE_SPACE_SHARE = 4
_LOCK_SECONDS = 600
_LOCK_POLL_SECONDS = 0.005


@dataclass(frozen=True)
class Budget:
    """The limits of a history. A command cannot know the server's, so it has none."""

    size: float = math.inf
    days: float = math.inf
    # Whether the size grows with the disk's free space, from `size` up.
    follows_disk: bool = False


@dataclass(frozen=True)
class Room:
    """How many bytes a history may take now."""

    # What the budget and the disk allow.
    limit: float
    # What the disk alone allows.
    on_disk: float
    free: int
    # What the budget alone allows.
    budgeted: float


class HistoryFolder:
    """Where a file history lies.

    index.sqlite    steps, entries and the places of chunks
    journals/       segments that are being written, or are not indexed yet
    packs/          chunks
    runtimes/       for each runtime, a lock, and links to deleted files that it had open
    windows/        the steps that are being recorded by comparison
    links/          hard links to files that are too large for the baseline of a comparison
    restored        exists while files have been put back since the last comparison
    """

    def __init__(self, path: Path, budget: Budget | None = None) -> None:
        self.path = path
        self.budget = budget or Budget()
        self.index_file = path / "index.sqlite"
        self.journals = path / "journals"
        self.packs = path / "packs"
        self.runtimes = path / "runtimes"
        self.windows = path / "windows"
        self.links = path / "links"
        self.restored_mark = path / "restored"
        # The bytes that indexed versions took when they were last counted.
        self.used = 0
        # The bytes of the budget that the kept files of forks take.
        self.reserved = 0
        self._days_noted = False

    @classmethod
    def of_project(
        cls, paths: Paths, project: Path, budget: Budget | None = None
    ) -> "HistoryFolder":
        return cls(paths.data / "file-history" / f"{project_key(project)}-2", budget)

    def create(self) -> None:
        if not self.runtimes.is_dir():
            for folder in (self.path.parent, self.path, self.journals, self.packs, self.runtimes):
                private_folder(folder)
            self._days_noted = False
        if self.budget.days < math.inf and not self._days_noted:
            self._days_noted = True
            with suppress(OSError):  # For the server that finds this project unused for that long.
                (self.path / "days").write_text(str(max(self.budget.days, 1)))

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Keep out every other thread and process that would change the index or the packs."""
        import filelock

        self.create()
        lock = filelock.FileLock(self.path / "lock")
        try:
            lock.acquire(_LOCK_SECONDS, _LOCK_POLL_SECONDS)
        except filelock.Timeout:
            cause = f"Another process has kept the file history in {self.path} locked for minutes."
            raise RecoilError(ErrorCode.FILE_ERROR, cause, "Try again when it ends.") from None
        try:
            yield
        finally:
            lock.release()

    @contextmanager
    def open(self, *, create: bool = False) -> Iterator[tuple["Index", "Contents"]]:
        """Open the index and the contents for one transaction. To change them, hold the lock."""
        # SQLite takes milliseconds to load, and most sessions never need it.
        from recoil.file_undo.store.contents import Contents
        from recoil.file_undo.store.index import open_index

        with (
            open_index(self.index_file, create=create) as index,
            closing(Contents(index, self.packs)) as contents,
        ):
            yield index, contents

    def journal_files(self) -> list[Path]:
        """Oldest first."""
        return sorted(self.journals.glob("*.log"))

    def window_files(self) -> list[Path]:
        return list(self.windows.glob("*"))

    def room(self) -> Room:
        free = shutil.disk_usage(self.path).free
        available = free + self.used
        on_disk = max(available - _LOW_DISK_BYTES, available / _LOW_DISK_SHARE)
        size = self.budget.size
        if self.budget.follows_disk:
            size = max(size, available / _FREE_SPACE_SHARE)
        return Room(min(size - self.reserved, on_disk), on_disk, free, size - self.reserved)

    def count_used(self) -> int:
        """Count the bytes on disk, without the copies of segments that are not indexed yet."""
        unindexed = {journal.stem for journal in self.journal_files()}
        sizes = self.pack_sizes()
        self.used = sum(size for name, size in sizes.items() if journal_of(name) not in unindexed)
        self.used += sum(map(size_on_disk, (self.index_file, *self.kept_inodes())))
        return self.used

    def pack_sizes(self) -> dict[str, int]:
        with suppress(FileNotFoundError):
            return {name: size_on_disk(self.packs / name) for name in os.listdir(self.packs)}
        return {}

    def kept_inode(self, runtime: str, inode: int) -> Path:
        """The link that keeps a deleted file for a checkpoint that still has it open."""
        return self.runtimes / f"{runtime}.{inode}.inode"

    def kept_inodes(self) -> list[Path]:
        return list(self.runtimes.glob("*.inode"))

    @contextmanager
    def living(self, runtime: str) -> Iterator[None]:
        """Show other processes that `runtime` is running, so that they respect what it needs."""
        self.create()
        path = self.runtimes / f"{runtime}.lock"
        with path.open("wb") as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            try:
                yield
            finally:
                for each in (*self.runtimes.glob(f"{runtime}.*.inode"), path):
                    each.unlink(missing_ok=True)

    def live_runtimes(self) -> set[str]:
        return {path.stem for path in self.runtimes.glob("*.lock") if is_locked(path)}


def journal_of(pack: str) -> str:
    """The name of the journal whose segment made the pack."""
    return pack.rpartition("-")[0]


def size_on_disk(path: Path) -> int:
    try:
        return path.stat().st_blocks * 512
    except FileNotFoundError:
        return 0
