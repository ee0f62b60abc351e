"""Hosts that share a home folder leave each other's kept sessions alone."""

import os
import subprocess
import sys

import pytest
from support.client import server_variables
from support.fuse import fuse_view
from support.raw import raw_server

KEEP = ("--keep-seconds", 600)
ENDINGS = """
import os, sys
from recoil.daemon import records
print(list(records.endings(os.environ["RECOIL_HOME"] + "/data/runtimes", sys.argv[1])))
"""


def on_another_host(view, *arguments):
    """Through the view, as on NFS, a socket exists but refuses every connection."""
    renamed = ["unshare", "--uts", "sh", "-c", 'hostname another && exec "$@"', "sh"]
    env = server_variables({"RECOIL_HOME": str(view)})
    command = [*renamed, sys.executable, *arguments]
    return subprocess.run(command, env=env, capture_output=True, text=True, check=True).stdout


@pytest.mark.slow
def test_a_command_on_another_host_ends_no_kept_session(project, home, tmp_path):
    with raw_server(project, *KEEP) as server:
        server.python("numbers = (n for n in range(3)); next(numbers)")
        server.stdin.close()
        server.wait(60)
    files = sorted(os.listdir(home / "recoil/data/runtimes"))
    with fuse_view(home / "recoil", tmp_path / "view") as view:
        assert "default" not in on_another_host(view, "-m", "recoil", "sessions")
        assert on_another_host(view, "-c", ENDINGS, project) == "[]\n"
    assert sorted(os.listdir(home / "recoil/data/runtimes")) == files
    with raw_server(project, *KEEP) as server:
        assert server.python("next(numbers)").startswith("1\n")
