import os
import shutil

import pytest
from click.testing import CliRunner

from recoil.cli.main import main


@pytest.fixture(autouse=True)
def new_user(home, project, monkeypatch, tmp_path):
    """In a project, on a machine with no client and nothing that leads out of the scratch home."""
    for name in ("CODEX_HOME", "COPILOT_HOME", "CLAUDE_CONFIG_DIR", "GEMINI_CLI_HOME"):
        monkeypatch.delenv(name, raising=False)
    programs = tmp_path / "bin"
    programs.mkdir()
    if bwrap := shutil.which("bwrap"):
        (programs / "bwrap").symlink_to(bwrap)
    monkeypatch.setenv("PATH", str(programs))
    monkeypatch.chdir(project)


@pytest.fixture
def setup():
    """Run `recoil setup`, and return what it printed. It starts no server unless asked to."""

    def run(*arguments, answers=None, status=0, check=False):
        flags = ["--yes"] * (answers is None) + ["--no-check"] * (not check)
        result = CliRunner().invoke(
            main, ["setup", *flags, *map(str, arguments)], input=answers, catch_exceptions=False
        )
        assert result.exit_code == status, result.output
        return result.output

    return run


@pytest.fixture
def write(home):
    def write_file(path, content):
        file = home / path
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(content if isinstance(content, bytes) else content.encode())
        return file

    return write_file


@pytest.fixture
def snapshot(home, project):
    """Every file and folder of the user's, apart from Recoil's own."""

    def take():
        paths = [*home.rglob("*"), *project.rglob("*")]
        return {
            path: path.is_file() and (path.read_bytes(), os.stat(path).st_mtime_ns)
            for path in paths
            if not path.is_relative_to(home / "recoil")
        }

    return take
