"""Running a command as an ordinary user, from root."""

import shutil
import sys
from pathlib import Path

import pytest

import recoil

NOBODY = 65534


def as_nobody():
    """A prefix that runs a command as an ordinary user, who can see this Python wherever it is."""
    if not shutil.which("bwrap") or not shutil.which("setpriv"):
        pytest.skip("changing user needs bubblewrap and setpriv")
    needed = [Path(sys.base_prefix), Path(sys.prefix), Path(recoil.__file__).parents[1]]
    closed = {up for path in needed for up in path.parents if not up.stat().st_mode & 0o001}
    prefix = ["bwrap", "--dev-bind", "/", "/"]
    for folder in sorted(closed):
        prefix += ["--tmpfs", folder]
    for path in needed:
        prefix += ["--dir", path.parent, "--ro-bind", path, path]
    return [*prefix, "setpriv", f"--reuid={NOBODY}", f"--regid={NOBODY}", "--clear-groups"]
