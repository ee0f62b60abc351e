"""Letting a fork rename a folder, which an overlay refuses for one that is on the real disk."""

import errno
import os
import secrets
import stat
from contextlib import suppress
from pathlib import Path

from recoil.base.safe_files import open_parent
from recoil.forks.upper_layers import walk


def can_be_renamed(folder: Path, root: int) -> bool:
    """Only the overlay knows whether a real folder lies under `folder`, so this tries it."""
    spare = _spare_name(folder)
    try:
        _rename(folder, spare, root)
    except OSError as error:
        return error.errno != errno.EXDEV
    _rename(spare, folder, root)
    return True


def rebuild_in_upper(folder: Path, root: int) -> None:
    """Replace `folder` with a new one of the same contents, which the overlay can then rename.

    `root` is the fork's. Files are moved one by one, so those that are open stay open. After a
    failure, such as a full disk, they are moved back.
    """
    spare = _spare_name(folder)
    with open_parent(folder, root=root) as place:
        entries = [(folder, os.lstat(place.name, dir_fd=place.folder)), *walk(folder, root)]
    folders = [(path, status) for path, status in entries if stat.S_ISDIR(status.st_mode)]
    files = [path for path, status in entries if not stat.S_ISDIR(status.st_mode)]

    def twin(path: Path) -> Path:
        return spare / path.relative_to(folder)

    try:
        for path, _ in folders:
            _make_folder(twin(path), root)
        for path in files:
            _rename(path, twin(path), root)
        for path, _ in reversed(folders):
            _remove_folder(path, root)
    except OSError:
        for path, status in folders:
            with suppress(OSError):
                _make_folder(path, root, stat.S_IMODE(status.st_mode))
        for path in files:
            with suppress(OSError):
                _rename(twin(path), path, root)
        for path, _ in reversed(folders):
            with suppress(OSError):
                _remove_folder(twin(path), root)
        raise
    _rename(spare, folder, root)
    for path, status in reversed(folders):
        _set_status(path, status, root)


def _spare_name(folder: Path) -> Path:
    return folder.with_name(f".recoil-{secrets.token_hex(6)}")


def _make_folder(path: Path, root: int, mode: int = 0o700) -> None:
    with open_parent(path, root=root) as place:
        os.mkdir(place.name, mode, dir_fd=place.folder)


def _remove_folder(path: Path, root: int) -> None:
    with open_parent(path, root=root) as place:
        os.rmdir(place.name, dir_fd=place.folder)


def _rename(source: Path, target: Path, root: int) -> None:
    with open_parent(source, root=root) as old, open_parent(target, root=root) as new:
        os.rename(old.name, new.name, src_dir_fd=old.folder, dst_dir_fd=new.folder)


def _set_status(path: Path, status: os.stat_result, root: int) -> None:
    with open_parent(path, root=root) as place:
        flags = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW
        descriptor = os.open(place.name, flags, dir_fd=place.folder)
    try:
        if os.geteuid() == 0:
            os.fchown(descriptor, status.st_uid, status.st_gid)
        os.fchmod(descriptor, stat.S_IMODE(status.st_mode))
        os.utime(descriptor, ns=(status.st_atime_ns, status.st_mtime_ns))
    finally:
        os.close(descriptor)
