"""Replacing one passage of a file's text, and leaving every other byte as it is.

The passage is looked for with the file's secrets blanked out. Otherwise an edit would tell the
caller whether a guess at part of a secret was right.
"""

from collections import defaultdict, deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import islice

from recoil.errors import ErrorCode, RecoilError
from recoil.masking import MARKER, Masker
from recoil.model.notices import workspace as workspace_notices
from recoil.render.errors import AdvisedError

# Stands for each character of a secret. No passage may hold it.
_BLANK = "\0"
# How much of the file a refusal shows.
_MAX_PLACES = 10
_MAX_LINES = 16
_MAX_LINE_CHARS = 200
# A piece of the passage that the file has more often says little about where the passage is.
_MAX_HITS = 10
_PIECE_CHARS = 5
_CHUNK_CHARS = 1 << 16


@dataclass(frozen=True)
class Replacement:
    """A file's new text, and the line on which the replaced passage began."""

    text: str
    line: int


class PassageError(RecoilError):
    """The passage is missing, or stands more than once. `lines` are the file's, numbered."""

    def __init__(self, cause: str, next_step: str, lines: Iterable[str]) -> None:
        super().__init__(ErrorCode.FILE_ERROR, f"Nothing was changed: {cause}", next_step)
        self.lines = list(lines)


def replace_passage(text: str, old: str, new: str, name: str, masker: Masker) -> Replacement:
    """Put `new` in the one place of `text` where `old` stands. `name` is the file's."""
    _check_passage(old, new)
    secrets = masker.spans(text)
    file = _SearchedText(text, _blank_out(text, secrets), masker)
    places = list(islice(file.find(old), _MAX_PLACES + 1))
    if not places:
        raise _missing(file, old, name)
    if len(places) > 1:
        raise _ambiguous(file, places, name)
    start, end = places[0]
    new = _with_line_ends(new, text[start:end], _line_end_near(text, end))
    edited, shift = text[:start] + new + text[end:], len(new) - (end - start)
    moved = [(a, b) if a < start else (a + shift, b + shift) for a, b in secrets]
    blanked = _blank_out(edited, masker.spans(edited)) if moved else ""
    if any(blanked[a:b].strip(_BLANK) for a, b in moved):
        cause = "Nothing was changed: the edit would uncover a password that Recoil hides."
        raise AdvisedError(ErrorCode.FILE_ERROR, cause, workspace_notices.edit_beside_secret())
    return Replacement(edited, text.count("\n", 0, start) + 1)


def _check_passage(old: str, new: str) -> None:
    if marker := MARKER.search(old):
        cause = f"Nothing was changed: `old` holds {marker[0]}, which stands for a hidden secret."
        raise AdvisedError(ErrorCode.FILE_ERROR, cause, workspace_notices.edit_beside_secret())
    if _BLANK in old or old == new:
        problem = "is the same as `content`" if old == new else "holds a NUL character"
        raise RecoilError(
            ErrorCode.INVALID_ARGUMENT,
            f"Nothing was changed: `old` {problem}.",
            "Give the file's present text as `old`, and the new text as `content`.",
        )


def _blank_out(text: str, spans: list[tuple[int, int]]) -> str:
    pieces, done = [], 0
    for start, end in spans:
        pieces += [text[done:start], _BLANK * (end - start)]
        done = end
    return "".join([*pieces, text[done:]])


@dataclass(frozen=True)
class _SearchedText:
    """A file's `text`, and a copy of the same length in which its secrets are `blanked`."""

    text: str
    blanked: str
    masker: Masker

    def find(self, passage: str) -> Iterator[tuple[int, int]]:
        """The start and end of each place, overlapping ones too.

        Models write LF whatever they read, so in a passage without a CR it also stands for CRLF.
        """
        searched = self.blanked if "\r" in passage else self.blanked.replace("\r\n", "\n")

        def in_file(index: int) -> int:
            column = index - searched.rfind("\n", 0, index) - 1
            return _start_of_line(self.blanked, searched.count("\n", 0, index)) + column

        for index in _occurrences(searched, passage):
            yield in_file(index), in_file(index + len(passage))

    def lines(self, position: int, before: int = 0) -> Iterator[str]:
        """Numbered and masked lines, from `before` lines above the one at `position`."""
        blanked = self.blanked
        start = _start_of_line(blanked, max(0, blanked.count("\n", 0, position) - before))
        number = self.text.count("\n", 0, start) + 1
        while start < len(blanked):
            end = blanked.find("\n", start) + 1 or len(blanked)
            line = self.text[start:end]
            shown = self.masker.mask(line).rstrip("\r\n").removeprefix("\ufeff")
            shown = shown[:_MAX_LINE_CHARS] + "..." * (len(shown) > _MAX_LINE_CHARS)
            yield f"{number}: {shown.encode(errors='surrogateescape').decode(errors='replace')}"
            start, number = end, number + line.count("\n")


def _occurrences(text: str, part: str) -> Iterator[int]:
    index = -1
    while (index := text.find(part, index + 1)) >= 0:
        yield index


def _start_of_line(text: str, lines_before: int) -> int:
    start = 0
    # Counting whole chunks is many times faster than finding each line end.
    while (count := text.count("\n", start, start + _CHUNK_CHARS)) < lines_before:
        start, lines_before = start + _CHUNK_CHARS, lines_before - count
    for _ in range(lines_before):
        start = text.index("\n", start) + 1
    return start


def _line_end_near(text: str, position: int) -> str:
    """The end of the line at `position`, or of the line before if that is the unfinished last."""
    index = text.find("\n", position)
    index = text.rfind("\n") if index < 0 else index
    return "\r\n" if index > 0 and text[index - 1] == "\r" else "\n"


def _with_line_ends(new: str, replaced: str, usual_end: str) -> str:
    """Give each line of `new` the line end that it had in `replaced`, or that its place had.

    Text that holds a CR says what it wants, and is kept.
    """
    if "\r" in new:
        return new
    ends: list[str] = []
    ends_by_line: defaultdict[str, deque[str]] = defaultdict(deque)
    for line in replaced.split("\n")[:-1]:
        ends.append("\r\n" if line.endswith("\r") else "\n")
        ends_by_line[line.removesuffix("\r")].append(ends[-1])
    ends = ends or [usual_end]
    *lines, unfinished = new.split("\n")
    for number, line in enumerate(lines):
        kept = ends_by_line.get(line)
        lines[number] += kept.popleft() if kept else ends[min(number, len(ends) - 1)]
    return "".join(lines) + unfinished


def _missing(file: _SearchedText, old: str, name: str) -> RecoilError:
    cause = f"`old` is not in {name!r}."
    wanted = old.removesuffix("\n").split("\n", _MAX_LINES)[:_MAX_LINES]
    if not (nearest := _nearest_line(file.blanked, wanted)):
        return PassageError(cause, "Read the file, and copy `old` from it.", [])
    return PassageError(
        f"{cause} The nearest lines are above.",
        "Copy `old` exactly, with its indentation and without the line numbers.",
        islice(file.lines(*nearest), len(wanted)),
    )


def _nearest_line(text: str, wanted: list[str]) -> tuple[int, int] | None:
    """Where the line starts that shares most with one of `wanted`, and that one's index.

    Each wanted line is looked for whole and in short pieces, which finds it despite a typo.
    """
    scores: defaultdict[tuple[int, int], float] = defaultdict(float)
    stripped = [line.strip()[:_MAX_LINE_CHARS] for line in wanted]
    longest = max(stripped, key=len)
    pieces = {(line, row) for row, line in enumerate(stripped) if line}
    for start in range(0, len(longest) - _PIECE_CHARS + 1, 2):
        pieces.add((longest[start : start + _PIECE_CHARS], stripped.index(longest)))
    for piece, row in sorted(pieces):
        hits = list(islice(_occurrences(text, piece), _MAX_HITS))
        for line_start in {text.rfind("\n", 0, hit) + 1 for hit in hits}:
            scores[line_start, row] += len(piece) / len(hits)
    return max(sorted(scores), key=scores.__getitem__, default=None)


def _ambiguous(file: _SearchedText, places: list[tuple[int, int]], name: str) -> RecoilError:
    count = f"more than {_MAX_PLACES}" if len(places) > _MAX_PLACES else len(places)
    return PassageError(
        f"`old` stands in {count} places in {name!r}, on the lines above.",
        "Add the text around the one that you mean to both `old` and `content`.",
        dict.fromkeys(next(file.lines(start)) for start, _ in places[:_MAX_PLACES]),
    )
