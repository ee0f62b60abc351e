"""A server behind Streamable HTTP."""

from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from typing import Any

import httpx2
from mcp.client.streamable_http import MCP_SESSION_ID, streamable_http_client

from recoil.upstream.definitions import ServerDefinition
from recoil.upstream.stdio import MAX_MESSAGE_BYTES

_CONNECT_SECONDS = 10


@asynccontextmanager
async def open_http(
    definition: ServerDefinition, on_refusal: Callable[[str, bool], None]
) -> AsyncIterator[tuple[Any, Any]]:
    """The streams of an SDK session.

    The SDK hides the status of a refused request, so `on_refusal` gets it, and whether it means
    that the server has forgotten the session.
    """

    async def inspect(response: httpx2.Response) -> None:
        if "text/event-stream" not in response.headers.get("content-type", ""):
            assert isinstance(response.stream, httpx2.AsyncByteStream)
            response.stream = _Capped(response.stream)
        if response.is_error and response.request.method == "POST":
            # The specification says 404, but many servers answer 400.
            lost = response.status_code in (400, 404) and MCP_SESSION_ID in response.request.headers
            on_refusal(f"HTTP {response.status_code} {response.reason_phrase}", lost)

    async with (
        httpx2.AsyncClient(
            headers=dict(definition.headers),
            # Each call has its own deadline, and the pool of calls its own bound.
            timeout=httpx2.Timeout(None, connect=_CONNECT_SECONDS),
            limits=httpx2.Limits(max_connections=None, max_keepalive_connections=20),
            event_hooks={"response": [inspect]},
        ) as client,
        streamable_http_client(
            definition.url,
            http_client=client,
            max_sse_event_size=MAX_MESSAGE_BYTES,
            keep_open_on_network_error=True,
        ) as streams,
    ):
        yield streams


def never_connected(error: BaseException) -> bool:
    return isinstance(error.__cause__, httpx2.ConnectError | httpx2.ConnectTimeout)


class _Capped(httpx2.AsyncByteStream):
    """A response body with a limit on the size of a message."""

    def __init__(self, stream: httpx2.AsyncByteStream) -> None:
        self._stream = stream

    async def __aiter__(self) -> AsyncIterator[bytes]:
        size = 0
        async for chunk in self._stream:
            size += len(chunk)
            if size > MAX_MESSAGE_BYTES:
                raise httpx2.ReadError(f"it sent a message over {MAX_MESSAGE_BYTES >> 20} MiB")
            yield chunk

    async def aclose(self) -> None:
        await self._stream.aclose()
