"""Renames that can all be taken back, and the hidden names beside a plan's paths that they need."""

import errno
import itertools
import os
import stat
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, contextmanager, suppress

from recoil.base.safe_files import SAFE_FLAGS, OpenParent, open_regular
from recoil.file_undo import chunks
from recoil.file_undo.descriptors import close_file
from recoil.file_undo.disk import Disk, parent_of
from recoil.file_undo.store.indexing import DRAFT_PREFIX, remove_draft
from recoil.file_undo.store.journal import JournalWriter
from recoil.file_undo.versions import Version, apply_metadata, is_folder

# A folder waits under this name between its two renames. No clean-up removes it.
_MOVING_PREFIX = ".recoil-moving-"


class Drafts:
    """Makes hidden names in folders that stay where they are, and remembers each rename.

    `unstable` has the folders that the plan removes or renames.
    """

    def __init__(
        self, disk: Disk, journal: JournalWriter, step_id: str, unstable: Collection[str]
    ) -> None:
        self._disk, self._journal, self._step_id, self._unstable = disk, journal, step_id, unstable
        self._numbers = itertools.count(1)
        self._homes: dict[str, str] = {}
        self._names: set[str] = set()
        self._undo: list[Callable[[], object]] = []

    def name_near(self, path: str) -> str:
        """A new hidden path on the same disk as `path`. `clean_up` removes what is there."""
        name = f"{self._home(parent_of(path))}/{DRAFT_PREFIX}{self._step_id}-{next(self._numbers)}"
        self._names.add(name)
        return name

    def waiting_place(self, folder: str) -> str:
        name = f"{_MOVING_PREFIX}{self._step_id}-{next(self._numbers)}"
        return f"{self._home(parent_of(folder))}/{name}"

    def rename(self, old: str, new: str) -> None:
        self._rename(old, new)
        self._undo.append(lambda: self._rename(new, old))

    def link(self, old: str, new: str) -> None:
        with self._disk.open_parent(old) as source, self.writable_parent(new) as target:
            folders = {"src_dir_fd": source.folder, "dst_dir_fd": target.folder}
            os.link(source.name, target.name, follow_symlinks=False, **folders)

    def copy(self, old: str, new: str) -> None:
        with opened(self._disk, old) as source, self.writable_parent(new) as place:
            status = os.fstat(source)
            flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
            with open(open_regular(place.name, flags, 0o600, folder=place.folder), "wb") as file:
                chunks.copy_file(source, file.fileno(), status.st_size)
                os.utime(file.fileno(), ns=(status.st_atime_ns, status.st_mtime_ns))

    def set_aside(self, path: str) -> None:
        """Remove `path` in a way that can be taken back."""
        self.rename(path, self.name_near(path))

    def replace(self, draft: str, path: str) -> None:
        """Put a draft in the place of a file, with no moment at which the path is missing."""
        displaced = self.name_near(path)
        try:
            self.link(path, displaced)
        except OSError:  # The disk has no hard links, or the file is another user's.
            self.set_aside(path)
            self.rename(draft, path)
        else:
            self._rename_over(draft, path)
            self._undo.append(lambda: self._rename_over(displaced, path))

    def make_folder(self, path: str, mode: int = 0o700) -> None:
        with self.writable_parent(path) as place:
            os.mkdir(place.name, mode, dir_fd=place.folder)
        self._undo.append(lambda: self._remove_folder(path))

    def remove_folder(self, path: str, version: Version) -> None:
        def make_again() -> None:
            with self.writable_parent(path) as place:
                os.mkdir(place.name, 0o700, dir_fd=place.folder)
            with opened(self._disk, path) as folder:
                apply_metadata(folder, version)

        self._remove_folder(path)
        self._undo.append(make_again)

    def roll_back(self) -> bool:
        """Take back every rename, newest first. False if one of them could not be."""
        try:
            while self._undo:
                self._undo.pop()()
        except OSError:
            self._names.clear()  # They may be all that is left of some files.
            return False
        return True

    def clean_up(self) -> None:
        for name in self._names:
            with suppress(OSError), self.writable_parent(name):
                remove_draft(self._disk, name)
        self._names.clear()

    @contextmanager
    def writable_parent(self, path: str) -> Iterator[OpenParent]:
        """The open folder of `path`. If its mode keeps out its owner, that is lifted meanwhile."""
        with self._disk.open_parent(path) as place, ExitStack() as stack:
            assert place.folder is not None
            status = os.fstat(place.folder)
            if not status.st_mode & stat.S_IWUSR and status.st_uid == os.geteuid() != 0:
                folder = stack.enter_context(opened(self._disk, parent_of(path)))
                os.fchmod(folder, status.st_mode | stat.S_IWUSR)
                stack.callback(os.fchmod, folder, stat.S_IMODE(status.st_mode))
            yield place

    def _rename(self, old: str, new: str) -> None:
        with self.writable_parent(old) as source, self.writable_parent(new) as target:
            os.rename(source.name, target.name, src_dir_fd=source.folder, dst_dir_fd=target.folder)
        self._names.discard(old)
        if DRAFT_PREFIX in new.rpartition("/")[2]:
            self._names.add(new)

    def _rename_over(self, draft: str, path: str) -> None:
        self._rename(draft, path)
        self._names.add(draft)  # If both are names of one file, the rename leaves both.

    def _remove_folder(self, path: str) -> None:
        with self.writable_parent(path) as place:
            os.rmdir(place.name, dir_fd=place.folder)

    def _home(self, folder: str) -> str:
        """The nearest folder at or above `folder` that exists, and stays in place."""
        if folder not in self._homes:
            parts = folder.split("/")
            above = ("/".join(parts[:count]) for count in range(2, len(parts) + 1))
            is_stable = not any(each in self._unstable for each in above)
            if not folder or (is_stable and is_folder(self._disk.look([folder])[folder])):
                self._journal.drafts(folder)
                self._homes[folder] = folder
            else:
                self._homes[folder] = self._home(parent_of(folder))
        return self._homes[folder]


@contextmanager
def opened(disk: Disk, path: str, flags: int = os.O_RDONLY) -> Iterator[int]:
    """Open a file or folder, even if its mode shuts out its owner. The mode stays as it was."""
    with disk.open_parent(path) as place:
        try:
            file = os.open(place.name, flags | SAFE_FLAGS, dir_fd=place.folder)
        except PermissionError:
            mode = os.lstat(place.name, dir_fd=place.folder).st_mode
            try:
                os.chmod(place.name, stat.S_IRWXU, dir_fd=place.folder, follow_symlinks=False)
            except (ValueError, NotImplementedError):
                raise PermissionError(errno.EACCES, os.strerror(errno.EACCES)) from None
            file = os.open(place.name, flags | SAFE_FLAGS, dir_fd=place.folder)
            os.fchmod(file, stat.S_IMODE(mode))
    try:
        yield file
    finally:
        close_file(file)
