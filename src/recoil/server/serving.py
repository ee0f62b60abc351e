"""A server's life: start, serve, drain."""

import asyncio
import gc
import logging
import signal
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from recoil.base.paths import Paths
from recoil.masking.logs import MaskingFormatter
from recoil.placement import open_placed
from recoil.runtime import Runtime
from recoil.server import toolsets
from recoil.server.dispatch import Dispatcher
from recoil.server.stdio import StdioClient, take_standard_streams

# On a signal, open calls get this long; then their cells are ended and they are answered.
DRAIN_SECONDS = 3.0
_LAST_REPLIES_SECONDS = 0.5


async def serve(given: Mapping[str, object]) -> None:
    """Serve until SIGTERM, SIGINT or SIGHUP or, on stdio, until stdin closes."""
    stop = _stop_signal()
    async with open_placed(toolsets.configure(Paths.locate(), given)) as runtime:
        handler = logging.StreamHandler()
        handler.setFormatter(MaskingFormatter(runtime.masker))
        logging.basicConfig(handlers=[handler])
        audit = runtime.shared.audit
        audit.record("startup", "success", sandbox=runtime.shared.sandbox.name)
        try:
            await (_serve_http if runtime.settings.http else _serve_stdio)(runtime, stop)
        except Exception as error:
            audit.record("shutdown", "failure", reason=str(error))
            raise
        audit.record("shutdown", "success", reason=stop.result() if stop.done() else "stdin closed")


async def _serve_http(runtime: Runtime, stop: asyncio.Future[str]) -> None:
    from recoil.server.http.listening import serve_http

    gc.freeze()
    gc.enable()
    await serve_http(runtime, stop, DRAIN_SECONDS)


async def _serve_stdio(runtime: Runtime, stop: asyncio.Future[str]) -> None:
    warming = asyncio.create_task(runtime.warm_up())
    dispatcher = Dispatcher(runtime)
    client = StdioClient(dispatcher, *take_standard_streams())
    gc.freeze()
    gc.enable()
    either: list[asyncio.Future[Any]] = [client.ended, stop]
    try:
        await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
        if stop.done():
            await dispatcher.drain(DRAIN_SECONDS)
            await runtime.close()
            await dispatcher.drain(_LAST_REPLIES_SECONDS)
    finally:
        warming.cancel()
        await client.close()
        await asyncio.wait([warming], timeout=_LAST_REPLIES_SECONDS)


def _stop_signal() -> asyncio.Future[str]:
    loop = asyncio.get_running_loop()
    stop: asyncio.Future[str] = loop.create_future()

    def request_stop(name: str) -> None:
        if not stop.done():
            stop.set_result(name)

    for name in ("SIGTERM", "SIGINT", "SIGHUP"):
        with suppress(NotImplementedError, AttributeError):  # Windows
            loop.add_signal_handler(getattr(signal, name), request_stop, name)
    return stop
