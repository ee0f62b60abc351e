"""The routes, and the checks that every request passes first."""

from contextlib import suppress
from http import HTTPStatus

from starlette.middleware.cors import CORSMiddleware
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response
from starlette.types import Message, Receive, Scope, Send

from recoil.config.network import parse_host
from recoil.core import RuntimeCore
from recoil.server.http.limits import Rate, read_body
from recoil.server.http.metrics import Metrics
from recoil.server.http.origins import OriginCheck
from recoil.server.http.owner import Owner
from recoil.server.http.owner_registry import OwnerRegistry
from recoil.server.http.refusals import Refusal

_ROUTES = ("/mcp", "/health", "/ready", "/metrics")
# Anyone who reaches the port can be refused, and must not be able to fill the disk that way.
_AUDITED_REFUSALS_PER_SECOND = 10


class App:
    """The ASGI application. It checks each request, then serves MCP, health or metrics."""

    def __init__(self, runtime: RuntimeCore) -> None:
        self.address = parse_host(str(runtime.settings.http), lowest_port=0)
        self._metrics = Metrics()
        self.team = OwnerRegistry(runtime, self._metrics)
        self._settings = runtime.settings
        self._audit = runtime.shared.audit
        self._audit_rate = Rate(_AUDITED_REFUSALS_PER_SECOND)
        self._origins = OriginCheck(runtime.settings, self.address)
        self._with_cors = CORSMiddleware(
            self._answer,
            allow_origins=runtime.settings.allow_origin,
            allow_methods=("GET", "POST", "DELETE"),
            allow_headers=("*",),
            expose_headers=("Mcp-Session-Id", "Retry-After", "WWW-Authenticate"),
        )
        self._add_gauges(runtime)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def counting(message: Message) -> None:
            if message["type"] == "http.response.start":
                self._metrics.requests.labels(_route(scope), int(message["status"])).inc()
            await send(message)

        request = Request(scope, receive)
        try:
            self._origins.check(request)
        except Refusal as refusal:
            await self._refuse(refusal, request, counting)
        else:
            answer = self._with_cors if "origin" in request.headers else self._answer
            await answer(scope, receive, counting)

    async def _answer(self, scope: Scope, receive: Receive, send: Send) -> None:
        request, route = Request(scope, receive), _route(scope)
        try:
            if route == "/mcp":
                with suppress(ClientDisconnect):
                    await self._serve_mcp(request, send)
            else:
                await self._page(request, route)(scope, receive, send)
        except Refusal as refusal:
            await self._refuse(refusal, request, send)

    def _page(self, request: Request, route: str) -> Response:
        _require_page(request, route)
        if route == "/metrics":
            with self._authenticate(request).limits.admitting():
                return self._metrics.response()
        if route == "/ready":
            self._require_ready()
        return JSONResponse({"status": "ok"})

    async def _serve_mcp(self, request: Request, send: Send) -> None:
        owner = self._authenticate(request)
        with owner.limits.admitting():
            await self.team.admit(owner)
            body = await read_body(request, self._settings.max_request_bytes)
            await owner.serve(request, body, send)

    def _authenticate(self, request: Request) -> Owner:
        scheme, _, token = request.headers.get("authorization", "").partition(" ")
        token = token.strip() if scheme.lower() == "bearer" else ""
        if token and (owner := self.team.find(token)):
            request.state.owner = owner.token.name
            return owner
        raise Refusal(
            HTTPStatus.UNAUTHORIZED,
            "The bearer token is unknown or revoked." if token else "There is no bearer token.",
            "Send `Authorization: Bearer TOKEN`, with a token from `recoil token add NAME`.",
            {"WWW-Authenticate": 'Bearer realm="recoil"' + ', error="invalid_token"' * bool(token)},
        )

    def _require_ready(self) -> None:
        self.team.require_tokens()
        if self.team.is_closing:
            cause = "Recoil is shutting down."
            raise Refusal(HTTPStatus.SERVICE_UNAVAILABLE, cause, "Try again once it is back.")

    async def _refuse(self, refusal: Refusal, request: Request, send: Send) -> None:
        is_astray = refusal.status in (HTTPStatus.NOT_FOUND, HTTPStatus.METHOD_NOT_ALLOWED)
        if not is_astray and self._audit_rate.allows_one():
            self._audit.record(
                "auth",
                "rejected",
                owner=getattr(request.state, "owner", None),
                client=request.client and request.client.host,
                httpStatus=int(refusal.status),
                reason=refusal.cause,
            )
        await refusal.response(request.scope, request.receive, send)

    def _add_gauges(self, runtime: RuntimeCore) -> None:
        add, team, admission = self._metrics.add_gauge, self.team, runtime.shared.admission
        add("recoil_owners", "Tokens that may run code.", lambda: len(team.owners))
        add(
            "recoil_sessions",
            "Open sessions.",
            lambda: sum(len(each.registry.sessions()) for each in team.runtimes()),
        )
        add("recoil_cells_running", "Cells and jobs that are running.", lambda: admission.active)
        add(
            "recoil_cells_queued",
            "Cells and jobs that wait for a place.",
            lambda: admission.waiting + sum(owner.share.waiting for owner in team.owners),
        )


def _route(scope: Scope) -> str:
    path: str = scope["path"].removesuffix("/")
    return path if path in _ROUTES else "other"


def _require_page(request: Request, route: str) -> None:
    if route not in _ROUTES:
        raise Refusal(HTTPStatus.NOT_FOUND, "There is nothing here.", "MCP is served at /mcp.")
    if request.method not in ("GET", "HEAD"):
        cause = f"{route} can only be read."
        raise Refusal(HTTPStatus.METHOD_NOT_ALLOWED, cause, "Use GET.", {"Allow": "GET, HEAD"})
