import shutil

import pytest
from click.testing import CliRunner
from support.hooks import HookedClient

from recoil.cli.main import main


@pytest.fixture(scope="module")
def shared_home(tmp_path_factory):
    """One for a module, so that its tests share a hook service. That ends with its socket."""
    folder = tmp_path_factory.mktemp("home")
    yield folder
    shutil.rmtree(folder / "recoil/data/hooks", ignore_errors=True)


@pytest.fixture(autouse=True)
def home(shared_home, monkeypatch):
    monkeypatch.setenv("HOME", str(shared_home))
    monkeypatch.setenv("RECOIL_HOME", str(shared_home / "recoil"))
    monkeypatch.delenv("CLAUDE_PROJECT_DIR", raising=False)
    return shared_home


@pytest.fixture
def agent(project):
    return HookedClient(project)


@pytest.fixture
def command(project):
    """Run a `recoil` command in the project, and return what it printed."""

    def run(*words, status=0):
        result = CliRunner().invoke(main, [*words, "--project", str(project)])
        assert result.exit_code == status, result.output
        return result.output

    return run
