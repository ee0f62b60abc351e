import gc
import os
import re
import shutil
import sys
import tempfile
from functools import partial
from types import SimpleNamespace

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


@pytest.fixture(scope="module")
async def shared_server(request, tmp_path_factory):
    """One for a module, started with its SERVER_FLAGS."""
    home, project = tmp_path_factory.mktemp("home"), new_project(tmp_path_factory.mktemp("shared"))
    flags, env = getattr(request.module, "SERVER_FLAGS", ()), variables_for(home)
    async with open_client(project, *flags, env=env) as client:
        yield SimpleNamespace(client=client, home=home, project=project)


@pytest.fixture
async def client(shared_server):
    """The module's server, with no session and an empty `project`. `serve` starts a fresh one."""
    client, project = shared_server.client, shared_server.project
    yield client
    for name in re.findall(
        r"^(?!save '|ended fork ')(.+?): ", await client.do("list"), re.MULTILINE
    ):
        await client.session("close", session=name)
    for path in project.iterdir():
        shutil.rmtree(path) if path.is_dir() and not path.is_symlink() else path.unlink()


@pytest.fixture
def sandboxed(monkeypatch):
    """New servers get a sandbox, even in a run that tests the path that macOS takes."""
    if os.environ.get("RECOIL_SANDBOX") == "off":
        monkeypatch.delenv("RECOIL_SANDBOX")
        monkeypatch.delenv("RECOIL_PORTABLE", raising=False)


def shared_server_of(request):
    return (
        request.getfixturevalue("shared_server")
        if "shared_server" in request.fixturenames
        else None
    )


def variables_for(home):
    return {"HOME": str(home), "RECOIL_HOME": str(home / "recoil")}


def new_project(parent):
    folder = parent / "my projé"
    folder.mkdir()
    return folder


@pytest.fixture(autouse=True)
def home(request, tmp_path_factory, monkeypatch):
    """A scratch HOME, with RECOIL_HOME in `home / "recoil"`."""
    shared = shared_server_of(request)
    folder = shared.home if shared else tmp_path_factory.mktemp("home")
    for name, value in variables_for(folder).items():
        monkeypatch.setenv(name, value)
    return folder


@pytest.fixture
def project(request, tmp_path):
    shared = shared_server_of(request)
    return shared.project if shared else new_project(tmp_path)


@pytest.fixture
def serve(project):
    """`async with serve("--checkpoints", 0) as client`: a real server in `project`."""
    return partial(open_client, project)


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


def pytest_collection_finish():
    """Else each full collection walks through all that the tests have imported."""
    gc.freeze()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    """CI installs every outside program, so there a skip means that something is missing."""
    report = yield
    if report.skipped and os.environ.get("TESTS_MAY_NOT_SKIP"):
        report.outcome = "failed"
    return report
