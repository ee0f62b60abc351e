"""Nothing outlives its server."""

import sys
from ipaddress import ip_address
from pathlib import Path

import psutil
from support import client
from support.client import until
from support.raw import raw_server
from support.ray_cluster import free, live_actors

SLEEPER = "import subprocess; subprocess.Popen(['sleep', '86399'])"


def sleepers():
    processes = psutil.process_iter(["cmdline"], ad_value=())
    return [each for each in processes if "86399" in each.info["cmdline"]]


def running(processes):
    return [each for each in psutil.wait_procs(processes, 0)[1] if each.status() != "zombie"]


async def test_a_killed_server_leaves_no_actor_process_or_reservation(project):
    with raw_server(project) as server:
        server.python(SLEEPER)
        assert live_actors() and sleepers()
        server.kill()
    await until(lambda: not live_actors() and not sleepers() and free("CPU") == 4)


async def test_a_local_ray_is_private_imports_nothing_of_the_project_and_ends(project, monkeypatch):
    for module in ("ray", "recoil", "cloudpickle", "multiprocessing", "pydantic"):
        (project / f"{module}.py").write_text(f"open({str(project / 'escaped')!r}, 'w')")
    monkeypatch.chdir(project)
    monkeypatch.delenv("RAY_AUTH_TOKEN")
    monkeypatch.setattr(client, "SERVE", [Path(sys.executable).with_name("recoil"), "serve"])
    with raw_server(project, "--ray", "local") as server:
        assert server.python("6 * 7") == "42"
        assert "on node" in server.call("session", action="list")
        assert not (project / "escaped").exists()
        started = psutil.Process(server.pid).children(recursive=True)
        ours = {server.pid, *(each.pid for each in started)}
        sockets = [each for each in psutil.net_connections("tcp") if each.pid in ours]
        bound = {each.laddr.ip for each in sockets if each.status == "LISTEN"}
        assert bound and all(ip_address(ip.removeprefix("::ffff:")).is_loopback for ip in bound)
        server.stdin.close()
        assert server.stdout.read() == b""
        assert server.wait() == 0
    await until(lambda: not running(started))
