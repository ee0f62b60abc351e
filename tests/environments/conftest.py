import os
import subprocess
import sys
from contextlib import AsyncExitStack
from pathlib import Path

import pytest
from support.indexes import serve_index

from recoil.config import Configuration
from recoil.environments.launches import Launches
from recoil.environments.packages import Packages
from recoil.masking import Masker
from recoil.paths import Paths
from recoil.processes.launcher import Launcher
from recoil.sandbox.access import Access
from recoil.sandbox.choice import choose_sandbox

USER_SETTINGS = ("UV_", "PIP_", "CONDA", "MAMBA", "POETRY_", "XDG_")
PYENV = Path(os.environ.get("PYENV_ROOT", "~/.pyenv")).expanduser()


class Bench:
    """The environments layer of one server, in the real sandbox."""

    def __init__(self, configuration, access, launcher):
        self.configuration = configuration
        self.project = configuration.settings.project
        self.masker = Masker()
        self.launcher = launcher
        self.launches = Launches(configuration, access, launcher, self.masker)
        self.store = self.launches.store
        self.packages = Packages(self.launches)

    async def prepare(self, environment=None):
        return await self.launches.prepare(self.project, environment)

    async def environment(self, environment=None):
        return (await self.prepare(environment)).environment

    async def install(self, *texts, into=None, **options):
        found = await self.environment(into)
        return await self.packages.install(found, texts, project=self.project, **options)

    async def uninstall(self, *texts, into=None, **options):
        found = await self.environment(into)
        return await self.packages.uninstall(found, texts, project=self.project, **options)

    async def sync(self, environment=None):
        return await self.packages.sync(self.project, environment)

    async def python(self, code, environment=None, prepared=None):
        """What `code` prints, or the last line of its traceback."""
        launch = (prepared or await self.prepare(environment)).launch
        done = await self.launcher.run(
            (launch.python, "-c", code),
            policy=launch.policy,
            variables=dict(launch.variables),
            cwd=launch.cwd,
        )
        return done.stdout.strip() if done.exit_code == 0 else done.stderr.splitlines()[-1]


@pytest.fixture
def user_home(tmp_path, monkeypatch):
    """A home folder with no installer settings. Installed Pythons stay within reach."""
    monkeypatch.setenv("PYENV_ROOT", str(PYENV))
    for name in [name for name in os.environ if name.startswith(USER_SETTINGS)]:
        monkeypatch.delenv(name)
    (folder := tmp_path / "user").mkdir()
    monkeypatch.setenv("HOME", str(folder))
    monkeypatch.setenv("PIP_CONFIG_FILE", os.devnull)
    monkeypatch.setenv("UV_PYTHON_DOWNLOADS", "never")
    return folder


@pytest.fixture
def index(tmp_path, user_home, monkeypatch):
    """The user's index, which is the only one."""
    with serve_index(tmp_path / "index") as served:
        monkeypatch.setenv("UV_DEFAULT_INDEX", served.url)
        yield served


@pytest.fixture
def folder(tmp_path):
    (path := tmp_path / "my 'café' \"app\"").mkdir()
    return path


@pytest.fixture
async def open_bench(tmp_path, user_home, folder):
    async with AsyncExitStack() as stack:

        async def open_one(project=folder, **settings):
            (temporary := tmp_path / "temporary").mkdir(exist_ok=True)
            paths = Paths.locate(tmp_path / "recoil")
            configuration = Configuration(paths, {"project": project, **settings})
            launcher = Launcher(await choose_sandbox(configuration.settings.sandbox), temporary)
            stack.push_async_callback(launcher.close)
            return Bench(configuration, Access(configuration, temporary), launcher)

        yield open_one


@pytest.fixture
async def bench(open_bench):
    return await open_bench()


@pytest.fixture
def make_venv():
    def make(path, *options, python=sys.executable):
        subprocess.run([python, "-m", "venv", "--without-pip", *options, path], check=True)
        return path

    return make


@pytest.fixture
def other_python():
    """Finds an interpreter of a minor version, or skips the test."""

    def find(minor):
        found = [*PYENV.glob(f"versions/{minor}.*/bin/python")]
        found += Path("/usr/bin").glob(f"python{minor}")
        return found[0] if found else pytest.skip(f"Python {minor} is not installed")

    return find
