import itertools
import subprocess
import sys

import pytest
from support.client import open_client

_numbers = itertools.count()


class Folder:
    """A project of its own, inside the folder of a server that a whole module shares."""

    def __init__(self, client, path):
        self.client = client
        self.path = path

    def fill(self, files):
        for name, text in files.items():
            (self.path / name).parent.mkdir(parents=True, exist_ok=True)
            (self.path / name).write_bytes(text.encode() if isinstance(text, str) else text)

    def bare_environment(self, python=sys.executable):
        subprocess.run([python, "-m", "venv", "--without-pip", self.path / ".venv"], check=True)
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
    async with open_client(root) as client:
        yield client


@pytest.fixture
def folder(root, shared_client):
    path = root / f"l'été ({next(_numbers)})"
    path.mkdir()
    return Folder(shared_client, path)
