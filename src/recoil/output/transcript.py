"""Everything that one cell or script shows: cleaned, masked and stored as it arrives."""

from pathlib import Path
from typing import Any

from recoil.base.tool_calls import ToolCall
from recoil.kernel.protocol.limits import MAX_IMAGES
from recoil.masking import Masker
from recoil.model.results import Image
from recoil.output.cleaning import Cleaner
from recoil.output.images import decode_image
from recoil.output.log import OutputLog

_MAX_NOTICES = 20
_MAX_NOTICE_CHARS = 2000
_PROGRESS_CHARS = 200


class Transcript:
    def __init__(self, masker: Masker, folder: Path) -> None:
        self.log = OutputLog(folder)
        self.images: list[Image] = []
        self.notices: list[str] = []
        self.calls: list[ToolCall] = []
        # Where the final value or the traceback starts.
        self.result_start: int | None = None
        self._written = False
        self._progress = ""
        self._masker = masker
        self._cleaner = Cleaner()
        self._masked = masker.stream()

    def write(self, data: bytes) -> None:
        self._written = True
        if text := self._cleaner.feed(data):
            self.log.append(self._masked.feed(text))

    def write_text(self, text: str) -> None:
        self.write(text.encode(errors="backslashreplace"))

    def show_progress(self, text: str) -> None:
        """Text for progress notifications alone."""
        self._progress = text.strip().rpartition("\n")[2] or self._progress

    def write_result(self, text: str) -> None:
        """The value or traceback goes on a line of its own, after what was printed."""
        if text and self.result_start is None:
            self.finish()
            if self.log.length and self.log.read(self.log.length - 1, self.log.length) != "\n":
                self.log.append("\n")
            self._cleaner = Cleaner()
            self.result_start = self.log.length
        self.write_text(text)

    def notice(self, text: str) -> None:
        if len(self.notices) < _MAX_NOTICES:
            self.notices.append(self._masker.mask(text)[:_MAX_NOTICE_CHARS])

    def record(self, message: dict[str, Any]) -> None:
        """Take an image, a notice or part of a result from a kernel or a script."""
        if message["op"] == "result":
            self.write_result(str(message["text"]))
        elif message["op"] == "notice":
            self.notice(str(message["text"]))
        elif message["op"] == "image" and len(self.images) < MAX_IMAGES:
            if image := decode_image(message["data"]):
                self.images.append(image)
            else:
                self.notice("An image was left out: it is not a PNG or a JPEG of up to 1 MiB.")

    def flush(self) -> None:
        """Put the text so far in the log, but for what may be the start of a secret."""
        self.log.append(self._masked.feed(self._cleaner.flush()) + self._masked.flush())

    def finish(self) -> None:
        self.log.append(self._masked.feed(self._cleaner.finish()) + self._masked.finish())

    @property
    def is_empty(self) -> bool:
        return not (self._written or self.images or self.notices or self.calls)

    @property
    def last_line(self) -> str:
        return self._masker.mask_start(self._cleaner.last_line or self._progress)[-_PROGRESS_CHARS:]

    def tail(self, chars: int) -> str:
        return self.log.read(max(0, self.log.length - chars), self.log.length)
