import subprocess
import sys

import pytest


def self_test(project, *flags):
    command = [sys.executable, "-m", "recoil", "doctor", "--self-test", "--project", project]
    return subprocess.run([*command, *flags], capture_output=True, text=True)


@pytest.mark.slow
def test_the_self_test_passes_and_leaves_nothing_private_or_behind(project, home):
    (project / ".env").write_text("PRIVATE_NAME=1")
    (home / "venv").symlink_to(sys.prefix)
    done = self_test(project, "--python", home / "venv/bin/python")
    assert done.returncode == 0, done.stdout
    assert done.stdout.partition("Self-test")[2].count("  ok ") == 11
    assert str(home) not in done.stdout and "PRIVATE_NAME" not in done.stdout
    assert [path.name for path in project.iterdir()] == [".env"]


@pytest.mark.slow
def test_the_self_test_reports_a_promise_that_is_broken(project, tmp_path):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "env"], check=True)
    packages = next((tmp_path / "env/lib").glob("*/site-packages"))
    (packages / "numpy.py").write_text("raise RuntimeError('a broken build')")
    done = self_test(project, "--python", tmp_path / "env/bin/python")
    assert done.returncode == 1
    assert done.stdout.count("FAILED") == 1
    assert "a broken build" in done.stdout.partition("\nProblems")[2]
