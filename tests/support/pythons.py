"""Other versions of Python, which CI installs from conda-forge."""

import shutil
import subprocess
from pathlib import Path

import pytest

TOOLS = Path(__file__).parents[2] / ".tools"


def find_python(version):
    installed = TOOLS / f"python{version}" / "bin" / "python"
    found = installed if installed.exists() else shutil.which(f"python{version}")
    if not found or subprocess.run([found, "-c", ""], capture_output=True).returncode:
        pytest.skip(f"Python {version} is not installed")
    return found
