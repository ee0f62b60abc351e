"""The first release, run from the repository's history in this environment."""

import io
import subprocess
import sys
import tarfile
from pathlib import Path

COMMIT = "1b7115a"
NAME = f"release {COMMIT}"


def command(scratch):
    """What stands for `recoil`."""
    folder = scratch / "release"
    if not folder.exists():
        root = Path(__file__).parents[1]
        archive = subprocess.check_output(["git", "archive", COMMIT, "src"], cwd=root)
        with tarfile.open(fileobj=io.BytesIO(archive)) as files:
            files.extractall(folder, filter="data")
        subprocess.run([sys.executable, "-m", "compileall", "-q", folder], check=True)
    return ["env", f"PYTHONPATH={folder / 'src'}", sys.executable, "-m", "recoil"]
