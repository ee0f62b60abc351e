"""Reading a path's version, on the real disk or below a fork's root, following no symlink."""

import json
import os
from pathlib import Path

from recoil.base.safe_files import open_parent
from recoil.file_undo import chunks
from recoil.file_undo.disk import look
from recoil.file_undo.versions import UNKNOWN, Version, is_file

_OVERLAY_ATTRIBUTES = "user.overlay."


def status_at(path: Path, root: int | None = None) -> os.stat_result | None:
    """None if nothing is at `path`, or if a symlink is on the way there."""
    try:
        with open_parent(path, root=root) as place:
            return os.lstat(place.name, dir_fd=place.folder)
    except (FileNotFoundError, NotADirectoryError):
        return None


def version_at(path: Path, root: int | None = None) -> Version | None:
    """The version, with a digest even for a large file, and without an overlay's attributes."""
    try:
        with open_parent(path, root=root) as place:
            version = look(place.name, place.folder)
            if version and is_file(version) and not version.digest:
                with open(place.open(os.O_RDONLY), "rb") as file:
                    digest = chunks.digest_of_file(file.fileno(), version.size)
                version = version._replace(digest=digest)
    except (FileNotFoundError, NotADirectoryError):
        return None
    except OSError:
        return UNKNOWN
    if version and _OVERLAY_ATTRIBUTES in version.attributes:
        every = json.loads(version.attributes).items()
        own = {name: value for name, value in every if not name.startswith(_OVERLAY_ATTRIBUTES)}
        version = version._replace(attributes=json.dumps(own) if own else "")
    return version


def read_at(path: Path, limit: int, root: int | None = None) -> bytes | None:
    """A regular file's contents, or None if they cannot be read or are longer than `limit`."""
    try:
        with open_parent(path, root=root) as place, open(place.open(os.O_RDONLY), "rb") as file:
            return file.read(limit) if os.fstat(file.fileno()).st_size <= limit else None
    except OSError:
        return None
