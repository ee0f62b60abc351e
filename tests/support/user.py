import os
from dataclasses import dataclass
from pathlib import Path

import pytest
from click.testing import CliRunner

from recoil.base.paths import Paths
from recoil.cli.main import main
from recoil.config import Configuration


@dataclass
class User:
    """Somebody with a scratch home, standing in a project."""

    home: Path
    project: Path
    paths: Paths

    @property
    def file(self):
        return self.paths.config / "recoil.toml"

    @property
    def project_file(self):
        return self.project / "recoil.toml"

    def configure(self, defaults=None, **given):
        return Configuration(self.paths, given, defaults)

    def trust(self):
        self.configure().trust.accept(self.project_file, self.project_file.read_bytes())

    def run(self, name, *arguments):
        command = main.get_command(None, name)
        return CliRunner().invoke(command, list(map(str, arguments)), catch_exceptions=False)


@pytest.fixture
def user(tmp_path, monkeypatch):
    home = tmp_path.resolve() / "home"
    project = home / "my projé"
    project.mkdir(parents=True)
    for name in [name for name in os.environ if name.startswith("RECOIL_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(home))
    monkeypatch.setenv("RECOIL_HOME", str(home / "recoil"))
    monkeypatch.chdir(project)
    paths = Paths.locate()
    paths.config.mkdir(parents=True)
    return User(home, project, paths)
