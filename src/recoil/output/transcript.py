"""Everything that one cell or job shows: cleaned, masked and stored as it arrives."""

import copy
import os
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from recoil.base.tool_calls import ToolCall
from recoil.kernel.protocol.limits import MAX_IMAGE_BYTES, MAX_IMAGES
from recoil.masking import Masker
from recoil.model.events import Event, Noticed, Output
from recoil.model.notices import Notice, is_kernel_kind
from recoil.model.notices import output as output_notices
from recoil.model.results import Display, Image
from recoil.output.cleaning import Cleaner
from recoil.output.log import MEMORY_CHARS, OutputLog

# Limits on what code can send. Recoil's own notices have none.
_MAX_NOTICES_FROM_CODE = 20
_MAX_DISPLAY_CHARS = 64 << 20
_PROGRESS_CHARS = 200
# Past its first MEMORY_CHARS, the event log gets only this much of the end of an output.
_LIVE_TAIL_CHARS = 2000
_FINAL_TAIL_CHARS = MEMORY_CHARS // 2
_BINARY_TYPES = ("image/png", "image/jpeg", "image/gif", "image/webp", "application/pdf")

# Gives a waiting prompt its text, or end of file.
Answer = Callable[[str | None], None]


class Transcript:
    """Collects the text, images and notices of one cell or job.

    It may collect before it has a cell. From `attach` on, it also writes that cell's events.
    """

    def __init__(self, masker: Masker, folder: Path) -> None:
        self.log = OutputLog(folder)
        self.images: list[Image] = []
        self.notices: list[Notice] = []
        self.calls: list[ToolCall] = []
        # Where the final value or the traceback starts.
        self.result_start: int | None = None
        self.ask: Callable[[Answer], None] = _end_of_file
        self._cell = 0
        self._early: list[Display | Noticed] = []
        self._emit: Callable[[Event], object] | None = None
        self._published = 0
        self._live_tail = (0, "")
        self._written = self._unfinished = False
        self._notices_from_code = self._display_chars = 0
        self._progress = ""
        self._masker = masker
        self._cleaner = Cleaner()
        self._masked = masker.stream()

    def attach(self, cell: int, emit: Callable[[Event], object]) -> None:
        self._cell, self._emit = cell, emit
        while self._early:
            emit(replace(self._early.pop(0), cell=cell))

    def detach(self) -> None:
        """Drop the references to the ended cell. Their cycle would keep a spill file open."""
        self._emit, self.ask = None, _end_of_file

    def write(self, data: bytes) -> None:
        self._written = self._unfinished = True
        if text := self._cleaner.feed(data):
            self.log.append(self._masked.feed(text))

    def write_text(self, text: str) -> None:
        self.write(text.encode(errors="backslashreplace"))

    def show_progress(self, text: str) -> None:
        """Set the line that progress notifications show. It is not part of the output."""
        self._progress = text.strip().rpartition("\n")[2] or self._progress

    def write_result(self, text: str) -> None:
        """Write the final value or the traceback, starting on a new line."""
        if text:
            if self.result_start is None:
                self.result_start = self._start_line()
            self.write_text(text)

    def display(self, bundle: Mapping[str, Any], text: str = "") -> None:
        """Show a MIME bundle here. A reply gets `text`, and the bundle's PNG or JPEG."""
        start = self._start_line() if text else self._commit()
        self.write_text(text)
        length = self._commit() - start
        self._written = True
        if "image/png" in bundle or "image/jpeg" in bundle:
            image = Image.of(bundle)
            if image is None or len(image.data) > MAX_IMAGE_BYTES:
                self._notice_from_code(output_notices.bad_image())
            elif len(self.images) < MAX_IMAGES:
                self.images.append(image)
            elif (said := output_notices.too_many_images(limit=MAX_IMAGES)) not in self.notices:
                self.notice(said)
        self._display_chars += sum(len(str(data)) for data in bundle.values())
        if self._display_chars <= _MAX_DISPLAY_CHARS:
            mask = self._masker.mask_data
            kept = {k: v if k in _BINARY_TYPES else mask(v) for k, v in bundle.items()}
            self._add(Display(self._cell, start, length, kept))

    def notice(self, said: Notice) -> None:
        self.notices.append(masked_notice(said, self._masker))
        self._add(Noticed(self._cell, self.notices[-1]))

    def take_notices(self) -> list[Notice]:
        """Remove and return the notices collected before `attach`, so that no cell gets them."""
        notices, self.notices = self.notices, []
        self._early = [event for event in self._early if not isinstance(event, Noticed)]
        return notices

    def record(self, message: dict[str, Any]) -> None:
        """Take a display, a notice or part of a result from a kernel or a script."""
        if message["op"] == "result":
            self.write_result(message["text"])
        elif message["op"] == "notice":
            self.record_notice(message.get("notice"))
        elif message["op"] == "display":
            text = str(message.get("text") or "")
            if message.get("result") and self.result_start is None:
                self.result_start = self._start_line()
            ending = "\n" if text and not message.get("result") else ""
            self.display(message["bundle"], text + ending)

    def record_notice(self, sent: object) -> None:
        """Take a dict of "kind" and fields from a kernel. Only a kernel's own kinds count."""
        if isinstance(sent, dict) and is_kernel_kind(kind := str(sent.pop("kind", ""))):
            self._notice_from_code(Notice(kind, sent))

    def flush(self) -> None:
        """Move the pending text to the log, except an ending that may be the start of a secret."""
        self.log.append(self._masked.feed(self._cleaner.flush()) + self._masked.flush())

    def finish(self) -> None:
        if self._unfinished:
            self._unfinished = False
            self.log.append(self._masked.finish(self._cleaner.finish()))

    def publish(self, *, final: bool = False) -> None:
        """Write the new text as events. That includes lines which may yet be redrawn."""
        assert self._emit
        length, head_end = self.log.length, min(self.log.length, MEMORY_CHARS)
        if self._published < head_end:
            text = self.log.read(self._published, head_end)
            self._emit(Output(self._cell, self._published, text))
            self._published, self._live_tail = head_end, (head_end, "")
        if final and self._live_tail == (length, ""):
            return
        start = max(head_end, length - (_FINAL_TAIL_CHARS if final else _LIVE_TAIL_CHARS))
        text = self.log.read(start, length) if start < length else ""
        if not final:
            text += copy.copy(self._masked).feed(self._cleaner.screen)
        (earlier_start, earlier), self._live_tail = self._live_tail, (start, text)
        if text and (start, text) != (earlier_start, earlier):
            both = [text, earlier if start == earlier_start else ""]
            same = len(os.path.commonprefix(both))  # noqa: RUF071 (these are not paths)
            self._emit(Output(self._cell, start + same, text[same:]))

    @property
    def is_empty(self) -> bool:
        return not (self._written or self.notices or self.calls)

    @property
    def last_line(self) -> str:
        return self._masker.mask_start(self._cleaner.last_line or self._progress)[-_PROGRESS_CHARS:]

    def tail(self, chars: int) -> str:
        return self.log.read(max(0, self.log.length - chars), self.log.length)

    def _commit(self) -> int:
        self.flush()
        return self.log.length

    def _start_line(self) -> int:
        self.finish()
        if self.log.length and self.tail(1) != "\n":
            self.log.append("\n")
        self._cleaner = Cleaner()
        return self.log.length

    def _notice_from_code(self, said: Notice) -> None:
        self._notices_from_code += 1
        if self._notices_from_code <= _MAX_NOTICES_FROM_CODE:
            self.notice(said)
        elif self._notices_from_code == _MAX_NOTICES_FROM_CODE + 1:
            self.notice(output_notices.too_many_notices(limit=_MAX_NOTICES_FROM_CODE))

    def _add(self, event: Display | Noticed) -> None:
        if self._emit:
            self._emit(event)
        else:
            self._early.append(event)


def masked_notice(said: Notice, masker: Masker) -> Notice:
    return Notice(said.kind, masker.mask_data(said.fields))


def _end_of_file(answer: Answer) -> None:
    answer(None)
