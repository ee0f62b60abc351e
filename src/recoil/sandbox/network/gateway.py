"""What the server runs for one confined command, so that it reaches its listed hosts."""

import asyncio
import socket
import threading
from collections.abc import Coroutine
from contextlib import AsyncExitStack
from pathlib import Path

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
        listener = self._held.enter_context(socket.create_server(("127.0.0.1", 0)))
        self._proxy_port = listener.getsockname()[1]
        self._start(self._proxy.serve(listener))
        return HostList((*self._hosts.hosts, Host("127.0.0.1", self._proxy_port)))

    def listen_inside(self, channel: socket.socket) -> list[tuple[int, str, int]]:
        """Serve the listeners that arrive on `channel`. Returns the addresses to open them on."""
        ports = self._hosts.local_ports
        self._proxy_port = next(p for p in range(PRIVATE_PROXY_PORT, 65536) if p not in ports)

        async def serve() -> None:
            async with AsyncExitStack() as listeners, asyncio.TaskGroup() as serving:
                while (descriptor := await _receive(channel)) is not None:
                    listener = listeners.enter_context(socket.socket(fileno=descriptor))
                    serving.create_task(self._proxy.serve(listener))

        self._start(serve())
        return [
            *((int(socket.AF_INET), "127.0.0.1", port) for port in (self._proxy_port, *ports)),
            *((int(socket.AF_INET6), "::1", port) for port in ports),
        ]

    def broker(self, channel: socket.socket, sockets: list[Path]) -> None:
        """Answer the seccomp listener that arrives on `channel`."""
        from recoil.sandbox.linux.broker import Broker

        broker = Broker(self.listen_outside(), sockets)

        async def serve() -> None:
            if (listener := await _receive(channel)) is not None:
                threading.Thread(target=broker.serve, args=[listener], daemon=True).start()

        self._start(serve())

    def _start(self, work: Coroutine[None, None, None]) -> None:
        task = asyncio.create_task(work)
        self._held.push_async_callback(asyncio.wait, [task])
        self._held.callback(task.cancel)


async def _receive(channel: socket.socket) -> int | None:
    loop = asyncio.get_running_loop()
    readable = asyncio.Event()
    number = channel.fileno()
    loop.add_reader(number, readable.set)
    try:
        await readable.wait()
    finally:
        loop.remove_reader(number)
    _, descriptors, _, _ = socket.recv_fds(channel, 1, 1)
    return descriptors[0] if descriptors else None
