import os
import re
import sys
import tempfile
from functools import partial

import pytest
from hypothesis import settings
from support.client import open_client
from support.user import user  # noqa: F401

import recoil

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def anyio_backend():
    return "asyncio"


@pytest.fixture(scope="session", autouse=True)
def scratch_home_of_the_run():
    """For fixtures that outlive a test."""
    with tempfile.TemporaryDirectory() as home, pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith("XDG_")]:
            patch.delenv(name)
        patch.setenv("HOME", home)
        patch.setenv("RECOIL_HOME", os.path.join(home, "recoil"))
        yield


@pytest.fixture(autouse=True)
def home(tmp_path_factory, monkeypatch):
    """A scratch HOME, with RECOIL_HOME in `home / "recoil"`."""
    folder = tmp_path_factory.mktemp("home")
    monkeypatch.setenv("HOME", str(folder))
    monkeypatch.setenv("RECOIL_HOME", str(folder / "recoil"))
    return folder


@pytest.fixture
def project(tmp_path):
    folder = tmp_path / "my projé"
    folder.mkdir()
    return folder


@pytest.fixture
def serve(project):
    """`async with serve("--checkpoints", 0) as client`: a real server in `project`."""
    return partial(open_client, project)


@pytest.fixture
async def client(serve):
    async with serve() as opened:
        yield opened


@pytest.fixture
async def runtime(project):
    async with recoil.open_runtime(project, python=sys.executable) as opened:
        yield opened


@pytest.fixture
async def session(runtime):
    return await runtime.create_session("work")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """A variant of a test for another version of Python is a slow one."""
    for item in items:
        values = item.callspec.params.values() if hasattr(item, "callspec") else ()
        if any(isinstance(value, str) and re.fullmatch(r"3\.\d+", value) for value in values):
            item.add_marker("slow")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    """CI installs every outside program, so there a skip means that something is missing."""
    report = yield
    if report.skipped and os.environ.get("TESTS_MAY_NOT_SKIP"):
        report.outcome = "failed"
    return report
