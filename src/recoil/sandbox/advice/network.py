"""Advice for a connection that failed."""

import errno
import re
from contextlib import suppress

from recoil.config.network import Host, parse_host
from recoil.sandbox.advice.failure import Advice, Failure, blocked
from recoil.sandbox.model_caches import model_caches
from recoil.sandbox.network.hosts import REFUSAL, HostList, is_local
from recoil.sandbox.resolved_access import ResolvedAccess

_PROXY_REFUSAL = re.compile(re.escape(REFUSAL) + r" ([\w.:\[\]-]*[\w\]])")
# Unlike a file's, a socket's error is not followed by a name.
_DENIED = re.compile(r"(Permission denied|not permitted)(?!: b?['\"])")
_LISTENING = re.compile(r"socketserver\.py|create_server|start_server|\.(bind|listen)\(")
_UNIX = re.compile(r"AF_UNIX|multiprocessing|_unix_")
_NO_ROUTE = re.compile(
    r"network is unreachable|name resolution|name or service not known|nodename nor servname"
    r"|failed to resolve|(could not|couldn't|unable to) (resolve|translate) host|dns error"
    r"|EAI_AGAIN|dial tcp: lookup|failed to download extension[\s\S]{0,999}connection",
    re.I,
)
_REFUSED = re.compile(
    r"connection refused|connect call failed|connection attempts failed|failed to connect to", re.I
)
_CONNECTING = re.compile(r"socket|connect|urlopen", re.I)
_NO_DOWNLOAD = re.compile(
    rf"{_NO_ROUTE.pattern}|{REFUSAL}|LocalEntryNotFound|offline ?mode|couldn't connect to", re.I
)
_HOST = r"(?P<name>[\w.:-]{1,253})"
_ADDRESSES = [
    re.compile(pattern)
    for pattern in (
        rf"host='{_HOST}', port=(?P<port>\d+)",
        rf'server at "{_HOST}"(?: \([^)\n]*\))?, port (?P<port>\d+)',
        rf'host name "{_HOST}"(?P<port>)',
        rf"""\(["']{_HOST}["'], *(?P<port>\d+)""",
        rf"[Ff]ailed to connect to {_HOST} port (?P<port>\d+)",
        r"(?:resolve host(?: address|:)|EAI_AGAIN|tcp: lookup) \W?(?P<name>[\w.-]+)(?P<port>)",
        r"\w://(?:[^\s/@]{1,200}@)?(?P<name>[\w.-]{1,253})(?::(?P<port>\d+))?",
    )
]


def about_models(failure: Failure, resolved: ResolvedAccess) -> Advice:
    """Offer the user's cache of models when the download of a model was blocked."""
    if resolved.policy.network == "on" or not _NO_DOWNLOAD.search(failure.messages):
        return None
    hosts = HostList.parse(resolved.policy.network)
    for cache in model_caches():
        if re.search(cache.error, failure.text) and not hosts.allows(Host(cache.host, 443)):
            is_unused = cache.variable not in resolved.variables and not resolved.settings.http
            if is_unused and cache.has_models:
                return blocked(cache.name, cache.host, resolved, "read", cache.folder)
            if (
                "HF_HUB_OFFLINE" in resolved.variables
            ):  # The library did not try, so no host is named.
                return blocked("connection", cache.host, resolved, "net")
    return None


def about_proxy(failure: Failure, resolved: ResolvedAccess) -> Advice:
    with suppress(ValueError):
        if refusal := _PROXY_REFUSAL.search(failure.messages):
            host = parse_host(refusal[1])
            if not HostList.parse(resolved.policy.network).allows(host):
                return blocked("connection", host, resolved, "net")
    return None


def about_network(failure: Failure, resolved: ResolvedAccess, code: str) -> Advice:
    messages = failure.messages
    numbers = {error.errno for error in failure.errors if not error.paths}
    denied = numbers & {errno.EACCES, errno.EPERM} or _DENIED.search(messages)
    denied = denied and _CONNECTING.search(failure.text)
    if resolved.policy.network == "on" or (denied and _UNIX.search(failure.text)):
        return None
    if denied and _LISTENING.search(failure.text):
        return None
    if denied and "SOCK_DGRAM" in failure.source:
        return blocked("udp", "", resolved, "net", "on")
    no_route = denied or errno.ENETUNREACH in numbers or _NO_ROUTE.search(messages)
    if not (no_route or errno.ECONNREFUSED in numbers or _REFUSED.search(messages)):
        return None
    # A client's own words come first: its frames may hold the address of a proxy.
    host = _host_in(messages, _ADDRESSES[:1]) or (failure.address and _host(*failure.address))
    host = host or _host_in(messages) or _host_in(failure.source) or _host_in(code)
    if host is None:
        return blocked("network", "", resolved, "net", "HOST:PORT") if no_route else None
    if is_local(host.name):
        host = Host("localhost", host.port)
    if HostList.parse(resolved.policy.network).allows(host):
        bypassed = no_route and not is_local(host.name)
        return blocked("bypassing_proxy", host, resolved, "net", "on") if bypassed else None
    if no_route or (is_local(host.name) and _is_listening(host.port)):
        return blocked("connection", host, resolved, "net")
    return None


def _host_in(text: str, patterns: list[re.Pattern[str]] = _ADDRESSES) -> Host | None:
    matches = (match for pattern in patterns for match in pattern.finditer(text))
    return next(filter(None, (_host(match["name"], match["port"]) for match in matches)), None)


def _host(name: str, port: int | str) -> Host | None:
    with suppress(ValueError):
        return parse_host(str(Host(parse_host(name).name, int(port) if port else None)))
    return None


def _is_listening(port: int | None) -> bool:
    """Whether a server listens on this port of the machine, outside the private loopback."""
    import psutil

    with suppress(psutil.Error):
        servers = [c for c in psutil.net_connections("tcp") if c.status == psutil.CONN_LISTEN]
        return any(server.laddr and server.laddr.port == port for server in servers)
    return False
