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
def serving(listener):
    """Yields a function that starts the server afresh, in a mode."""
    script, fd = Path(__file__).parent / "servers" / "web.py", listener.fileno()
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, script, str(fd), TOKEN], pass_fds=[fd], **pipes) as web:

        def restart(mode):
            listener.listen()
            print(mode, file=web.stdin, flush=True)
            web.stdout.readline()

        yield restart


@pytest.mark.slow
async def test_a_server_is_reached_once_it_is_up_in_either_era_and_after_a_restart(
    use, listener, monkeypatch
):
    monkeypatch.setenv("WEB_TOKEN", TOKEN)
    servers = {"web": entry(listener, "${WEB_TOKEN}"), "wrong": entry(listener, "guess")}
    with serving(listener) as restart:
        cell = await use({**servers, "modern": entry(listener)})
        assert "Nothing was sent" in await cell("failure(mcp_tools.modern.era)")
        restart("modern")
        assert await cell("mcp_tools.modern.era()") == "'2026-07-28'"
        restart("handshake")
        assert await cell("mcp_tools.web.add(1, 2)") == "{'result': 3}"
        assert await cell("len(mcp_tools.web.letters(3_000_000))") == "3000000"
        assert "HTTP 401 Unauthorized" in await cell("failure(mcp_tools.wrong.add, 1, 2)")
        restart("handshake")
        assert await cell("await mcp_tools.aio.web.add(3, 4)") == "{'result': 7}"
