"""Text diffs are valid and short at any length."""

import difflib
import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from recoil.file_undo.diffs import TextDiff, find_edits, unified


def patched(before, after, edits):
    result = list(before)
    for edit in reversed(edits):
        result[edit.old.start : edit.old.stop] = after[edit.new.start : edit.new.stop]
    return result


@given(st.text("abcd\n", max_size=60), st.text("abce\n", max_size=60))
def test_edits_lead_to_the_new_text_and_lines_have_their_numbers(old, new):
    diff = TextDiff.of(old, new)
    assert "".join(patched(diff.before, diff.after, diff.edits)) == new
    blocks = difflib.SequenceMatcher(None, diff.before, diff.after).get_matching_blocks()
    assert diff.removed <= len(diff.before) - sum(block.size for block in blocks)
    for line in diff.lines():
        assert not line.old or old.split("\n")[line.old - 1] == line.text
        assert not line.new or new.split("\n")[line.new - 1] == line.text


@pytest.mark.parametrize("distinct", [3, 1000, 10**9])
def test_dropping_every_500th_row_of_a_long_file_adds_none(distinct):
    generator = random.Random(1)
    rows = [f"{generator.randrange(distinct)}\n" for _ in range(60_000)]
    kept = [row for number, row in enumerate(rows, 1) if number % 500]
    diff = TextDiff.of("".join(rows), "".join(kept))
    assert (diff.removed, diff.added) == (120, 0)


def test_a_shuffle_too_large_to_align_still_gives_valid_edits(monkeypatch):
    monkeypatch.setattr("recoil.file_undo.diffs._MAX_BAND_BITS", 10**6)
    before = list(range(30_000))
    after = [0, *random.Random(1).sample(before[1:], len(before) - 1)]
    assert patched(before, after, find_edits(before, after)) == after


def test_the_format_is_that_of_diff():
    old = [f"{number}\n" for number in range(30)]
    new = ["first\n", *old[:10], *old[11:25], "other\n", *old[26:]]
    expected = "".join(difflib.unified_diff(old, new, "f", "f"))
    assert unified("f", "".join(old), "".join(new)) + "\n" == expected


@pytest.mark.parametrize(
    ("old", "new", "end"),
    [
        ("a\r\nb\r\n", "a\nb\n", "Line ends changed from CRLF to LF."),
        ("a\r\nb\r\n", "a\r\nc\r\n", " a\n-b\n+c"),
        ("a\nb\n", "a\nb\r\n", " a\n-b\n+b␍"),
        ("a\n", "a", "-a\n+a\n\\ No newline at end of file"),
        ("a\fb\n", "a\fc\n", "@@ -1 +1 @@\n-a\fb\n+a\fc"),
        ("x" * 900 + "1\n", "x" * 900 + "2\n", f"-…{'x' * 100}1\n+…{'x' * 100}2"),
    ],
)
def test_lines_that_look_equal_show_why_they_differ(old, new, end):
    assert unified("f", old, new).endswith(end)
