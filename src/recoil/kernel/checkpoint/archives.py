"""Files that are unreadable until closed, when the kernel that writes them is about to end."""

from __future__ import annotations

import os
from collections.abc import Container
from typing import Any

from .. import writers
from ..display import output
from . import objects, open_files

# Outer ones first, and where each keeps its stream.
CLASSES = {
    "tarfile.TarFile": "fileobj",
    "zipfile.ZipFile": "fp",
    "wave.Wave_write": "_file",
    "gzip.GzipFile": "fileobj",
    "bz2.BZ2File": "_fp",
    "lzma.LZMAFile": "_fp",
    "compression.zstd.ZstdFile": "_fp",
}
_PARQUET = "pyarrow.parquet.ParquetWriter"
# How such formats start, whichever library writes them. MP4 has its mark after a length.
_MAGIC = (b"PAR1", b"ARROW1", b"ORC", b"PK\3\4", b"%PDF", b"\x89HDF", b"RIFF")
_MP4_MAGIC = b"ftyp"


def finish(fds: set[int], *, report: bool) -> None:
    """Close those on `fds`. With `report`, name the ones that have no known way to be closed."""
    instances = objects.by_class(["_io.TextIOWrapper", *CLASSES, _PARQUET])
    texts = [each for each in instances["_io.TextIOWrapper"] if objects.descriptor_of(each) in fds]
    writers.call_quietly(texts, "flush")
    known = [(each, fd) for each in instances[_PARQUET] for fd in fds if _writes_to(each, fd)]
    known += on_descriptors(instances, fds)
    writers.call_quietly([each for each, _ in known] + writers.hdf5_files(fds), "close")
    if report and (paths := list(filter(None, map(_unfinished, fds - {fd for _, fd in known})))):
        output.say("files_unfinished", paths=sorted(set(paths)))


def on_descriptors(instances: objects.Instances, fds: Container[int]) -> list[tuple[Any, int]]:
    """Each instance of `CLASSES` that writes to one of `fds`, with that descriptor."""
    return [
        (archive, fd)
        for kind, attribute in CLASSES.items()
        for archive in instances[kind]
        if (fd := objects.descriptor_of(getattr(archive, attribute, None))) in fds
    ]


def _writes_to(parquet: Any, fd: int) -> bool:
    try:
        is_path = isinstance(parquet.where, (str, os.PathLike))
        target = os.stat(parquet.where if is_path else parquet.where.fileno())
        return bool(parquet.is_open and os.path.samestat(target, os.fstat(fd)))
    except (AttributeError, OSError, TypeError, ValueError):  # It is not a file of this machine.
        return False


def _unfinished(fd: int) -> str | None:
    """The path of the file, if it is still open and in such a format."""
    try:
        with open(path := open_files.path_of(fd), "rb") as file:
            start = file.read(8)
    except OSError:
        return None
    return path if start.startswith(_MAGIC) or start[4:] == _MP4_MAGIC else None
