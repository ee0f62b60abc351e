import pytest
from hypothesis import given
from hypothesis import strategies as st

from recoil.output.cleaning import Cleaner

PIECES = [b"a", b"bc", b"\n", b"\r", b"\r\n", b"\b", b"\x1b[A", b"\x1b[2K", b"\x1b[31m", b"\xff"]
PIECES += ["€".encode(), b"\x1b]0;title\x07", b"\x1b]8;;u\x1b\\", b"\x1b(B", b"\x1b[1G", b"\0"]


def clean(*chunks):
    cleaner = Cleaner()
    return "".join(map(cleaner.feed, chunks)) + cleaner.finish()


@pytest.mark.parametrize(
    ("data", "text"),
    [
        (b"1\r2\r3", "3"),
        (b"done\r", "done"),
        (b"a\r\r\nb", "a\nb"),
        (b"a\n\b\bb", "a\nb"),
        (b"x\ny\n\x1b[2A\x1b[2Kp\nq\n", "p\nq\n"),
        (b"half \xe2\x82", "half \ufffd"),
        (b"tab\there\x1b", "tab\there"),
    ],
)
def test_text_is_what_a_terminal_would_show(data, text):
    assert clean(data) == text


@given(st.lists(st.sampled_from(PIECES), max_size=30).map(b"".join))
def test_the_split_of_the_bytes_makes_no_difference(data):
    whole = clean(data)
    assert clean(*(data[n : n + 1] for n in range(len(data)))) == whole
    assert not set(whole) & set("\x1b\r\b\0\a")


@given(st.binary(max_size=200))
def test_any_bytes_give_sendable_text(data):
    assert b"\x1b" not in clean(data).encode()


def test_long_plain_text_passes_unchanged():
    text = "".join(f"line {n} é\n" for n in range(20_000))
    data = text.encode()
    assert clean(*(data[n : n + 4097] for n in range(0, len(data), 4097))) == text


def test_a_bar_redrawn_after_a_flush_starts_a_new_line():
    cleaner = Cleaner()
    shown = (
        cleaner.feed(b"\r10%") + cleaner.flush() + cleaner.feed(b"\r20%\r30%") + cleaner.finish()
    )
    assert shown == "10%\n30%"
