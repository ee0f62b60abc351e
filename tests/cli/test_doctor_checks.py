"""`recoil doctor` gives a cause and a remedy for each limit, and then does not say "ready"."""

import os
import subprocess
import sys

import pytest
from support.nobody import NOBODY, as_nobody


def doctor(project, *flags, prefix=(), **variables):
    command = [sys.executable, "-m", "recoil", "doctor", "--project", project, *flags]
    done = subprocess.run(
        [*prefix, *command], capture_output=True, text=True, env=os.environ | variables
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_a_machine_that_can_do_everything_is_ready(project):
    report = doctor(project)
    assert "Exact: they keep threads" in report
    assert report.endswith("Recoil is ready.\n")


def test_checkpoints_that_lose_threads_are_a_limit(project):
    report = doctor(project, "--sandbox", "off", RECOIL_PORTABLE="1")
    limits = report.partition("\nLimits")[2]
    assert "plain forks" in limits
    assert "Cause: Keeping threads needs Linux" in limits
    assert "Remedy: Use Linux 5.13" in limits
    assert "is ready" not in report


@pytest.mark.slow
def test_a_project_that_code_cannot_write_is_a_limit(project, home):
    if os.geteuid():
        pytest.skip("changing user needs root")
    os.chown(home, NOBODY, NOBODY)
    *mounts, setpriv, user, group, groups = as_nobody()
    visible = ["--tmpfs", "/tmp", "--chmod", "1777", "/tmp", "--bind", home, "/tmp/home"]
    visible += ["--bind", project, "/tmp/project"]
    prefix = [*mounts[:4], *visible, *mounts[4:], setpriv, user, group, groups]
    homes = {"HOME": "/tmp/home", "RECOIL_HOME": "/tmp/home/recoil"}
    report = doctor("/tmp/project", "--sandbox", "landlock", prefix=prefix, **homes)
    assert "Code cannot write in the project." in report.partition("\nLimits")[2]
    assert "is ready" not in report
