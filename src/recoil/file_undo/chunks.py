"""A file's contents as chunks of a fixed size, each known by its hash."""

import errno
import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress

from blake3 import blake3

if sys.platform != "win32":
    import fcntl

# Databases change pages in place, so chunks of a fixed size stay aligned from version to version.
CHUNK_BYTES = 64 << 10
HASH_BYTES = 16
ZEROS = bytes(CHUNK_BYTES)
# The hash of a chunk of zeros, which is never stored and comes back as a hole.
HOLE = blake3(ZEROS).digest(HASH_BYTES)
_COPY_BYTES = 1 << 20
_FICLONE = 0x40049409


def hash_of(chunk: bytes) -> bytes:
    return blake3(chunk).digest(HASH_BYTES)


def digest_of_hashes(hashes: Iterable[bytes]) -> str:
    """The digest of a whole file, from the hashes of its chunks."""
    joined = b"".join(hashes)
    if len(joined) == HASH_BYTES:
        return joined.hex()
    return blake3(joined, derive_key_context="recoil chunk list").hexdigest(HASH_BYTES)


def digest_of(content: bytes) -> str:
    if len(content) <= CHUNK_BYTES:
        return blake3(content).hexdigest(HASH_BYTES)
    starts = range(0, len(content), CHUNK_BYTES)
    return digest_of_hashes(hash_of(content[start : start + CHUNK_BYTES]) for start in starts)


def digest_of_file(file: int, size: int) -> str:
    return digest_of_hashes(chunk_hash for chunk_hash, _ in read_chunks(file, size))


def read_chunks(file: int, size: int, start: int = 0) -> Iterator[tuple[bytes, bytes]]:
    """Yield the hash and the bytes of each chunk of `size` bytes from `start`. Holes are not read.

    Empty contents have one empty chunk. Raises OSError if the file is shorter.
    """
    end, data_at = start + size, -1
    for offset in range(start, max(end, start + 1), CHUNK_BYTES):
        length = min(CHUNK_BYTES, end - offset)
        if length == CHUNK_BYTES and data_at < offset:
            data_at = _next_data(file, offset)
        if length == CHUNK_BYTES and data_at >= offset + length:
            yield HOLE, ZEROS
        elif len(chunk := os.pread(file, length, offset)) == length:
            yield hash_of(chunk), chunk
        else:
            raise OSError(errno.EIO, "The file became shorter while it was read")


def copy_file(source: int, target: int, size: int) -> None:
    """Fill the empty file `target` with the first `size` bytes of `source`, holes included.

    The two share their blocks on a disk that can do that, such as Btrfs or XFS.
    """
    try:
        fcntl.ioctl(target, _FICLONE, source)
    except OSError:
        offset = 0
        while (offset := _next_data(source, offset)) < size:
            if not (piece := os.pread(source, min(_COPY_BYTES, size - offset), offset)):
                break
            write_at(target, piece, offset)
            offset += len(piece)
    os.ftruncate(target, size)


def write_at(file: int, data: bytes, offset: int) -> None:
    while data:
        written = os.pwrite(file, data, offset)
        data, offset = data[written:], offset + written


def _next_data(file: int, offset: int) -> int:
    """Where the next byte that is no part of a hole lies: at `offset`, or else after it."""
    try:
        return os.lseek(file, offset, os.SEEK_DATA)
    except OSError as error:
        if error.errno == errno.ENXIO:
            with suppress(OSError):
                return max(offset, os.fstat(file).st_size)
        return offset
