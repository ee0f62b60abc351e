import shutil
import subprocess
import sys
from contextlib import contextmanager
from types import SimpleNamespace

import pytest

import recoil


@pytest.fixture(params=["bwrap", "landlock"])
async def confined(request, project):
    """A runtime in each mode that stops system calls."""
    async with recoil.open_runtime(project, python=sys.executable, sandbox=request.param) as opened:
        yield opened


@pytest.fixture
def small_disk(tmp_path):
    """A tmpfs of 1.5 GB at `path`. Inside `filled(free)`, only `free` bytes of it are left."""
    (path := tmp_path / "disk").mkdir()
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=1500m", "tmpfs", path]).returncode:
        pytest.skip("needs the right to mount")

    @contextmanager
    def filled(free=40_000):
        size = shutil.disk_usage(path).used + free
        subprocess.run(["mount", "-o", f"remount,size={size}", path], check=True)
        try:
            yield
        finally:
            subprocess.run(["mount", "-o", "remount,size=1500m", path], check=True)

    yield SimpleNamespace(path=path, filled=filled)
    subprocess.run(["umount", "--lazy", path], check=True)
