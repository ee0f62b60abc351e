"""The HTTP server's life: bind, serve, drain."""

import asyncio
import logging
import socket
from collections.abc import Iterator
from contextlib import contextmanager

import uvicorn
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from recoil.base.tasks import TaskScope, wait_for_any
from recoil.config.network import Host
from recoil.core import RuntimeCore
from recoil.errors import ErrorCode, RecoilError
from recoil.server.http.app import App

# Longer than clients and proxies keep an idle connection, or a request could meet its closing.
_KEEP_ALIVE_SECONDS = 120
# For connections that are still open after every call has been answered.
_LINGER_SECONDS = 1
MAX_HEADER_BYTES = 64 << 10

_logger = logging.getLogger(__name__)


class _Protocol(HttpToolsProtocol):
    """Uvicorn's httptools protocol, with a limit on the size of headers.

    httptools is much faster than h11, but would buffer headers of any size before a token is
    checked.
    """

    _header_bytes = 0

    def data_received(self, data: bytes) -> None:
        self._header_bytes += len(data)
        super().data_received(data)
        if self._header_bytes > MAX_HEADER_BYTES:
            self.send_400_response(f"The headers are larger than {MAX_HEADER_BYTES:,} bytes.")

    def on_body(self, body: bytes) -> None:
        self._header_bytes = 0
        super().on_body(body)

    def on_message_complete(self) -> None:
        self._header_bytes = 0
        super().on_message_complete()


class _Server(uvicorn.Server):
    """A uvicorn server that installs no signal handlers."""

    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        """Leave signals to Recoil, which drains calls while the port is still open."""
        yield


async def serve_http(
    app: App, runtime: RuntimeCore, stop: asyncio.Future[str], drain_seconds: float
) -> None:
    wanted = app.address
    config = uvicorn.Config(
        app,
        http=_Protocol,
        lifespan="off",
        ws="none",
        log_config=None,
        access_log=False,
        server_header=False,
        timeout_keep_alive=_KEEP_ALIVE_SECONDS,
        timeout_graceful_shutdown=_LINGER_SECONDS,
    )
    server = _Server(config)
    with _listen(wanted) as listener:
        _announce(runtime, Host(wanted.name, listener.getsockname()[1]), len(app.team.owners))
        async with TaskScope() as tasks:
            serving = tasks.start_for_result(server.serve([listener]))
            app.team.watch(tasks)
            try:
                await wait_for_any(serving, stop)
            finally:
                await app.team.close(drain_seconds)
                server.should_exit = True
                await serving


def _listen(address: Host) -> socket.socket:
    family = socket.AF_INET6 if ":" in address.name else socket.AF_INET
    try:
        listener = socket.create_server(address, family=family, backlog=socket.SOMAXCONN)
    except OSError as error:
        raise RecoilError(
            ErrorCode.INVALID_ARGUMENT,
            f"Cannot listen on {address}: {error.strerror}.",
            "Give --http an address of this machine and a free port; port 0 picks one.",
        ) from error
    # Connections inherit it. Without it a reply's body waits 40 ms for its headers' ACK.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def _announce(runtime: RuntimeCore, address: Host, owners: int) -> None:
    logging.getLogger(__package__).setLevel(logging.INFO)
    _logger.info("Serving MCP at http://%s/mcp", address)
    warnings = runtime.configuration.take_notices()
    if not owners:
        warnings.append("Nobody can connect until you run: recoil token add NAME")
    for warning in warnings:
        _logger.warning("%s", warning)
