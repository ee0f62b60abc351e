"""The list of hosts that code may connect to."""

from contextlib import suppress
from dataclasses import dataclass
from ipaddress import IPv4Address, IPv6Address, IPv6Network, ip_address
from typing import Self

from recoil.config.network import Host, parse_hosts

LOOPBACK_ADDRESSES = ("127.0.0.1", "::1")
# An ordinary user cannot listen below this, not even on a private loopback.
FIRST_OPEN_PORT = 1024
# How the proxy words a refusal, ahead of the host.
REFUSAL = "Blocked by the Recoil sandbox: recoil allow net"

_NAT64 = IPv6Network("64:ff9b::/96")


@dataclass(frozen=True)
class HostList:
    """The hosts of a `network` setting, with wildcards and optional ports."""

    hosts: tuple[Host, ...]

    @classmethod
    def parse(cls, network: str) -> Self:
        return cls(parse_hosts(network))

    def allows(self, host: Host) -> bool:
        return any(_covers(listed, host) for listed in self.hosts)

    def allows_address(self, address: str, port: int | None) -> bool:
        """Whether a listed name may lead here: whoever runs its DNS chooses the address."""
        return _is_public(ip_address(address)) or self.allows(Host(address, port))

    @property
    def local_ports(self) -> list[int]:
        """The ports of this machine that code reaches as plain TCP."""
        ports = {host.port or 0 for host in self.hosts if is_local(host.name)}
        return sorted(port for port in ports if port >= FIRST_OPEN_PORT)

    def proxy_variables(self, proxy_port: int) -> dict[str, str]:
        """The variables that make pip, requests, httpx and curl use the proxy."""
        local = {host.port for host in self.hosts if is_local(host.name)}
        url = f"http://127.0.0.1:{proxy_port}"
        direct = (
            ",".join(("localhost", *LOOPBACK_ADDRESSES)) if local <= set(self.local_ports) else ""
        )
        variables = {"http_proxy": url, "https_proxy": url, "no_proxy": direct}
        return variables | {name.upper(): value for name, value in variables.items()}


def is_local(name: str) -> bool:
    return _canonical(name) == "localhost"


def _covers(listed: Host, host: Host) -> bool:
    if listed.port not in (None, host.port):
        return False
    if listed.name.startswith("*."):
        return host.name.endswith(listed.name[1:])
    return _canonical(listed.name) == _canonical(host.name)


def _canonical(name: str) -> str:
    with suppress(ValueError):
        address = ip_address(name)
        name = str(getattr(address, "ipv4_mapped", None) or address)
    return "localhost" if name in LOOPBACK_ADDRESSES else name


def _is_public(address: IPv4Address | IPv6Address) -> bool:
    if isinstance(address, IPv6Address):
        translated = IPv4Address(int(address) & 0xFFFFFFFF) if address in _NAT64 else None
        if inner := address.ipv4_mapped or address.sixtofour or translated:
            return _is_public(inner)
        if address.is_site_local:
            return False
    return address.is_global and not (address.is_multicast or address.is_reserved)
