"""A session's stay on a node: getting there, calls in order, losing it, and leaving."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from recoil.cluster.messages import SessionEvent, SessionStatus
from recoil.cluster.node_connection import NodeConnection, NodeLost
from recoil.cluster.reservations import Reservation, reserve_beside
from recoil.cluster.slots import Slot
from recoil.errors import ErrorCode, RecoilError
from recoil.model.results import Progress, Result
from recoil.runtime import Runtime
from recoil.sessions.interface import SessionSpec

FindRoom = Callable[[], Awaitable[tuple[Reservation, NodeConnection]]]


class Lodging:
    """The first call finds a node. So does the first one after a loss has been reported."""

    def __init__(self, runtime: Runtime, find_room: FindRoom, spec: SessionSpec) -> None:
        self.name = spec.name
        self.closed = False
        self.environment_prefix: Path | None = None
        self._runtime = runtime
        self._find_room = find_room
        self._blueprint = spec
        self._link: NodeConnection | None = None
        self._reservation: Reservation | None = None
        self._lost_node: str | None = None
        self._allowed_tools: Callable[[str, str], bool] | None = None
        self._open_calls = 0
        self._working = False
        self._slot: Slot | None = None
        self.last_used = time.monotonic()
        # Held while a node is found, so that the calls which wait for it keep their order.
        self._sending = asyncio.Lock()

    @property
    def busy(self) -> bool:
        return self._open_calls > 0 or self._working

    @property
    def allowed_tools(self) -> Callable[[str, str], bool] | None:
        return self._allowed_tools

    @allowed_tools.setter
    def allowed_tools(self, allowed: Callable[[str, str], bool] | None) -> None:
        self._allowed_tools = allowed
        if self._link:
            self._link.post(self.name, "allow", allowed=allowed)

    async def close(self) -> None:
        if self.closed:
            return
        self.closed = True
        if (link := self._link) is None:
            return
        del link.tenants[self.name]
        try:
            with suppress(NodeLost, RecoilError):  # It may have ended there already.
                await link.reply(link.send(self.name, "close", {}))
        finally:
            self.on_departure()

    def on_event(self, event: SessionEvent) -> None:
        if isinstance(event, SessionStatus):
            self.environment_prefix, self._working = event.environment_prefix, event.working
            self._settle()
        elif self._blueprint.on_stderr:
            self._blueprint.on_stderr(event.data)

    def on_departure(self) -> None:
        self.on_event(SessionStatus(self.name, None, working=False))
        if self._reservation:
            self._reservation.release()  # Else Ray would move it off a dead node.

    async def _request(
        self, operation: str, arguments: Mapping[str, Any], on_progress: Progress | None = None
    ) -> Any:
        self._open_calls += 1
        try:
            async with self._sending:
                link = await self._arrive()
                slot = await self._ask_for_slot() if "code" in arguments else None
                self._check_open()
                number = link.send(
                    self.name, operation, arguments, progress=bool(on_progress), slot=slot
                )
            return await link.reply(number, on_progress)
        except NodeLost as lost:
            self._acknowledge(lost)
            raise
        finally:
            self._open_calls -= 1
            self._settle()

    def _settle(self) -> None:
        self.last_used = time.monotonic()
        if self._slot and not self.busy:
            self._slot.release()
            self._slot = None

    async def _ask_for_slot(self) -> Slot:
        if self._slot is None or self._slot.refused:
            self._slot = Slot(self._runtime.shared.admission)
            await asyncio.sleep(0)  # Time enough to get one that is free.
        return self._slot

    async def _fork_into(self, fork: "Lodging") -> None:
        try:
            async with fork._sending:
                async with self._sending:
                    link = await self._arrive()
                    if link.ended:
                        raise NodeLost(link, sent=False)
                    reservation = await reserve_beside(self._runtime.settings, link.place)
                    fork._move_in(reservation, link)
                    number = link.send(self.name, "fork", {"fork": fork.name})
                await link.reply(number)
            if fork.closed:  # Its own request to close came before it existed there.
                link.post(fork.name, "close")
        except BaseException as error:
            if isinstance(error, NodeLost):
                self._acknowledge(error)
            await fork.close()
            raise

    def _with_news(self, result: Result) -> Result:
        if self._lost_node is None or self._link is None:
            return result
        news = f"Its node was lost, so the session started afresh on node {self._link.node}."
        self._lost_node = None
        return replace(result, notices=(news, *result.notices))

    async def _arrive(self) -> NodeConnection:
        self._check_open()
        if self._link:
            return self._link
        reservation, link = await self._find_room()
        self._move_in(reservation, link)
        spec = self._blueprint
        link.post(
            self.name,
            "add",
            project=spec.project,
            environment=spec.environment,
            env=dict(spec.env),
            stderr_apart=spec.on_stderr is not None,
        )
        if self._allowed_tools:
            link.post(self.name, "allow", allowed=self._allowed_tools)
        return link

    def _move_in(self, reservation: Reservation, link: NodeConnection) -> None:
        if self.closed or link.ended:
            reservation.release()
        self._check_open()
        self._link, self._reservation = link, reservation
        link.tenants[self.name] = self

    def _acknowledge(self, lost: NodeLost) -> None:
        if self._link is lost.link:
            self._link, self._reservation, self._lost_node = None, None, lost.link.node

    def _check_open(self) -> None:
        if self.closed:
            raise RecoilError(
                ErrorCode.SESSION_ERROR, f"Session {self.name!r} is closed.", "Create another."
            )
