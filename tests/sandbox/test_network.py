"""Every listener here is on loopback, and every name goes to a resolver of the test's own."""

import asyncio
import os
import shutil
import socket
import subprocess
import tempfile
import threading
from contextlib import AsyncExitStack, closing
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from recoil.config.network import Host
from recoil.errors import RecoilError
from recoil.render.notices import word
from recoil.sandbox.network import proxy
from recoil.sandbox.network.hosts import HostList

NOBODY = 65534


class Echo(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append((self.headers["Host"], self.path))
        self.send_response(200)
        self.send_header("Content-Type", "text/html")
        self.end_headers()
        self.wfile.write(b"hello")

    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        self.send_response(200)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@pytest.fixture
def web():
    with ThreadingHTTPServer(("127.0.0.1", 0), Echo) as server:
        server.requests, server.port = [], server.server_port
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


@pytest.fixture(autouse=True)
def names_asked(monkeypatch):
    asked = []

    async def resolve(name):
        asked.append(name)
        return ["127.0.0.1"]

    monkeypatch.setattr(proxy, "resolve_name", resolve)
    return asked


async def test_with_the_network_on_code_reaches_the_machines_ports(sandbox, place, web):
    code = f"import urllib.request as u; print(u.urlopen('http://127.0.0.1:{web.port}').read())"
    assert await place.run(sandbox, code, network="on") == "b'hello'"


@pytest.mark.parametrize("mode", ["bwrap", "landlock-4"])
async def test_common_clients_reach_a_listed_name_and_no_other(
    mode, sandbox_for, place, web, names_asked
):
    sandbox = await sandbox_for(mode)
    code = f"""
import httpx, requests
for client in (requests, httpx):
    print(client.get("http://api.test:{web.port}/a?b=1").text)
    print(client.get("http://other.test:{web.port}").status_code)
    try:
        client.get("https://other.test")
    except Exception as error:
        print("recoil allow net other.test:443" in str(error))
body = bytes(3_000_000)
print(requests.post("http://api.test:{web.port}", data=body).content == body)
"""
    output = await place.run(sandbox, code, network=f"api.test,127.0.0.1:{web.port}")
    assert output.split() == ["hello", "403", "True"] * 2 + ["True"]
    assert web.requests == [(f"api.test:{web.port}", "/a?b=1")] * 2
    assert set(names_asked) == {"api.test"}


@pytest.mark.skipif(not shutil.which("curl"), reason="needs curl")
async def test_curl_and_urllib_use_the_proxy(sandbox, place, web):
    code = f"""
import subprocess, urllib.request
subprocess.run(["curl", "-sS", "--proxytunnel", "http://api.test:{web.port}"])
print(urllib.request.urlopen("http://api.test:{web.port}").read().decode())
"""
    network = f"api.test,127.0.0.1:{web.port}"
    assert await place.run(sandbox, code, network=network) == "hello" * 2


async def test_pip_uses_the_proxy(sandbox_for, place, web):
    pytest.importorskip("pip")
    sandbox = await sandbox_for("landlock")
    code = f"""
import os, runpy, sys
os.environ["PIP_CONFIG_FILE"] = os.devnull
sys.argv = "pip download --disable-pip-version-check --trusted-host index.test demo".split()
sys.argv += ["--index-url", "http://index.test:{web.port}/simple"]
runpy.run_module("pip", run_name="__main__")
"""
    output = await place.run(sandbox, code, network=f"index.test,127.0.0.1:{web.port}")
    assert web.requests == [(f"index.test:{web.port}", "/simple/demo/")], output


async def test_a_listed_local_port_is_plain_tcp_and_its_neighbour_is_closed(sandbox, place, web):
    with socket.create_server(("127.0.0.1", 0)) as neighbour:
        code = f"""
import asyncio, socket
async def fetch():
    reader, writer = await asyncio.open_connection("localhost", {web.port})
    writer.write(b"GET / HTTP/1.0\\r\\n\\r\\n")
    print((await reader.read())[-5:].decode())
asyncio.run(fetch())
address = {neighbour.getsockname()}
for action in (
    lambda: socket.create_connection(address),
    lambda: socket.socket().sendto(b"x", socket.MSG_FASTOPEN, address),
):
    try:
        action()
    except OSError:
        print("stopped")
"""
        output = await place.run(sandbox, code, network=f"localhost:{web.port}")
    assert output.split() == ["hello", "stopped", "stopped"]


@pytest.mark.parametrize("network", ["off", "localhost:5432"])
async def test_no_datagram_leaves_the_sandbox(network, sandbox, place):
    with (
        socket.socket(type=socket.SOCK_DGRAM) as udp,
        socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as unix,
    ):
        udp.bind(("127.0.0.1", 0))
        unix.bind(str(place.home / "log"))
        code = f"""
import contextlib, socket
with contextlib.suppress(OSError):
    socket.socket(type=socket.SOCK_DGRAM).sendto(b"x", {udp.getsockname()})
with contextlib.suppress(OSError):
    socket.socketpair(type=socket.SOCK_DGRAM)[0].sendto(b"x", {unix.getsockname()!r})
print("tried")
"""
        assert await place.run(sandbox, code, network=network) == "tried"
        for receiver in (udp, unix):
            with pytest.raises(BlockingIOError):
                receiver.recv(1, socket.MSG_DONTWAIT)


async def test_an_allowed_socket_opens_that_socket_alone(sandbox, place):
    paths = [str(place.home / name) for name in ("a", "b")]
    with (
        socket.create_server(paths[0], family=socket.AF_UNIX),
        socket.create_server(paths[1], family=socket.AF_UNIX),
    ):
        code = f"""
import socket
print(*(socket.socket(socket.AF_UNIX).connect_ex(path) == 0 for path in {paths}))
"""
        assert await place.run(sandbox, code, allow_socket=paths[:1]) == "True False"


@pytest.mark.parametrize("mode", ["bwrap-4", "landlock-6"])
async def test_a_policy_that_cannot_be_enforced_is_refused(mode, sandbox_for, place):
    with pytest.raises(RecoilError, match="other Unix sockets"):
        await place.run(await sandbox_for(mode), "", network="on", allow_socket=[place.home / "a"])


@pytest.mark.parametrize("mode", ["bwrap", "bwrap-4", "landlock", "landlock-4"])
async def test_the_network_on_does_not_open_abstract_sockets(mode, sandbox_for, place):
    address = f"\0{place.home}"
    with socket.create_server(address, family=socket.AF_UNIX):
        code = f"import socket; socket.socket(socket.AF_UNIX).connect({address!r})"
        assert "PermissionError" in await place.run(await sandbox_for(mode), code, network="on")


@pytest.fixture(scope="module")
def postgres():
    found = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"))
    if not found:
        pytest.skip("needs PostgreSQL")
    programs = found[-1].parent
    with closing(socket.create_server(("127.0.0.1", 0))) as spare:
        port = spare.getsockname()[1]
    folder = tempfile.mkdtemp()
    how = {"cwd": folder, "check": True, "stdout": subprocess.DEVNULL}
    if os.geteuid() == 0:  # PostgreSQL refuses to run as root.
        os.chown(folder, NOBODY, NOBODY)
        how["user"] = NOBODY
    control = [programs / "pg_ctl", "-D", "data", "-w"]
    try:
        subprocess.run([found[-1], "-N", "-A", "trust", "-U", "test", "data"], **how)
        options = f"-F -h 127.0.0.1 -p {port} -k {folder}"
        subprocess.run([*control, "-l", "log", "-o", options, "start"], **how)
        yield programs / "psql", port, folder
        subprocess.run([*control, "-m", "immediate", "stop"], **how)
    finally:
        shutil.rmtree(folder)


async def test_postgresql_answers_once_the_advice_is_followed(sandbox, place, postgres):
    psql, port, folder = postgres

    def query(host):
        argv = [str(psql), "-XAt", "-h", host, "-p", str(port), "-U", "test", "postgres"]
        return f"import subprocess; subprocess.run({[*argv, '-c', 'select 6 * 7']})"

    for host, kind, key, value in (
        ("127.0.0.1", "net", "network", f"localhost:{port}"),
        (folder, "socket", "allow_socket", f"{folder}/.s.PGSQL.{port}"),
    ):
        failure = await place.run(sandbox, query(host))
        assert f"recoil allow {kind} {value} " in word(place.access().diagnose(failure)), failure
        assert await place.run(sandbox, query(host), **{key: value}) == "42"


async def ask_proxy(network, request):
    async with AsyncExitStack() as held:
        own = proxy.Proxy(HostList.parse(network), held).listen_outside().hosts[-1]
        (serving,) = [
            task for task in asyncio.all_tasks() if "Proxy._accept" in repr(task.get_coro())
        ]
        reader, writer = await asyncio.open_connection(own.name, own.port)
        writer.write(request)
        writer.write_eof()
        answer = await reader.read()
        writer.close()
    assert serving.cancelled()
    return answer.decode()


async def test_a_name_that_resolves_to_a_private_address_needs_that_address_listed(
    web, names_asked
):
    tunnel = f"CONNECT api.test:{web.port} HTTP/1.1\r\n\r\nGET /in HTTP/1.0\r\n\r\n".encode()
    refusal = await ask_proxy("api.test", tunnel)
    assert refusal.startswith("HTTP/1.1 403")
    assert f"recoil allow net 127.0.0.1:{web.port}" in refusal
    assert web.requests == []
    names_asked.clear()
    assert (await ask_proxy("api.test,127.0.0.1", tunnel)).endswith("hello")
    assert names_asked == ["api.test"]


@settings(max_examples=60)
@given(st.sampled_from([b"", b"CONNECT ", b"GET http://"]), st.binary(max_size=40))
def test_a_garbled_request_is_refused(start, rest):
    request = start + rest.replace(b"\r", b"") + b" HTTP/1.1\r\n\r\n"
    assert asyncio.run(ask_proxy("api.test", request))[:12] in ("HTTP/1.1 400", "HTTP/1.1 403")


@pytest.mark.parametrize(
    "address",
    [
        *("10.1.2.3", "172.16.0.9", "192.168.1.9", "169.254.7.7", "100.64.0.9", "127.0.0.9"),
        *("0.0.0.0", "224.0.0.9", "::1", "fe80::9", "fd00::9", "fec0::9"),
        *("::ffff:10.1.2.3", "64:ff9b::a01:203", "2002:a01:203::1"),
    ],
)
def test_private_addresses_are_recognised_however_they_are_written(address):
    assert not HostList.parse("api.test").allows_address(address, 443)
    assert HostList((Host(address, 443),)).allows_address(address, 443)
    assert not HostList((Host(address, 80),)).allows_address(address, 443)


@pytest.mark.parametrize(
    ("host", "allowed"),
    [
        (Host("a.test", 1), True),
        (Host("x.a.test", 1), False),
        (Host("x.y.b.test", 443), True),
        (Host("x.b.test", 80), False),
        (Host("b.test", 443), False),
        (Host("evilb.test", 443), False),
        (Host("::1", 5432), True),
        (Host("127.0.0.2", 5432), False),
    ],
)
def test_a_list_matches_names_ports_and_subdomains(host, allowed):
    assert HostList.parse("a.test,*.b.test:443,localhost:5432").allows(host) == allowed
