"""The `network` setting: off, on, or a list of hosts."""

import ipaddress
import re
from typing import NamedTuple

_HOST_AND_PORT = re.compile(
    r"(?:\[(?P<ipv6>[^\]]+)\]|(?P<name>[^:\[\]]+))(?::(?P<port>[0-9]{1,5}))?"
)
_NAME = re.compile(r"(\*\.)?[a-z0-9_][a-z0-9_-]*(\.[a-z0-9_][a-z0-9_-]*)*")
_MAX_NAME_CHARS = 253
_SCHEME = re.compile(r"[a-z][a-z0-9+.-]*")
_USUAL_PORTS = {"http": 80, "https": 443}


class Host(NamedTuple):
    """A name, a `*.name` pattern or an address. Without a port, any port."""

    name: str
    port: int | None = None

    def __str__(self) -> str:
        name = f"[{self.name}]" if ":" in self.name else self.name
        return name if self.port is None else f"{name}:{self.port}"


def parse_host(text: str, *, lowest_port: int = 1) -> Host:
    """Parse HOST or HOST:PORT. Raises ValueError for anything else."""
    text = text.strip().lower()
    bare_ipv6 = text.count(":") > 1 and "[" not in text
    parts = _HOST_AND_PORT.fullmatch(f"[{text}]" if bare_ipv6 else text)
    if parts is None:
        raise ValueError(f"not a host: {text}")
    port = int(parts["port"]) if parts["port"] else None
    if port is not None and not lowest_port <= port <= 65535:
        raise ValueError(f"not a port: {port}")
    if parts["ipv6"]:
        return Host(str(ipaddress.IPv6Address(parts["ipv6"])), port)
    name = parts["name"].removesuffix(".")
    if len(name) <= _MAX_NAME_CHARS and not name.isascii():
        name = name.encode("idna").decode()
    if len(name) > _MAX_NAME_CHARS or not _NAME.fullmatch(name) or name in ("on", "off"):
        raise ValueError(f"not a host name: {name}")
    return Host(name, port)


class Origin(NamedTuple):
    """A web origin: a scheme, a host and a port."""

    scheme: str
    host: Host

    def __str__(self) -> str:
        return f"{self.scheme}://{self.host}"


def parse_origin(text: str) -> Origin:
    """Parse SCHEME://HOST or SCHEME://HOST:PORT, normalised as a browser would.

    Raises ValueError.
    """
    scheme, _, rest = text.strip().lower().partition("://")
    host = parse_host(rest.removesuffix("/"))
    if not _SCHEME.fullmatch(scheme) or "*" in host.name:
        raise ValueError(f"not an origin: {text}")
    return Origin(scheme, Host(host.name) if host.port == _USUAL_PORTS.get(scheme) else host)


def parse_hosts(network: str) -> tuple[Host, ...]:
    """The hosts that `network` lists; none for off and on."""
    if network in ("off", "on"):
        return ()
    return tuple(dict.fromkeys(parse_host(item) for item in network.split(",") if item.strip()))


def normalise(network: str) -> str:
    network = network.strip().lower()
    return network if network == "on" else ",".join(map(str, parse_hosts(network))) or "off"


def widen(network: str, more: str) -> str:
    """The `network` value that allows whatever `network` or `more` allows."""
    if "on" in (network, more):
        return "on"
    return normalise(",".join(policy for policy in (network, more) if policy != "off"))


def is_within(network: str, outer: str) -> bool:
    return widen(outer, network) == outer
