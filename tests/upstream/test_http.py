"""Servers behind Streamable HTTP."""

import socket
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest

TOKEN = "web-7c1e90b3aa41"


@pytest.fixture
def listener():
    with socket.socket() as bound:
        bound.bind(("127.0.0.1", 0))
        yield bound


def entry(listener, token=TOKEN):
    url = f"http://127.0.0.1:{listener.getsockname()[1]}/mcp"
    return {"type": "http", "url": url, "headers": {"Authorization": f"Bearer {token}"}}


@contextmanager
def serving(listener, *mode):
    listener.listen()
    script, fd = Path(__file__).parent / "servers" / "web.py", listener.fileno()
    with subprocess.Popen(
        [sys.executable, script, str(fd), TOKEN, *mode], pass_fds=[fd]
    ) as process:
        try:
            yield
        finally:
            process.kill()


async def test_calls_carry_the_headers_and_outlive_a_restart(start, listener, monkeypatch):
    monkeypatch.setenv("WEB_TOKEN", TOKEN)
    cell = await start({"web": entry(listener, "${WEB_TOKEN}"), "wrong": entry(listener, "guess")})
    with serving(listener):
        assert await cell("mcp_tools.web.add(1, 2)") == "{'result': 3}"
        assert await cell("len(mcp_tools.web.letters(3_000_000))") == "3000000"
        assert "HTTP 401 Unauthorized" in await cell("failure(mcp_tools.wrong.add, 1, 2)")
    with serving(listener):
        assert await cell("await mcp_tools.aio.web.add(3, 4)") == "{'result': 7}"


async def test_a_server_without_the_handshake_is_reached_once_it_is_up(start, listener):
    cell = await start({"web": entry(listener)})
    assert "Nothing was sent" in await cell("failure(mcp_tools.web.era)")
    with serving(listener, "modern"):
        assert await cell("mcp_tools.web.era()") == "'2026-07-28'"
