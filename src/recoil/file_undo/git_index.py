"""Telling a real change to Git's index from the refresh that `git status` makes."""

import struct

# An entry starts with ten numbers from `stat`, of which the seventh is the mode.
_STAT_BYTES, _MODE = 40, slice(24, 28)
_HASH_AND_FLAGS_BYTES = 22
_EXTENDED_FLAG = 0x40
_PATH_COMPRESSION_VERSION = 4


def is_git_index(path: str) -> bool:
    return path.endswith("/index") and "/.git/" in path


def stages_the_same(one: bytes, other: bytes) -> bool:
    """Whether two indexes list the same files with the same contents and modes."""
    try:
        return _staged(one) == _staged(other)
    except (ValueError, IndexError, struct.error):
        return False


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
    return entries


def _without_stat(entry: bytes) -> bytes:
    return entry[_MODE] + entry[_STAT_BYTES:]
