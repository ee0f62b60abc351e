"""Nodes that lack a folder, or die. Ray counts on a dead node for a while, so this comes last."""

import re
import sys

import pytest
from support.client import until
from support.raw import raw_server

import recoil

COUNTED = "import time; print(end='x', file=open('runs', 'a'), flush=True); time.sleep(600)"


@pytest.fixture(scope="module")
def hidden(cluster, tmp_path_factory):
    """A folder that the node `big` does not share."""
    folder = tmp_path_factory.mktemp("hidden")
    cluster.start("big", cpus=100, hiding=folder)
    return folder


@pytest.mark.parametrize(
    ("setting", "name", "words"),
    [
        ("project", "", "The project .* on node big .* it is another folder"),
        ("home", "home", "Recoil's data folder .* on node big .* it does not exist"),
    ],
)
async def test_a_folder_that_is_not_shared_is_named(hidden, project, setting, name, words):
    settings = {"project": project, "python": sys.executable, setting: hidden / name}
    async with recoil.open_runtime(session_cpus=3, **settings) as runtime:
        with pytest.raises(recoil.RecoilError, match=words):
            await runtime.create_session()
        assert await runtime.list_sessions() == []


async def test_a_node_that_dies_in_a_cell_is_reported_and_saves_resume(hidden, cluster, project):
    with raw_server(project, "--session-cpus", 0.5) as server:
        server.call("session", action="set_env", env=["MODE=fast"])
        server.python("total = 42")
        server.call("session", action="save", name="kept")
        for name in ("told", "untold"):
            server.call("session", action="fork", name=name)
        assert server.call("session", action="list").count("on node big") == 3
        server.send("tools/call", name="python", arguments={"code": COUNTED, "wait": 600})
        await until((project / "runs").exists)
        cluster.kill("big")

        reply = server.receive()["result"]
        assert reply["_meta"]["recoil"]["status"] == "crashed"
        assert re.search("Node big .* was lost.* is not run again", reply["content"][0]["text"])
        assert server.call("session", action="list").count(": lost;") == 3
        assert "The cell did not run" in server.python("open('ran', 'w')", session="told")
        afresh = server.python("import os; os.environ['MODE'], 'total' in dir()", session="told")
        assert afresh.startswith("('fast', False)\n[recoil] Its node was lost")
        for name in ("default", "untold"):
            assert "Resumed" in server.call("session", action="resume", session=name, name="kept")
            assert server.python("total", session=name) == "42"
        assert "big" not in server.call("session", action="list").replace(str(project), "")
    assert (project / "runs").read_text() == "x"
    assert not (project / "ran").exists()
