"""An earlier version, run from the repository's history in this environment."""

import io
import subprocess
import sys
import tarfile
from pathlib import Path

COMMIT = "1b7115a"
NAME = f"release {COMMIT}"


def command(scratch, commit=COMMIT):
    """What stands for `recoil`. By default it is the first release."""
    folder = scratch / f"release-{commit}"
    if not folder.exists():
        root = Path(__file__).parents[1]
        archive = subprocess.check_output(["git", "archive", commit, "src"], cwd=root)
        with tarfile.open(fileobj=io.BytesIO(archive)) as files:
            files.extractall(folder, filter="data")
        subprocess.run([sys.executable, "-m", "compileall", "-q", folder], check=True)
    return ["env", f"PYTHONPATH={folder / 'src'}", sys.executable, "-m", "recoil"]
