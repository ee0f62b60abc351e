"""The page's routes."""

from collections.abc import Awaitable, Callable
from http import HTTPStatus
from pathlib import Path
from urllib.parse import parse_qsl

from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from starlette.routing import Route
from starlette.types import ASGIApp

from recoil.base.paths import Paths
from recoil.errors import ErrorCode, RecoilError
from recoil.web import actions, views
from recoil.web.access import Address, Guard, Ticket
from recoil.web.listing import SessionList
from recoil.web.page_request import PageRequest

_BODY_BYTES = 4 << 20

_Handler = Callable[[PageRequest], Awaitable[Response]]
ROUTES: dict[tuple[str, str], _Handler] = {
    ("GET", "/"): views.session_page,
    ("GET", "/entries"): views.entries,
    ("GET", "/updates"): views.updates,
    ("GET", "/variables"): views.variables,
    ("GET", "/variable"): views.variable,
    ("GET", "/diff"): views.diff,
    ("GET", "/plotly"): views.plotly,
    ("GET", "/export"): views.export,
    ("GET", "/back"): actions.confirm_back,
    ("GET", "/revert"): actions.confirm_revert,
    ("GET", "/allow"): actions.confirm_allow,
    ("POST", "/back"): actions.back,
    ("POST", "/revert"): actions.revert,
    ("POST", "/allow"): actions.allow,
    ("POST", "/run"): actions.run,
    ("POST", "/interrupt"): actions.interrupt,
    ("POST", "/answer"): actions.answer,
}


def create_app(
    paths: Paths, project: Path | None, address: Address, ticket: Ticket | None
) -> ASGIApp:
    """With `project`, the page has only that project's sessions."""
    listing = SessionList(paths, project)

    def route(method: str, path: str, handle: _Handler) -> Route:
        async def endpoint(request: Request) -> Response:
            try:
                arguments = await _arguments(request)
                session = await listing.get(arguments["log"]) if "log" in arguments else None
                return await handle(PageRequest(listing, arguments, session))
            except (RecoilError, OSError) as error:
                return PlainTextResponse(str(RecoilError.wrapping(error)), HTTPStatus.BAD_REQUEST)

        return Route(path, endpoint, methods=[method])

    return Guard(
        Starlette(routes=[route(*key, handle) for key, handle in ROUTES.items()]), address, ticket
    )


async def _arguments(request: Request) -> dict[str, str]:
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > _BODY_BYTES:
            raise RecoilError(
                ErrorCode.LIMIT_ERROR, "The request is over 4 MiB.", "Put that much in a file."
            )
    # Unlike Starlette's own parsing, this keeps a file name that is not UTF-8.
    return dict(
        parse_qsl(f"{body.decode(errors='replace')}&{request.url.query}", errors="surrogateescape")
    )
