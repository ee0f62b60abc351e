"""Shared memory counts toward a session's limit, mapped or not."""

import os
import sys
from pathlib import Path

import pytest

import recoil

FILL = """
import os, time
for number in range(8):
    with open({target}, "wb", closefd={closes}) as file:
        for _ in range(20):
            file.write(bytes(1 << 20))
time.sleep(60)
"""


@pytest.mark.parametrize("mode", ["bwrap", "landlock"])
async def test_files_in_memory_count(mode, sandbox_for, project):
    await sandbox_for(mode)
    name = f"recoil-test-{os.urandom(8).hex()}"
    try:
        settings = {"python": sys.executable, "sandbox": mode, "memory_mb": 120}
        async with recoil.open_runtime(project, **settings) as runtime:
            session = await runtime.create_session()
            for target, closes in (
                (f"f'/dev/shm/{name}-{{number}}'", True),
                ("__import__('ctypes').CDLL(None).memfd_create(b'held', 0)", False),
            ):
                reply = await session.run(FILL.format(target=target, closes=closes), timeout=50)
                assert "memory limit" in reply.text
                assert (await session.run("6 * 7")).text == "42"
    finally:
        for file in Path("/dev/shm").glob(f"{name}-*"):
            file.unlink()
