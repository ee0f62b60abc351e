"""What the server runs for one confined command, so that it reaches its listed hosts."""

import asyncio
import socket
from contextlib import AsyncExitStack

from recoil.config.network import Host
from recoil.sandbox.network.hosts import HostList
from recoil.sandbox.network.proxy import Proxy, Resolver, resolve_name

# On a private loopback any port will do. This one is unassigned, and below the ephemeral range.
PRIVATE_PROXY_PORT = 31280


class Gateway:
    """Everything that a gateway starts ends when `held` closes."""

    def __init__(
        self, hosts: HostList, held: AsyncExitStack, resolve: Resolver | None = None
    ) -> None:
        self._hosts = hosts
        self._held = held
        self._proxy = Proxy(hosts, resolve or resolve_name)
        self._proxy_port: int | None = None

    @property
    def variables(self) -> dict[str, str]:
        return self._hosts.proxy_variables(self._proxy_port) if self._proxy_port else {}

    def listen_outside(self) -> HostList:
        """Open the proxy on the machine's own loopback. Returns the hosts, with it among them."""
        if not self._hosts.hosts:
            return self._hosts
        listener = socket.create_server(("127.0.0.1", 0))
        self._proxy_port = listener.getsockname()[1]
        self.serve(listener)
        return HostList((*self._hosts.hosts, Host("127.0.0.1", self._proxy_port)))

    def listen_inside(self) -> list[tuple[int, str, int]]:
        """The addresses to listen on in a private network. Give each listener to `serve`."""
        if not self._hosts.hosts:
            return []
        ports = self._hosts.local_ports
        self._proxy_port = next(p for p in range(PRIVATE_PROXY_PORT, 65536) if p not in ports)
        return [
            *((int(socket.AF_INET), "127.0.0.1", port) for port in (self._proxy_port, *ports)),
            *((int(socket.AF_INET6), "::1", port) for port in ports),
        ]

    def serve(self, listener: socket.socket) -> None:
        task = asyncio.create_task(self._proxy.serve(self._held.enter_context(listener)))
        self._held.push_async_callback(asyncio.wait, [task])
        self._held.callback(task.cancel)
