"""Telling a real change to Git's index from the refresh that `git status` makes."""

import hashlib
import struct
from contextlib import suppress

from recoil.file_undo.chunks import digest_of

MAGIC = b"DIRC"
_CHECKSUM_BYTES = 20
_SPLIT_EXTENSION = b"link"

# An entry starts with ten numbers from `stat`, of which the seventh is the mode.
_STAT_BYTES, _MODE = 40, slice(24, 28)
_HASH_AND_FLAGS_BYTES = 22
_EXTENDED_FLAG = 0x40
_PATH_COMPRESSION_VERSION = 4


def is_git_index(path: str) -> bool:
    return path.endswith("/index") and "/.git/" in path


def stages_the_same(one: bytes, other: bytes) -> bool:
    """Whether two indexes list the same files with the same contents and modes."""
    digest = staged_digest(one)
    return bool(digest) and digest == staged_digest(other)


def staged_digest(content: bytes) -> str:
    """A hash of what an index stages. Empty for other contents, and for an index of another kind.

    The checksum rules out SHA-256, whose entries are longer.
    """
    body, checksum = content[:-_CHECKSUM_BYTES], content[-_CHECKSUM_BYTES:]
    if content.startswith(MAGIC) and hashlib.sha1(body, usedforsecurity=False).digest() == checksum:
        with suppress(ValueError, IndexError, struct.error):
            return digest_of(b"\0".join(_staged(content)))
    return ""


def _staged(index: bytes) -> list[bytes]:
    """Each entry without its times and inode, as `gitformat-index(5)` lays it out."""
    version, count = struct.unpack_from(">II", index, 4)
    entries, start = [], 12
    for _ in range(count):
        name_at = start + _STAT_BYTES + _HASH_AND_FLAGS_BYTES
        if index[name_at - 2] & _EXTENDED_FLAG:
            name_at += 2
        if version == _PATH_COMPRESSION_VERSION:
            end = following = index.index(0, name_at + 1) + 1
        else:
            end = index.index(0, name_at)
            following = start + (end - start + 8) // 8 * 8
        entries.append(_without_stat(index[start:end]))
        start = following
    if index.startswith(_SPLIT_EXTENSION, start):
        raise ValueError("A split index lists only some of the files")
    return entries


def _without_stat(entry: bytes) -> bytes:
    return entry[_MODE] + entry[_STAT_BYTES:]
