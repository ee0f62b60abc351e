"""A server on stdio: starting it, and JSON-RPC over its pipes.

The SDK's transport has no limit on a line, logs each stray one, and leaves the process running if
Recoil is killed. Here a babbling server also gets only a small share of the event loop.
"""

import asyncio
import itertools
import json
import os
import sys
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import Any, Self

import anyio
from mcp import types
from mcp.client.stdio import get_default_environment
from mcp.shared.exceptions import ConnectionClosedError, MCPError
from mcp.shared.message import SessionMessage

from recoil.base.lines import LineSplitter
from recoil.base.tasks import TaskScope
from recoil.sandbox.base_env import CERTIFICATES
from recoil.upstream import guard
from recoil.upstream.definitions import UPSTREAM_MARK, ServerDefinition
from recoil.upstream.tools import Json

MAX_MESSAGE_BYTES = 64 << 20
_READ_BYTES = 64 << 10
# Lines are handled in batches this long, so that other work gets its turns.
_BATCH_SECONDS = 0.001
# After a batch of lines that answer nothing, the reader rests this many times as long.
_REST_FACTOR = 9
_WANTED_NOTIFICATIONS = ("notifications/tools/", "notifications/subscriptions/")
# The SDK's session counts its requests from 1.
_FIRST_DIRECT_ID = 1_000_000_000
_EXIT_SECONDS = 2 * guard.GRACE_SECONDS + 5
# What a server needs to write text, and to fetch its own package on a company's network.
_ALSO_INHERITED = (
    *("LANG", "LC_ALL", "TZ", "TMPDIR", "NODE_EXTRA_CA_CERTS", *CERTIFICATES),
    *("http_proxy", "https_proxy", "no_proxy", "HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY"),
)
# These prefer packages and settings that they find in the working folder.
_PACKAGE_RUNNERS = ("npx", "pnpx", "bunx")

_encode = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode


@asynccontextmanager
async def open_stdio(
    definition: ServerDefinition, project: Path, on_end: Callable[[str, str], None]
) -> AsyncIterator[tuple[Any, Any]]:
    """Start a server, and yield an SDK session's streams.

    `on_end` gets why it ended, and its stderr.
    """
    argv, cwd, variables = _command(definition, project)
    lifeline, held = os.pipe()
    with open(held, "wb") as holding:
        try:
            process = await asyncio.create_subprocess_exec(
                *(sys.executable, "-I", "-S", guard.__file__, str(lifeline), *argv),
                stdin=asyncio.subprocess.PIPE,
                stdout=asyncio.subprocess.PIPE,
                stderr=asyncio.subprocess.PIPE,
                cwd=cwd,
                env=variables,
                pass_fds=[lifeline],
                start_new_session=True,
            )
        finally:
            os.close(lifeline)
        pipes = Pipes(process, on_end)
        try:
            yield pipes.incoming, pipes
        finally:
            holding.close()
            await pipes.finish(_EXIT_SECONDS)


def _command(definition: ServerDefinition, project: Path) -> tuple[list[str], Path, dict[str, str]]:
    """The server's command line, working folder and variables.

    Unless the entry names its own `cwd`, they keep it from loading files that code put in the
    project.
    """
    argv, cwd = list(definition.argv), project / (definition.cwd or "")
    inherited = {name: os.environ[name] for name in _ALSO_INHERITED if name in os.environ}
    variables = get_default_environment() | inherited
    if definition.cwd is None and not {"-m", "-c"}.isdisjoint(argv):
        variables["PYTHONSAFEPATH"] = "1"
    if definition.cwd is None and os.path.basename(argv[0]) in _PACKAGE_RUNNERS:
        cwd = Path(project.anchor)
        argv = [str(project / word) if word.split("/")[0] in (".", "..") else word for word in argv]
    return argv, cwd, {**variables, **definition.env, UPSTREAM_MARK: "1"}


class Pipes:
    """JSON-RPC over a server's pipes. An SDK session reads `incoming`, and writes with `send`.

    `on_end` gets why the server ended, and its stderr.
    """

    def __init__(
        self, process: asyncio.subprocess.Process, on_end: Callable[[str, str], None]
    ) -> None:
        assert process.stdin and process.stdout and process.stderr
        self._process = process
        self._stdin, self._stdout = process.stdin, process.stdout
        self._to_session, self.incoming = anyio.create_memory_object_stream[SessionMessage](16)
        # By id: the future of a direct request, or None for one of the session's.
        self._awaited: dict[str, asyncio.Future[Json | None] | None] = {}
        self._direct_ids = itertools.count(_FIRST_DIRECT_ID)
        self._tasks = TaskScope()
        self._stderr_tail = self._tasks.start(_tail(process.stderr))
        self._reading = self._tasks.start(self._read(on_end))

    async def request(self, method: str, params: Json) -> Any:
        """Send a request and return its unchecked result.

        Bypassing the SDK's session halves the cost.
        """
        number = next(self._direct_ids)
        answer: Json | None = None
        if not self._reading.done():
            future = self._awaited[str(number)] = asyncio.get_running_loop().create_future()
            try:
                self._write({"id": number, "method": method, "params": params})
                answer = await future
            finally:
                if self._awaited.pop(str(number), None):
                    self._write(
                        {"method": "notifications/cancelled", "params": {"requestId": number}}
                    )
        if answer is None:
            raise ConnectionClosedError(types.CONNECTION_CLOSED, "Connection closed")
        if answer.get("error") is not None:
            raise MCPError.from_error_data(types.ErrorData.model_validate(answer["error"]))
        return answer.get("result")

    @property
    def is_clogged(self) -> bool:
        """Whether the server has left so much input unread that no more should be buffered."""
        return self._stdin.transport.get_write_buffer_size() > MAX_MESSAGE_BYTES

    async def send(self, outgoing: SessionMessage) -> None:
        message = outgoing.message
        if isinstance(message, types.JSONRPCRequest):
            self._awaited[str(message.id)] = None
        if not self.is_clogged:
            self._write(message.model_dump(by_alias=True, exclude_unset=True, mode="json"))

    async def aclose(self) -> None:
        self._stdin.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    async def finish(self, seconds: float) -> None:
        """Fail the open requests, and wait this long for the process to exit."""
        self._reading.cancel()
        self._stdin.close()
        self.incoming.close()
        await asyncio.wait([self._reading])
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await _tail(self._stdout)
                await self._process.wait()
        self._tasks.cancel()

    def _write(self, fields: Json) -> None:
        if not self._stdin.is_closing():  # Otherwise the reader is about to report the exit.
            self._stdin.write(_encode({"jsonrpc": "2.0", **fields}).encode() + b"\n")

    async def _read(self, on_end: Callable[[str, str], None]) -> None:
        try:
            with self._to_session, suppress(anyio.BrokenResourceError):
                on_end(*await self._read_to_end())
        finally:
            for future in self._awaited.values():
                if future and not future.done():
                    future.set_result(None)
            self._awaited.clear()

    async def _read_to_end(self) -> tuple[str, str]:
        splitter = LineSplitter(MAX_MESSAGE_BYTES)
        while data := await self._stdout.read(_READ_BYTES):
            lines = splitter.feed(data)
            await self._deliver([line.data for line in lines if not line.is_too_long])
            if splitter.is_too_long or any(line.is_too_long for line in lines):
                return f"it sent a message over {MAX_MESSAGE_BYTES >> 20} MiB", ""
        with suppress(TimeoutError):
            async with asyncio.timeout(1):
                code = await self._process.wait()
                return f"it exited with code {code}", await asyncio.shield(self._stderr_tail)
        return "it closed its output", ""

    async def _deliver(self, lines: list[bytearray]) -> None:
        noise = 0.0
        for line in lines:
            began, awaited = time.perf_counter(), len(self._awaited)
            message = self._route(line)
            if len(self._awaited) == awaited:
                noise += time.perf_counter() - began
            if message is not None:
                await self._to_session.send(SessionMessage(message))
            if noise > _BATCH_SECONDS:
                await asyncio.sleep(min(noise, 0.1) * _REST_FACTOR)
                noise = 0
        if noise:
            await asyncio.sleep(noise * _REST_FACTOR)

    def _route(self, line: bytearray) -> types.JSONRPCMessage | None:
        """Resolve a direct request, or return the message for the SDK's session.

        Other lines are dropped.
        """
        if (start := line.find(b"{")) < 0:  # A stray `print` may precede a message.
            return None
        try:
            fields = json.loads(line[start:].decode(errors="replace"))
        except (ValueError, RecursionError):
            return None
        number = str(fields.get("id"))
        if is_answer := "method" not in fields:
            if number not in self._awaited:
                return None
            if future := self._awaited.pop(number):
                if not future.done():
                    future.set_result(fields)
                return None
        elif "id" not in fields and not str(fields["method"]).startswith(_WANTED_NOTIFICATIONS):
            return None
        try:
            return types.jsonrpc_message_adapter.validate_python(fields, by_name=False)
        except ValueError:
            error = types.ErrorData(code=types.PARSE_ERROR, message="Its answer is not JSON-RPC.")
            return types.JSONRPCError(jsonrpc="2.0", id=number, error=error) if is_answer else None


async def _tail(stream: asyncio.StreamReader) -> str:
    """Read to the end, slowing down a flood, and keep only the last of it."""
    tail = b""
    while data := await stream.read(_READ_BYTES):
        tail = (tail + data)[-_READ_BYTES:]
        await asyncio.sleep(0.002)
    return tail.decode(errors="replace")
