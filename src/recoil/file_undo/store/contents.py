"""The contents of files, as chunks that are stored once each.

A pack is any file that holds chunks. The copy that was made when a call was stopped becomes a pack
where it lies, so nothing is copied twice.
"""

import errno
import os
from collections.abc import Collection, Iterator
from pathlib import Path

from recoil.file_undo import chunks
from recoil.file_undo.chunks import CHUNK_BYTES, HASH_BYTES, HOLE
from recoil.file_undo.steps import new_id
from recoil.file_undo.store.index import Index

_MAX_OPEN_PACKS = 64


class Contents:
    """Stores and reads contents by digest, within one transaction of the index."""

    def __init__(self, index: Index, packs: Path) -> None:
        self._execute = index.execute
        self._folder = packs
        self._open_packs: dict[str, int] = {}
        # The pack that takes the chunks which lie in none yet, and its length.
        self._new_pack = ""
        self._new_length = 0

    def has(self, digest: str) -> bool:
        query = "SELECT 1 FROM contents WHERE digest = ?"
        return bool(digest) and self._execute(query, (digest,)).fetchone() is not None

    def hashes(self, digest: str) -> list[bytes]:
        row = self._execute("SELECT hashes FROM contents WHERE digest = ?", (digest,)).fetchone()
        if row is None:
            raise OSError(errno.ENODATA, "Its old contents are no longer kept")
        return split_hashes(row[0])

    def add_from_pack(self, pack: str, start: int, size: int) -> str:
        """Index `size` bytes of a pack where they lie, and return their digest."""
        hashes = []
        for chunk_hash, chunk in chunks.read_chunks(self._pack(pack), size, start):
            hashes.append(chunk_hash)
            if chunk_hash != HOLE:
                row = chunk_hash, pack, start, len(chunk)
                self._execute("INSERT OR IGNORE INTO chunks VALUES (?, ?, ?, ?)", row)
            start += len(chunk)
        return self._add_list(hashes)

    def add_file(self, file: int, size: int) -> str:
        """Store the chunks of an open file that are not stored yet, and return its digest."""
        hashes = []
        for chunk_hash, chunk in chunks.read_chunks(file, size):
            hashes.append(chunk_hash)
            if chunk_hash != HOLE and not self._place_of(chunk_hash):
                self._append(chunk_hash, chunk)
        return self._add_list(hashes)

    def add_bytes(self, content: bytes) -> str:
        """Store the chunks of `content` that are not stored yet, and return its digest."""
        hashes = []
        for start in range(0, max(len(content), 1), CHUNK_BYTES):
            chunk = content[start : start + CHUNK_BYTES]
            hashes.append(chunk_hash := chunks.hash_of(chunk))
            if chunk_hash != HOLE and not self._place_of(chunk_hash):
                self._append(chunk_hash, chunk)
        return self._add_list(hashes)

    def chunk(self, chunk_hash: bytes) -> bytes:
        """Read a chunk. Raises OSError if it is missing or damaged."""
        if chunk_hash == HOLE:
            return chunks.ZEROS
        if place := self._place_of(chunk_hash):
            pack, start, size = place
            chunk = os.pread(self._pack(pack), size, start)
            if chunks.hash_of(chunk) == chunk_hash:
                return chunk
        raise OSError(errno.EIO, "Its old contents are damaged in the file history")

    def read(self, digest: str, size: int) -> Iterator[bytes]:
        """Yield the first `size` bytes of the contents, chunk by chunk."""
        for start, chunk_hash in zip(
            range(0, size, CHUNK_BYTES), self.hashes(digest), strict=False
        ):
            yield self.chunk(chunk_hash)[: size - start]

    def write(self, digest: str, size: int, file: int) -> None:
        """Fill an empty file with the first `size` bytes of the contents, leaving holes."""
        for number, chunk in enumerate(self.read(digest, size)):
            if chunk != chunks.ZEROS:
                chunks.write_at(file, chunk, number * CHUNK_BYTES)
        os.ftruncate(file, size)

    def repack(self, pack: str) -> None:
        """Move the chunks that are still wanted out of `pack`, so that it can be removed."""
        query = "SELECT hash, start, size FROM chunks WHERE pack = ? ORDER BY start"
        for chunk_hash, start, size in self._execute(query, (pack,)).fetchall():
            self._append(chunk_hash, os.pread(self._pack(pack), size, start))

    def live_bytes(self) -> dict[str, int]:
        """For each pack, the size of the chunks in it that are still wanted."""
        return dict(self._execute("SELECT pack, sum(size) FROM chunks GROUP BY pack"))

    def drop(self, digests: Collection[str], hashes: Collection[bytes]) -> None:
        for digest in digests:
            self._execute("DELETE FROM contents WHERE digest = ?", (digest,))
        for chunk_hash in hashes:
            self._execute("DELETE FROM chunks WHERE hash = ?", (chunk_hash,))

    def close(self) -> None:
        while self._open_packs:
            os.close(self._open_packs.popitem()[1])

    def _add_list(self, hashes: list[bytes]) -> str:
        digest = chunks.digest_of_hashes(hashes)
        self._execute("INSERT OR IGNORE INTO contents VALUES (?, ?)", (digest, b"".join(hashes)))
        return digest

    def _place_of(self, chunk_hash: bytes) -> tuple[str, int, int] | None:
        query = "SELECT pack, start, size FROM chunks WHERE hash = ?"
        place: tuple[str, int, int] | None = self._execute(query, (chunk_hash,)).fetchone()
        return place

    def _append(self, chunk_hash: bytes, chunk: bytes) -> None:
        if not self._new_pack:
            name = f"{new_id()}.{os.getpid()}-0"
            file = os.open(self._folder / name, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o600)
            self._new_pack, self._open_packs[name] = name, file
        chunks.write_at(self._open_packs[self._new_pack], chunk, self._new_length)
        row = chunk_hash, self._new_pack, self._new_length, len(chunk)
        self._execute("INSERT OR REPLACE INTO chunks VALUES (?, ?, ?, ?)", row)
        self._new_length += len(chunk)

    def _pack(self, name: str) -> int:
        """A descriptor of the pack. Only the latest few stay open, since there may be thousands."""
        if name not in self._open_packs:
            if len(self._open_packs) > _MAX_OPEN_PACKS:
                for other in self._open_packs.keys() - {self._new_pack}:
                    os.close(self._open_packs.pop(other))
            self._open_packs[name] = os.open(self._folder / name, os.O_RDONLY)
        return self._open_packs[name]


def split_hashes(joined: bytes) -> list[bytes]:
    return [joined[start : start + HASH_BYTES] for start in range(0, len(joined), HASH_BYTES)]
