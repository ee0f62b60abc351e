"""`executePython`, each call of which is a cell of one session, and `health`."""

import json
import time
from collections.abc import Mapping
from dataclasses import replace
from datetime import UTC, datetime
from typing import Annotated, Any

from pydantic import Field

from recoil.base.admission import Admission
from recoil.compat import guest
from recoil.compat.code_executor_mcp import guards
from recoil.compat.code_executor_mcp.report import reply
from recoil.compat.code_executor_mcp.sources import Sources
from recoil.compat.jobs import describe_gap
from recoil.compat.json_tools import CamelArguments
from recoil.compat.wording import SILENT_ON_CANCELLING
from recoil.core import RuntimeCore
from recoil.errors import RecoilError
from recoil.model.command_result import CommandResult, Excerpt
from recoil.model.commands import Run
from recoil.model.results import Result, Status
from recoil.output.transcript import Transcript
from recoil.render.notices import word_all, worded_with
from recoil.render.notices.files import UNSAID
from recoil.render.replies import fit, to_result
from recoil.server.news import take_news
from recoil.server.tool import Arguments, Reply, Tool, ToolContext
from recoil.sessions.interface import Session

SESSION_NAME = "code-executor"
MAX_OUTPUT_CHARS = 25_000
# Upstream servers start on first use, so `health` starts them to have something true to count.
_CONNECT_SECONDS = 10

_DESCRIPTION = (
    "Run Python in a sandbox. Variables last between calls, top-level await works, json is "
    "imported, and the value of a final expression is added to the output. Built in, with or "
    'without await: call_mcp_tool("mcp__<server>__<tool>", params) gives the text of a tool in '
    "allowedTools; discover_mcp_tools(search_terms=None), search_tools(query, limit=10) and "
    "get_tool_schema(name) find tools."
)


class ExecuteArguments(CamelArguments):
    """The arguments of `executePython`."""

    code: str
    allowed_tools: list[Annotated[str, Field(max_length=500)]] = Field(
        default_factory=list,
        max_length=1000,
        description="What the code may call, as mcp__<server>__<tool> or with *. Default: nothing",
    )
    timeout_ms: float | None = None
    permissions: guards.Permissions = Field(
        default_factory=guards.Permissions,
        description="Paths and hosts that the code needs. Checked against the server's policy",
    )


class CodeExecutor:
    """The two tools, and the session that they share."""

    def __init__(self, runtime: RuntimeCore, sources: Sources) -> None:
        settings = runtime.settings
        # One at a time, since the allowed tools and stderr belong to the call that is running.
        self._turns = Admission(
            1,
            settings.max_queued_cells,
            settings.queue_timeout_seconds,
            work="calls in the one namespace",
            setting="POOL_QUEUE_SIZE or POOL_QUEUE_TIMEOUT_MS",
        )
        self._runtime, self._sources, self._started = runtime, sources, time.monotonic()
        self._security = sources.settings.security
        self._rate = guards.RateLimiter(self._security.rate_limit)
        self._said: list[str] = []
        self._stderr = runtime.services.new_transcript()

    def tools(self) -> list[Tool[Any]]:
        limits = (
            f" timeoutMs is {guards.timeout_ms(None, self._security)} unless given, "
            f"and at most {self._security.max_timeout_ms}."
        )
        tool = Tool("executePython", _DESCRIPTION + limits, ExecuteArguments, self._run, _refuse)
        health = Tool("health", "Show the state of the server.", Arguments, self._health)
        return [tool, replace(tool, name="run-python-code", listed=False), health]

    async def _run(self, call: ToolContext, arguments: ExecuteArguments) -> Reply:
        runtime = self._runtime
        guards.check_size(arguments.code, self._security)
        timeout_ms = guards.timeout_ms(arguments.timeout_ms, self._security)
        guards.check_permissions(arguments.permissions, runtime)
        ceilings = [*self._sources.ceilings, *filter(None, [runtime.settings.allow_tool])]
        allowed = guards.permitting(arguments.allowed_tools, ceilings)
        self._rate.count_call()
        command = Run(
            arguments.code,
            timeout=timeout_ms / 1000,
            interactive=False,
            preamble=guest.source_of("helpers"),
            output_chars=MAX_OUTPUT_CHARS,
        )
        async with self._turns:
            session, began = await self._session(), time.monotonic()
            session.allowed_tools = allowed
            try:
                report = await session.send(command, call.progress)
            finally:  # A thread that the code left behind must not keep the call's tools.
                session.allowed_tools = lambda server, tool: False
            milliseconds = round((time.monotonic() - began) * 1000)
            stderr, self._stderr = self._stderr, runtime.services.new_transcript()
        result = to_result(report, MAX_OUTPUT_CHARS)
        result = replace(result, notices=self._notices(report, timeout_ms))
        calls = [each for each in report.calls if each.sent]
        return reply(result, *_streams(report, stderr), milliseconds, calls)

    async def _health(self, _: ToolContext, __: Arguments) -> Reply:
        await self._runtime.upstreams.connect(_CONNECT_SECONDS)
        pool, upstreams = self._runtime.shared.admission, self._runtime.upstreams.health()
        waiting = pool.waiting + self._turns.waiting
        state: dict[str, Any] = {
            "healthy": True,
            "auditLog": {"enabled": self._security.enable_audit_log},
            "mcpClients": {"connected": upstreams.connected, "configured": upstreams.configured},
            "connectionPool": {"active": pool.active, "waiting": waiting, "max": pool.max},
            "uptime": round(time.monotonic() - self._started, 3),
            "timestamp": f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%S.%f}"[:-3] + "Z",
        }
        if notices := self._standing_notices():
            state["notices"] = notices
        return Reply([json.dumps(state, indent=2, ensure_ascii=False)], structured=state)

    async def _session(self) -> Session:
        runtime = self._runtime
        if SESSION_NAME in runtime.registry:
            return runtime.session(SESSION_NAME)
        runtime.registry.explain_expiry(SESSION_NAME)
        return await runtime.create_session(
            SESSION_NAME, on_stderr=lambda data: self._stderr.write(data)
        )

    def _notices(self, report: CommandResult, timeout_ms: float) -> tuple[str, ...]:
        runtime = self._runtime
        wording = {
            "timeout": f"Execution timeout after {timeout_ms:.0f}ms. Pass a larger timeoutMs.",
            "tool_calls": "",  # The reply has a section for them.
            **UNSAID,
            **SILENT_ON_CANCELLING,
        }
        if {"recoil", "py3repl"}.isdisjoint(runtime.settings.toolset):  # There is no `packages`.
            wording["install_call"] = "ask the user to install {package}"
        said, self._said = self._said, self._standing_notices()
        news = [notice for notice in self._said if notice not in said]
        with worded_with(wording):
            return (*word_all(report.notices), *news, *take_news(runtime, report.session))

    def _standing_notices(self) -> list[str]:
        """Warnings about the settings and upstream servers that are ignored."""
        notices = filter(None, [*self._sources.notices, self._runtime.upstreams.problem])
        return [self._runtime.masker.mask(notice) for notice in notices]


def _streams(report: CommandResult, stderr: Transcript) -> tuple[str, str]:
    """Stdout with the final value, and stderr with the traceback."""
    whole = report.output[0] if report.output else Excerpt(0, 0, "")
    end = report.traceback.start if report.traceback else whole.end
    if report.traceback:
        stderr.write_result(fit(report.traceback, MAX_OUTPUT_CHARS, describe_gap))
    stderr.finish()
    output = whole.head[:end]
    if end > MAX_OUTPUT_CHARS:
        output += f"\n\n[Output truncated: {end - MAX_OUTPUT_CHARS} more characters. Print less.]"
    return output, fit(stderr.log.excerpt(0, MAX_OUTPUT_CHARS), MAX_OUTPUT_CHARS, describe_gap)


def _refuse(error: RecoilError, _: Mapping[str, Any]) -> Reply:
    return reply(Result(Status.ERROR, code=error.code), stderr=str(error))
