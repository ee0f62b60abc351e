from hypothesis import given
from hypothesis import strategies as st

from recoil.base.lines import KEPT_END_BYTES, LineSplitter


@given(st.lists(st.text("a\n\r", max_size=8).map(str.encode)))
def test_the_lines_do_not_depend_on_how_the_stream_is_cut(chunks):
    splitter = LineSplitter(max_bytes=4)
    lines = [line for chunk in chunks for line in splitter.feed(chunk)]
    assert lines == [(line, len(line) > 4) for line in b"".join(chunks).split(b"\n")[:-1]]


def test_only_the_ends_of_a_long_line_are_kept():
    long, short = LineSplitter(max_bytes=2000).feed(b"a" * 5000 + b"z" * 5000 + b"\nnext\n")
    assert long == (b"a" * KEPT_END_BYTES + b"z" * KEPT_END_BYTES, True)
    assert short == (b"next", False)
