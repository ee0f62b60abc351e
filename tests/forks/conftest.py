import os
import shutil
import subprocess

import pytest

from recoil.errors import RecoilError
from recoil.sandbox.detect import choose_sandbox


@pytest.fixture(scope="module", autouse=True)
async def needs_overlays():
    try:
        is_bubblewrap = (
            await choose_sandbox(os.environ.get("RECOIL_SANDBOX", "auto"))
        ).name == "bwrap"
    except RecoilError:
        is_bubblewrap = False
    if not is_bubblewrap:
        pytest.skip("a fork's own files need bubblewrap")


@pytest.fixture
def git(project):
    """Runs Git in the project, outside the sandbox, and gives its output."""
    if not shutil.which("git"):
        pytest.skip("needs Git")

    def run(*words):
        command = ["git", "-c", "user.name=Ada", "-c", "user.email=ada@example.com", *words]
        return subprocess.run(
            command, cwd=project, check=True, capture_output=True, text=True
        ).stdout

    return run
