"""Event logs on disk: private, readable after a kill, and removed when their time is up."""

import os
import stat
import sys
import time

from hypothesis import given
from hypothesis import strategies as st

import recoil
from recoil.base.paths import Paths
from recoil.event_log.log import EventLog
from recoil.event_log.reading import StoredOutput, read_records
from recoil.event_log.store import open_history, remove_expired, stored_histories
from recoil.model.codec import dump_record
from recoil.model.events import CellQueued, Output


@given(st.lists(st.text(st.characters()), max_size=4), st.data())
def test_a_log_cut_at_any_byte_gives_its_whole_records(tmp_path_factory, codes, data):
    lines = [dump_record(n, 0, "agent", CellQueued(n, code)) for n, code in enumerate(codes)]
    content = b"".join(lines)
    cut = content[: data.draw(st.integers(0, len(content)))]
    path = tmp_path_factory.getbasetemp() / "cut.jsonl"
    path.write_bytes(cut)
    assert [record.event.code for record, _ in read_records(path)] == codes[: cut.count(b"\n")]


@given(st.lists(st.tuples(st.integers(0, 9), st.text("ab", max_size=5)), max_size=6))
def test_later_output_replaces_all_from_its_offset(edits):
    text, events = "", []
    for back, new in edits:
        offset = max(len(text) - back, 0)
        text = text[:offset] + new
        events.append(Output(1, offset, new))
    assert StoredOutput(events).read() == text


async def test_what_the_disk_refuses_is_readable_and_written_later(tmp_path):
    log = EventLog(tmp_path / "absent" / "log.jsonl")
    log.append(CellQueued(1, "first"))
    assert log.read(0, 0)[0].event.code == "first"
    log.path.parent.mkdir()
    log.append(CellQueued(2, "second"))
    log.flush()
    assert [record.event.code for record, _ in read_records(log.path)] == ["first", "second"]


async def test_history_outlasts_the_runtime_unless_no_days_are_kept(project):
    for days in (0, 14):
        async with recoil.open_runtime(project, python=sys.executable, history_days=days) as opened:
            await opened.session().run("'kept'")
            assert [each.is_live() for each in stored_histories(Paths.locate())] == [True]
    (stored,) = stored_histories(Paths.locate())
    (log,) = stored.sessions()
    assert (stored.days, stored.project, stored.is_live()) == (14, project, False)
    assert "'kept'" in log.read_text()
    assert [stat.S_IMODE(path.stat().st_mode) for path in (log, log.parent)] == [0o600, 0o700]


async def test_old_logs_go_but_never_those_of_a_live_runtime(project):
    paths, long_ago = Paths.locate(), time.time() - 3 * 24 * 3600
    with open_history(paths, project, 14) as history:
        history.jobs.append(CellQueued(1, "job"))
        history.jobs.flush()
        for path in history.folder.iterdir():
            os.utime(path, (long_ago, long_ago))
        remove_expired(paths, project, 2)
        assert history.folder.exists()
    for other, days in ((project, 4), (project, 0), (project.parent, 2)):
        remove_expired(paths, other, days)
        assert history.folder.exists()
    remove_expired(paths, project, 2)
    assert not history.folder.exists()
