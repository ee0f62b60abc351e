import asyncio
import subprocess
import sys

import psutil
import pytest
from click.testing import CliRunner
from support.client import server_variables

from recoil.base.paths import Paths
from recoil.cli.main import main
from recoil.daemon import control


@pytest.fixture(autouse=True)
def nothing_is_left(home):
    paths = Paths.locate()
    yield
    for runtime in asyncio.run(control.list_runtimes(paths)):
        psutil.Process(runtime.pid).kill()


@pytest.fixture
def shell(project):
    """Runs a `recoil` command in the project."""

    def start(*words, env=None):
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        variables = server_variables({"RECOIL_PYTHON": sys.executable, **(env or {})})
        command = [sys.executable, "-m", "recoil", *map(str, words)]
        folder = project if project.exists() else None
        return subprocess.Popen(command, cwd=folder, env=variables, text=True, **pipes)

    def run(*words, stdin="", env=None):
        with start(*words, env=env) as process:
            output = process.communicate(stdin)
        return subprocess.CompletedProcess(words, process.returncode, *output)

    async def here(*words):
        """Without a process of its own, which would spend a second on imports."""
        return await asyncio.to_thread(CliRunner().invoke, main, list(map(str, words)))

    run.start, run.here = start, here
    return run
