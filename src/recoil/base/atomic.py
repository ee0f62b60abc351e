"""Writing a file so that readers see the old content or the new, never a part."""

import errno
import os
import secrets
import stat
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from recoil.errors import ErrorCode, RecoilError


@contextmanager
def replacing(
    path: Path, *, private: bool = False, dir_fd: int | None = None
) -> Iterator[BinaryIO]:
    """Yield a file that takes the place of `path` if the block ends without an error.

    A symlink at `path` is replaced, not followed. An existing file keeps its permissions unless
    `private` is set. With `dir_fd`, `path` is relative to that open folder.
    """
    draft = path.with_name(f".{path.name[:64]}.{secrets.token_hex(4)}.tmp")
    mode = 0o600 if private else 0o666
    try:
        with open(
            draft, "xb", opener=lambda name, flags: os.open(name, flags, mode, dir_fd=dir_fd)
        ) as file:
            if not private:
                _keep_permissions(path, file, dir_fd)
            yield file
            file.flush()
            os.fsync(file.fileno())
        os.replace(draft, path, src_dir_fd=dir_fd, dst_dir_fd=dir_fd)
    except BaseException:
        with suppress(OSError):
            os.unlink(draft, dir_fd=dir_fd)
        raise


def write_text(path: Path, text: str, *, private: bool = False) -> None:
    with replacing(path, private=private) as file:
        file.write(text.encode())


@contextmanager
def naming_full_disk(folder: Path) -> Iterator[None]:
    """Turn a write to `folder` that found no room into an error that says so."""
    try:
        yield
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT):
            raise
        raise RecoilError(
            ErrorCode.FILE_ERROR,
            f"The disk that holds {folder} is full, so nothing was changed.",
            "Free some space there, then try again.",
        ) from None


def copy_extended_attributes(draft: int, path: Path, dir_fd: int | None) -> None:
    """Give `draft` the ACL and the user's own attributes of the file that it is to replace."""
    if sys.platform == "linux":
        source = path if dir_fd is None else Path(f"/proc/self/fd/{dir_fd}", path)
        with suppress(OSError):  # There is no such file, or the disk has no attributes.
            for name in os.listxattr(source, follow_symlinks=False):
                if name.startswith(("user.", "system.")):
                    os.setxattr(draft, name, os.getxattr(source, name, follow_symlinks=False))


def _keep_permissions(path: Path, file: BinaryIO, dir_fd: int | None) -> None:
    with suppress(FileNotFoundError):
        before = os.stat(path, dir_fd=dir_fd, follow_symlinks=False)
        if stat.S_ISREG(before.st_mode) and os.chmod in os.supports_fd:
            with suppress(OSError):  # Only root may give a file away.
                os.chown(file.fileno(), -1, before.st_gid)
                os.chown(file.fileno(), before.st_uid, -1)
            copy_extended_attributes(file.fileno(), path, dir_fd)
            os.chmod(file.fileno(), stat.S_IMODE(before.st_mode))
