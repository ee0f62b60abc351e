import re

import psutil
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.raw import raw_server

from recoil.output.log import OutputLog
from recoil.render.replies import fit


@given(
    st.lists(st.tuples(st.sampled_from("aé雪😀\n"), st.integers(0, 50_000)), max_size=8), st.data()
)
def test_a_log_reads_back_any_range(tmp_path_factory, runs, data):
    log = OutputLog(tmp_path_factory.getbasetemp())
    for character, count in runs:
        log.append(character * count)
    text = "".join(character * count for character, count in runs)
    start = data.draw(st.integers(0, len(text)))
    end = data.draw(st.integers(start, len(text)))
    assert log.read(start, end) == text[start:end]
    assert (
        len(fit(log.excerpt(start, 1000), 1000, lambda offset, count: f"{count} left out")) <= 1000
    )


async def test_the_call_in_the_notice_reads_the_rest(client):
    expected = "".join(f"{n} 雪\n" for n in range(15_000))
    text = await client.ok("for n in range(15_000): print(n, '雪')")
    assert len(text) <= 10_000
    collected = text[: text.index("[recoil]")]
    while found := re.search(r'action="output", session="default", cell=1, offset=(\d+)', text):
        assert int(found[1]) == len(collected)
        text = await client.do("output", cell=1, offset=int(found[1]))
        assert len(text) <= 10_000
        collected += text.partition("[recoil]")[0]
    assert collected == expected
    assert (await client.session("output", cell=1, offset=10**9)).code == "INVALID_ARGUMENT"
    assert (await client.session("output", cell=9)).code == "INVALID_ARGUMENT"


@pytest.mark.slow
def test_printing_a_gigabyte_barely_grows_the_server(project):
    with raw_server(project) as server:
        server.python("print('x' * 100_000)")
        before = psutil.Process(server.pid).memory_info().rss
        code = "line = 'x' * 999_999\nfor _ in range(1000): print(line)\nprint('END')"
        assert server.python(code, wait=150).endswith("END")
        with open(f"/proc/{server.pid}/status") as status:
            peak = int(re.search(r"VmHWM:\s*(\d+)", status.read())[1]) * 1024
        assert peak - before < 50 << 20
        assert "were not kept" in server.call("session", action="output", offset=500_000_000)
