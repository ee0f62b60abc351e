"""The page's routes, and the application that serves them."""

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
from recoil.web import actions, change_views, going_back, views
from recoil.web.access import Address, Guard, Ticket
from recoil.web.listing import SessionList
from recoil.web.page_request import PageRequest, PageState
from recoil.web.reader_state import ReaderState

_BODY_BYTES = 4 << 20

_Handler = Callable[[PageRequest], Awaitable[Response]]
ROUTES: dict[tuple[str, str], _Handler] = {
    ("GET", "/"): views.session_page,
    ("GET", "/entries"): views.earlier_entries,
    ("GET", "/updates"): views.updates,
    ("GET", "/variables"): views.variables,
    ("GET", "/plotly"): views.plotly,
    ("GET", "/export"): views.export,
    ("GET", "/changes"): change_views.changes_page,
    ("GET", "/steps"): change_views.earlier_steps,
    ("GET", "/rows"): change_views.rows,
    ("GET", "/diff"): change_views.diff,
    ("GET", "/forks"): change_views.forks_page,
    # These answer with a dialog, and change nothing. A selection of files is too long for a GET.
    ("POST", "/variable"): views.variable,
    ("POST", "/confirm-revert"): going_back.confirm_revert,
    ("POST", "/confirm-undo"): going_back.confirm_undo,
    ("POST", "/confirm-redo"): going_back.confirm_redo,
    ("POST", "/confirm-edit"): going_back.confirm_edit,
    ("POST", "/confirm-adopt"): going_back.confirm_adopt,
    ("POST", "/confirm-allow"): actions.confirm_allow,
    # These act.
    ("POST", "/revert"): going_back.revert,
    ("POST", "/undo"): going_back.undo,
    ("POST", "/redo"): going_back.redo,
    ("POST", "/edit"): going_back.edit,
    ("POST", "/adopt"): going_back.adopt,
    ("POST", "/allow"): actions.allow,
    ("POST", "/run"): actions.run,
    ("POST", "/interrupt"): actions.interrupt,
    ("POST", "/answer"): actions.answer,
}


def create_app(
    paths: Paths, project: Path | None, address: Address, ticket: Ticket | None
) -> ASGIApp:
    """The page as an ASGI application. With `project`, it shows only that project."""
    state = PageState(SessionList(paths, project), ReaderState(paths.config / "page-seen.json"))

    def route(method: str, path: str, handle: _Handler) -> Route:
        async def endpoint(request: Request) -> Response:
            try:
                arguments = await _arguments(request)
                named = arguments.get("log", ""), arguments.get("project", "")
                listing = await state.sessions.including(*named)
                return await handle(PageRequest(state, listing, arguments))
            except (RecoilError, OSError) as error:
                text = str(RecoilError.wrapping(error)).encode(errors="backslashreplace")
                return PlainTextResponse(text, HTTPStatus.BAD_REQUEST)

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
