"""Checking Host and Origin, so that no web page reaches the server by rebinding a name to it."""

from contextlib import suppress
from fnmatch import fnmatchcase
from http import HTTPStatus

from starlette.requests import Request

from recoil.config import Settings
from recoil.config.network import Host, parse_host, parse_origin
from recoil.server.http.refusals import Refusal

_LOOPBACK = ("localhost", "127.0.0.1", "::1")
_SHOWN_CHARS = 100


class OriginCheck:
    """Refuses a request whose Host or Origin is neither the server's own nor allowed.

    The server's own names are accepted with any port, since containers and tunnels change the port.
    """

    def __init__(self, settings: Settings, bound: Host) -> None:
        self._own_names = (*_LOOPBACK, bound.name)
        self._hosts = [parse_host(text) for text in settings.allow_host]
        self._origins = settings.allow_origin

    def check(self, request: Request) -> None:
        # The address that the connection came in on, which a wildcard bind does not tell.
        names = (*self._own_names, request.scope["server"][0])
        # Joined, a repeated header is never valid.
        host = ", ".join(request.headers.getlist("host"))
        if not self._accepts_host(host, names):
            raise Refusal(
                HTTPStatus.MISDIRECTED_REQUEST,
                f"This server does not answer to the host {host[:_SHOWN_CHARS]!r}.",
                "Whoever runs it can add the name with --allow-host.",
            )
        origin = ", ".join(request.headers.getlist("origin"))
        if origin and not self._accepts_origin(origin, host, names):
            raise Refusal(
                HTTPStatus.FORBIDDEN,
                f"This server takes no requests from pages of {origin[:_SHOWN_CHARS]!r}.",
                "Whoever runs it can add the origin with --allow-origin.",
            )

    def _accepts_host(self, text: str, names: tuple[str, ...]) -> bool:
        with suppress(ValueError):
            host = parse_host(text)
            return host.name in names or any(
                fnmatchcase(host.name, allowed.name) and allowed.port in (None, host.port)
                for allowed in self._hosts
            )
        return False

    def _accepts_origin(self, text: str, host: str, names: tuple[str, ...]) -> bool:
        with suppress(ValueError):
            origin = parse_origin(text)
            is_own = origin.host.name in names or origin.host == parse_host(host)
            return str(origin) in self._origins or (is_own and origin.scheme in ("http", "https"))
        return False
