"""Bare venvs, and other versions of Python, which CI installs from conda-forge."""

import shutil
import subprocess
import sysconfig
import venv
from pathlib import Path

import pytest

TOOLS = Path(__file__).parents[2] / ".tools"


def make_venv(path, *borrowed, copies=False):
    """With copies of the `borrowed` packages of the tests' own environment."""
    venv.create(path, symlinks=not copies)
    own, site = Path(sysconfig.get_path("purelib")), next(path.glob("lib/*/site-packages"))
    for name in borrowed:
        for found in (*own.glob(name), *own.glob(f"{name}-*.dist-info")):
            (shutil.copytree if found.is_dir() else shutil.copy2)(found, site / found.name)
    return path


def find_python(version):
    installed = TOOLS / f"python{version}" / "bin" / "python"
    found = installed if installed.exists() else shutil.which(f"python{version}")
    if not found or subprocess.run([found, "-c", ""], capture_output=True).returncode:
        pytest.skip(f"Python {version} is not installed")
    return found
