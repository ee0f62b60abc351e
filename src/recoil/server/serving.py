"""A server's life: start, serve, drain."""

import asyncio
import gc
import logging
import signal
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager, suppress

from recoil.base.tasks import TaskScope, wait_for_any
from recoil.config import Configuration
from recoil.core import RuntimeCore
from recoil.masking.logs import MaskingFormatter
from recoil.placement import open_placed
from recoil.server.dispatch import DRAIN_SECONDS, Dispatcher
from recoil.server.protocol import Message
from recoil.server.stdio import StdioClient, take_standard_streams

_WARM_UP_END_SECONDS = 0.5


class RunningServer:
    """A started runtime, ready to serve a transport.

    `stop` resolves to the reason to shut down, such as a signal's name.
    """

    def __init__(self, runtime: RuntimeCore, stop: asyncio.Future[str]) -> None:
        self.runtime = runtime
        self.stop = stop
        # Returns the runtimes that run code: this one or, over HTTP, the owners'.
        self.runtimes: Callable[[], Sequence[RuntimeCore]] = lambda: [runtime]

    async def serve_http(self) -> None:
        from recoil.server.http.app import App
        from recoil.server.http.listening import serve_http

        app = App(self.runtime)
        gc.freeze()
        self.runtimes = app.team.runtimes
        await serve_http(app, self.runtime, self.stop, DRAIN_SECONDS)

    async def serve_stdio(self, hand_over: Callable[[], Message]) -> None:
        """Serve until stdin closes or a signal comes.

        `hand_over` stops the front from answering, and returns the conversation so far.
        """
        dispatcher, begun = Dispatcher(self.runtime), hand_over()
        source, sink = take_standard_streams()
        client = StdioClient(dispatcher, source, sink, begun)
        try:
            await wait_for_any(client.ended, self.stop)
            if self.stop.done():
                await dispatcher.shut_down(DRAIN_SECONDS)
        finally:
            await client.close()


@asynccontextmanager
async def open_server(configuration: Configuration) -> AsyncIterator[RunningServer]:
    """Open a runtime, set up the process's logging and signals, and audit its start and end."""
    stop = _stop_signal()
    async with open_placed(configuration) as runtime:
        handler = logging.StreamHandler()
        handler.setFormatter(MaskingFormatter(runtime.masker))
        logging.basicConfig(handlers=[handler])
        audit = runtime.shared.audit
        audit.record("startup", "success", sandbox=runtime.shared.sandbox.name)
        tasks = TaskScope()
        if not runtime.settings.http:
            tasks.start(runtime.warm_up())
        gc.freeze()
        gc.enable()
        try:
            yield RunningServer(runtime, stop)
        except Exception as error:
            audit.record("shutdown", "failure", reason=str(error))
            raise
        finally:
            await tasks.close(_WARM_UP_END_SECONDS)
        audit.record("shutdown", "success", reason=stop.result() if stop.done() else "stdin closed")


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
