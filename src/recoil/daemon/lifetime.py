"""The two lives of a server: with its client, or kept beyond it."""

import asyncio
import logging
import socket
import sys
from collections.abc import Callable
from contextlib import AsyncExitStack
from typing import Any

from recoil.config import Configuration
from recoil.daemon.async_link import AsyncLink
from recoil.daemon.link import Message
from recoil.daemon.matching import Newcomer, Parse, Terms
from recoil.daemon.service import Service
from recoil.errors import RecoilError
from recoil.server import serving
from recoil.server.dispatch import Dispatcher


async def serve(configuration: Configuration, hand_over: Callable[[], Message]) -> None:
    """Until SIGTERM, SIGINT or SIGHUP or, on stdio, until stdin closes."""
    async with serving.open_server(configuration) as server, AsyncExitStack() as stack:
        if sys.platform != "win32":
            service = Service(configuration.paths, lambda: server.runtimes())
            try:
                await stack.enter_async_context(service.listening())
            except OSError as error:
                logging.getLogger(__name__).warning("`recoil ui` will not find this: %s", error)
        await (
            server.serve_http() if configuration.settings.http else server.serve_stdio(hand_over)
        )


async def serve_kept(fd: int, parse: Parse) -> None:
    """`fd` is a link to the front that has started this process, and is its first client."""
    from recoil.daemon.keeping import KeptRuntime

    connection = socket.socket(fileno=fd)
    connection.set_inheritable(False)
    front = AsyncLink(connection)
    if not (offer := await front.receive()):
        return
    try:
        terms = Terms(Newcomer(offer, parse))
        async with serving.open_server(terms.configure(terms.first)) as server:
            runtime = server.runtime
            service = Service(runtime.configuration.paths, lambda: [runtime])
            kept = service.kept = KeptRuntime(Dispatcher(runtime), terms, parse, service.stem)
            async with service.listening():
                service.attend(front, kept.serve(front, terms.first))
                watching = asyncio.create_task(kept.watch())
                any_of: list[asyncio.Future[Any]] = [kept.ended, server.stop, watching]
                await asyncio.wait(any_of, return_when=asyncio.FIRST_COMPLETED)
                await kept.end("Recoil was told to quit")
                if not server.stop.done():
                    server.stop.set_result(kept.ended.result())
    except (RecoilError, OSError) as error:
        await front.send({"error": str(error)})
