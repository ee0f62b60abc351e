"""Carrying out tool calls: each ends in a reply and a line in the audit log, whatever happens."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import replace
from typing import Any

from recoil.audit.calls import AuditedCall
from recoil.core import RuntimeCore
from recoil.errors import ErrorCode, RecoilError
from recoil.model.results import Progress, Result
from recoil.server import toolsets
from recoil.server.asking import follow_up
from recoil.server.news import take_news
from recoil.server.tool import Reply, Tool, ToolContext, refusal

# On a signal, open calls get this long to finish by themselves.
DRAIN_SECONDS = 3.0
# Calls whose cells have been ended get this long to be answered.
_LAST_REPLIES_SECONDS = 0.5


class Dispatcher:
    """Holds the tools and prompts of one owner's runtime, and carries out calls to them."""

    def __init__(self, runtime: RuntimeCore, owner: str | None = None) -> None:
        built = toolsets.build(runtime)
        self.runtime = runtime
        self.tools = {tool.name: tool for toolset in built for tool in toolset.tools}
        self.prompts = {prompt.name: prompt for toolset in built for prompt in toolset.prompts}
        self.instructions = " ".join(filter(None, (toolset.instructions for toolset in built)))
        self.open_calls = 0
        self.draining = False
        self._owner = owner

    async def call(
        self, name: str, arguments: Mapping[str, Any], progress: Progress | None
    ) -> Reply:
        tool, code = self.tools.get(name), arguments.get("code") or arguments.get("command")
        audited = AuditedCall(
            self.runtime.shared.audit,
            name,
            code=code if isinstance(code, str) else None,
            owner=self._owner,
            action=arguments.get("action"),
        )
        self.open_calls += 1
        try:
            with audited:
                refused = None
                try:
                    answer = await self._carry_out(name, tool, arguments, progress)
                except Exception as error:
                    refused = self._masked(RecoilError.wrapping(error))
                    answer = (tool.refuse if tool else refusal)(refused, arguments)
                if isinstance(answer, Result):
                    answer = await follow_up(self.runtime, answer, code)
                    if news := take_news(self.runtime, answer.session):
                        answer = replace(answer, notices=(*answer.notices, *news))
                    answer = Reply([answer.text], answer)
                audited.answered(answer.result)
                if refused:
                    audited.refused(refused)
                return answer
        finally:
            self.open_calls -= 1

    async def shut_down(
        self, grace: float, before_closing: Callable[[], Awaitable[None]] | None = None
    ) -> None:
        """Refuse new calls, give open ones `grace` seconds, close the runtime, answer the rest."""
        self.draining = True
        await self._wait_for_calls(grace)
        if before_closing:
            await before_closing()
        await self.runtime.close()
        await self._wait_for_calls(_LAST_REPLIES_SECONDS)

    async def _wait_for_calls(self, seconds: float) -> None:
        deadline = time.monotonic() + seconds
        while self.open_calls and time.monotonic() < deadline:
            await asyncio.sleep(0.01)

    async def _carry_out(
        self,
        name: str,
        tool: Tool[Any] | None,
        arguments: Mapping[str, Any],
        progress: Progress | None,
    ) -> Result | Reply:
        if self.draining:
            raise RecoilError(
                ErrorCode.SESSION_ERROR, "Recoil is shutting down.", "Call again once it is back."
            )
        if tool is None:
            names = ", ".join(each.name for each in self.tools.values() if each.listed)
            raise RecoilError(
                ErrorCode.INVALID_ARGUMENT,
                f"There is no tool {name[:80]!r}.",
                f"Use one of: {names}.",
            )
        if self.runtime.configuration.refresh():
            self.runtime.masker.learn(self.runtime.settings.env)
        return await tool.handle(ToolContext(self.runtime, progress), tool.parse(arguments))

    def _masked(self, error: RecoilError) -> RecoilError:
        mask, limit = self.runtime.masker.mask, self.runtime.settings.max_output_chars // 2
        return RecoilError(error.code, mask(error.cause)[:limit], mask(error.next_step)[:limit])
