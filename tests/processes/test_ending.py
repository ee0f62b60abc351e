"""A kernel gets a limited time to close its files."""

from recoil.server.news import take_news
from recoil.sessions.memory import kernel, timeline

SLOW_TO_CLOSE = """import atexit, time
log = open('log', 'w'); atexit.register(time.sleep, 60)"""


async def test_close_says_when_files_were_not_closed_in_time(runtime, monkeypatch, caplog):
    for code in ("log = open('log', 'w')", SLOW_TO_CLOSE):
        assert take_news(runtime._core) == ()
        session = await runtime.create_session()
        await session.run(code)
        if code == SLOW_TO_CLOSE:
            for module in (kernel, timeline):
                monkeypatch.setattr(module, "CLOSE_FILES_SECONDS", 0.1)
        await session.close()
    (said,) = take_news(runtime._core)
    assert "(it gets 0.1 s for that), so they may be incomplete" in said
    assert "before it had closed its files" in caplog.text
