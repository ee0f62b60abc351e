"""Who may use the page: a browser on this machine that has the token.

The token travels in the address. A cookie would also go to every other server on this host.
"""

import base64
import hashlib
import json
import os
import secrets
import time
from contextlib import suppress
from dataclasses import asdict, dataclass
from http import HTTPStatus
from pathlib import Path
from typing import Self

from starlette.datastructures import MutableHeaders
from starlette.requests import Request
from starlette.responses import PlainTextResponse, RedirectResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from recoil.base import atomic
from recoil.sandbox.network.tcp_table import read_sockets

HOST = "127.0.0.1"
# Short, because whoever takes the port in between learns the token if the user reloads the page.
REUSE_SECONDS = 180
# Long enough for the first start of a browser that is a snap.
TICKET_SECONDS = 60
_HEADERS = {
    "Cache-Control": "no-store",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
    "X-Frame-Options": "DENY",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
}


@dataclass(frozen=True)
class Address:
    """The page's port and token.

    They are remembered for a short while, so that an open page finds a restarted `recoil ui`.
    """

    port: int
    token: str
    version: int = 1

    @classmethod
    def new(cls, port: int) -> Self:
        return cls(port, secrets.token_urlsafe(24))

    @classmethod
    def recall(cls, file: Path) -> Self | None:
        with suppress(OSError, ValueError, TypeError):
            address = cls(**json.loads(file.read_bytes()))
            if address.version == 1 and time.time() - file.stat().st_mtime < REUSE_SECONDS:
                return address
        return None

    def remember(self, file: Path) -> None:
        atomic.write_text(file, json.dumps(asdict(self)), private=True)

    @property
    def url(self) -> str:
        return f"http://{HOST}:{self.port}/?token={self.token}"


class Ticket:
    """An address to start a browser with, which redirects to the page once, for a short time.

    Other processes can read a browser's command line, so the token cannot go there. Nor can it go
    in a private file, since a snap or a flatpak cannot read Recoil's folders.
    """

    def __init__(self, address: Address) -> None:
        self._address = address
        self._secret = secrets.token_urlsafe(24)
        self._expires = time.monotonic() + TICKET_SECONDS

    @property
    def url(self) -> str:
        return f"http://{HOST}:{self._address.port}/?ticket={self._secret}"

    def redeem(self, request: Request) -> bool:
        given = request.query_params.get("ticket", "")
        if not secrets.compare_digest(given.encode(), self._secret.encode()):
            return False
        if time.monotonic() >= self._expires or self._is_from_another_user(request):
            return False
        self._expires = 0
        return True

    def _is_from_another_user(self, request: Request) -> bool:
        """Whether another user of this machine opened the connection.

        Root does not count, since WSL relays the connections of Windows's browsers as root.
        """
        ends = (request.client and request.client.port, self._address.port)
        rows = (row for row in read_sockets() if (row.port, row.remote_port) == ends)
        return any(row.user not in (0, os.getuid()) for row in rows)


class Guard:
    """Checks Host, Origin and the token before any route is looked up."""

    def __init__(self, app: ASGIApp, address: Address, ticket: Ticket | None) -> None:
        self._app = app
        self._ticket = ticket
        self._address = address

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                headers.update(_HEADERS)
                headers.setdefault("Content-Security-Policy", "default-src 'none'; sandbox")
            await send(message)

        await (self._intercept(Request(scope)) or self._app)(scope, receive, send_with_headers)

    def _intercept(self, request: Request) -> Response | None:
        """A refusal or a ticket's redirect, or None if the request may go on to its route."""
        # Any port, since a tunnel may change it. Joined, a repeated header is never valid.
        host = ", ".join(request.headers.getlist("host"))
        name, _, port = host.partition(":")
        if name not in (HOST, "localhost") or (port and not port.isdecimal()):
            text = f"This page answers only as {HOST} or localhost."
            return PlainTextResponse(text, HTTPStatus.MISDIRECTED_REQUEST)
        if request.headers.getlist("origin") not in ([], [f"http://{host}"]):
            return PlainTextResponse("Other pages may not call this one.", HTTPStatus.FORBIDDEN)
        token, given = self._address.token, request.query_params.get("token", "")
        if secrets.compare_digest(given.encode(), token.encode()):
            return None
        if self._ticket and self._ticket.redeem(request):
            return RedirectResponse(self._address.url, HTTPStatus.SEE_OTHER)
        # Lets a page that lost its connection tell this server from another on the same port.
        answer = f"{request.query_params.get('challenge')} {port} {token}"
        proof = base64.b64encode(hashlib.sha256(answer.encode()).digest()).decode()
        text = (
            "This link has expired, or lacks the page's token.\n\n"
            "Open the address that `recoil ui` printed, or run it again for a new one.\n"
            "Your sessions and their changes are still there.\n"
        )
        return PlainTextResponse(text, HTTPStatus.UNAUTHORIZED, {"Recoil-Proof": proof})
