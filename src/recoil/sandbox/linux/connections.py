"""Telling whether confined code is about to reach a server outside its owner's sandboxes."""

import os
import socket
import struct
from collections.abc import Collection
from contextlib import closing, suppress
from dataclasses import dataclass
from ipaddress import ip_address
from pathlib import Path

from recoil.config.network import Host
from recoil.sandbox.layout import is_within
from recoil.sandbox.linux.broker import Broker, destination, is_tcp, read_address
from recoil.sandbox.linux.listener import Answer, Handler, StoppedCall
from recoil.sandbox.network.loopback import Listeners
from recoil.sandbox.network.proxy import Proxy
from recoil.sandbox.policy import Policy
from recoil.sandbox.running import RunningSandbox
from recoil.sandbox.watcher import Trap

CONNECT = Trap("connect", (42, 203))
LISTEN = Trap("listen", (50, 201))
# Only a call that names an address, as a datagram without a connection does.
SEND_TO = Trap("sendto", (44, 206), (5, 0xFFFFFFFF))


def traps_for(policy: Policy) -> tuple[Trap, ...]:
    """The calls to stop for this alone. In other modes `connect` is stopped anyway."""
    return (CONNECT, LISTEN, SEND_TO) if policy.network == "on" and policy.loopback else ()


@dataclass
class OutsideConnections:
    """Reports each connection that leaves one sandbox to the sandbox's `on_connection`."""

    running: RunningSandbox
    broker: Broker
    proxy: Proxy
    sockets: Collection[Path]
    is_brokered: bool

    def handle(self, then: Handler | None, call: StoppedCall) -> Answer:
        """Report a `connect` or `sendto` that leads outside, and pass the call on to `then`."""
        report = self.running.on_connection
        if report and (self.sockets or self.running.grants.network != "off"):
            # The kernel, or the broker, has the right error for a bad address or descriptor.
            with suppress(OSError, ValueError, struct.error):
                if self._call_leads_outside(call):
                    report(call.process)
        return then(call) if then else None

    def leads_outside(self, peer: tuple[str, int] | Path, is_stream: bool) -> bool:
        """Whether `peer`, an address and port or a Unix socket, is not the owner's own server."""
        if isinstance(peer, Path):
            return is_within(Path(os.path.realpath(peer)), self.sockets)
        address, port = peer
        parsed = ip_address(address)
        is_loopback = (getattr(parsed, "ipv4_mapped", None) or parsed).is_loopback
        if self.running.grants.network != "on":
            if self.is_brokered:
                return self.broker.hosts.allows(Host(address, port))
            return is_loopback and port in self.proxy.private_ports
        if not is_loopback:
            return True
        # The C library connects a datagram socket, and sends nothing, to sort a name's addresses.
        if not is_stream:
            return False
        with closing(Listeners.of_this_network()) as network:
            return not all(map(self.broker.loopback.processes, network.find(address, port)))

    def _call_leads_outside(self, call: StoppedCall) -> bool:
        is_datagram = call.name == SEND_TO.name
        family, raw = read_address(call, 4 if is_datagram else 1)
        if family == socket.AF_UNIX:
            name = os.fsdecode(raw[2:].partition(b"\0")[0])
            return bool(name) and self.leads_outside(Path(f"/proc/{call.thread}/cwd", name), True)
        if family not in (socket.AF_INET, socket.AF_INET6):
            return False
        peer = destination(family, raw)
        return is_datagram or self.leads_outside(peer, is_tcp(call, call.arguments[0]))
