import pytest
from support.in_process import open_in_process

from recoil.event_log import log


@pytest.mark.parametrize("limit", ["MAX_LOG_BYTES", "_MAX_UNWRITTEN_BYTES"])
async def test_a_cut_reply_can_be_paged_when_the_log_is_full(project, monkeypatch, limit):
    monkeypatch.setattr(log, limit, -1)
    async with open_in_process(project) as client:
        assert "middle" not in await client.ok("print('a' * 9000, 'middle', 'z' * 9000)")
        assert "middle" in await client.do("output", cell=1, offset=8000)
