"""The difference between two versions of a text file, line by line."""

import re
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

# Comparing takes about ten times a file's size in memory.
MAX_BYTES = 64 << 20
_MAX_LINE_CHARS = 400
_CONTEXT_LINES = 3
# The limits of the two algorithms in `_common_runs`: about 50 MB, and a few seconds.
_MAX_TABLE_BITS = 400_000_000
_MAX_BAND_BITS = 50_000_000_000
_LINE_ENDS = {"\n": "LF", "\r\n": "CRLF", "\r": "CR"}
_LINE = re.compile(r"[^\n]*\n|[^\n]+")


class Edit(NamedTuple):
    """The items at `old` were replaced by those at `new`. Either range may be empty."""

    old: range
    new: range


class Line(NamedTuple):
    """One line of a diff. "@" starts a hunk, and a backslash is a remark on the line above."""

    sign: Literal[" ", "-", "+", "@", "\\"]
    text: str
    # Its numbers in the two versions, from 1.
    old: int | None = None
    new: int | None = None
    # For a line that replaces another, or is replaced: the part of `text` that differs.
    span: tuple[int, int] | None = None


@dataclass(frozen=True)
class TextDiff:
    """The lines of two texts, and the edits that lead from one to the other."""

    before: Sequence[str]
    after: Sequence[str]
    edits: Sequence[Edit]
    # Set if every line's end has changed in the same way. The edits then leave that out.
    note: str = ""

    @classmethod
    def of(cls, old: str, new: str) -> "TextDiff":
        old_end, new_end, note = _only_line_end(old), _only_line_end(new), ""
        if old_end is not None and new_end is not None:
            old, new = old.replace(old_end or "\n", "\n"), new.replace(new_end or "\n", "\n")
            if old_end and new_end and old_end != new_end:
                note = f"Line ends changed from {_LINE_ENDS[old_end]} to {_LINE_ENDS[new_end]}."
        before, after = _LINE.findall(old), _LINE.findall(new)
        return cls(before, after, find_edits(before, after), note)

    @property
    def removed(self) -> int:
        return sum(len(edit.old) for edit in self.edits)

    @property
    def added(self) -> int:
        return sum(len(edit.new) for edit in self.edits)

    def lines(self) -> Iterator[Line]:
        """The hunks of a unified diff."""
        for hunk in self._hunks():
            lead = min(_CONTEXT_LINES, hunk[0].old.start)
            tail = min(_CONTEXT_LINES, len(self.before) - hunk[-1].old.stop)
            old = range(hunk[0].old.start - lead, hunk[-1].old.stop + tail)
            new = range(hunk[0].new.start - lead, hunk[-1].new.stop + tail)
            yield Line("@", f"@ -{_spell(old)} +{_spell(new)} @@")
            position = old.start
            for edit in hunk:
                yield from self._context(position, edit.old.start, edit.new.start - edit.old.start)
                yield from self._replacement(edit)
                position = edit.old.stop
            yield from self._context(position, old.stop, new.stop - old.stop)

    def _hunks(self) -> Iterator[list[Edit]]:
        hunk: list[Edit] = []
        for edit in self.edits:
            if hunk and edit.old.start - hunk[-1].old.stop > 2 * _CONTEXT_LINES:
                yield hunk
                hunk = []
            hunk.append(edit)
        if hunk:
            yield hunk

    def _context(self, start: int, stop: int, shift: int) -> Iterator[Line]:
        for index in range(start, stop):
            yield from _shown(Line(" ", self.before[index], index + 1, index + shift + 1))

    def _replacement(self, edit: Edit) -> Iterator[Line]:
        for offset, index in enumerate(edit.old):
            other = self.after[edit.new[offset]] if offset < len(edit.new) else None
            yield from _shown(Line("-", self.before[index], old=index + 1), other)
        for offset, index in enumerate(edit.new):
            other = self.before[edit.old[offset]] if offset < len(edit.old) else None
            yield from _shown(Line("+", self.after[index], new=index + 1), other)


def unified(name: str, old: str, new: str) -> str:
    """A unified diff, in which long lines are cut. Empty if the texts are equal."""
    diff = TextDiff.of(old, new)
    head = [f"--- {name}", f"+++ {name}"] if diff.edits else []
    body = (line.sign + line.text for line in diff.lines())
    return "\n".join([*filter(None, [diff.note]), *head, *body])


def find_edits(before: Sequence[Hashable], after: Sequence[Hashable]) -> list[Edit]:
    """The edits that turn one sequence into the other, in order."""
    # An item that only one side has cannot match. Leaving those out makes most inputs easy.
    shared = set(before).intersection(after)
    codes = {item: code for code, item in enumerate(shared)}
    old_places = [index for index, item in enumerate(before) if item in codes]
    new_places = [index for index, item in enumerate(after) if item in codes]
    old_codes = [codes[before[index]] for index in old_places]
    new_codes = [codes[after[index]] for index in new_places]
    edits, old_next, new_next = [], 0, 0
    for old_start, new_start, size in _common_runs(old_codes, new_codes):
        for offset in range(size):
            old, new = old_places[old_start + offset], new_places[new_start + offset]
            if old > old_next or new > new_next:
                edits.append(Edit(range(old_next, old), range(new_next, new)))
            old_next, new_next = old + 1, new + 1
    if old_next < len(before) or new_next < len(after):
        edits.append(Edit(range(old_next, len(before)), range(new_next, len(after))))
    return edits


def _common_runs(old: list[int], new: list[int]) -> Iterator[tuple[int, int, int]]:
    """Yield each matching run's start in `old`, its start in `new`, and its length.

    Short inputs get a longest common subsequence. Long ones get a Levenshtein alignment, whose time
    grows with the number of edits. With too many of those, as after sorting a million lines, only
    the common start and end match: the diff is still valid, but not the shortest.
    """
    from rapidfuzz.distance import Indel, Levenshtein, Postfix, Prefix

    head = Prefix.similarity(old, new)
    tail = Postfix.similarity(old[head:], new[head:])
    old, new = old[head : len(old) - tail], new[head : len(new) - tail]
    blocks = []
    if len(old) * len(new) <= _MAX_TABLE_BITS:
        blocks = Indel.editops(old, new).as_matching_blocks()
    else:
        most = _MAX_BAND_BITS // max(len(old), len(new))
        distance = Levenshtein.distance(old, new, score_cutoff=most, score_hint=64)
        if distance <= most:
            blocks = Levenshtein.editops(old, new, score_hint=distance).as_matching_blocks()
    yield 0, 0, head
    yield from ((head + block.a, head + block.b, block.size) for block in blocks)
    yield head + len(old), head + len(new), tail


def _only_line_end(text: str) -> str | None:
    """The end that all lines of `text` have: "" if there is none, and None if they are mixed."""
    both = text.count("\r\n")
    counts = {"\r\n": both, "\n": text.count("\n") - both, "\r": text.count("\r") - both}
    used = [end for end, count in counts.items() if count]
    return None if len(used) > 1 else "".join(used)


def _spell(lines: range) -> str:
    if len(lines) == 1:
        return str(lines.stop)
    return f"{lines.start + bool(lines)},{len(lines)}"


def _shown(line: Line, counterpart: str | None = None) -> Iterator[Line]:
    """Yield `line` without its end. A long one is cut around its difference from `counterpart`."""
    text, start, stop = _visible(line.text), 0, 0
    if counterpart is not None:
        from rapidfuzz.distance import Postfix, Prefix

        other = _visible(counterpart)
        start = Prefix.similarity(text, other)
        stop = len(text) - Postfix.similarity(text[start:], other[start:])
    if len(text) > _MAX_LINE_CHARS and start > _MAX_LINE_CHARS // 2:
        cut = start - _MAX_LINE_CHARS // 4
        text, start, stop = "…" + text[cut:], start - cut + 1, stop - cut + 1
    if len(text) > _MAX_LINE_CHARS:
        text = text[:_MAX_LINE_CHARS] + "…"
    yield line._replace(text=text, span=None if counterpart is None else (start, stop))
    if not line.text.endswith("\n"):
        yield Line("\\", " No newline at end of file")


def _visible(line: str) -> str:
    return line.removesuffix("\n").replace("\r", "␍")
