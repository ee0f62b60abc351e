"""Reading a process's output."""

import os

from support.client import until

from recoil.processes.pipes import OutputPipe


async def test_what_follows_a_small_write_arrives_unasked_or_at_a_drain():
    received = bytearray()
    pipe = OutputPipe(received.extend)
    for count in range(1, 4):
        os.write(pipe.write_fd, b"x")
        await until(lambda count=count: len(received) == count)
    os.write(pipe.write_fd, b"y")
    pipe.drain()
    assert received == b"xxxy"
    os.close(pipe.write_fd)
    pipe.close()
