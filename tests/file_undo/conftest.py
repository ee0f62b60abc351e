import sys

import pytest

import recoil


@pytest.fixture(params=["bwrap", "landlock"])
async def confined(request, project):
    """A runtime in each mode that stops system calls."""
    async with recoil.open_runtime(project, python=sys.executable, sandbox=request.param) as opened:
        yield opened
