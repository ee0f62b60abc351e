"""A session on another node, with the methods of a local one."""

import asyncio
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from recoil.cluster.lodging import FindRoom, Lodging
from recoil.cluster.node_connection import NodeLost
from recoil.errors import ErrorCode, RecoilError
from recoil.model.results import Progress, Result, SessionInfo, Status, Variables, call_text
from recoil.runtime import Runtime
from recoil.sessions.cell import DEFAULT_TIMEOUT_SECONDS, Cell
from recoil.sessions.history import Entry
from recoil.sessions.interface import SessionSpec
from recoil.sessions.validation import check_name, check_sizes, check_variables


class RemoteSession(Lodging):
    def __init__(self, runtime: Runtime, find_room: FindRoom, spec: SessionSpec) -> None:
        check_name(spec.name, "session")
        check_variables(spec.env)
        super().__init__(runtime, find_room, spec)
        runtime.registry.add(self)
        self._timeouts: dict[Cell, float] = {}

    async def start(self) -> None:
        await self._ask("start")

    async def info(self) -> SessionInfo:
        link, project = self._link, str(self._blueprint.project)
        if link:
            with suppress(NodeLost, RecoilError):  # A fork may not be there yet.
                info: SessionInfo = await link.reply(link.send(self.name, "info", {}))
                return replace(info, node=link.node)
        lost_node = link.node if link and link.ended else self._lost_node
        return SessionInfo(self.name, "lost" if lost_node else "idle", 0, project, node=lost_node)

    async def run(
        self,
        code: str,
        *,
        wait: float | None = None,
        timeout: float = DEFAULT_TIMEOUT_SECONDS,
        stdin: str | None = None,
        on_progress: Progress | None = None,
    ) -> Result:
        check_sizes(code, stdin)
        arguments = {"code": code, "wait": wait, "timeout": timeout, "stdin": stdin}
        try:
            return self._with_news(await self._request("run", arguments, on_progress))
        except NodeLost as lost:
            return self._crashed(lost, may_have_run=lost.sent)

    def submit(self, code: str, timeout: float) -> Cell:
        check_sizes(code, None)
        cell = Cell(self.name, 0, code, timeout, self._runtime.services.new_transcript())
        self._timeouts[cell] = timeout
        return cell

    async def first_report(
        self, cell: Cell, wait: float | None, on_progress: Progress | None
    ) -> Result:
        arguments = {
            "code": cell.code,
            "timeout": self._timeouts.pop(cell),
            "interactive": cell.interactive,
            "preamble": cell.preamble,
            "wait": wait,
        }
        try:
            plain, mirror = await self._request("run_mirrored", arguments, on_progress)
        except NodeLost as lost:
            result = self._crashed(lost, may_have_run=lost.sent)
            cell.transcript.notices += result.notices
        else:
            mirror.fill(cell)
            result = self._with_news(plain)
            cell.transcript.notices[:0] = result.notices[: len(result.notices) - len(plain.notices)]
        cell.number, cell.status = result.cell or 0, result.status
        return result

    async def poll(
        self,
        cell: int | None = None,
        *,
        wait: float | None = None,
        timeout: float | None = None,
        stdin: str | None = None,
        on_progress: Progress | None = None,
    ) -> Result:
        arguments = {"cell": cell, "wait": wait, "timeout": timeout, "stdin": stdin}
        try:
            return self._with_news(await self._request("poll", arguments, on_progress))
        except NodeLost as lost:
            return self._crashed(lost, may_have_run=True)

    async def interrupt(self, cell: int | None = None) -> Result:
        return await self._act("interrupt", cell=cell)

    async def output(self, cell: int | None = None, offset: int = 0) -> Result:
        return await self._act("output", cell=cell, offset=offset)

    async def news(self) -> Result:
        return await self._act("news")

    async def history(self) -> list[Entry]:
        return list(await self._ask("history"))

    async def variables(self, name: str | None = None) -> Variables:
        found: Variables = await self._ask("variables", name=name)
        return found

    async def set_env(self, variables: Mapping[str, str]) -> Result:
        result = await self._act("set_env", variables=dict(variables))
        self._blueprint = replace(self._blueprint, env={**self._blueprint.env, **variables})
        return result

    async def restart(self, replay: Sequence[int] = (), *, wait: float | None = None) -> Result:
        act = self._act if replay else self._act_anywhere
        return await act("restart", replay=list(replay), wait=wait)

    async def undo(self, steps: int = 1) -> Result:
        return await self._act("undo", steps=steps)

    async def checkpoint(self, name: str) -> Result:
        return await self._act("checkpoint", name=name)

    async def restore(self, name: str) -> Result:
        return await self._act("restore", name=name)

    async def fork(self, name: str) -> "RemoteSession":
        spec = replace(self._blueprint, name=name, on_stderr=None)
        fork = RemoteSession(self._runtime, self._find_room, spec)
        try:
            # As on one machine, a fork is completed even if its caller is cancelled.
            await asyncio.shield(self._fork_into(fork))
        except NodeLost as lost:
            raise self._loss(lost) from None
        return fork

    async def save(self, name: str) -> Result:
        return await self._act("save", name=name)

    async def resume(self, name: str) -> Result:
        return await self._act_anywhere("resume", name=name)

    async def export(self, path: str | Path) -> Result:
        return await self._act("export", path=path)

    async def _ask(self, operation: str, **arguments: Any) -> Any:
        try:
            return await self._request(operation, arguments)
        except NodeLost as lost:
            raise self._loss(lost) from None

    async def _act(self, operation: str, **arguments: Any) -> Result:
        return self._with_news(await self._ask(operation, **arguments))

    async def _act_anywhere(self, operation: str, **arguments: Any) -> Result:
        """For what runs no cell and needs nothing of the old memory."""
        try:
            return self._with_news(await self._request(operation, arguments))
        except NodeLost:
            return await self._act(operation, **arguments)

    def _loss(self, lost: NodeLost) -> RecoilError:
        resume = call_text("session", action="resume", session=self.name, name="...")
        return RecoilError(
            ErrorCode.SESSION_ERROR,
            f"Node {lost.link.node} was lost: it died, or Recoil's process on it did. "
            f"The memory, checkpoints and history of session {self.name!r} are gone.",
            f"Bring a save back on another node with {resume}, or send code to start empty.",
        )

    def _crashed(self, lost: NodeLost, *, may_have_run: bool) -> Result:
        fate = "The cell did not run."
        if may_have_run:
            fate = "A cell that was sent may have run, in part or whole, and is not run again."
        error = self._loss(lost)
        notices = (f"{error.cause} {fate}", error.next_step)
        return Result(Status.CRASHED, notices=notices, session=self.name, code=error.code)
