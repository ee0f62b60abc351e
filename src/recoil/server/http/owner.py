"""The runtime and the limits of one token on a running server."""

import asyncio
import logging
from http import HTTPStatus

from starlette.requests import Request
from starlette.types import Send

from recoil.base.tasks import TaskScope, wait_for_any
from recoil.config.hosting import holds_temporary_folders
from recoil.config.tokens import Token, TokenStore
from recoil.core import RuntimeCore
from recoil.errors import RecoilError
from recoil.server.http.calls import HostedDispatcher
from recoil.server.http.limits import OwnerQuota, RequestLimits
from recoil.server.http.metrics import Metrics
from recoil.server.http.refusals import Refusal
from recoil.server.http.transport import Transport

# How long the last replies get to leave.
_FLUSH_SECONDS = 0.05

_logger = logging.getLogger(__name__)


class Owner:
    """The holder of one token.

    Each owner has a separate runtime and transport, so no session name or id reaches another
    owner's.
    """

    def __init__(self, token: Token, server: RuntimeCore, metrics: Metrics) -> None:
        self.token = token
        self.limits = RequestLimits(server.settings.max_requests_per_second)
        self.share = OwnerQuota(server.shared.admission)
        self._server = server
        self._metrics = metrics
        self._transport: Transport | None = None
        self._tasks = TaskScope()
        self._opening = asyncio.Lock()
        self._closing = asyncio.Event()
        self._grace = 0.0

    @property
    def runtime(self) -> RuntimeCore | None:
        return self._transport.dispatcher.runtime if self._transport else None

    async def serve(self, request: Request, body: bytes, send: Send) -> None:
        await (self._transport or await self._open()).serve(request, body, send)

    async def close(self, grace: float = 0) -> None:
        """Give open calls `grace` seconds, then end all the owner's processes and answer them."""
        self._grace = grace
        self._closing.set()
        await self._tasks.wait()

    async def _open(self) -> Transport:
        async with self._opening:
            if self._transport:
                return self._transport
            if self._closing.is_set():
                cause = "Recoil is shutting down, or this token has been revoked."
                raise Refusal(HTTPStatus.SERVICE_UNAVAILABLE, cause, "Try again later.")
            ready: asyncio.Future[Transport] = asyncio.get_running_loop().create_future()
            living = self._tasks.start_for_result(self._live(ready))
            await wait_for_any(ready, living)
            if ready.done():
                return ready.result()
            error = RecoilError.wrapping(living.exception() or RuntimeError("it ended"))
            raise Refusal(HTTPStatus.SERVICE_UNAVAILABLE, error.cause, error.next_step)

    async def _live(self, ready: asyncio.Future[Transport]) -> None:
        name, settings = self.token.name, self._server.settings
        if not holds_temporary_folders(settings.project):
            TokenStore(self._server.configuration.paths).offer_project(name, settings.project)
        async with self._server.open_for_owner(name, self.share) as runtime:
            _logger.info("%s has connected, and works in %s", name, runtime.settings.project)
            dispatcher = HostedDispatcher(runtime, name, self._metrics)
            transport = self._transport = Transport(dispatcher)
            ready.set_result(transport)
            await self._closing.wait()
            await dispatcher.shut_down(self._grace)
            await asyncio.sleep(_FLUSH_SECONDS)
            transport.close()
            self._transport = None
