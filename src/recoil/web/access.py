"""Who may use the page: a browser on this machine that has the token.

The token travels in the address. A cookie would also go to every other server on this host.
"""

import base64
import hashlib
import json
import secrets
import time
from contextlib import suppress
from dataclasses import asdict, dataclass
from http import HTTPStatus
from pathlib import Path
from typing import Self

from starlette.datastructures import MutableHeaders
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from recoil.base import atomic

HOST = "127.0.0.1"
# Short, because whoever takes the port in between learns the token if the user reloads the page.
REUSE_SECONDS = 180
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
    """Remembered for a short while, so that an open page finds a restarted `recoil ui`."""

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


class Guard:
    """Checks Host, Origin and the token before any route is looked up."""

    def __init__(self, app: ASGIApp, address: Address) -> None:
        self._app = app
        self._address = address

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                headers.update(_HEADERS)
                headers.setdefault("Content-Security-Policy", "default-src 'none'; sandbox")
            await send(message)

        await (self._refusal(Request(scope)) or self._app)(scope, receive, send_with_headers)

    def _refusal(self, request: Request) -> Response | None:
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
        # Lets a page that lost its connection tell this server from another on the same port.
        answer = f"{request.query_params.get('challenge')} {port} {token}"
        proof = base64.b64encode(hashlib.sha256(answer.encode()).digest()).decode()
        text = "This address lacks the page's token. Open the one that `recoil ui` printed."
        return PlainTextResponse(text, HTTPStatus.UNAUTHORIZED, {"Recoil-Proof": proof})
