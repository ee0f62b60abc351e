"""A version: what is at a path at one moment."""

import json
import os
import stat
import sys
from contextlib import suppress
from typing import NamedTuple

from recoil.file_undo import git_index
from recoil.file_undo.chunks import digest_of

if sys.platform == "linux":
    import fcntl

# A larger file gets its digest off the reply's path, or never: until then its stamp stands for it.
MAX_SMALL_BYTES = 1 << 20
# `system.` holds the ACLs. Labels under `security.` are the system's own business.
_ATTRIBUTE_SPACES = ("user.", "system.")
_GET_GENERATION = 0x80087601

FileId = tuple[int, int]


class Version(NamedTuple):
    """A path's kind, mode, owner, times and contents. A missing path has None for a version."""

    mode: int
    user: int = 0
    group: int = 0
    size: int = 0
    # The times of the last write and of the last change of any kind, in nanoseconds.
    modified: int = 0
    touched: int = 0
    inode: int = 0
    links: int = 0
    # The hash of a file's contents, if that is known, or the target of a symlink.
    digest: str = ""
    # The extended attributes, as a JSON object with values in hex. Empty if there are none.
    attributes: str = ""
    # Tells the file from others that have had its inode number, on disks that reuse those.
    generation: int = 0
    # For Git's index: a hash of what it stages. `git status` rewrites the file and keeps that.
    staged: str = ""

    @property
    def file_id(self) -> FileId:
        """What all names of one file have in common."""
        return self.inode, self.generation

    @property
    def stamp(self) -> tuple[int, int, int]:
        """The inode, size and time of last write, which a rename leaves as they are."""
        return self.inode, self.size, self.modified

    @property
    def is_large(self) -> bool:
        return self.size > MAX_SMALL_BYTES


# Equal to no real version, so a path that has it is never put back.
UNKNOWN = Version(0)


def is_file(version: Version | None) -> bool:
    return version is not None and stat.S_ISREG(version.mode)


def is_folder(version: Version | None) -> bool:
    return version is not None and stat.S_ISDIR(version.mode)


def same(one: Version | None, other: Version | None) -> bool:
    """Whether two versions have the same kind, mode, owner, attributes and contents."""
    if one is None or other is None:
        return one is other
    return same_metadata(one, other) and same_content(one, other)


def same_metadata(one: Version, other: Version) -> bool:
    return one[:3] == other[:3] and one.attributes == other.attributes


def same_content(one: Version, other: Version) -> bool:
    if are_equal_git_indexes(one, other):
        return True
    if one.digest and other.digest:
        return one.digest == other.digest
    return (one.size, one.modified) == (other.size, other.modified)


def are_equal_git_indexes(one: Version | None, other: Version | None) -> bool:
    return bool(one and other and one.staged and one.staged == other.staged)


def may_differ(one: Version | None, other: Version | None) -> bool:
    """The opposite of `same`, but also true if a large file may have been replaced.

    `cp -p` can put other contents of the same size and time in its place.
    """
    if one is None or other is None or not same(one, other):
        return not same(one, other)
    return is_file(one) and not (one.digest and other.digest) and one.touched != other.touched


def version_of(status: os.stat_result, content: bytes | None = None, file: int = -1) -> Version:
    """The version that `status` describes, with the attributes of the open `file`."""
    mode, inode, _, links, user, group, size = status[:7]
    attributes = attributes_of(file) if file >= 0 else ""
    if not stat.S_ISREG(mode):
        return Version(mode, user, group, inode=inode, attributes=attributes)
    digest = "" if content is None else digest_of(content)
    times = status.st_mtime_ns, status.st_ctime_ns
    generation = _generation_of(file) if file >= 0 else 0
    is_index = content is not None and content.startswith(git_index.MAGIC)
    staged = git_index.staged_digest(content or b"") if is_index else ""
    return Version(
        mode, user, group, size, *times, inode, links, digest, attributes, generation, staged
    )


def _generation_of(file: int) -> int:
    if sys.platform != "linux":
        return 0
    try:
        return int.from_bytes(fcntl.ioctl(file, _GET_GENERATION, bytes(8)), sys.byteorder)
    except OSError:
        return 0


def attributes_of(file: int) -> str:
    if sys.platform != "linux":
        return ""
    try:
        if not (names := os.listxattr(file)):
            return ""
        kept = [name for name in sorted(names) if name.startswith(_ATTRIBUTE_SPACES)]
        return json.dumps({name: os.getxattr(file, name).hex() for name in kept}) if kept else ""
    except OSError:  # The disk has no attributes.
        return ""


def apply_metadata(file: int, version: Version) -> None:
    """Give an open file or folder the owner, attributes and mode of `version`."""
    status, mode = os.fstat(file), stat.S_IMODE(version.mode)
    if (status.st_uid, status.st_gid) != (version.user, version.group):
        try:
            os.fchown(file, version.user, version.group)
        except OSError:  # Only root may give a file away.
            mode &= ~(stat.S_ISUID | stat.S_ISGID)
    if sys.platform == "linux" and (present := attributes_of(file)) != version.attributes:
        with suppress(PermissionError):
            os.fchmod(file, mode | stat.S_IWUSR)  # Setting an attribute counts as writing.
        wanted = json.loads(version.attributes or "{}")
        for name in json.loads(present or "{}").keys() - wanted.keys():
            os.removexattr(file, name)
        for name, value in wanted.items():
            os.setxattr(file, name, bytes.fromhex(value))
    if stat.S_IMODE(os.fstat(file).st_mode) != mode:
        os.fchmod(file, mode)
