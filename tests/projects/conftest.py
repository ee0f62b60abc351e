import shutil
import subprocess
import sys

import pytest
from support.client import open_client
from support.in_process import open_in_process
from support.pythons import make_venv

# The plugins of the tests' own environment take longer to load than pytest does.
NO_PLUGINS = {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}


class Folder:
    """A project of its own, inside the folder of a server that a whole module shares."""

    def __init__(self, client, path):
        self.client = client
        self.path = path

    def fill(self, files):
        for name, text in files.items():
            (self.path / name).parent.mkdir(parents=True, exist_ok=True)
            (self.path / name).write_bytes(text.encode() if isinstance(text, str) else text)

    def bare_environment(self, python=None):
        if python:
            subprocess.run([python, "-m", "venv", "--without-pip", self.path / ".venv"], check=True)
        else:
            make_venv(self.path / ".venv")
        return str(self.path / ".venv")

    async def project(self, action, **arguments):
        arguments = {"project": str(self.path), "wait": 150, **arguments}
        return await self.client.call("project", action=action, **arguments)

    async def files(self, action, name="", **arguments):
        path = f"{self.path.name}/{name}"
        return await self.client.call("files", action=action, path=path, **arguments)


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    return tmp_path_factory.mktemp("root")


@pytest.fixture(scope="module")
async def shared_client(root):
    async with open_client(root, "--pass-env", *NO_PLUGINS, env=NO_PLUGINS) as client:
        yield client


@pytest.fixture
def folder_name():
    """The same for each test, so that pytest's template serves them all."""
    return "l'été (1)"


@pytest.fixture
def folder(root, shared_client, folder_name):
    (path := root / folder_name).mkdir()
    yield Folder(shared_client, path)
    shutil.rmtree(path)


@pytest.fixture
def in_process():
    def opened(project, python=sys.executable, **settings):
        chosen = {"python": python} if python else {}
        return open_in_process(project, env=NO_PLUGINS, **chosen, **settings)

    return opened
