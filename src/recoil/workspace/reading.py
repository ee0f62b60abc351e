"""Turning an open file into an image or a page of text, in memory that its size does not affect."""

import codecs
import os
import re
from dataclasses import dataclass
from typing import BinaryIO

from recoil.errors import ErrorCode, RecoilError
from recoil.kernel.protocol.limits import MAX_IMAGE_BYTES
from recoil.masking import Masker
from recoil.model.notices import workspace as workspace_notices
from recoil.model.results import Image
from recoil.render.errors import AdvisedError

# How much of a file's start tells its kind and its line ends.
SAMPLE_BYTES = 8192
# Model APIs refuse an image past this, and with it the whole conversation.
MAX_IMAGE_PIXELS = 8000
# The longest secret that the masker knows, at four bytes a character.
_CONTEXT_BYTES = 128 * 1024
_SIGNATURES = {
    "image/png": rb"\x89PNG\r\n\x1a\n",
    "image/jpeg": rb"\xff\xd8\xff",
    "image/gif": rb"GIF8[79]a.*\0",
    "image/webp": rb"RIFF....WEBP",
}


@dataclass(frozen=True)
class Page:
    """`next_offset` is the byte at which the next page starts, or None after the last."""

    text: str
    size: int
    next_offset: int | None


def read_image(file: BinaryIO, name: str) -> Image | None:
    file.seek(0)
    head = file.read(SAMPLE_BYTES)
    mime = next((m for m, start in _SIGNATURES.items() if re.match(start, head, re.DOTALL)), None)
    if mime is None:
        return None
    data = head + file.read(MAX_IMAGE_BYTES)
    # A PNG of few bytes can still be huge, as a screenshot of a long page is.
    sides = (data[16:20], data[20:24]) if mime == "image/png" else ()
    if len(data) > MAX_IMAGE_BYTES or any(int.from_bytes(s) > MAX_IMAGE_PIXELS for s in sides):
        raise AdvisedError(
            ErrorCode.LIMIT_ERROR,
            f"The image {name!r} is too large for a model: the limits are {MAX_IMAGE_BYTES:,} "
            f"bytes and {MAX_IMAGE_PIXELS} pixels a side.",
            workspace_notices.scale_image(),
        )
    return Image(data, mime)


def read_page(file: BinaryIO, name: str, offset: int, limit: int, masker: Masker) -> Page:
    """Pages join up to the masked text of the whole file, wherever their edges fall.

    A page is masked together with the text around it, and only then cut out. A character or a
    secret that straddles an edge goes to the later page.
    """
    size = os.fstat(file.fileno()).st_size
    _check_offset(name, offset, size)
    check_is_text(file, name)
    base = file.seek(max(0, offset - _CONTEXT_BYTES))
    start = offset - base
    window = file.read(start + limit + _CONTEXT_BYTES)
    masked = masker.mask(window.decode(errors="replace"))

    def position(edge: int) -> int:
        """Where byte `edge` of the window falls in `masked`."""
        text, _ = codecs.utf_8_decode(window[:edge], "replace", edge >= len(window))
        before = masker.mask(text)
        if masked.startswith(before):
            return len(before)
        return len(os.path.commonprefix([before, masked]))  # noqa: RUF071 (these are not paths)

    first, length = position(start), limit
    while True:
        end = min(start + length, len(window))
        if end < len(window):
            end = window.rfind(b"\n", start + length // 2, end) + 1 or end
        text = masked[first : position(end)]
        if len(text) <= limit or length == 1:
            text = text if offset else text.removeprefix("\ufeff")
            return Page(text, size, base + end if end < len(window) else None)
        length //= 2  # Markers can be longer than the secrets they hide.


def offset_of_line(file: BinaryIO, name: str, line: int) -> int:
    """The byte at which a line starts. The first line is 1."""
    check_is_text(file, name)
    file.seek(0)
    ends_before, is_unfinished = 0, False
    while chunk := file.read(_CONTEXT_BYTES):
        ends, is_unfinished = chunk.count(b"\n"), not chunk.endswith(b"\n")
        if ends_before + ends + is_unfinished >= line:
            return file.tell() - len(chunk.split(b"\n", line - 1 - ends_before)[-1])
        ends_before += ends
    if line == 1:
        return 0
    raise RecoilError(
        ErrorCode.INVALID_ARGUMENT,
        f"There is no line {line} in {name!r}, which ends at line {ends_before + is_unfinished}.",
        "Give a lower `line`.",
    )


def _check_offset(name: str, offset: int, size: int) -> None:
    if not 0 <= offset <= size:
        raise RecoilError(
            ErrorCode.INVALID_ARGUMENT,
            f"Offset {offset} is outside {name!r}, which has {size} bytes.",
            "Use offset 0, or the one that the previous page gave.",
        )


def check_is_text(file: BinaryIO, name: str) -> None:
    file.seek(0)
    if b"\0" in file.read(SAMPLE_BYTES):
        size = os.fstat(file.fileno()).st_size
        cause = f"{name!r} ({size} bytes) is not UTF-8 text or an image: it is binary, or UTF-16."
        raise AdvisedError(ErrorCode.FILE_ERROR, cause, workspace_notices.open_in_python())
