"""Where sessions go, what they reserve, and what they cannot reach."""

import socket
import stat
import subprocess
from pathlib import Path

import psutil
import pytest
from support.client import serve_command, until
from support.hosted import hosting
from support.ray_cluster import free, live_actors

import recoil
from recoil.cli.options import as_arguments

KNOCK = """
import socket
def answers(address):
    try:
        with socket.socket(socket.AF_UNIX if isinstance(address, str) else socket.AF_INET) as each:
            each.settimeout(5)
            each.connect(address)
    except OSError:
        return False
    return True
"""


async def node_of(session):
    return (await session.info()).node.split()[0]


async def test_ray_accounts_for_sessions_and_forks_and_a_full_cluster_refuses(open_runtime):
    await until(lambda: free("CPU") == 4)
    memory = free("memory")
    async with open_runtime(session_cpus=1, memory_mb=200) as runtime:
        parent = await runtime.create_session("parent")
        await parent.run("total = 42")
        fork = await parent.fork("fork")
        assert await node_of(fork) == await node_of(parent)
        with pytest.raises(recoil.RecoilError, match="parent's node, which is full"):
            await parent.fork("crowded")
        others = [await runtime.create_session(name) for name in "ab"]
        assert {await node_of(each) for each in (parent, *others)} == {"head", "second"}
        await until(lambda: (free("CPU"), memory - free("memory")) == (0, 800 << 20))
        with pytest.raises(recoil.RecoilError, match=r"cluster is full.* 1 CPU") as refusal:
            await runtime.create_session("late")
        assert refusal.value.code == "LIMIT_ERROR"
        assert [info.name for info in await runtime.list_sessions()] == ["parent", "fork", "a", "b"]

        await parent.close()
        assert (await fork.run("total")).text == "42"
        assert await node_of(await runtime.create_session("late")) == await node_of(fork)
    await until(lambda: free("CPU") == 4 and not live_actors())


async def test_each_session_is_given_the_gpu_that_ray_assigned(open_runtime):
    async with open_runtime(gpu=True) as runtime:
        sessions = [await runtime.create_session() for _ in range(2)]
        asking = "import os; print(os.environ['CUDA_VISIBLE_DEVICES'])"
        assert {(await each.run(asking)).text for each in sessions} == {"0", "1"}


@pytest.mark.parametrize("sandbox", ["bwrap", "landlock"])
async def test_code_reaches_no_port_or_socket_of_ray(open_runtime, cluster, sandbox):
    async with open_runtime(sandbox=sandbox) as runtime:
        session = await runtime.create_session()
        listening = [each for each in psutil.net_connections("tcp") if each.status == "LISTEN"]
        ports = [("127.0.0.1", each.laddr.port) for each in listening]
        files = Path(cluster.folder).glob("session_2*/sockets/*")
        sockets = [str(path) for path in files if stat.S_ISSOCK(path.stat().st_mode)]
        assert len(sockets) >= 4
        socket.create_connection(("127.0.0.1", 6379)).close()
        knocked = await session.run(f"{KNOCK}\nlist(filter(answers, {ports + sockets}))")
        assert knocked.text == "[]"
        shown = await session.run("import os; [name for name in os.environ if 'RAY' in name]")
        assert shown.text == "[]"


async def test_owners_stay_apart_over_http(tmp_path):
    with hosting(tmp_path, "--sandbox", "bwrap", owners=("ada", "bo")) as server:
        async with server.client("ada") as ada, server.client("bo") as bo:
            for client in (ada, bo):
                await client.do("create", name="work")
            writing = "import os; open('pay', 'w').close(); os.path.abspath('pay')"
            path = await ada.ok(writing, session="work")
            await ada.do("save", session="work", name="january")
            assert "on node" in await ada.do("list")
            assert "NameError" in (await bo.python("os", session="work")).text
            assert await bo.ok(f"import os; os.path.exists({path})", session="work") == "False"
            assert (await bo.session("resume", session="work", name="january")).status == "error"
    await until(lambda: not live_actors())


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"ray": "127.0.0.1:1"}, "No Ray cluster answers at 127.0.0.1:1"),
        ({"ray": "ray://127.0.0.1:10001"}, "run Recoil on a node"),
        ({"session_gpus": 1}, "Add --gpu"),
    ],
)
def test_a_server_that_cannot_use_the_cluster_says_why(project, settings, cause):
    flags = as_arguments(settings)
    ended = subprocess.run(serve_command(project, *flags), capture_output=True, text=True, input="")
    assert (ended.returncode, ended.stdout) == (1, "")
    assert cause in ended.stderr
