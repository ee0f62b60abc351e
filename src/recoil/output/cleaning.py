"""Turning the bytes that a program writes into the text that a terminal would end up showing."""

import codecs
import re

_ESCAPE = re.compile(
    r"""\x1b (?: \[ [0-?]{0,64} [ -/]{0,4} [@-~]
               | [\]P^_] [^\x07\x1b\n]{0,2048} (?: \x07 | \x1b\\ )
               | [ -/]{0,4} [0-~] )?
      | \x07""",
    re.VERBOSE,
)
_UNFINISHED_ESCAPE = re.compile(
    r"\x1b(?:\[[0-?]{0,64}[ -/]{0,4}|[\]P^_][^\x07\x1b\n]{0,2048}\x1b?|[ -/]{0,4})\Z"
)
_LONGEST_ESCAPE = 2052
_TO_LINE_START = re.compile(r"\x1b\[[01]?G")
_CURSOR_UP = re.compile(r"\x1b\[(\d{0,2})[AF]")
# Control characters mean nothing here, so one of them can stand for "cursor up".
_UP = "\x01"
_MEANINGLESS = bytes(set(range(32)) - set(b"\a\b\t\n\r\x1b")) + b"\x7f"
_MOVES = re.compile(f"(\r+|\b+|{_UP}+)")
# Text this close to the end can still be redrawn, so it is held back.
_SCREEN_CHARS = 8192
_Decoder = codecs.getincrementaldecoder("utf-8")


class Cleaner:
    """Applies carriage returns and cursor moves, and strips colours and other escapes.

    The result does not depend on how the bytes are split into chunks.
    """

    def __init__(self) -> None:
        self._decoder = _Decoder("replace")
        self._unfinished = ""
        # The rows down to the cursor's, and those below it with the nearest last.
        self._rows = [""]
        self._below: list[str] = []
        self._held = 0
        self._overwriting = False
        self._mid_line = False

    def feed(self, data: bytes) -> str:
        """Take more bytes, and return the text that can no longer be redrawn."""
        text = self._unfinished + self._decoder.decode(data.translate(None, _MEANINGLESS))
        self._unfinished = ""
        if "\x1b" in text or "\a" in text:
            text = self._strip_escapes(text)
        self._held += len(text)
        if "\r" in text or "\b" in text or _UP in text:
            for piece in _MOVES.split(text.replace("\r\n", "\n")):
                self._apply(piece)
        else:
            self._write(text)
        return self._release(_SCREEN_CHARS) if self._held > 2 * _SCREEN_CHARS else ""

    def flush(self) -> str:
        """Remove and return all pending text. A half-written character or escape is held back."""
        if not self._held:
            return ""
        while self._below:
            self._rows.append(self._below.pop())
        return self._release(0)

    def finish(self) -> str:
        if rest := self._decoder.decode(b"", final=True):
            self._write(rest)
            self._held += len(rest)
        return self.flush()

    @property
    def screen(self) -> str:
        """The text that `flush` would return, without removing it."""
        return "\n".join([*self._rows, *reversed(self._below)])

    @property
    def last_line(self) -> str:
        return self._rows[-1].rpartition("\n")[2] or "\n".join(self._rows).rstrip().split("\n")[-1]

    def _strip_escapes(self, text: str) -> str:
        if found := _UNFINISHED_ESCAPE.search(text, max(0, len(text) - _LONGEST_ESCAPE)):
            text, self._unfinished = text[: found.start()], found[0]
        text = _TO_LINE_START.sub("\r", text)
        text = _CURSOR_UP.sub(lambda found: _UP * int(found[1] or 1), text)
        return _ESCAPE.sub("", text)

    def _apply(self, piece: str) -> None:
        if piece.startswith("\r"):
            self._overwriting = True
        elif piece.startswith("\b"):
            self._split_last_row()
            self._rows[-1] = self._rows[-1][: -len(piece)]
        elif piece.startswith(_UP):
            for _ in piece:
                self._split_last_row()
                if len(self._rows) > 1:
                    self._below.append(self._rows.pop())
            self._overwriting = True
        else:
            self._write(piece)

    def _write(self, text: str) -> None:
        while text and (self._overwriting or self._below):
            line, newline, text = text.partition("\n")
            if line and self._overwriting:
                self._clear_row()
            self._rows[-1] += line
            self._overwriting = bool(newline and self._below)
            if newline:
                self._rows.append(self._below.pop() if self._below else "")
        self._rows[-1] += text

    def _split_last_row(self) -> None:
        """Split the last row into lines.

        Plain text is appended unsplit until a cursor move needs that.
        """
        earlier, newline, last = self._rows[-1].rpartition("\n")
        if newline:
            self._rows[-1:] = earlier, last

    def _clear_row(self) -> None:
        self._split_last_row()
        self._rows[-1] = ""
        if self._mid_line and len(self._rows) == 1:  # Its start has been given out already.
            self._rows.append("")

    def _release(self, keep: int) -> str:
        if len(self._below) > _SCREEN_CHARS // 80:
            self._rows += reversed(self._below)
            self._below = []
        text = "\n".join(self._rows)
        cut = max(0, len(text) - keep)
        released, self._rows = text[:cut], [text[cut:]]
        self._held = len(text) - cut + len(self._below)
        if released:
            self._mid_line = not released.endswith("\n")
        return released
