"""One upstream server across its restarts."""

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING

from recoil.base.admission import Admission
from recoil.base.tasks import TaskScope
from recoil.base.tool_calls import ToolCall
from recoil.config import Configuration
from recoil.errors import RecoilError
from recoil.masking import Masker
from recoil.upstream import names
from recoil.upstream.cache import SchemaCache
from recoil.upstream.definitions import ServerDefinition
from recoil.upstream.failures import MAY_HAVE_RUN, CallError, NotDelivered, Reason
from recoil.upstream.tools import Json, UpstreamTool, catalogue

if TYPE_CHECKING:
    from recoil.upstream.connection import UpstreamConnection

# The pause before each new start, by the number of failures in a row.
_BACK_OFF_SECONDS = (0, 0, 0.25, 0.5, 2, 4, 8, 15, 30)
# A call sits out a pause this short, and is refused during a longer one.
_SHORT_PAUSE_SECONDS = 0.5
# Not every server announces changes, so a list this old is fetched again before it is shown.
_LIST_AGE_SECONDS = 30
# A call that does not fit the list has it fetched again too, but no more often than this.
_RECHECK_SECONDS = 1
# How long a server that has failed before may hold up a search of them all.
_SECOND_CHANCE_SECONDS = 2


class Upstream:
    """Calls one server. It has its own limit on concurrent calls, and backs off after failures."""

    def __init__(
        self, definition: ServerDefinition, configuration: Configuration, masker: Masker
    ) -> None:
        self.definition = definition
        self.name = definition.name
        settings = configuration.settings
        self.pool = Admission(
            settings.max_concurrent_tool_calls,
            settings.max_queued_tool_calls,
            settings.tool_queue_timeout_seconds,
            work=f"calls to {self.name}",
            setting="max_concurrent_tool_calls",
        )
        self._configuration = configuration
        self._masker = masker
        self._cache = SchemaCache(configuration.paths.cache / "tools", definition, settings.project)
        self._tools: dict[str, UpstreamTool] | None = None
        self._listed: list[Json] | None = None
        self._listed_at = self._rechecked_at = float("-inf")
        self._connection: UpstreamConnection | None = None
        self._tasks = TaskScope()
        self._failures = 0
        self._closed = False

    @property
    def is_connected(self) -> bool:
        return bool(self._connection and self._connection.is_open)

    async def tools(self, patience: float | None = None) -> dict[str, UpstreamTool]:
        """The server's tools, from the cache if possible.

        `patience` counts from the server's start.
        """
        if self._tools is None and not self.definition.problem:
            self._tools = self._cache.load()
        connection = self._connection
        if self._tools is not None and not self.is_connected:
            return self._tools
        if connection and connection.is_open:
            if time.monotonic() - self._listed_at > _LIST_AGE_SECONDS:
                connection.invalidate_tools()
        elif patience and connection:
            if connection.failure or self._failures:
                patience = min(patience, _SECOND_CHANCE_SECONDS)
            if not connection.failure:
                patience -= time.monotonic() - connection.began
        with suppress(TimeoutError):
            async with asyncio.timeout(patience):
                await self.connect()
        if self._tools is None:
            raise self._unavailable("it is still starting", "Try again in a moment.")
        return self._tools

    async def tool(self, name: str) -> UpstreamTool:
        if names.find(name, await self.tools()) is None:
            await self._recheck()
        return self._find(name)

    async def call(
        self,
        call: ToolCall,
        prepare: Callable[[UpstreamTool], Json],
        timeout: float | None = None,
    ) -> Json:
        """Call a tool.

        `prepare` returns the arguments, or refuses. `timeout` includes queueing and start.
        """
        try:
            async with asyncio.timeout(timeout) as deadline:
                await self._take_turn()
                try:
                    return await self._deliver(call, prepare, deadline)
                finally:
                    self.pool.release()
        except TimeoutError:
            if call.sent and self._connection:
                self._connection.invalidate_tools()
            raise CallError(
                Reason.TIMEOUT,
                f"{call.name} timed out after {timeout or self._timeout:g} s.",
                (MAY_HAVE_RUN if call.sent else "Nothing was sent.")
                + " For more time: mcp_tools.call(server, tool, arguments, timeout=SECONDS).",
            ) from None

    async def connect(self) -> "UpstreamConnection":
        """An open connection whose list of tools is up to date."""
        if problem := self.definition.problem:
            cause = f"The entry of {self.name!r} in {self._configuration.settings.mcp_config} "
            raise CallError(
                Reason.UNAVAILABLE, f"{cause}is unusable. {problem}", "Ask the user to correct it."
            )
        connection = self._connection
        if connection and connection.is_open:
            await connection.settle()
        if connection is None or connection.failure:
            connection = await self._restart(connection)
        if not connection.is_open:
            await connection.settle()
        if connection.failure:
            raise self._unavailable(connection.failure, "Ask the user to check its entry.")
        return connection

    async def close(self) -> None:
        self._closed = True
        if self._connection:
            self._connection.end("Recoil stopped it")
        await self._tasks.wait()

    @property
    def _timeout(self) -> float:
        return self.definition.timeout or self._configuration.settings.tool_timeout_seconds

    async def _take_turn(self) -> None:
        try:
            await self.pool.acquire()
        except RecoilError as error:
            raise CallError(Reason.BUSY, error.cause, error.next_step) from None

    async def _deliver(
        self, call: ToolCall, prepare: Callable[[UpstreamTool], Json], deadline: asyncio.Timeout
    ) -> Json:
        for _ in range(2):
            connection = await self.connect()
            try:
                arguments = prepare(self._find(call.tool))
            except CallError as error:
                if error.reason is Reason.FORBIDDEN:
                    raise
                connection = await self._recheck()
                arguments = prepare(self._find(call.tool))
            if deadline.when() is None:
                deadline.reschedule(asyncio.get_running_loop().time() + self._timeout)
            call.sent = True
            with suppress(NotDelivered):
                return await connection.call(call.tool, arguments)
            call.sent = False
        raise self._unavailable(connection.failure, "Check that it is running.")

    def _find(self, name: str) -> UpstreamTool:
        tools = self._tools or {}
        if (found := names.find(name, tools)) is None:
            raise CallError(
                Reason.UNKNOWN,
                f"{self.name} has no tool {name!r}.{names.suggestion(name, tools)}",
                f"mcp_tools.list_tools({self.name!r}) lists those it has.",
            )
        return tools[found]

    async def _recheck(self) -> "UpstreamConnection":
        if self._connection and time.monotonic() - self._rechecked_at > _RECHECK_SECONDS:
            self._rechecked_at = time.monotonic()
            self._connection.invalidate_tools()
        return await self.connect()

    async def _restart(self, last: "UpstreamConnection | None") -> "UpstreamConnection":
        from recoil.upstream.connection import UpstreamConnection

        failures = 0 if last is None else 1 if last.has_answered else self._failures + 1
        pause = _BACK_OFF_SECONDS[min(failures, len(_BACK_OFF_SECONDS) - 1)]
        if last and (left := last.ended + pause - time.monotonic()) > 0:
            if pause > _SHORT_PAUSE_SECONDS:
                raise self._unavailable(last.failure, f"It can be tried again in {left:.1f} s.")
            await asyncio.sleep(left)
        if self._closed:
            raise self._unavailable("its entry was changed or removed", "Try again.")
        if self._connection is None or self._connection is last:
            project = self._configuration.settings.project
            self._failures = failures
            self._connection = UpstreamConnection(
                self.definition, project, self._adopt, self._masker.mask, self._tasks
            )
        return self._connection

    def _adopt(self, listed: list[Json]) -> None:
        self._listed_at = time.monotonic()
        if listed != self._listed:
            self._listed, self._tools = listed, catalogue(self.name, listed)
            self._cache.store(listed)

    def _unavailable(self, because: str | None, next_step: str) -> CallError:
        cause = f"The server {self.name!r} is unavailable, because {because}."
        return CallError(Reason.UNAVAILABLE, cause, f"Nothing was sent. {next_step}")
