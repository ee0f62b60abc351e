"""The stream between a server and one actor.

Calls to an async actor arrive in any order, and each takes longer than a warm cell. So Ray only
carries the address and a key, and the messages go over one connection of their own.
"""

import asyncio
import os
import pickle
import secrets
import ssl
import struct
from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import cloudpickle

from recoil.errors import ErrorCode, RecoilError

_LENGTH = struct.Struct("!Q")
_KEY_BYTES = 32
_KEY_SECONDS = 10

# A host, a port, and the key that opens it.
Endpoint = tuple[str, int, bytes]


class NodeStream:
    """Length-prefixed pickles over one TCP connection, between trusted ends."""

    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._reader = reader
        self._writer = writer

    @property
    def backlog(self) -> int:
        """The bytes that the network has not taken yet."""
        return self._writer.transport.get_write_buffer_size()

    def send(self, message: object) -> None:
        if not self._writer.is_closing():
            data = cloudpickle.dumps(message)
            self._writer.write(_LENGTH.pack(len(data)) + data)

    async def __aiter__(self) -> AsyncIterator[Any]:
        """Yield messages until either end closes."""
        with suppress(EOFError, OSError):
            while True:
                (size,) = _LENGTH.unpack(await self._reader.readexactly(_LENGTH.size))
                yield pickle.loads(await self._reader.readexactly(size))

    def close(self) -> None:
        self._writer.transport.abort()


def pack(value: object) -> bytes:
    """Pickle the calling program's objects separately, so that a failure costs only one request."""
    with _refusing():
        return bytes(cloudpickle.dumps(value))


def unpack(packed: bytes) -> Any:
    with _refusing():
        return pickle.loads(packed)


@contextmanager
def _refusing() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        cause = f"A value cannot be sent to the session's node: {type(error).__name__}: {error}."
        next_step = "Use plain data, or install its module on every node."
        raise RecoilError(ErrorCode.INVALID_ARGUMENT, cause, next_step) from None


async def invite(host: str) -> tuple[Endpoint, asyncio.Future[NodeStream]]:
    """Listen for one connection that presents a new key. Nothing else from a stranger is read."""
    key = secrets.token_bytes(_KEY_BYTES)
    accepted: asyncio.Future[NodeStream] = asyncio.get_running_loop().create_future()

    async def greet(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with suppress(EOFError, OSError):
            shown = await asyncio.wait_for(reader.readexactly(_KEY_BYTES), _KEY_SECONDS)
            if secrets.compare_digest(shown, key) and not accepted.done():
                listener.close()
                accepted.set_result(NodeStream(reader, writer))
                return
        writer.close()

    listener = await asyncio.start_server(greet, host, 0, ssl=_tls(ssl.PROTOCOL_TLS_SERVER))
    return (host, listener.sockets[0].getsockname()[1], key), accepted


async def accept(invitation: Endpoint) -> NodeStream:
    host, port, key = invitation
    reader, writer = await asyncio.open_connection(host, port, ssl=_tls(ssl.PROTOCOL_TLS_CLIENT))
    writer.write(key)
    return NodeStream(reader, writer)


def _tls(protocol: int) -> ssl.SSLContext | None:
    """The TLS context, with Ray's certificates, or None if Ray itself does not use TLS."""
    if os.environ.get("RAY_USE_TLS", "").lower() not in ("1", "true"):
        return None
    context = ssl.SSLContext(protocol)
    context.load_cert_chain(os.environ["RAY_TLS_SERVER_CERT"], os.environ["RAY_TLS_SERVER_KEY"])
    context.load_verify_locations(os.environ["RAY_TLS_CA_CERT"])
    context.verify_mode = ssl.CERT_REQUIRED
    return context
