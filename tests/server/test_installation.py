"""Recoil as users get it: installed outside the checkout, and through the demo."""

import shutil
import subprocess
import sys
from pathlib import Path

import mcp
import pytest
from support.client import Client, server_variables
from support.pythons import find_python
from uv import find_uv_bin

ROOT = Path(__file__).parents[2]


def run(*command, **options):
    return subprocess.run(command, check=True, capture_output=True, text=True, **options).stdout


def as_wheel(folder):
    run(find_uv_bin(), "build", "--wheel", "--out-dir", folder, ROOT)
    return next(folder.glob("*.whl"))


def as_git_url(folder):
    if not shutil.which("git") or not (ROOT / ".git").exists():
        pytest.skip("git, or the repository, is missing")
    return f"git+{ROOT.as_uri()}"


@pytest.fixture(scope="module")
def cache(tmp_path_factory):
    return tmp_path_factory.mktemp("uv-cache")


@pytest.mark.parametrize(
    ("source", "version"), [(as_wheel, None), (as_git_url, None), (as_wheel, "3.14")]
)
@pytest.mark.slow
async def test_an_installed_copy_runs_a_cell(
    source, version, tmp_path, project, cache, monkeypatch
):
    monkeypatch.setenv("UV_CACHE_DIR", str(cache))
    venv = tmp_path / "installed"
    run(find_python(version) if version else sys.executable, "-m", "venv", "--without-pip", venv)
    pinned = ("--constraint", ROOT / "constraints.txt")
    run(find_uv_bin(), "pip", "install", "--python", venv, *pinned, source(tmp_path), cwd=tmp_path)
    server = mcp.StdioServerParameters(
        command=str(venv / "bin/recoil"), args=["serve"], cwd=project, env=server_variables()
    )
    async with mcp.Client(server) as sdk:
        assert await Client(sdk).ok("print(1+1)") == "2"


@pytest.mark.slow
def test_the_demo_runs(project):
    output = run(sys.executable, ROOT / "examples/demo.py", project)
    assert "as it was after cell 4" in output
    assert output.count("(178, 14)") == 4
    assert output.index("(119, 178)") < output.index("now shows:\n(178, 178)")
    assert "{1: " not in (project / "wine.ipynb").read_text()
    assert (project / "wine.png").read_bytes().startswith(b"\x89PNG")
