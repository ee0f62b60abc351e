import os
from contextlib import AsyncExitStack
from pathlib import Path

import pytest
from support.indexes import serve_index
from support.pythons import find_python, make_venv

import recoil

USER_SETTINGS = ("UV_", "PIP_", "CONDA", "MAMBA", "POETRY_")
PYENV = Path(os.environ.get("PYENV_ROOT", "~/.pyenv")).expanduser()


class Bench:
    """The environments layer of one runtime, in the real sandbox."""

    def __init__(self, runtime):
        self.configuration = runtime._core.configuration
        self.project = runtime._core.settings.project
        self.masker = runtime._core.masker
        self.launcher = runtime._core.launcher
        self.resolver = runtime._core.resolver
        self.store = runtime._core.resolver.store
        self.packages = runtime._core.packages

    async def prepare(self, environment=None):
        return await self.resolver.prepare(self.project, environment)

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


@pytest.fixture(autouse=True)
def no_installer_settings(home, monkeypatch):
    for name in [name for name in os.environ if name.startswith(USER_SETTINGS)]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("PIP_CONFIG_FILE", os.devnull)
    monkeypatch.setenv("UV_PYTHON_DOWNLOADS", "never")


@pytest.fixture
def index(tmp_path, monkeypatch):
    """The user's index, which is the only one."""
    with serve_index(tmp_path / "index") as served:
        monkeypatch.setenv("UV_DEFAULT_INDEX", served.url)
        yield served


@pytest.fixture
def project(tmp_path):
    (path := tmp_path / "my 'café' \"app\"").mkdir()
    return path


@pytest.fixture
async def open_bench(project):
    async with AsyncExitStack() as stack:

        async def open_one(folder=project, **settings):
            return Bench(await stack.enter_async_context(recoil.open_runtime(folder, **settings)))

        yield open_one


@pytest.fixture
async def bench(open_bench):
    """Its default environment is already there, since uv takes far longer to make one."""
    opened = await open_bench()
    make_venv(opened.store.base / "default")
    return opened


@pytest.fixture
def other_python(monkeypatch):
    """Finds an interpreter of a minor version and puts it on PATH, or skips the test."""

    def find(minor):
        python = next(PYENV.glob(f"versions/{minor}.*/bin/python"), None) or find_python(minor)
        monkeypatch.setenv("PATH", f"{os.environ['PATH']}{os.pathsep}{Path(python).parent}")
        return Path(python)

    return find
