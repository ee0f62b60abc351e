"""The record of finished cells. It is on disk, so a long session does not grow the server."""

import base64
import json
import tempfile
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from recoil.errors import ErrorCode, RecoilError
from recoil.model.results import NOTICE_PREFIX, Image
from recoil.output.log import MEMORY_CHARS
from recoil.sessions.cell import Cell

# Past this, cells are recorded without their output.
MAX_JOURNAL_BYTES = 256 << 20


@dataclass(frozen=True)
class Entry:
    """A finished cell. `result` is its value's `repr`, or its traceback."""

    number: int
    code: str
    status: str
    output: str
    result: str
    images: tuple[Image, ...]


class Journal:
    """Shared by a session and its forks. The file has no name, so it cannot outlive the server."""

    def __init__(self, folder: Path) -> None:
        self.users = 0
        self._folder = folder
        self._file: IO[bytes] | None = None
        self._size = 0
        self._at_end = True

    def add(self, cell: Cell) -> int | None:
        """Where the entry is, or None if the disk is full."""
        shown = _shown(cell) if self._size < MAX_JOURNAL_BYTES else (_gap(0, 0), "", [])
        line = json.dumps([cell.number, cell.code, cell.status, *shown]).encode() + b"\n"
        try:
            self._file = self._file or tempfile.TemporaryFile(dir=self._folder)  # noqa: SIM115
            if not self._at_end:
                self._file.seek(self._size)
            self._at_end = False
            self._file.write(line)
        except OSError:
            return None
        self._at_end = True
        self._size += len(line)
        return self._size - len(line)

    def read(self, position: int | None) -> Entry:
        self._at_end = False
        with suppress(OSError, ValueError):
            if self._file and position is not None:
                self._file.seek(position)
                number, code, status, output, result, images = json.loads(self._file.readline())
                pictures = tuple(Image(base64.b64decode(data), mime) for data, mime in images)
                return Entry(number, code, status, output, result, pictures)
        raise RecoilError(
            ErrorCode.FILE_ERROR,
            f"The record of a cell could not be kept in {self._folder}.",
            "Free some disk space.",
        )

    def release(self) -> None:
        self.users -= 1
        if self._file and not self.users:
            with suppress(OSError):
                self._file.close()


def _shown(cell: Cell) -> tuple[str, str, list[tuple[str, str]]]:
    transcript = cell.transcript
    text = transcript.log.excerpt(0, MEMORY_CHARS, _gap)
    start = transcript.result_start
    result_chars = 0 if start is None else min(transcript.log.length - start, len(text))
    split = len(text) - result_chars
    return text[:split], text[split:], [(image.base64, image.mime) for image in transcript.images]


def _gap(offset: int, count: int) -> str:
    return f"{NOTICE_PREFIX}Output that is no longer stored is left out here."
