"""Turning a command's result into the `Result` that callers get: text, cut to fit a reply."""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from recoil.model.command_result import CommandResult, Excerpt
from recoil.model.notices import Notice
from recoil.model.notices import output as output_notices
from recoil.model.notices.replay import changed_output
from recoil.model.results import NOTICE_PREFIX, Result
from recoil.render.notices import word, word_all

_MIN_OUTPUT_CHARS = 300
_PAGING_NOTICE_CHARS = 320
_HEADING_CHARS = 60
_MIN_NOTICE_CHARS = 200
_MAX_NOTICE_CHARS = 2000
# At the start of a line, or after what does not show there.
_OWN_MARK = re.compile(r"^([^\w\n\"'(]*)\[(recoil)\]", re.MULTILINE | re.IGNORECASE)

# Takes where the text that is left out starts, and how long it is.
DescribeGap = Callable[[int, int], str]


def to_result(report: CommandResult, limit: int) -> Result:
    """Format `report` in at most `limit` characters."""
    facts = _notices_of(report)
    notices = _fitted(facts, limit, report.cell)
    room = _room_per_part(report, notices, limit)
    parts = []
    for part in report.output:
        if part.reruns:
            heading = changed_output(
                cell=part.cell,
                was=part.reruns,
                is_empty=not part.head,
                has_pictures=bool(report.images),
            )
            parts.append(NOTICE_PREFIX + word(heading))
        if text := fit(part, room, partial(_gap, report.session, part.cell), quote=True):
            parts.append(text if report.paged else text.removesuffix("\n"))
    error = report.error
    if error and report.traceback:
        gap = partial(_gap, report.session, report.cell)
        error = replace(error, traceback=fit(report.traceback, limit, gap))
    return Result(
        report.status,
        ("" if report.paged else "\n").join(parts),
        notices,
        report.images,
        report.session,
        report.cell,
        report.code,
        error,
        files=report.files,
        facts=facts,
        packed=report.value,
    )


def text_result(
    text: str = "", notices: Sequence[Notice] = (), session: str | None = None
) -> Result:
    """A result whose output is not a cell's or a job's, such as a listing or a file's text."""
    output = quoted(text)
    facts = (*([] if output == text else [output_notices.quoted()]), *notices)
    return Result(output=output, notices=word_all(facts), session=session, facts=facts)


def with_notices(result: Result, notices: Sequence[Notice], limit: int) -> Result:
    """`result` with `notices` in place of those that it had."""
    return replace(result, notices=_fitted(notices, limit, result.cell), facts=tuple(notices))


def is_cut(report: CommandResult, limit: int) -> bool:
    """Whether `to_result` would leave out some of the output."""
    room = _room_per_part(report, _fitted(_notices_of(report), limit, report.cell), limit)
    return any(part.end - part.start > room for part in report.output)


def fit(excerpt: Excerpt, limit: int, describe_gap: DescribeGap, *, quote: bool = False) -> str:
    """The excerpt's text. Past `limit` characters, its head and tail around a note of the gap."""
    shown = quoted if quote else str
    head, size = excerpt.head, excerpt.end - excerpt.start
    if len(head) == size <= limit:
        return shown(head)
    half = max(0, limit - len(describe_gap(excerpt.end, excerpt.end)) - 2) // 2
    tail = head[half:] if len(head) == size else excerpt.tail
    head, tail = head[:half], tail[max(0, len(tail) - half) :]
    # Whole lines read better, where that costs little.
    head = head[: head.rfind("\n", len(head) * 3 // 4) + 1 or None]
    tail = tail[tail.find("\n", 0, len(tail) // 4) + 1 :]
    gap = describe_gap(excerpt.start + len(head), size - len(head) - len(tail))
    return "\n".join([shown(head).removesuffix("\n"), gap, shown(tail)])


def first_page(items: Sequence[str], limit: int) -> list[str]:
    """As many of `items` as fit in `limit` characters, one to a line, and at least one."""
    room, shown = limit, list[str]()
    for item in items:
        room -= len(item) + 1
        if room < 0 and shown:
            break
        shown.append(item[:limit])
    return shown


def change_line(path: str, kind: str, kept: bool, to: str | None) -> str:
    """One line of a list of changes to files."""
    line = f"{kind} {path} -> {to}" if to else f"{kind} {path}"
    return line if kept else f"{line} (old contents not kept)"


def page_chars(limit: int, notices: int = 1, repeated: str = "") -> int:
    """The room for a page in a reply of `limit` characters, beside that many notices.

    `repeated` is text of any length that the notices repeat, such as a path.
    """
    return max(limit - notices * _PAGING_NOTICE_CHARS - len(repeated), _MIN_OUTPUT_CHARS)


def quoted(text: str) -> str:
    """Turn a `[recoil]` that starts a line into `(recoil)`. The length stays the same."""
    return _OWN_MARK.sub(r"\1(\2)", text) if "[" in text else text


def _notices_of(report: CommandResult) -> tuple[Notice, ...]:
    for part in report.output:
        if quoted(text := f"{part.head}\n{part.tail}") != text:
            return (output_notices.quoted(), *report.notices)
    return report.notices


def _fitted(facts: Sequence[Notice], limit: int, cell: int | None) -> tuple[str, ...]:
    """The notices as text. Those of a cell are cut, so that half of `limit` is left for output."""
    notices = word_all(facts) if facts else ()
    if not notices or cell is None:
        return notices
    share = limit // 2 // len(notices) if sum(map(len, notices)) > limit // 2 else limit
    longest = min(max(share, _MIN_NOTICE_CHARS), _MAX_NOTICE_CHARS)
    # The last says what to do next.
    return (*(_cut(each, longest) for each in notices[:-1]), _cut(notices[-1], limit // 2))


def _room_per_part(report: CommandResult, notices: Sequence[str], limit: int) -> int:
    room = limit - sum(map(len, notices)) - len(notices) * (len(NOTICE_PREFIX) + 1)
    room -= _HEADING_CHARS * sum(bool(part.reruns) for part in report.output)
    return max(room // max(len(report.output), 1), _MIN_OUTPUT_CHARS)


def _cut(text: str, limit: int) -> str:
    return text if len(text) <= limit else text[: limit - 3] + "..."


def _gap(session: str | None, cell: int | None, offset: int, count: int) -> str:
    return NOTICE_PREFIX + word(
        output_notices.output_cut(session=session, cell=cell, offset=offset, count=count)
    )
