"""Closing archives before their kernel is killed, since they are unreadable until closed."""

from __future__ import annotations

from collections.abc import Container
from typing import Any

from .. import writers
from ..display import output
from ..libraries import known
from . import objects, open_files

# Each class with the attribute that has its stream. One that can wrap another comes first.
CLASSES = {
    "tarfile.TarFile": "fileobj",
    "zipfile.ZipFile": "fp",
    "wave.Wave_write": "_file",
    "gzip.GzipFile": "fileobj",
    "bz2.BZ2File": "_fp",
    "lzma.LZMAFile": "_fp",
    "compression.zstd.ZstdFile": "_fp",
}
# How such formats start, whichever library writes them. MP4 has its mark after a length.
_MAGIC = (b"PAR1", b"ARROW1", b"ORC", b"PK\3\4", b"%PDF", b"\x89HDF", b"RIFF")
_MP4_MAGIC = b"ftyp"


def finish(fds: set[int], *, report: bool) -> None:
    """Close the archives that write to `fds`. With `report`, name those of an unknown library."""
    instances = objects.by_class(["_io.TextIOWrapper", *CLASSES])
    texts = [each for each in instances["_io.TextIOWrapper"] if objects.descriptor_of(each) in fds]
    writers.call_quietly(texts, "flush")
    archives = on_descriptors(instances, fds)
    # A library's writer may write through an archive's stream, so it is closed first.
    finished = {fd for close in known.hooks("finish").values() for fd in close(fds)}
    writers.call_quietly([archive for archive, _ in archives], "close")
    finished.update(fd for _, fd in archives)
    if report and (paths := list(filter(None, map(_unfinished, fds - finished)))):
        output.say("files_unfinished", paths=sorted(set(paths)))


def on_descriptors(instances: objects.Instances, fds: Container[int]) -> list[tuple[Any, int]]:
    """Each instance of `CLASSES` that writes to one of `fds`, with that descriptor."""
    return [
        (archive, fd)
        for kind, attribute in CLASSES.items()
        for archive in instances[kind]
        if (fd := objects.descriptor_of(getattr(archive, attribute, None))) in fds
    ]


def _unfinished(fd: int) -> str | None:
    """The path of the file, if it is still open and in such a format."""
    try:
        with open(path := open_files.path_of(fd), "rb") as file:
            start = file.read(8)
    except OSError:
        return None
    return path if start.startswith(_MAGIC) or start[4:] == _MP4_MAGIC else None
