"""`replace` stops before a cell that has reached a server outside the sandbox."""

import socket
import socketserver
import sys
import tempfile
import threading
from contextlib import contextmanager

import pytest

import recoil

pytestmark = pytest.mark.anyio


class Echo(socketserver.BaseRequestHandler):
    def handle(self):
        while data := self.request.recv(100):
            self.request.sendall(data)


@contextmanager
def echoing(kind, address):
    with kind(address, Echo) as server:
        server.daemon_threads = True
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server.server_address
        server.shutdown()


@pytest.fixture
def port():
    with echoing(socketserver.ThreadingTCPServer, ("127.0.0.1", 0)) as (_, port):
        yield port


async def reaches(session, code):
    """Run a cell, and tell whether it is on record as having reached the network."""
    result = await session.run(code)
    assert result.status == "ok", result.text
    return "the network" in session._context.timeline.state.outside


OWN_SERVER = """
server = socket.create_server(("127.0.0.1", 0))
own = socket.create_connection(server.getsockname())
own.send(b"x")
"""


@pytest.mark.parametrize("sandbox", ["bwrap", "landlock"])
@pytest.mark.parametrize("network", ["on", "localhost:{port}"])
async def test_only_the_cells_that_reach_outside_are_marked(project, port, sandbox, network):
    settings = {"sandbox": sandbox, "network": network.format(port=port)}
    async with recoil.open_runtime(project, python=sys.executable, **settings) as runtime:
        session, other = await runtime.create_session(), await runtime.create_session()
        assert not await reaches(other, "1")
        assert not await reaches(session, "import socket, subprocess")
        assert not await reaches(session, OWN_SERVER)
        assert await reaches(session, f"kept = socket.create_connection(('localhost', {port}))")
        assert not await reaches(session, "own.send(b'y')")
        assert await reaches(session, "kept.send(b'x'); kept.recv(1)")
        assert not await reaches(session, "total = 1 + 1")
        assert await reaches(session, "kept.send(b'x'); kept.close()")
        child = f"subprocess.run(['bash', '-c', ': > /dev/tcp/127.0.0.1/{port}'], check=True)"
        assert await reaches(session, child)
        assert not await reaches(session, "subprocess.run(['true'])")
        assert not other._context.timeline.state.outside


async def test_a_datagram_and_an_allowed_socket_count(project):
    with socket.socket(type=socket.SOCK_DGRAM) as sink:
        sink.bind(("127.0.0.1", 0))
        async with recoil.open_runtime(project, python=sys.executable, network="on") as runtime:
            send = f"socket.socket(type=socket.SOCK_DGRAM).sendto(b'x', {sink.getsockname()})"
            assert await reaches(runtime.session(), f"import socket; {send}")
    with (
        tempfile.TemporaryDirectory() as folder,
        echoing(socketserver.ThreadingUnixStreamServer, f"{folder}/db") as path,
    ):
        async with recoil.open_runtime(project, python=sys.executable, allow_socket=[path]) as rt:
            session = rt.session()
            assert not await reaches(session, "import socket; db = socket.socket(socket.AF_UNIX)")
            assert await reaches(session, f"db.connect({path!r})")
            assert await reaches(session, "db.send(b'x'); db.close()")
            assert not await reaches(session, "1")


async def test_without_a_sandbox_new_and_old_connections_count(project, port):
    async with recoil.open_runtime(project, python=sys.executable, sandbox="off") as runtime:
        session, connect = runtime.session(), f"socket.create_connection(('127.0.0.1', {port}))"
        assert await reaches(session, f"import socket; {connect}.close()")
        assert await reaches(session, f"kept = {connect}")
        assert await reaches(session, "kept.send(b'x')")
        # Any program's connection counts, so only some of these cells need be clear.
        assert not all([await reaches(session, "1") for _ in range(20)])


async def test_an_open_connection_counts_where_it_cannot_be_examined(project, port, monkeypatch):
    def deny(pid, descriptor):
        raise PermissionError

    async with recoil.open_runtime(project, python=sys.executable, network="on") as runtime:
        session, connect = runtime.session(), f"socket.create_connection(('127.0.0.1', {port}))"
        assert await reaches(session, f"import socket; kept = {connect}")
        monkeypatch.setattr("recoil.sandbox.linux.listener.take_descriptor", deny)
        assert await reaches(session, "1")
        assert await reaches(session, "kept.close()")
        assert not await reaches(session, "1")


async def test_replace_stops_before_a_cell_that_reached_the_network(serve, port):
    async with serve("--network", f"localhost:{port}") as client:
        await client.ok("import socket; x = 1")
        await client.ok("y = x + 1")
        await client.ok(f"socket.create_connection(('127.0.0.1', {port})).close(); sent = y")
        reply = await client.python("import socket; x = 2", replace=1)
        assert "the network" in reply.text
        assert await client.ok("y, 'sent' in dir()") == "(3, False)"
