"""The server's side of one confined process tree: serving what its first stage hands over."""

import asyncio
import os
import socket
import threading
from contextlib import AsyncExitStack
from functools import partial
from pathlib import Path

from recoil.sandbox.linux import listener, seccomp
from recoil.sandbox.linux.broker import Broker, connect_across
from recoil.sandbox.linux.file_guard import FileGuard
from recoil.sandbox.linux.new_files import TRAPS, NewFiles
from recoil.sandbox.network.hosts import HostList
from recoil.sandbox.network.loopback import Loopback, PrivateNetwork
from recoil.sandbox.network.proxy import Proxy
from recoil.sandbox.policy import Policy
from recoil.sandbox.running import RunningSandbox


class Supervisor:
    """Everything that it starts ends when `held` closes, or else with the tree."""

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
        self._handlers = Broker(
            self.proxy.listen_outside() if calls.brokered else hosts,
            sockets,
            [Path(os.path.realpath(folder)) for folder in policy.write],
            self._loopback,
            binds=calls.brokered_binds,
            holds_unix=calls.unix_sockets,
        ).handlers

    def receive_from(self, channel: socket.socket) -> None:
        loop = asyncio.get_running_loop()
        loop.add_reader(channel, self._receive, channel)
        self._held.callback(loop.remove_reader, channel)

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
        self._held.callback(network.close)
        self._loopback.networks.append(network)
        self._held.callback(self._loopback.networks.remove, network)
        self._handlers["connect"] = partial(connect_across, self._loopback, network)

    def _answer(self, notifications: int) -> None:
        handlers = {seccomp.number_of(name): (name, each) for name, each in self._handlers.items()}
        if watcher := self._watcher:
            handle = listener.watching(watcher)
            handlers |= {seccomp.number_of(trap): (trap.name, handle) for trap in watcher.traps}
        if new_files := self._new_files:
            for trap in TRAPS:
                name, after = handlers.get(number := seccomp.number_of(trap), (trap.name, None))
                handlers[number] = (name, partial(new_files.handle, trap, after))
        if guard := self._guard:  # Added last, so it runs first: a refused call is not recorded.
            for trap in guard.traps:
                name, after = handlers.get(number := seccomp.number_of(trap), (trap.name, None))
                handlers[number] = (name, partial(guard.handle, trap, after))
        threading.Thread(target=listener.serve, args=[notifications, handlers], daemon=True).start()
