"""Listing a tree: the status of every path, without reading any file."""

import errno
import os
import stat
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from operator import attrgetter
from pathlib import Path

from recoil.file_undo.scope import CACHES, Scope, is_rebuildable
from recoil.file_undo.store.indexing import DRAFT_PREFIX

# A listing of this many paths takes about a second.
MAX_PATHS = 150_000
_FOLDER_FLAGS = os.O_RDONLY | getattr(os, "O_DIRECTORY", 0) | getattr(os, "O_NOFOLLOW", 0)
_SKIPPED_NAMES = frozenset(CACHES)
_VANISHED = (errno.ENOENT, errno.ENOTDIR, errno.ELOOP)
_OUT_OF_REACH = (errno.EACCES, errno.EPERM, errno.ENAMETOOLONG)

# A path's mode, inode, size, time of last write, and time of last change of any kind.
Status = tuple[int, int, int, int, int]
status_of: Callable[[os.stat_result], Status] = attrgetter(
    "st_mode", "st_ino", "st_size", "st_mtime_ns", "st_ctime_ns"
)


@dataclass(frozen=True)
class Coverage:
    """The folders that are compared, and the paths in them that are not."""

    roots: Sequence[str]
    hidden: Sequence[str] = ()

    @cached_property
    def scope(self) -> Scope:
        return Scope(map(Path, self.roots), map(Path, self.hidden))

    def includes(self, path: str) -> bool:
        """Whether the path is compared. Of an environment, only the top folder is."""
        return self.scope.records(path) or self.scope.is_environment(path)


@dataclass
class Listing:
    """The status of each path in a tree, by absolute path."""

    statuses: dict[str, Status] = field(default_factory=dict)
    # The folders that were not entered: environments, unreadable ones, and those past `MAX_PATHS`.
    unlisted: set[str] = field(default_factory=set)


def is_home_or_above(folder: str) -> bool:
    """Whether a folder holds so much that is no project's that it must not be compared."""
    return Path(os.path.realpath(os.path.expanduser("~"))).is_relative_to(folder)


def folders_above(path: str) -> Iterator[str]:
    """Yield the folders that lead to a path, from the nearest."""
    while path := path.rpartition("/")[0]:
        yield path


def lies_in(path: str, folders: set[str]) -> bool:
    return bool(folders) and not folders.isdisjoint(folders_above(path))


def list_tree(coverage: Coverage, known: Mapping[str, Status], too_large: set[int]) -> Listing:
    """List the covered folders. The `known` ones come first, so that no new one crowds them out.

    `too_large` has the inodes of the folders that did not fit before, and gets the new ones.
    """
    listing = Listing()
    statuses = listing.statuses
    familiar, new, rebuildable = deque[str](), deque[str](), deque[str]()
    for root in coverage.roots:
        with suppress(FileNotFoundError, NotADirectoryError):
            statuses[root] = status_of(os.lstat(root))
            familiar.append(root)
    while queue := familiar or new or rebuildable:
        folder = queue.popleft()
        for path in _list_folder(listing, folder, too_large):
            if path in coverage.roots:
                continue
            if not coverage.scope.records(path):
                listing.unlisted.add(path)
            elif path in known:
                familiar.append(path)
            else:
                (rebuildable if is_rebuildable(f"{path}/") else new).append(path)
    return listing


def _list_folder(listing: Listing, folder: str, too_large: set[int]) -> list[str]:
    """Add a folder's paths to the listing, and return those that are folders."""
    inode, found = listing.statuses[folder][1], None
    try:
        if inode not in too_large:
            found = _read_folder(folder, inode, MAX_PATHS - len(listing.statuses))
        if found is None:
            too_large.add(inode)
    except OSError as error:
        if error.errno not in (*_VANISHED, *_OUT_OF_REACH):
            raise
    if found is None:
        listing.unlisted.add(folder)
        return []
    listing.statuses.update(found)
    return [path for path, status in found if stat.S_ISDIR(status[0])]


def _read_folder(folder: str, inode: int, most: int) -> list[tuple[str, Status]] | None:
    """The paths in a folder with their statuses, or None if there are more than `most`."""
    descriptor = os.open(folder, _FOLDER_FLAGS)
    try:
        # The inode shows that no symlink has since taken the place of a folder on the way.
        if os.fstat(descriptor).st_ino != inode:
            raise OSError(errno.ENOENT, "It has been replaced")
        names = [name for name in os.listdir(descriptor) if name not in _SKIPPED_NAMES]
        if len(names) > most:
            return None
        if DRAFT_PREFIX in "".join(names):
            names = [name for name in names if not name.startswith(DRAFT_PREFIX)]
        prefix, found = f"{folder}/", []
        for name in names:
            try:
                found.append((prefix + name, status_of(os.lstat(name, dir_fd=descriptor))))
            except FileNotFoundError:  # `suppress` is too slow for this loop.
                continue
        return found
    finally:
        os.close(descriptor)
