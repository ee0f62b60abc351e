"""Reading and copying an overlay's upper layer on disk, whether or not the overlay is mounted.

In an upper layer, a *whiteout* (a character device with the number 0) stands for a deleted name,
and an *opaque* folder hides the real folder of the same name. Sandboxed code chooses all names and
symlinks in a layer, so nothing here follows a symlink.
"""

import errno
import os
import shutil
import stat
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from recoil.base.safe_files import OpenParent, open_parent
from recoil.sandbox.linux.overlay_layers import Layer

_OPAQUE = "user.overlay.opaque"
_CHUNK_BYTES = 1 << 30


def is_whiteout(status: os.stat_result) -> bool:
    return stat.S_ISCHR(status.st_mode) and status.st_rdev == 0


def in_upper(layer: Layer, path: Path) -> Path:
    """Where `layer` keeps its entry for the real `path`."""
    return Path(f"{layer.folder}/upper{_below(layer, path)}")


def _below(layer: Layer, path: Path) -> str:
    """What follows the layer's folder in `path`. `Path.relative_to` takes ten times as long."""
    return str(path)[len(str(layer.lower)) :]


def walk(top: Path, root: int | None = None) -> Iterator[tuple[Path, os.stat_result]]:
    """Every entry below the folder `top`, each folder before its contents."""
    folders = [top]
    while folders:
        folder, found = folders.pop(), []
        # A fork that is running may remove an entry at any moment.
        with (
            suppress(FileNotFoundError, NotADirectoryError),
            open_parent(folder, root=root) as place,
            place.entries() as entries,
        ):
            for entry in entries:
                with suppress(FileNotFoundError):
                    found.append((folder / entry.name, entry.stat(follow_symlinks=False)))
        yield from found
        folders += [path for path, status in found if stat.S_ISDIR(status.st_mode)]


def is_opaque(folder: Path) -> bool:
    try:
        with open_parent(folder) as place, _open_folder(place) as descriptor:
            return os.getxattr(descriptor, _OPAQUE) == b"y"
    except OSError:
        return False


def make_opaque(folder: Path) -> None:
    with open_parent(folder) as place, _open_folder(place) as descriptor:
        os.setxattr(descriptor, _OPAQUE, b"y")


def make_whiteout(entry: Path) -> None:
    with open_parent(entry) as place:
        os.mknod(place.name, stat.S_IFCHR, 0, dir_fd=place.folder)


def hides_lower(layer: Layer, path: Path) -> bool:
    """Whether an entry above `path` keeps the fork from seeing the real file there."""
    entry = f"{layer.folder}/upper"
    for name in _below(layer, path).split("/")[1:-1]:
        entry += f"/{name}"
        try:
            # Each name before this one was a folder, and a swap since can only mislead the fork.
            if not stat.S_ISDIR(os.lstat(entry).st_mode):
                return True
            if _OPAQUE in os.listxattr(entry, follow_symlinks=False) and is_opaque(Path(entry)):
                return True
        except FileNotFoundError:
            return False
    return False


def copy_upper(source: Layer, copy: Layer, note: Callable[[Path, os.stat_result], None]) -> None:
    """Fill the empty layer `copy`, and tell `note` the real path and status of each entry."""
    folders = []
    first_names: dict[int, Path] = {}
    for entry, status in walk(source.upper):
        relative = entry.relative_to(source.upper)
        target = copy.upper / relative
        with suppress(FileNotFoundError), open_parent(entry) as place:
            if stat.S_ISDIR(status.st_mode):
                os.mkdir(target, 0o700)
                with _open_folder(place) as descriptor:
                    _copy_attributes(descriptor, target)
                folders.append((target, status))
            elif stat.S_ISREG(status.st_mode) and status.st_ino in first_names:
                os.link(first_names[status.st_ino], target)
            else:
                _copy_entry(place, status, target)
                if stat.S_ISREG(status.st_mode) and status.st_nlink > 1:
                    first_names[status.st_ino] = target
            note(source.lower / relative, status)
    for folder, status in reversed(folders):
        _copy_status(status, folder)


def remove_tree(top: Path) -> None:
    """Remove a folder that no process uses, with the folders in it that have no permissions."""
    for parent, names, _ in os.walk(top):
        for folder in (os.path.join(parent, name) for name in names):
            if not os.path.islink(folder) and not os.access(folder, os.R_OK | os.W_OK | os.X_OK):
                with suppress(OSError):
                    os.chmod(folder, 0o700)
    shutil.rmtree(top, ignore_errors=True)


def _copy_entry(place: OpenParent, status: os.stat_result, target: Path) -> None:
    if stat.S_ISLNK(status.st_mode):
        os.symlink(os.readlink(place.name, dir_fd=place.folder), target)
    elif stat.S_ISREG(status.st_mode):
        with open(place.open(os.O_RDONLY), "rb") as source, open(target, "xb") as copy:
            # This shares the blocks on the file systems that can.
            while os.copy_file_range(source.fileno(), copy.fileno(), _CHUNK_BYTES):
                pass
            _copy_attributes(source.fileno(), target)
    else:
        os.mknod(target, status.st_mode, 0)
    _copy_status(status, target)


def _copy_attributes(source: int, target: Path) -> None:
    """Extended attributes, among them the overlay's own."""
    for name in os.listxattr(source):
        try:
            os.setxattr(target, name, os.getxattr(source, name))
        except OSError as error:
            if name.startswith("user.") or error.errno not in (errno.EPERM, errno.EACCES):
                raise


def _copy_status(status: os.stat_result, target: Path) -> None:
    if os.geteuid() == 0:
        os.chown(target, status.st_uid, status.st_gid, follow_symlinks=False)
    if not stat.S_ISLNK(status.st_mode):
        os.chmod(target, stat.S_IMODE(status.st_mode))
    os.utime(target, ns=(status.st_atime_ns, status.st_mtime_ns), follow_symlinks=False)


@contextmanager
def _open_folder(place: OpenParent) -> Iterator[int]:
    flags = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW
    descriptor = os.open(place.name, flags, dir_fd=place.folder)
    try:
        yield descriptor
    finally:
        os.close(descriptor)
