"""The server's side of one confined process tree: serving what its first stage hands over."""

import asyncio
import errno
import logging
import os
import socket
import threading
from contextlib import AsyncExitStack, ExitStack
from functools import partial
from pathlib import Path

from recoil.sandbox.linux import connections, listener, named_pipes, seccomp
from recoil.sandbox.linux.broker import Broker, connect_across
from recoil.sandbox.linux.file_guard import FileGuard
from recoil.sandbox.linux.live_mounts import add_mounts
from recoil.sandbox.linux.new_files import TRAPS, NewFiles
from recoil.sandbox.network.hosts import HostList
from recoil.sandbox.network.loopback import Loopback, PrivateNetwork
from recoil.sandbox.network.proxy import Proxy
from recoil.sandbox.policy import Policy
from recoil.sandbox.running import RunningSandbox


class Supervisor:
    """Answers one sandbox's stopped calls, runs its proxy, and widens the sandbox after a grant.

    Everything that it starts ends when `held` closes, or else with the tree.
    """

    def __init__(
        self,
        policy: Policy,
        calls: seccomp.Calls,
        sockets: list[Path],
        held: AsyncExitStack,
        new_files: NewFiles | None,
        guard: FileGuard | None,
        running: RunningSandbox,
    ) -> None:
        self._running = running
        self._guard = guard
        self._held = held
        self._new_files = new_files
        self._watcher = policy.watcher
        self._loopback = policy.loopback or Loopback()
        hosts = HostList.parse(policy.network)
        self.proxy = Proxy(hosts, held)
        # What the stage listens on in a private network.
        self.ports = [] if calls.brokered else self.proxy.listen_inside()
        self._broker = Broker(
            self.proxy.listen_outside() if calls.brokered else hosts,
            sockets,
            [Path(os.path.realpath(folder)) for folder in policy.write],
            self._loopback,
            binds=calls.brokered_binds,
            holds_unix=calls.unix_sockets,
        )
        self._handlers = self._broker.handlers
        self._connections = connections.OutsideConnections(
            running, self._broker, self.proxy, sockets, calls.brokered
        )
        self._sees_connections = (
            calls.brokered or calls.joined or connections.CONNECT in calls.traps
        )
        if policy.network == "on":  # Its connections are only watched.
            del self._handlers["connect"]
        self._is_brokered = calls.brokered
        self._checks_pipes = named_pipes.TRAPS.keys() <= set(calls.traps)
        # These two stay as they are where the tree's one listener is taken.
        self._hears_calls = False
        self._network: PrivateNetwork | None = None
        self._widening = asyncio.Lock()
        running.proxy_variables, running.widen_like = self.proxy.variables, self._widen_like

    def receive_from(self, channel: socket.socket) -> None:
        loop = asyncio.get_running_loop()
        loop.add_reader(channel, self._receive, channel)
        self._held.callback(loop.remove_reader, channel)

    async def _widen_like(self, model: RunningSandbox) -> bool:
        async with self._widening:
            old, new = self._running.grants, model.grants
            hosts = HostList.parse(new.network)
            adds_paths = (old.read, old.write) != (new.read, new.write)
            adds_hosts = old.network != new.network
            keeps_hosts = "on" not in (old.network, new.network) and all(
                host in hosts.hosts for host in self.proxy.hosts.hosts
            )
            if old.read - new.read or old.write - new.write or (adds_hosts and not keeps_hosts):
                return False
            self._running.is_widened |= adds_paths or adds_hosts
            try:
                if adds_paths:
                    await asyncio.to_thread(add_mounts, self._running, model)
                if adds_hosts:
                    await self._add_hosts(hosts)
            except OSError as error:
                logging.getLogger("recoil").debug("A sandbox could not be widened: %s", error)
                return False
            self._running.grants = new
            return True

    async def _add_hosts(self, hosts: HostList) -> None:
        if not self._hears_calls or not (self._is_brokered or self._network):
            raise OSError(errno.ENOTSUP, "Its calls are not stopped")
        self.proxy.hosts = hosts
        if network := self._network:
            for family, address, port in self.proxy.listen_inside():
                if (family, address, port) not in self.ports:
                    await self._listen_inside(network, family, address, port)
        else:
            self._broker.hosts = self.proxy.listen_outside()
        self._running.proxy_variables = self.proxy.variables

    async def _listen_inside(
        self, network: PrivateNetwork, family: int, address: str, port: int
    ) -> None:
        with ExitStack() as on_failure:
            try:
                made = await asyncio.to_thread(network.open_socket, family)
                on_failure.enter_context(made).bind((address, port))
            except OSError as error:
                if family == socket.AF_INET6 and error.errno != errno.EADDRINUSE:
                    return  # IPv6 is switched off on this machine.
                raise
            made.listen(socket.SOMAXCONN)
            on_failure.pop_all()
        self.ports = [*self.ports, (family, address, port)]
        network.forwarded = {*network.forwarded, port}
        self.proxy.serve(made)

    def _receive(self, channel: socket.socket) -> None:
        kind, descriptors, _, _ = socket.recv_fds(channel, 1, 2)
        if kind == b"P":
            self.proxy.serve(socket.socket(fileno=descriptors[0]))
        elif kind == b"S":
            self._join(PrivateNetwork(descriptors[0], descriptors[1], {p for *_, p in self.ports}))
        elif kind == b"M":
            self._running.namespace, self._running.root = descriptors
            self._held.callback(self._running.close)
        elif kind == b"L":
            self._answer(descriptors[0])
        elif kind == b"N" and self._watcher:
            self._watcher.unwatched("a container or WSL holds the one seccomp listener")

    def _join(self, network: PrivateNetwork) -> None:
        self._network = network
        self._held.callback(network.close)
        self._loopback.networks.append(network)
        self._held.callback(self._loopback.networks.remove, network)
        self._handlers["connect"] = partial(connect_across, self._loopback, network)

    def _answer(self, notifications: int) -> None:
        self._hears_calls = True
        handlers = {seccomp.number_of(name): (name, each) for name, each in self._handlers.items()}
        if self._sees_connections:
            self._running.leads_outside = self._connections.leads_outside
            for trap in (connections.CONNECT, connections.SEND_TO):
                name, after = handlers.get(number := seccomp.number_of(trap), (trap.name, None))
                handlers[number] = (name, partial(self._connections.handle, after))
        if watcher := self._watcher:
            handle = listener.watching(watcher.before)
            handlers |= {seccomp.number_of(trap): (trap.name, handle) for trap in watcher.traps}
        if new_files := self._new_files:
            for trap in TRAPS:
                name, after = handlers.get(number := seccomp.number_of(trap), (trap.name, None))
                handlers[number] = (name, partial(new_files.handle, trap, after))
        if self._checks_pipes:
            for trap in named_pipes.TRAPS:
                name, after = handlers.get(number := seccomp.number_of(trap), (trap.name, None))
                handlers[number] = (name, partial(named_pipes.handle, trap, after))
        if guard := self._guard:  # Added last, so it runs first: a refused call is not recorded.
            for trap in guard.traps:
                name, after = handlers.get(number := seccomp.number_of(trap), (trap.name, None))
                handlers[number] = (name, partial(guard.handle, trap, after))
        threading.Thread(target=listener.serve, args=[notifications, handlers], daemon=True).start()
