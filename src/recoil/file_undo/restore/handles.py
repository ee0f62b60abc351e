"""Whether a file can be put back while processes have it open."""

import os
from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import dataclass, field

from recoil.file_undo import databases
from recoil.file_undo.descriptors import lock_holder
from recoil.file_undo.disk import Disk, has_other_descriptor, has_writer, name_of
from recoil.file_undo.holders import Holders


@dataclass(frozen=True)
class OwnHandles:
    """What a server knows of its sessions' open files. A command has no sessions."""

    # Whether a process is about to end, or to close its handles on the files of the plan.
    will_let_go: Callable[[int], bool] = lambda pid: False
    # Files that a checkpoint may have open or mapped, and may want again as they were.
    ever_open: Collection[str] = ()
    # Folders that a live kernel stands in.
    working_folders: Collection[str] = ()
    # Where the link to a deleted file would be, if it was kept for a checkpoint, by its inode.
    kept_inode: Callable[[int], str] | None = field(default=None)


class HandleCheck:
    """Checks the files at `paths`, reading each process at most once."""

    def __init__(self, disk: Disk, own: OwnHandles, paths: Collection[str]) -> None:
        # Those of the checked files that some process has open for writing.
        self.open_paths: list[str] = []
        self._disk, self._own = disk, own
        self._holders = Holders(set(map(name_of, paths)))

    def is_safe(self, path: str, *, stays_a_file: bool) -> bool:
        """Whether new contents in the file, or else its removal, would harm no process."""
        with suppress(OSError), self._disk.open_file(path) as file:
            if has_other_descriptor(file) is False:
                return True
            written = has_writer(file)
            inode, device = os.fstat(file)[1:3]
            found = self._holders.anywhere(inode, device) if written is not False else []
            if written or found:
                self.open_paths.append(path)
            if written and not found and path not in self._own.ever_open:
                return False  # The process is another user's, or in another container.
            writers = [each for each in found if not self._own.will_let_go(each.pid)]
            if stays_a_file and databases.is_sqlite(file) and not databases.uses_wal(file):
                return True  # SQLite's own lock and counters make that safe.
            locker = lock_holder(file)  # A database has a lock even if it only reads.
            if locker is not None and not self._own.will_let_go(locker):
                return False
            return not writers or (stays_a_file and all(each.only_appends for each in writers))
        return True
