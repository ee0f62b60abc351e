"""One runtime for a module's tests. A conftest imports these fixtures over the usual ones."""

import shutil
import sys
from types import SimpleNamespace

import pytest

import recoil
from recoil.server.news import take_news


@pytest.fixture(scope="module")
async def shared_runtime(tmp_path_factory):
    home, project = tmp_path_factory.mktemp("home"), tmp_path_factory.mktemp("shared") / "my projé"
    project.mkdir()
    with pytest.MonkeyPatch.context() as patch:
        move_home(patch, home)
        async with recoil.open_runtime(project, python=sys.executable) as opened:
            yield SimpleNamespace(runtime=opened, home=home, project=project)


@pytest.fixture
async def runtime(shared_runtime):
    """It has no session and an empty `project`. Saves carry over from test to test."""
    opened = shared_runtime.runtime
    yield opened
    for each in await opened.list_sessions():
        await opened.pollable(each.name).close()
    take_news(opened._core)
    for path in shared_runtime.project.iterdir():
        shutil.rmtree(path) if path.is_dir() else path.unlink()


@pytest.fixture
def project(project, request):
    is_shared = "shared_runtime" in request.fixturenames
    return request.getfixturevalue("shared_runtime").project if is_shared else project


@pytest.fixture(autouse=True)
def home(home, request, monkeypatch):
    if "shared_runtime" in request.fixturenames:
        move_home(monkeypatch, home := request.getfixturevalue("shared_runtime").home)
    return home


def move_home(patch, home):
    patch.setenv("HOME", str(home))
    patch.setenv("RECOIL_HOME", str(home / "recoil"))


async def text(session, code):
    """The text of a cell that must succeed."""
    result = await session.run(code, timeout=150)
    assert result.status == "ok", result.text
    return result.text
