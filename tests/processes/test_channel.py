"""The server distrusts what a kernel sends."""

import asyncio
import os

import pytest
from hypothesis import given
from hypothesis import strategies as st

from recoil.kernel.protocol.wire import frame
from recoil.processes.channel import Channel

JSON = st.recursive(st.none() | st.integers() | st.text(), st.lists, max_leaves=5)


async def receive(chunks):
    channel, theirs = Channel.pair()
    messages = []
    channel.on_message = lambda message: messages.append(message.get("value"))
    for chunk in chunks:
        if not channel.closed:
            os.write(theirs, chunk)
            channel.drain()
    closed = channel.closed
    channel.close()
    os.close(theirs)
    return messages, closed


@given(st.lists(JSON, max_size=4))
def test_frames_arrive_whole_a_byte_at_a_time(values):
    data = b"".join(frame({"op": "x", "value": value}) for value in values)
    assert asyncio.run(receive(bytes([byte]) for byte in data)) == (values, False)


@pytest.mark.parametrize("body", [b"[]", b"{}", b"\xff", b"[" * 100_000, b'{"op":"x","fds":"1"}'])
async def test_a_malformed_frame_closes_the_channel(body):
    assert await receive([len(body).to_bytes(4) + body]) == ([], True)


@pytest.mark.parametrize(
    ("message", "is_valid"),
    [
        ({"op": "frozen", "pid": 7, "lost_threads": ["a"], "more": 1}, True),
        ({"op": "frozen"}, False),
        ({"op": "frozen", "pid": 7, "lost_threads": [1]}, False),
        ({"op": "rewrote", "bytes": "1", "repeated": True}, False),
        ({"op": "display", "bundle": []}, False),
    ],
)
async def test_a_message_must_have_its_declared_fields(message, is_valid):
    assert await receive([frame(message)]) == (([None], False) if is_valid else ([], True))


async def test_garbage_on_the_channel_costs_one_cell(session, monkeypatch):
    monkeypatch.setattr("recoil.processes.process._EXIT_REPORT_SECONDS", 0.05)
    await session.run("kept = 7; import os")
    for garbage in (b"\xff" * 8, frame({"op": "reply"}), frame({"op": "result", "text": 5})):
        result = await session.run(f"os.write(200, {garbage!r}); import time; time.sleep(60)")
        assert result.status == "crashed", result.text
        assert (await session.run("kept")).text == "7"


async def test_a_fault_in_the_servers_handler_is_logged_and_spares_the_peer(caplog):
    channel, theirs = Channel.pair()
    channel.on_message = lambda message: message["absent"]
    os.write(theirs, frame({"op": "x"}))
    channel.drain()
    assert not channel.closed and "KeyError" in caplog.text
    channel.close()
    os.close(theirs)
