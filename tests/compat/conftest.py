import json
import os
from contextlib import asynccontextmanager

import pytest
from support.client import open_client
from support.indexes import serve_index


class JsonClient:
    """For the toolsets that reply with one block of JSON."""

    def __init__(self, client):
        self.client = client
        self.sdk = client.sdk

    async def call(self, tool, **arguments):
        reply = await self.client.call(tool, **arguments)
        assert [block.type for block in reply.raw.content] == ["text"]
        return json.loads(reply.text), reply.raw.is_error

    async def ok(self, tool, **arguments):
        body, is_error = await self.call(tool, **arguments)
        assert not is_error, body
        return body

    async def fails(self, tool, **arguments):
        body, is_error = await self.call(tool, **arguments)
        assert is_error, body
        return body


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    """The folder of a module's shared server. Its project is `root / "project"`."""
    folder = tmp_path_factory.mktemp("toolset") / "my café"
    (folder / "project").mkdir(parents=True)
    return folder


@pytest.fixture(scope="module")
def index(tmp_path_factory):
    with serve_index(tmp_path_factory.mktemp("index")) as served:
        for version in ("1.0", "1.5", "2.0"):
            served.add_wheel("ranged", version)
        served.add_wheel("Two-Names", files={"other_name.py": "print('noise')\n"})
        served.add_wheel("broken", files={"broken.py": "raise RuntimeError('no driver')\n"})
        served.add_wheel("crashing", files={"crashing.py": "import os; os.abort()\n"})
        yield served


@pytest.fixture(scope="module")
def index_variables(index):
    """What makes `index` the user's only one."""
    return {
        "UV_DEFAULT_INDEX": index.url,
        "PIP_INDEX_URL": index.url,
        "PIP_CONFIG_FILE": os.devnull,
    }


@pytest.fixture(scope="session")
def open_json():
    @asynccontextmanager
    async def opened(toolset, project, *flags, **variables):
        env = {name: str(value) for name, value in variables.items()}
        async with open_client(project, "--toolset", toolset, *flags, env=env) as client:
            yield JsonClient(client)

    return opened
