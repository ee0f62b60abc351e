"""Code's own servers. Every listener here is the test's or the code's."""

import asyncio
import os
import socket
import subprocess
import sys

import pytest

from recoil.sandbox.linux import listener

SERVERS = """
import multiprocessing, os, socket
def talk(family, address, **options):
    with socket.create_server(address, family=family, **options) as server:
        with socket.socket(family) as client:
            client.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
            client.connect(server.getsockname())
            client.send(b"hi")
            assert server.accept()[0].recv(2) == b"hi"
            return client.getsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE)
talk(socket.AF_UNIX, "own.sock"), talk(socket.AF_UNIX, f"\\0own/{os.getpid()}")
print(*(talk(socket.AF_INET, (f"127.0.0.{n}", 0), reuse_port=True) for n in (1, 2)))
try:
    print(talk(socket.AF_INET6, ("::1", 0)))
except OSError as error:
    print(error.errno)
with socket.socket() as closed:
    closed.bind(("127.0.0.1", 0))
    print(os.strerror(socket.socket().connect_ex(closed.getsockname())))
with multiprocessing.get_context("forkserver").Manager() as manager:
    print(manager.dict(a=1)["a"], "RECOIL_NO_UNIX_SOCKETS" in os.environ)
"""


@pytest.mark.parametrize("network", ["off", "api.test"])
async def test_code_reaches_its_own_servers(network, sandbox, place):
    output = await place.run(sandbox, SERVERS, network=network)
    assert output.splitlines() == ["1 1", "1", "Connection refused", "1 False"]


async def test_in_a_container_it_does_so_over_ipv4_and_unix(sandbox_for, place, monkeypatch):
    monkeypatch.setattr(listener, "can_take_descriptors", lambda: False)
    output = await place.run(await sandbox_for("landlock-4"), SERVERS)
    assert output.splitlines() == ["0 0", "97", "Connection refused", "1 False"]


@pytest.mark.parametrize("mode", ["landlock", "landlock-4", "landlock-1"])
async def test_listening_beside_an_outside_server_does_not_open_it(mode, sandbox_for, place):
    with (
        socket.create_server(("127.0.0.1", 0), reuse_port=True) as outside,
        socket.create_server(str(place.temporary / "s"), family=socket.AF_UNIX),
    ):
        code = f"""
import os, socket
port = {outside.getsockname()[1]}
own = socket.create_server(("127.0.0.2", port)), socket.create_server("s", family=socket.AF_UNIX)
print(socket.socket().connect_ex(("127.0.0.1", port)))
print(socket.socket(socket.AF_UNIX).connect_ex(os.environ["TMPDIR"] + "/s"))
try:
    socket.create_server(("127.0.0.1", port), reuse_port=True)
except OSError as error:
    print(error.errno)
"""
        assert (await place.run(await sandbox_for(mode), code)).split() == ["13", "13", "98"]


ON_EVERY_ADDRESS = """
import asyncio, socket, sys
from pathlib import Path
from recoil.sandbox.detect import choose_sandbox
from recoil.sandbox.policy import CommandLine, Policy

CODE = '''
import socket, sys
servers = [socket.create_server(("", 0)), socket.socket()]
servers[1].listen()
try:
    socket.socket(socket.AF_INET6).bind(("fe80::1", 0, 0, socket.if_nametoindex("near")))
except OSError:
    print(*(server.getsockname()[1] for server in servers))
    sys.stdout.flush(), input()
'''

async def main():
    command = CommandLine((sys._base_executable, "-c", CODE), {}, Path("/"))
    policy = Policy(read=(Path(sys.base_prefix),))
    async with (await choose_sandbox("landlock")).confine(command, policy) as confined:
        code = await asyncio.create_subprocess_exec(
            *confined.argv, pass_fds=confined.pass_fds, stdin=-1, stdout=-1
        )
        for port in map(int, (await code.stdout.readline()).split()):
            print(*(socket.socket().connect_ex((a, port)) for a in ("127.0.0.1", "192.0.2.1")))
        await code.communicate(b"\\n")

asyncio.run(main())
"""


async def test_a_server_on_every_address_answers_on_loopback_alone(sandbox_for):
    await sandbox_for("landlock")
    steps = (
        "ip link set lo up",
        "ip link add name near up type veth peer name far",
        "ip address add 192.0.2.1/24 dev near",
        "ip address add fe80::1/64 dev near nodad",
        '"$@"',
    )
    isolated = ["unshare", "--net", *(["--map-root-user"] if os.geteuid() else [])]
    command = ["sh", "-c", " && ".join(steps), "sh", sys.executable, "-c", ON_EVERY_ADDRESS]
    assert subprocess.check_output([*isolated, *command], text=True).splitlines() == ["0 111"] * 2


@pytest.mark.parametrize("network", ["off", "api.test"])
async def test_one_owners_processes_reach_each_others_servers(network, sandbox, place):
    os.mkfifo(announced := place.project / "port")
    server = """
import socket
with socket.create_server(("127.0.0.1", 0)) as server:
    with open("port", "w") as announced:
        announced.write(str(server.getsockname()[1]))
    server.accept()[0].send(b"served")
"""
    access = place.access(network=network)
    serving = asyncio.create_task(place.run(sandbox, server, access))
    port = await asyncio.to_thread(announced.read_text)
    client = f"import socket; print(socket.create_connection(('localhost', {port})).recv(9))"
    assert "Error" in await place.run(sandbox, client, place.access(network=network))
    assert await place.run(sandbox, client, access) == "b'served'"
    assert await serving == ""
