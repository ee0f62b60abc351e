"""Answering `mcp_tools`. What code may call is decided here, since the kernel cannot be trusted."""

import asyncio
import os
import time
from collections import Counter
from contextlib import suppress
from typing import NamedTuple

from recoil.audit import AuditLog
from recoil.base.tasks import TaskScope
from recoil.base.tool_calls import Caller, ToolCall
from recoil.config import Configuration
from recoil.errors import RecoilError
from recoil.masking import Masker
from recoil.processes.channel import Channel, Message
from recoil.upstream import functions
from recoil.upstream.directory import Directory, Request
from recoil.upstream.failures import CallError, Reason
from recoil.upstream.source import McpConfigSnapshot
from recoil.upstream.tools import Json, UpstreamTool

# Each request holds a descriptor. A session may have this many more than one server's queue takes.
_SPARE_REQUESTS = 1000
_HINTED_SERVERS = 12
_AUDIT_STATUS = {Reason.TOOL: "failure", Reason.UNAVAILABLE: "failure", Reason.TIMEOUT: "timeout"}


class Health(NamedTuple):
    """Counts of the servers and of their calls."""

    configured: int
    connected: int
    active: int
    waiting: int
    max: int


class Upstreams:
    """One owner's upstream servers. None starts before code needs it."""

    def __init__(
        self,
        configuration: Configuration,
        masker: Masker,
        audit: AuditLog,
        pinned: McpConfigSnapshot | None = None,
    ) -> None:
        self._configuration = configuration
        self._masker = masker
        self._audit = audit
        self._directory = Directory(configuration, masker, pinned)
        self._channels: set[Channel] = set()
        self._open_by_session: Counter[str] = Counter()
        self._tasks = TaskScope()

    def hint(self) -> str:
        """A sentence about the servers for the MCP instructions.

        It does not grow with their tools.
        """
        servers = [name[:40] for name in self._directory.servers]
        if not servers:
            return self._directory.problem or ""
        if len(servers) > _HINTED_SERVERS:
            servers[_HINTED_SERVERS:] = ["..."]
        listed = ", ".join(servers)
        return (
            f"Code can call the tools of other MCP servers ({listed}): import mcp_tools; "
            'mcp_tools.search("words"), then mcp_tools.SERVER.TOOL(name=value).'
        )

    @property
    def problem(self) -> str | None:
        """Why the present content of the servers' file is not in force, if it is not."""
        return self._directory.problem

    async def connect(self, patience: float) -> None:
        """Start every server now. One that takes longer than `patience` goes on starting."""
        self._directory.refresh()
        starts = [server.connect() for server in self._directory.servers.values()]
        with suppress(TimeoutError):
            async with asyncio.timeout(patience):
                await asyncio.gather(*starts, return_exceptions=True)

    def health(self) -> Health:
        """The calls of all servers together, and the size of each one's pool."""
        servers = self._directory.servers.values()
        return Health(
            len(servers),
            sum(server.is_connected for server in servers),
            sum(server.pool.active for server in servers),
            sum(server.pool.waiting for server in servers),
            self._configuration.settings.max_concurrent_tool_calls,
        )

    def serve(self, fd: int, caller: Caller) -> None:
        """Answer the one request on the socket `fd`. If its other end closes, give up on it."""
        try:
            channel = Channel(fd)
        except OSError:  # Code sent something other than a socket.
            os.close(fd)
            return
        settings = self._configuration.settings
        most = settings.max_concurrent_tool_calls + settings.max_queued_tool_calls + _SPARE_REQUESTS
        refusal = None
        if self._open_by_session[caller.session] >= most:
            cause = f"This session already has {most:,} requests open."
            refusal = CallError(Reason.BUSY, cause, "Nothing was sent. Make fewer at once.")
        task: asyncio.Task[None] | None = None

        def on_message(message: Message) -> None:
            nonlocal task
            channel.on_message = lambda _: channel.close()
            task = self._tasks.start(self._reply(channel, message, caller, refusal))

        def on_close() -> None:
            self._channels.remove(channel)
            self._open_by_session -= Counter([caller.session])
            if task:
                task.cancel()

        self._channels.add(channel)
        self._open_by_session[caller.session] += 1
        channel.on_message, channel.on_close = on_message, on_close
        channel.drain()
        if refusal and task:  # It is still tallied and audited.
            task.add_done_callback(lambda _: channel.close())
        elif refusal:
            channel.send(self._failure(refusal))
            channel.close()

    async def close(self) -> None:
        for channel in list(self._channels):
            channel.close()
        await self._directory.close()
        await self._tasks.wait()

    async def _reply(
        self, channel: Channel, message: Message, caller: Caller, refusal: CallError | None
    ) -> None:
        try:
            if refusal and message["op"] != "call":
                raise refusal
            if message["op"] == "function":
                caller.record_function()
                channel.send({"value": await functions.call(caller.functions, message)})
                return
            request = Request.read(message)
            self._directory.refresh()
            if request.op == "call":
                value: object = await self._call(request, caller, refusal)
            else:
                value = await self._directory.answer(request, caller)
            channel.send({"value": self._directory.credentials.remove(value)})
        except Exception as error:
            channel.send(self._failure(RecoilError.wrapping(error)))

    async def _call(self, request: Request, caller: Caller, refusal: CallError | None) -> Json:
        server, tool = self._directory.target(request)
        call = ToolCall(_on_one_line(server), _on_one_line(tool))
        caller.record(call)
        began, status, reason = time.monotonic(), "failure", "cancelled"
        try:
            if refusal:
                raise refusal
            result = await self._forward(call, request, caller)
            call.ok, status = True, "success"
            return result
        except CallError as error:
            status, reason = _AUDIT_STATUS.get(error.reason, "rejected"), error.reason
            raise
        except Exception:
            reason = Reason.UNAVAILABLE
            raise
        finally:
            call.seconds, call.finished = time.monotonic() - began, True
            # Written just after the answer, while the code is already at work on it.
            asyncio.get_running_loop().call_soon(self._record, call, caller, status, reason)

    def _record(self, call: ToolCall, caller: Caller, status: str, reason: str) -> None:
        self._audit.record(
            "upstream_call",
            status,
            tool=call.name,
            session=caller.session,
            duration=call.seconds,
            correlation_id=caller.correlation_id,
            upstreamTool=call.long_name,
            sent=call.sent,
            reason=None if call.ok else reason,
        )

    async def _forward(self, call: ToolCall, request: Request, caller: Caller) -> Json:
        from recoil.upstream.arguments import checked

        def prepare(tool: UpstreamTool) -> Json:
            call.tool = tool.name
            if refusal := self._directory.refusal(caller, tool.server, tool.name):
                raise refusal
            return checked(tool, request.positional, request.arguments)

        server = self._directory.server(call.server)
        call.server = server.name
        # Asked first, so that a forbidden call starts nothing.
        if refusal := self._directory.refusal(caller, call.server, call.tool, loosely=True):
            raise refusal
        result = await server.call(call, prepare, request.timeout)
        if result.get("isError"):
            texts = [block["text"] for block in result["content"] if block.get("type") == "text"]
            said = "\n".join(texts) or "it gave no reason; see this error's `result`."
            raise CallError(Reason.TOOL, f"{call.name} failed: {said}", "", result)
        return result

    def _failure(self, error: RecoilError) -> Message:
        message = {"error": self._masker.mask(str(error).strip()), "reason": Reason.UNAVAILABLE}
        if not isinstance(error, CallError):
            return message
        result = self._directory.credentials.remove(error.result)
        return {**message, "reason": error.reason, "result": result}


def _on_one_line(name: str) -> str:
    """Make a name that code has chosen safe to show in a notice."""
    return name if name.isprintable() else repr(name)[1:-1]
