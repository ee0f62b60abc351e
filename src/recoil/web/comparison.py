"""The two versions of one changed file, in the forms that suit it: lines, rows or pictures."""

import csv
import mimetypes
import stat
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice

from recoil.file_undo import diffs
from recoil.file_undo.changes import Change
from recoil.file_undo.versions import Version, is_file
from recoil.html import markup
from recoil.web import tables

PAGE_LINES = 400
_PICTURE_BYTES = 12 << 20


@dataclass
class Comparison:
    """What the page can show of a change. `remark` says why there is no more, if there is none."""

    remark: str = ""
    # Data URLs, before and after.
    pictures: list[str | None] = field(default_factory=list)
    table: tables.TableDiff | None = None
    text: diffs.TextDiff | None = None
    # One page of the lines of `text`.
    lines: list[diffs.Line] = field(default_factory=list)
    has_more: bool = False


def compare(
    change: Change, contents: list[bytes | None], texts: list[str | None], offset: int
) -> Comparison:
    """Each list has the version before and the one after. `texts` are masked, or None if binary.

    `offset` is how many lines of the text diff to skip. Pictures and rows come with the first.
    """
    comparison, versions = Comparison(), (change.before, change.after)
    mime = mimetypes.guess_type(change.path.lower())[0]
    if mime in (*markup.PICTURES, "image/svg+xml") and not offset:
        urls = [
            markup.data_url(mime, each) if each and len(each) <= _PICTURE_BYTES else None
            for each in contents
        ]
        comparison.pictures = urls if any(urls) else []
    old, new = (text if version else "" for text, version in zip(texts, versions, strict=True))
    if old is None or new is None:
        comparison.remark = _why_no_text(change, contents)
        return comparison
    comparison.text = diffs.TextDiff.of(old, new)
    lines = list(islice(comparison.text.lines(), offset, offset + PAGE_LINES + 1))
    comparison.lines, comparison.has_more = lines[:PAGE_LINES], len(lines) > PAGE_LINES
    comparison.remark = comparison.text.note
    if not (lines or comparison.remark) and all(versions):
        is_same = contents[0] == contents[1]
        hidden = "Only masked secrets, or bytes that are not text, have changed."
        comparison.remark = "The contents are the same." if is_same else hidden
    if change.path.lower().endswith(tables.SUFFIXES) and lines and not offset:
        with suppress(csv.Error):  # The text diff remains.
            comparison.table = tables.TableDiff(tables.Table.parse(old), tables.Table.parse(new))
    return comparison


def _why_no_text(change: Change, contents: list[bytes | None]) -> str:
    versions = {"old": change.before, "new": change.after}
    for (age, version), content in zip(versions.items(), contents, strict=True):
        if version and is_file(version) and content is None:
            if version.size > diffs.MAX_BYTES:
                return f"Files over {diffs.MAX_BYTES >> 20} MB are not compared."
            return f"The {age} contents are not on record."
    return ""


def describe(version: Version | None, other: Version | None) -> str:
    """A version's kind or size, with its mode if the `other` version has another."""
    if version is None or not version.mode:
        return "unknown" if version else "nothing"
    if stat.S_ISLNK(version.mode):
        return f"a symlink to {version.digest}"
    text = "a folder" if stat.S_ISDIR(version.mode) else "a special file"
    if is_file(version):
        text = f"{version.size:,} byte{'s' * (version.size != 1)}"
    has_other_mode = other and other.mode and other.mode != version.mode
    return f"{text}, {stat.filemode(version.mode)}" if has_other_mode else text
