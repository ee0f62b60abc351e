"""Extracting plain text from HTML or SVG, with one line for each row of a table."""

from __future__ import annotations

from html.parser import HTMLParser

_EXAMINED_CHARS = 500_000
_MAX_LINES = 60
_HIDDEN = ("script", "style", "title", "metadata")
_BLOCKS = ("br", "caption", "dd", "div", "dt", "li", "p", "pre", "table", "text", "tr")
_HEADINGS = ("h1", "h2", "h3", "h4", "h5", "h6")


def to_text(markup: str) -> str:
    reader = _Reader()
    reader.feed(markup[:_EXAMINED_CHARS])
    reader.close()
    lines = [" | ".join(" ".join("".join(cell).split()) for cell in row) for row in reader.rows]
    lines = [line.strip() for line in lines if line.strip("| ")]
    if len(markup) > _EXAMINED_CHARS and lines:
        lines[_MAX_LINES:] = ["... (the rest is left out)"]
    elif len(lines) > _MAX_LINES:
        lines[_MAX_LINES - 10 : -10] = [f"... ({len(lines) - _MAX_LINES} lines left out)"]
    return "\n".join(lines)


class _Reader(HTMLParser):
    """An HTML parser that collects the visible text, by line and by table cell."""

    def __init__(self) -> None:
        super().__init__()
        # Each line as its cells, and each cell as its pieces of text.
        self.rows: list[list[list[str]]] = [[[]]]
        self._open: set[str] = set()
        self._cells = 0

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        if tag in ("td", "th"):
            if self._cells:
                self.rows[-1].append([])
            self._cells += 1
        else:
            self._break_at(tag)
        self._open.add(tag)

    def handle_endtag(self, tag: str) -> None:
        self._break_at(tag)
        self._open.discard(tag)

    def handle_data(self, data: str) -> None:
        if self._open.isdisjoint(_HIDDEN):
            first, *others = data.split("\n") if "pre" in self._open else [data]
            self.rows[-1][-1].append(first)
            self.rows += [[[line]] for line in others]

    def _break_at(self, tag: str) -> None:
        if self._cells and tag not in ("tr", "table"):
            self.rows[-1][-1].append(" " if tag in _BLOCKS else "")
        elif tag in _BLOCKS or tag in _HEADINGS:
            self.rows.append([[]])
            self._cells = 0
