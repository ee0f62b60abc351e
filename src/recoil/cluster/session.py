"""A session on another node: placing it, forwarding its commands, and reporting the node's loss."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from recoil.base.tasks import TaskScope
from recoil.cluster.messages import AddSession, AllowTools, SessionEvent, SessionStatus
from recoil.cluster.node_connection import NodeConnection, NodeLost
from recoil.cluster.reservations import Reservation, reserve_beside
from recoil.cluster.slots import SessionSlot
from recoil.cluster.wire import pack
from recoil.core import RuntimeCore
from recoil.errors import ErrorCode, RecoilError
from recoil.file_undo.steps import StepOwner
from recoil.model import commands
from recoil.model.command_result import CommandResult
from recoil.model.commands import Answer, Command
from recoil.model.notices import cluster as cluster_notices
from recoil.model.results import Progress, SessionInfo, Status
from recoil.render.errors import AdvisedError
from recoil.sessions.interface import Session, SessionSpec

ReserveNode = Callable[[], Awaitable[tuple[Reservation, NodeConnection]]]


class RemoteSession(Session):
    """A proxy for a session on a node.

    Its first command chooses the node, and so does the first command after a loss has been
    reported.
    """

    def __init__(self, runtime: RuntimeCore, reserve_node: ReserveNode, spec: SessionSpec) -> None:
        super().__init__(runtime.services, runtime.registry, spec)
        self._runtime = runtime
        self._reserve_node = reserve_node
        self._spec = spec
        self._status = SessionStatus(spec.name, None, "idle")
        self._node: NodeConnection | None = None
        self._reservation: Reservation | None = None
        self._lost_node: str | None = None
        self._tool_rule = AllowTools(None)
        self._open_calls = 0
        self._tasks = TaskScope()
        self._slot: SessionSlot | None = None
        self._last_change = time.monotonic()
        # Held while a node is found, so that the commands which wait for it keep their order.
        self._sending = asyncio.Lock()

    @property
    def busy(self) -> bool:
        return self._open_calls > 0 or self._status.state != "idle"

    @property
    def last_used(self) -> float:
        return time.monotonic() if self._working else self._last_change

    @property
    def environment_prefix(self) -> Path | None:
        return self._status.environment_prefix

    def on_event(self, event: SessionEvent) -> None:
        if isinstance(event, SessionStatus):
            self._status = event
            self.step_owner = event.step_owner or self.step_owner
            self.has_remote_files = event.own_files
            self._note_change()
        elif self._spec.on_stderr:
            self._spec.on_stderr(event.data)

    def on_node_lost(self) -> None:
        self.on_event(SessionStatus(self.name, None, "idle"))
        if self._reservation:
            self._reservation.release()  # Else Ray would move it off a dead node.

    @property
    def _working(self) -> bool:
        return self._open_calls > 0 or self._status.state == Status.RUNNING

    def _on_allowed_tools(self) -> None:
        self._tool_rule = AllowTools(pack(self.allowed_tools) if self.allowed_tools else None)
        if self._node:
            self._node.post(self.name, self._tool_rule)

    async def _carry_out(self, command: Command[Answer], on_progress: Progress | None) -> Answer:
        answer: Any = None
        try:
            if isinstance(command, commands.Describe):
                answer = await self._describe()
            elif isinstance(command, commands.Close):
                await self._close(command)
            elif isinstance(command, commands.Fork):
                # As on one machine, a fork is completed even if its caller is cancelled.
                answer = command.name or self._registry.unique_name()
                await self._tasks.finish(self._fork(answer, command))
            else:
                answer = await self._forward(command, on_progress)
        except NodeLost as lost:
            if self._node is lost.node:
                self._node, self._reservation, self._lost_node = None, None, lost.node.name
            answer = await self._after_loss(command, lost)
        if isinstance(command, commands.Adopt) and command.path is None and not command.dry_run:
            for fork in self._registry.sessions():
                if fork.name == command.name and getattr(fork, "_node", None) is self._node:
                    await fork.close()  # The node has closed its side.
        if isinstance(command, commands.SetEnv):
            self._spec = replace(self._spec, env={**self._spec.env, **command.env})
        if isinstance(answer, CommandResult) and self._lost_node and self._node:
            news, self._lost_node = cluster_notices.node_replaced(node=self._node.name), None
            answer = replace(answer, notices=(news, *answer.notices))
        return answer  # type: ignore[no-any-return]

    async def _forward(self, command: Command[Any], on_progress: Progress | None = None) -> Any:
        if self.functions:
            cause = "A session on a cluster cannot call this program's functions."
            raise RecoilError(ErrorCode.INVALID_ARGUMENT, cause, "Serve them over MCP instead.")
        answers_prompt = isinstance(command, commands.Poll) and command.stdin is not None
        self._open_calls += 1
        try:
            async with self._sending:
                node = await self._ensure_placed()
                runs = answers_prompt or isinstance(command, commands.Run | commands.Reload)
                slot = await self._ask_for_slot() if runs else None
                if self.closed:
                    raise self._closed_error()
                number = node.send(self.name, command, progress=bool(on_progress), slot=slot)
            return await node.reply(number, on_progress)
        finally:
            self._open_calls -= 1
            self._note_change()

    async def _after_loss(self, command: Command[Any], lost: NodeLost) -> Any:
        node = lost.node.name
        advice = cluster_notices.resume_elsewhere(session=self.name)
        match command:
            case commands.Resume() | commands.Restart(replay=()):  # These need no old memory.
                with suppress(NodeLost):
                    return await self._forward(command)
            case commands.Run() | commands.Reload() | commands.Poll():
                may_have_run = lost.sent or isinstance(command, commands.Poll)
                notices = (
                    cluster_notices.node_lost_cell(
                        node=node, session=self.name, may_have_run=may_have_run
                    ),
                    advice,
                )
                return CommandResult(
                    Status.CRASHED, notices, self.name, code=ErrorCode.SESSION_ERROR
                )
        loss = cluster_notices.node_lost(node=node, session=self.name)
        raise AdvisedError(ErrorCode.SESSION_ERROR, "The call failed.", loss, advice) from None

    async def _describe(self) -> SessionInfo:
        node, project = self._node, str(self._spec.project)
        if node:
            with suppress(NodeLost, RecoilError):  # A fork may not be there yet.
                info: SessionInfo = await node.reply(node.send(self.name, commands.Describe()))
                return replace(info, node=node.name)
        lost_node = node.name if node and node.ended else self._lost_node
        return SessionInfo(self.name, "lost" if lost_node else "idle", 0, project, node=lost_node)

    async def _close(self, command: commands.Close) -> None:
        self.closed = True
        if node := self._node:
            del node.listeners[self.name]
            try:
                with suppress(NodeLost, RecoilError):  # It may have ended there already.
                    await node.reply(node.send(self.name, command))
            finally:
                self.on_node_lost()

    async def _fork(self, name: str, command: commands.Fork) -> None:
        command = replace(command, name=name)
        spec = replace(self._spec, name=name, on_stderr=None, step_owner=StepOwner(name))
        fork = RemoteSession(self._runtime, self._reserve_node, spec)
        fork._allowed_tools, fork._tool_rule = self._allowed_tools, self._tool_rule
        try:
            async with fork._sending:
                async with self._sending:
                    node = await self._ensure_placed()
                    if node.ended:
                        raise NodeLost(node, sent=False)
                    fork._attach(await reserve_beside(self._runtime.settings, node.place), node)
                    number = node.send(self.name, command)
                await node.reply(number)
            if fork.closed:  # Its own request to close came before it existed there.
                node.post(fork.name, commands.Close())
        except BaseException:
            await fork.close()
            raise

    async def _ensure_placed(self) -> NodeConnection:
        if self._node:
            return self._node
        reservation, node = await self._reserve_node()
        self._attach(reservation, node)
        spec = self._spec
        node.post(self.name, AddSession(replace(spec, on_stderr=None), spec.on_stderr is not None))
        node.post(self.name, self._tool_rule)
        return node

    def _attach(self, reservation: Reservation, node: NodeConnection) -> None:
        if self.closed or node.ended:
            reservation.release()
        if self.closed:
            raise self._closed_error()
        self._node, self._reservation = node, reservation
        node.listeners[self.name] = self

    async def _ask_for_slot(self) -> SessionSlot:
        if self._slot is None or self._slot.refused:
            self._slot = SessionSlot(self._runtime.shared.admission)
            await asyncio.sleep(0)  # Time enough to get one that is free.
        return self._slot

    def _note_change(self) -> None:
        self._last_change = time.monotonic()
        if self._slot and not self._working:
            self._slot.release()
            self._slot = None
