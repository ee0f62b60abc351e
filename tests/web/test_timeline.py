"""Reading a log from its end gives what a reader from its start would know."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from recoil.html import documents, markup
from recoil.html.entries import CellView, entries, newest_first
from recoil.model import events
from recoil.model.codec import dump_record
from recoil.model.commands import Inspect
from recoil.model.results import Status

MOVES = st.tuples(st.sampled_from(["undo", "restart", "crash"]), st.integers(0, 30))


@given(st.lists(st.one_of(st.sampled_from(["run", "crash"]), MOVES), max_size=30))
def test_which_cells_are_in_memory_and_what_dropped_the_others(steps):
    log, lineages, memory, causes = [], [()], (), {}
    for number, step in enumerate(steps, 1):
        if isinstance(step, tuple):
            causes |= dict.fromkeys(memory, step[0])
            memory = lineages[step[1] % len(lineages)]
            log.append(events.StateMoved(step[0], memory[0] if memory else None))
            continue
        kept, after = step == "run", memory[0] if memory else None
        log.append(events.CellQueued(number, ""))
        log.append(events.CellFinished(number, Status.OK, 0, 0, in_memory=kept, after=after))
        memory = (number, *memory) if kept else memory
        lineages.append(memory)
    records = [events.Record(n, n, "agent", event) for n, event in enumerate(log)]
    cells = [each for each in entries(reversed(records)) if isinstance(each, CellView)]
    assert tuple(cell.number for cell in cells if cell.in_memory) == memory
    dropped = {cell.number: cell.dropped_by for cell in cells if cell.dropped_by}
    assert dropped == {cell: cause for cell, cause in causes.items() if cell not in memory}


@given(st.lists(st.text('a\n"é\u2028', max_size=9), max_size=5), st.integers(0, 600))
def test_a_log_cut_anywhere_gives_its_whole_records(tmp_path_factory, texts, cut):
    lines = [dump_record(n, n, "agent", events.Output(1, 0, text)) for n, text in enumerate(texts)]
    content = b"".join(lines)[:cut]
    (log := tmp_path_factory.getbasetemp() / "cut.jsonl").write_bytes(content)
    assert [each.event.text for each in newest_first(log)][::-1] == texts[: content.count(b"\n")]


def test_displays_stand_in_for_their_text():
    table = events.Display(1, 7, 5, {})
    end = events.CellFinished(1, Status.OK, 0, 20, result_offset=18)
    cell = CellView(1, 0, end=end, log=[events.Output(1, 0, "before\ntable\nthen\n42"), table, end])
    expected = [("output", "before"), ("display", table), ("output", "then"), ("result", "42")]
    assert list(cell.parts()) == expected


def test_markup_past_the_limits_is_shown_as_its_text():
    assert markup.present({"text/html": "<div>" * 10**6, "text/plain": "it"}) == ("text", "it")


def test_a_heading_beside_a_data_frame_stays():
    html = '<h3 onclick="x">Sales</h3><table class="dataframe"><tr><td>1</td></tr></table>'
    assert markup.present({"text/html": html})[1].startswith("<h3>Sales</h3><table>")


def test_only_text_with_columns_is_kept_from_wrapping():
    assert markup.is_tabular("         a    b\ncount  3.0  3.0\n")
    assert not markup.is_tabular("A long sentence.  And another.\n    An indented one.\n")


def test_a_link_in_place_of_plotly_does_not_put_a_private_file_in_a_report(tmp_path):
    (private := tmp_path / "key").write_text("private words")
    folder = tmp_path / "lib/python3.11/site-packages/plotly/package_data"
    folder.mkdir(parents=True)
    (folder / "plotly.min.js").symlink_to(private)
    assert b"private words" not in documents.plotly_script(str(tmp_path / "bin/python"))


@pytest.mark.slow
async def test_a_page_of_each_kind_of_table(session):
    for code, row in [
        ("import pandas; t = pandas.DataFrame({'a': range(60), 'b': 0.5})", ["50", "50", "0.5"]),
        ("import pandas; t = pandas.Series(range(60), index=range(60, 0, -1))", ["10", "50"]),
        (
            "import polars; t = polars.DataFrame({'a': range(60), 'b': None}).sort('a')",
            ["50", "50", "None"],
        ),
        ("import numpy; t = numpy.arange(120).reshape(60, 2)", ["50", "100", "101"]),
        ("t = numpy.matrix(t)", ["50", "100", "101"]),
        ("t = polars.DataFrame({'a': [[n, 1] for n in range(60)]})", ["50", "[50, 1]"]),
    ]:
        await session.run(code)
        page = await session.send(Inspect("t", 50))
        assert page["rows"][0] == row and len(page["rows"]) == 10 and page["shape"][0] == 60
