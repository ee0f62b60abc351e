"""The checks that a runtime makes by itself."""

import sys

import pytest
from support.client import until

import recoil


@pytest.mark.slow
async def test_sessions_still_expire_after_a_check_has_failed(project, caplog):
    async with recoil.open_runtime(project, python=sys.executable, idle_seconds=0.1) as runtime:
        runtime._core.registry.expire_idle = None
        await until(lambda: "A periodic check failed" in caplog.text)
        del runtime._core.registry.expire_idle
        session = await runtime.create_session("work")
        await until(lambda: session.closed)
