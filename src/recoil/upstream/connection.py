"""One connection to an upstream server, from its start to its end."""

import asyncio
import time
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager, suppress
from importlib.metadata import version
from pathlib import Path
from typing import Any

import anyio
from mcp import ClientSession, types
from mcp.client.subscriptions import SubscriptionLost, listen
from mcp.shared.exceptions import ConnectionClosedError, MCPError, SessionNotFoundError
from pydantic import ValidationError

from recoil.base.tasks import TaskScope
from recoil.upstream.definitions import ServerDefinition
from recoil.upstream.failures import MAY_HAVE_RUN, CallError, NotDelivered, Reason
from recoil.upstream.http import never_connected, open_http
from recoil.upstream.stdio import Pipes, open_stdio
from recoil.upstream.tools import Json

MAX_TOOLS = 20_000
# What the usual clients give a server to start in.
START_SECONDS = 30
# A running server that has no call to work on, and cannot list its tools in this time, is stuck.
_STUCK_SECONDS = 10
# Unless somebody asks sooner, changes are fetched after this long, so a flood of them is cheap.
_CHANGE_DELAY_SECONDS = 0.5
_STDERR_CHARS = 600


class UpstreamConnection:
    """A connection that starts as soon as it is made.

    After it has ended, `failure` says why, in words that can follow "because".
    """

    def __init__(
        self,
        definition: ServerDefinition,
        project: Path,
        on_tools: Callable[[list[Json]], None],
        mask: Callable[[str], str],
        tasks: TaskScope,
    ) -> None:
        self.began = time.monotonic()
        self.ended = 0.0
        self.failure: str | None = None
        self.is_open = False
        self.has_answered = False
        self._definition = definition
        self._on_tools = on_tools
        self._mask = mask
        self._direct: Pipes | None = None
        self._calls = 0
        self._refusal = ""
        self._session_lost = False
        self._stale = False
        self._wanted = asyncio.Event()
        self._settled = asyncio.Event()
        self._scope = anyio.CancelScope()
        tasks.start(self._live(project))

    async def settle(self) -> None:
        """Wait until the list of tools is up to date, or the connection has ended."""
        if self._stale and not self.failure:
            self._settled.clear()
            self._wanted.set()
        await self._settled.wait()

    def invalidate_tools(self) -> None:
        """Have the list fetched again, which also shows whether the server still answers."""
        if not self._stale:
            self._stale = True
            asyncio.get_running_loop().call_later(_CHANGE_DELAY_SECONDS, self._wanted.set)

    def end(self, failure: str, stderr: str = "") -> None:
        if self.failure is None:
            last_words = self._mask(stderr).strip()[-_STDERR_CHARS:]
            self.failure = failure + (f", after writing: {last_words}" if last_words else "")
            self.failure = self.failure.removesuffix(".")
            self.ended, self.is_open = time.monotonic(), False
            self._settled.set()
            self._scope.cancel()

    async def call(self, tool: str, arguments: Json) -> Json:
        name = f"{self._definition.name}.{tool}"
        if self._direct and self._direct.is_clogged:
            self.end("it stopped reading")
            raise NotDelivered
        self._calls += 1
        try:
            result = await self._send(tool, arguments)
        except (MCPError, ValueError) as error:
            raise self._call_failure(name, error) from None
        finally:
            self._calls -= 1
        self.has_answered = True
        if result is None:
            cause = f"{name} asked for input from the user, which code cannot give."
            raise CallError(Reason.TOOL, cause, "Call it from your MCP client instead.")
        return result

    async def _send(self, tool: str, arguments: Json) -> Json | None:
        if self._direct:
            params = {"name": tool, "arguments": arguments}
            return _as_result(await self._direct.request("tools/call", params))
        result = await self._session.call_tool(tool, arguments, allow_input_required=True)
        if not isinstance(result, types.CallToolResult):
            return None
        return result.model_dump(by_alias=True, exclude_unset=True, warnings=False)

    def _call_failure(self, name: str, error: Exception) -> Exception:
        words = self._describe(error)
        if isinstance(error, SessionNotFoundError) or never_connected(error):
            self.end(words)
            return NotDelivered()
        if self._session_lost:
            self.end(words)
        if isinstance(error, ConnectionClosedError) or self.failure:
            cause = f"{name} got no answer from its server, because {self.failure or words}."
            return CallError(Reason.UNAVAILABLE, cause, MAY_HAVE_RUN)
        return CallError(Reason.TOOL, f"{name} failed, because {words}.", "")

    async def _live(self, project: Path) -> None:
        client = types.Implementation(name="recoil", version=version("recoil-mcp"))
        try:
            async with self._transport(project) as (incoming, outgoing):
                with self._scope:
                    async with ClientSession(
                        incoming,
                        outgoing,
                        message_handler=self._on_message,
                        client_info=client,
                        validate_tool_results=False,
                    ) as self._session:
                        await self._serve(outgoing)
        except Exception as error:
            self.end(self._describe(error))
        finally:
            self.end("Recoil stopped it")

    def _transport(self, project: Path) -> AbstractAsyncContextManager[tuple[Any, Any]]:
        if self._definition.argv:
            return open_stdio(self._definition, project, self.end)
        return open_http(self._definition, self._on_refusal)

    async def _serve(self, outgoing: object) -> None:
        seconds = max(START_SECONDS, self._definition.timeout or 0)
        async with anyio.create_task_group() as background:
            try:
                with anyio.fail_after(seconds):
                    if await self._greet():
                        background.start_soon(self._listen)
                    elif isinstance(outgoing, Pipes):
                        self._direct = outgoing
                    await self._list_tools()
            except TimeoutError:
                return self.end(f"it did not answer within {seconds:g} s of its start")
            except (MCPError, ValueError) as error:
                return self.end(self._describe(error))
            self.is_open = self.failure is None
            while True:
                self._settled.set()
                await self._wanted.wait()
                self._wanted.clear()
                if self._stale:
                    self._settled.clear()
                    await self._list_again()

    async def _greet(self) -> bool:
        """Agree on a protocol version. Returns True if it is one without a handshake.

        The handshake is tried first, because some older servers exit at any other first request.
        """
        try:
            await self._session.initialize()
        except ConnectionClosedError:
            raise
        except MCPError:
            await self._session.discover()
            self._refusal = ""
            return True
        return False

    async def _listen(self) -> None:
        with suppress(MCPError, SubscriptionLost):
            async with listen(self._session, tools_list_changed=True) as changes:
                async for _ in changes:
                    self.invalidate_tools()

    async def _list_again(self) -> None:
        try:
            with anyio.fail_after(_STUCK_SECONDS):
                await self._list_tools()
        except TimeoutError:
            if not self._calls:
                self.end("it stopped answering")
        except (MCPError, ValueError) as error:  # The last list stays in force.
            if self._session_lost or never_connected(error):
                self.end(self._describe(error))

    async def _list_tools(self) -> None:
        self._stale = False
        tools: list[Json] = []
        cursor: str | None = None
        cursors = {None, ""}
        while True:
            params = types.PaginatedRequestParams(cursor=cursor) if cursor else None
            page = await self._session.list_tools(params=params)
            tools += [tool.model_dump(by_alias=True, exclude_unset=True) for tool in page.tools]
            if max(len(tools), len(cursors)) > MAX_TOOLS:
                raise ValueError(f"it lists more than {MAX_TOOLS:,} tools")
            if (cursor := page.next_cursor) in cursors:
                return self._on_tools(tools)
            cursors.add(cursor)

    async def _on_message(self, message: object) -> None:
        if isinstance(message, types.ToolListChangedNotification):
            self.invalidate_tools()

    def _on_refusal(self, status: str, session_lost: bool) -> None:
        self._refusal = status
        self._session_lost |= session_lost

    def _describe(self, error: BaseException) -> str:
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        status, self._refusal = self._refusal, ""
        if isinstance(error, ValidationError):
            first = error.errors()[0]
            place = ".".join(map(str, first["loc"]))
            return f"its answer does not follow the protocol ({place}: {first['msg']})"
        if isinstance(error, ConnectionClosedError):
            return f"the connection failed ({str(error.__cause__ or '') or error})"
        if isinstance(error, MCPError):
            return f"it answered {status or f'error {error.code}'}: {error}".removesuffix(".")
        return str(error) or type(error).__name__


def _as_result(raw: object) -> Json:
    """Check the parts of a result that Recoil reads. Unknown kinds of content are kept."""
    if isinstance(raw, dict):
        blocks = raw.setdefault("content", [])
        if isinstance(blocks, list) and all(map(_is_block, blocks)):
            return raw
    raise ValueError("its answer is not a tool's result")


def _is_block(block: object) -> bool:
    return isinstance(block, dict) and (
        block.get("type") != "text" or type(block.get("text")) is str
    )
