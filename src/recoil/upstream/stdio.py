"""A server behind pipes.

The SDK's transport has no limit on a line, logs each stray one, and leaves the process running if
Recoil is killed. This one keeps a babbling server to a small share of the event loop.
"""

import asyncio
import json
import os
import sys
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import Any, Self

import anyio
from anyio.streams.memory import MemoryObjectSendStream
from mcp import types
from mcp.client.stdio import get_default_environment
from mcp.shared.message import SessionMessage

from recoil.sandbox.variables import CERTIFICATES
from recoil.upstream import guard
from recoil.upstream.definitions import UPSTREAM_MARK, Definition

MAX_MESSAGE_BYTES = 64 << 20
_READ_BYTES = 64 << 10
# Lines are handled in batches this long, so that other work gets its turns.
_BATCH_SECONDS = 0.001
# After a batch of lines that answer nothing, the reader rests this many times as long.
_REST_FACTOR = 9
_EXIT_SECONDS = 2 * guard.GRACE_SECONDS + 5
_WANTED_NOTIFICATIONS = ("notifications/tools/", "notifications/subscriptions/")
# What a server needs to write text, and to fetch its own package on a company's network.
_ALSO_INHERITED = (
    *("LANG", "LC_ALL", "TZ", "TMPDIR", "NODE_EXTRA_CA_CERTS", *CERTIFICATES),
    *("http_proxy", "https_proxy", "no_proxy", "HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY"),
)
# These prefer packages and settings that they find in the working folder.
_PACKAGE_RUNNERS = ("npx", "pnpx", "bunx")


@asynccontextmanager
async def open_stdio(
    definition: Definition, project: Path, on_end: Callable[[str, str], None]
) -> AsyncIterator[tuple[Any, Any]]:
    """The streams of an SDK session. `on_end` gets what became of the server, and its stderr."""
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
        pipes = _Pipes(process)
        deliver, incoming = anyio.create_memory_object_stream[SessionMessage](16)
        reading = asyncio.create_task(pipes.read(deliver, on_end))
        try:
            yield incoming, pipes
        finally:
            reading.cancel()
            incoming.close()
            pipes.stdin.close()
            holding.close()
            await asyncio.wait([reading])
            await pipes.finish()


def _command(definition: Definition, project: Path) -> tuple[list[str], Path, dict[str, str]]:
    """Unless the entry names its own `cwd`, what code plants in the project is not loaded."""
    argv, cwd = list(definition.argv), project / (definition.cwd or "")
    inherited = {name: os.environ[name] for name in _ALSO_INHERITED if name in os.environ}
    variables = get_default_environment() | inherited
    if definition.cwd is None and not {"-m", "-c"}.isdisjoint(argv):
        variables["PYTHONSAFEPATH"] = "1"
    if definition.cwd is None and os.path.basename(argv[0]) in _PACKAGE_RUNNERS:
        cwd = Path(project.anchor)
        argv = [str(project / word) if word.split("/")[0] in (".", "..") else word for word in argv]
    return argv, cwd, {**variables, **definition.env, UPSTREAM_MARK: "1"}


class _Pipes:
    """Also the session's stream of outgoing messages."""

    def __init__(self, process: asyncio.subprocess.Process) -> None:
        assert process.stdin and process.stdout and process.stderr
        self._process = process
        self.stdin, self._stdout = process.stdin, process.stdout
        self._stderr_tail = asyncio.create_task(_tail(process.stderr))
        self._awaited: set[str] = set()

    async def send(self, outgoing: SessionMessage) -> None:
        message = outgoing.message
        match message:
            case types.JSONRPCRequest():
                self._awaited.add(str(message.id))
            case types.JSONRPCNotification(params={"requestId": cancelled}):
                self._awaited.discard(str(cancelled))
            case _ if self.stdin.transport.get_write_buffer_size() > MAX_MESSAGE_BYTES:
                return  # It asks for more than it reads.
        if self.stdin.is_closing():
            raise anyio.BrokenResourceError
        self.stdin.write(
            message.model_dump_json(by_alias=True, exclude_unset=True).encode() + b"\n"
        )
        if isinstance(message, types.JSONRPCRequest):  # A cancellation must never wait.
            with suppress(ConnectionError):  # The reader finds out why.
                await self.stdin.drain()

    async def aclose(self) -> None:
        self.stdin.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    async def read(
        self, deliver: MemoryObjectSendStream[SessionMessage], on_end: Callable[[str, str], None]
    ) -> None:
        with deliver, suppress(anyio.BrokenResourceError):
            unfinished = bytearray()
            while data := await self._stdout.read(_READ_BYTES):
                *lines, rest = data.split(b"\n")
                if lines:
                    lines[0], unfinished = bytes(unfinished) + lines[0], bytearray()
                    await self._deliver(lines, deliver)
                unfinished += rest
                if len(unfinished) > MAX_MESSAGE_BYTES:
                    return on_end(f"it sent a message over {MAX_MESSAGE_BYTES >> 20} MiB", "")
            with suppress(TimeoutError):
                async with asyncio.timeout(1):
                    code = await self._process.wait()
                    stderr = await asyncio.shield(self._stderr_tail)
                    return on_end(f"it exited with code {code}", stderr)
            return on_end("it closed its output", "")

    async def finish(self) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(_EXIT_SECONDS):
                await _tail(self._stdout)
                await self._process.wait()
        self._stderr_tail.cancel()

    async def _deliver(
        self, lines: list[bytes], deliver: MemoryObjectSendStream[SessionMessage]
    ) -> None:
        noise = 0.0
        for line in lines:
            began, awaited = time.perf_counter(), len(self._awaited)
            message = self._parse(line)
            if len(self._awaited) == awaited:
                noise += time.perf_counter() - began
            if message is not None:
                await deliver.send(SessionMessage(message))
            if noise > _BATCH_SECONDS:
                await asyncio.sleep(min(noise, 0.1) * _REST_FACTOR)
                noise = 0
        if noise:
            await asyncio.sleep(noise * _REST_FACTOR)

    def _parse(self, line: bytes) -> types.JSONRPCMessage | None:
        """None for a line that nobody waits for. A stray `print` may precede a message."""
        if (start := line.find(b"{")) < 0:
            return None
        try:
            fields = json.loads(line[start:].decode(errors="replace"))
        except (ValueError, RecursionError):
            return None
        if is_answer := "method" not in fields:
            if str(fields.get("id")) not in self._awaited:
                return None
            self._awaited.remove(str(fields["id"]))
        elif "id" not in fields and not str(fields["method"]).startswith(_WANTED_NOTIFICATIONS):
            return None
        try:
            return types.jsonrpc_message_adapter.validate_python(fields, by_name=False)
        except ValueError:
            error = types.ErrorData(code=types.PARSE_ERROR, message="Its answer is not JSON-RPC.")
            answer = types.JSONRPCError(jsonrpc="2.0", id=str(fields.get("id")), error=error)
            return answer if is_answer else None


async def _tail(stream: asyncio.StreamReader) -> str:
    """Read to the end, slowing down a flood, and keep only the last of it."""
    tail = b""
    while data := await stream.read(_READ_BYTES):
        tail = (tail + data)[-_READ_BYTES:]
        await asyncio.sleep(0.002)
    return tail.decode(errors="replace")
