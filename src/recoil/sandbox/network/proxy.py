"""The server's end of a host list: an HTTP proxy, and plain forwarding of local ports."""

import asyncio
import socket
from collections.abc import Sequence
from contextlib import AsyncExitStack, closing, suppress
from urllib.parse import urlsplit

from recoil.base.tasks import TaskScope
from recoil.config.network import Host, parse_host
from recoil.sandbox.network.hosts import LOOPBACK_ADDRESSES, REFUSAL, HostList

_Streams = tuple[asyncio.StreamReader, asyncio.StreamWriter]

# Each connection costs the server two descriptors; further ones wait their turn.
MAX_CONNECTIONS = 128
# A client that sends no request must not keep its place for ever.
REQUEST_TIMEOUT_SECONDS = 30.0
# Short enough to try a host's next address before the client gives up.
CONNECT_TIMEOUT_SECONDS = 10.0
# While the server is out of descriptors, trying again at once would only spin.
ACCEPT_RETRY_SECONDS = 0.1
CHUNK_BYTES = 64 * 1024
# On a private loopback any port will do. This one is unassigned, and below the ephemeral range.
PRIVATE_PORT = 31280

_HOP_HEADERS = (b"connection:", b"keep-alive:", b"proxy-", b"host:")


async def resolve_name(name: str) -> Sequence[str]:
    found = await asyncio.get_running_loop().getaddrinfo(name, None, type=socket.SOCK_STREAM)
    return [str(address[0]) for *_, address in found]


class _Refused(Exception):
    """Holds the status line to answer with. Clients show it, so it carries the advice."""


class Proxy:
    """The HTTP proxy of one confined command. Its tasks end when `held` closes."""

    def __init__(self, hosts: HostList, held: AsyncExitStack) -> None:
        # The variables that point clients at the proxy, set once it has a port.
        self.variables: dict[str, str] = {}
        # Replaced when the user allows another host. Call a `listen_` method again after that.
        self.hosts = hosts
        self._port: int | None = None
        self._held = held
        self._places = asyncio.Semaphore(MAX_CONNECTIONS)

    @property
    def private_ports(self) -> list[int]:
        """The ports of a private network that lead out of it."""
        return [self._port, *self.hosts.local_ports] if self._port else []

    def listen_outside(self) -> HostList:
        """Listen on the machine's own loopback. Returns the hosts, with the proxy among them."""
        if not self.hosts.hosts:
            return self.hosts
        if self._port is None:
            listener = socket.create_server(("127.0.0.1", 0))
            self._port = listener.getsockname()[1]
            self.serve(listener)
        self.variables = self.hosts.proxy_variables(self._port)
        return HostList((*self.hosts.hosts, Host("127.0.0.1", self._port)))

    def listen_inside(self) -> list[tuple[int, str, int]]:
        """The addresses to listen on in a private network. Give each listener to `serve`."""
        if not self.hosts.hosts:
            return []
        ports = self.hosts.local_ports
        own = self._port = self._port or next(
            n for n in range(PRIVATE_PORT, 65536) if n not in ports
        )
        self.variables = self.hosts.proxy_variables(own)
        return [
            *((int(socket.AF_INET), "127.0.0.1", port) for port in (own, *ports)),
            *((int(socket.AF_INET6), "::1", port) for port in ports),
        ]

    def serve(self, listener: socket.socket) -> None:
        tasks = TaskScope()
        tasks.start(self._accept(self._held.enter_context(listener)))
        self._held.push_async_callback(tasks.close)

    async def _accept(self, listener: socket.socket) -> None:
        """Serve until cancelled: as plain TCP on a listed local port, else as an HTTP proxy."""
        port = listener.getsockname()[1]
        plain = Host("localhost", port) if port in self.hosts.local_ports else None
        listener.setblocking(False)
        async with asyncio.TaskGroup() as connections:
            while True:
                try:
                    client, _ = await asyncio.get_running_loop().sock_accept(listener)
                except OSError:
                    await asyncio.sleep(ACCEPT_RETRY_SECONDS)
                    continue
                try:
                    await self._places.acquire()
                except BaseException:
                    client.close()
                    raise
                task = connections.create_task(self._relay(client, plain))
                task.add_done_callback(lambda _: self._places.release())

    async def _relay(self, client: socket.socket, plain: Host | None) -> None:
        with suppress(OSError, EOFError, _Refused):
            near = await asyncio.open_connection(sock=client)
            with closing(near[1]):
                far = await (self._connect(plain) if plain else self._answer(*near))
                with closing(far[1]):
                    await asyncio.gather(_copy(near[0], far[1]), _copy(far[0], near[1]))

    async def _answer(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> _Streams:
        try:
            host, forwarded = await _read_request(reader)
            far = await self._connect(host)
        except _Refused as refusal:
            line = f"{refusal}\r\n".encode("ascii", "replace")
            writer.write(b"HTTP/1.1 %bConnection: close\r\n" % line)
            writer.write(b"Content-Length: %d\r\n\r\n%b" % (len(line), line))
            raise
        if forwarded:
            far[1].write(forwarded)
        else:
            writer.write(b"HTTP/1.1 200 Connected\r\n\r\n")
        return far

    async def _connect(self, host: Host) -> _Streams:
        # An unlisted name is not even looked up, since a query can carry data out.
        if not self.hosts.allows(host):
            raise _Refused(f"403 {REFUSAL} {host}")
        try:
            is_local = host.name == "localhost"
            found = LOOPBACK_ADDRESSES if is_local else await resolve_name(host.name)
        except (OSError, UnicodeError) as error:
            raise _Refused(f"502 Cannot find {host.name}") from error
        allowed = [address for address in found if self.hosts.allows_address(address, host.port)]
        if found and not allowed:
            private = Host(found[0], host.port)
            raise _Refused(f"403 {REFUSAL} {private} (the private address of {host.name})")
        # Connect to the address that was checked: a second look-up could answer differently.
        for address in allowed:
            with suppress(OSError):
                async with asyncio.timeout(CONNECT_TIMEOUT_SECONDS):
                    return await asyncio.open_connection(address, host.port)
        raise _Refused(f"502 Cannot connect to {host}")


async def _read_request(reader: asyncio.StreamReader) -> tuple[Host, bytes]:
    """Where a request leads, and what to send there first: nothing for a tunnel."""
    try:
        async with asyncio.timeout(REQUEST_TIMEOUT_SECONDS):
            line, *headers = (await reader.readuntil(b"\r\n\r\n")).strip().split(b"\r\n")
        method, target, version = line.decode("ascii").split()
        if method == "CONNECT":
            host = parse_host(target)
            return Host(host.name, host.port or 443), b""
        url = urlsplit(target)
        if url.scheme != "http":
            raise ValueError(target)
        host = parse_host(url.netloc.rpartition("@")[2])
    except (ValueError, asyncio.LimitOverrunError) as error:
        raise _Refused("400 Not a proxy request") from error
    path = (url.path or "/") + (f"?{url.query}" if url.query else "")
    kept = [header for header in headers if not header.lower().startswith(_HOP_HEADERS)]
    # One request a connection, or the client would send its next, for any host, to this one.
    head = f"{method} {path} {version}\r\nHost: {host}\r\nConnection: close".encode()
    return Host(host.name, host.port or 80), b"\r\n".join([head, *kept, b"", b""])


async def _copy(source: asyncio.StreamReader, sink: asyncio.StreamWriter) -> None:
    try:
        while chunk := await source.read(CHUNK_BYTES):
            sink.write(chunk)
            await sink.drain()
        sink.write_eof()
    except (OSError, RuntimeError):
        sink.close()  # Which ends the copy in the other direction too.
