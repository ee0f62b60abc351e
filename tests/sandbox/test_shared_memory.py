"""Shared memory counts toward a session's limit, mapped or not."""

import os
from pathlib import Path

import pytest

FILL = """
import os, time
for number in range(8):
    with open({target}, "wb", closefd={closes}) as file:
        for _ in range(20):
            file.write(bytes(1 << 20))
time.sleep(60)
"""


@pytest.mark.parametrize("mode", ["bwrap", "landlock"])
async def test_files_in_memory_count(mode, sandbox_for, serve):
    await sandbox_for(mode)
    name = f"recoil-test-{os.urandom(8).hex()}"
    try:
        async with serve("--sandbox", mode, "--memory-mb", 120) as client:
            for target, closes in (
                (f"f'/dev/shm/{name}-{{number}}'", True),
                ("__import__('ctypes').CDLL(None).memfd_create(b'held', 0)", False),
            ):
                reply = await client.python(FILL.format(target=target, closes=closes), wait=50)
                assert "memory limit" in reply.text
                assert await client.ok("6 * 7") == "42"
    finally:
        for file in Path("/dev/shm").glob(f"{name}-*"):
            file.unlink()
