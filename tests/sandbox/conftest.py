import sys
from dataclasses import dataclass
from pathlib import Path
from textwrap import dedent

import pytest

import recoil
from recoil.base.paths import Paths
from recoil.config import Configuration
from recoil.errors import RecoilError
from recoil.sandbox.access import Access
from recoil.sandbox.detect import choose_sandbox, run_trial
from recoil.sandbox.policy import CommandLine

PYTHON_FOLDERS = (Path(sys.prefix), Path(sys.base_prefix), Path(recoil.__file__).parents[1])

# Each choice costs a trial, and a sandbox holds no state.
CHOSEN = {}


@dataclass
class Place:
    """A project, a home folder and Recoil's own files, side by side in a scratch folder."""

    project: Path
    home: Path
    temporary: Path
    paths: Paths

    def access(self, **given):
        configuration = Configuration(self.paths, {"project": self.project, **given})
        return Access(configuration, self.temporary)

    def command(self, code, access, **variables):
        argv = (sys.executable, "-c", dedent(code))
        return CommandLine(argv, access.variables() | variables, self.project)

    async def run(self, sandbox, code, access=None, **given):
        """What `code` prints, a traceback included."""
        access = access or self.access(**given)
        policy = access.policy(read=PYTHON_FOLDERS)
        return (await run_trial(sandbox, self.command(code, access), policy))[1].strip()


@pytest.fixture
def place(tmp_path, monkeypatch):
    folders = [tmp_path.resolve() / name for name in ("my project", "home", "t")]
    for folder in folders:
        folder.mkdir()
    monkeypatch.setenv("HOME", str(folders[1]))
    monkeypatch.delenv("RECOIL_SANDBOX", raising=False)
    return Place(*folders, Paths.locate(folders[1] / ".recoil"))


@pytest.fixture
def sandbox_for(monkeypatch):
    """Opens a mode spelled `landlock` or, with Landlock capped, `landlock-4`."""

    async def open_mode(spelled):
        if sys.platform != "linux":
            pytest.skip("needs Linux")
        mode, _, abi = spelled.partition("-")
        monkeypatch.setenv("RECOIL_LANDLOCK_ABI", abi)
        try:
            sandbox = CHOSEN[spelled] = CHOSEN.get(spelled) or await choose_sandbox(mode)
        except RecoilError as error:
            pytest.skip(error.cause)
        if abi and sandbox.abi < int(abi):
            pytest.skip(f"this kernel has only Landlock ABI {sandbox.abi}")
        return sandbox

    return open_mode


@pytest.fixture(params=["bwrap", "landlock", "landlock-4"])
async def sandbox(request, sandbox_for):
    return await sandbox_for(request.param)
