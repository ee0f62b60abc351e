"""One owner's actors: one on each node where Ray has put a session of theirs."""

import asyncio
import time

from recoil.base.tasks import TaskScope
from recoil.cluster.node_connection import NodeConnection
from recoil.cluster.reservations import Reservation, ReservedNode, reserve
from recoil.cluster.session import RemoteSession
from recoil.core import RuntimeCore
from recoil.errors import ErrorCode, RecoilError
from recoil.sessions.interface import Session, SessionSpec

# An actor outlasts its last session by up to this, so that the next one finds its templates.
_LINGER_SECONDS = 60
# Ray goes on offering a dead node until its health checks have failed several times.
_AVOID_SECONDS = 60


class Nodes:
    """Places sessions on the cluster, and starts and retires the actors that hold them."""

    def __init__(self, runtime: RuntimeCore) -> None:
        self._runtime = runtime
        self._connections: dict[ReservedNode, NodeConnection] = {}
        self._failed_at: dict[str, float] = {}
        self._closing = TaskScope()
        self._closed = False

    def add_session(self, spec: SessionSpec) -> Session:
        return RemoteSession(self._runtime, self._reserve_node, spec)

    async def close(self) -> None:
        self._closed = True
        for connection in list(self._connections.values()):
            self._retire(connection)
        await self._closing.wait()

    async def _reserve_node(self) -> tuple[Reservation, NodeConnection]:
        recent = time.monotonic() - _AVOID_SECONDS
        self._failed_at = {node: at for node, at in self._failed_at.items() if at > recent}
        reservation = await reserve(self._runtime.settings, list(self._failed_at))
        place = reservation.place
        try:
            connection = self._connections.get(place) or self._start(place)
            if problem := await asyncio.shield(connection.opening):
                raise problem
        except BaseException:
            reservation.release()
            raise
        self._failed_at.pop(place.node_id, None)
        return reservation, connection

    def _start(self, place: ReservedNode) -> NodeConnection:
        if self._closed:
            raise RecoilError(ErrorCode.SESSION_ERROR, "The runtime is closed.", "Open another.")
        connection = self._connections[place] = NodeConnection(self._runtime, place, self._on_end)
        self._retire_if_unused(connection, was_unused=False)
        return connection

    def _retire_if_unused(self, connection: NodeConnection, was_unused: bool) -> None:
        unused = connection.opening.done() and not connection.listeners
        if self._connections.get(connection.place) is not connection:
            return
        if unused and was_unused:
            self._retire(connection)
        else:
            loop = asyncio.get_running_loop()
            loop.call_later(_LINGER_SECONDS / 2, self._retire_if_unused, connection, unused)

    def _retire(self, connection: NodeConnection) -> None:
        del self._connections[connection.place]
        self._closing.start(connection.close())

    def _on_end(self, connection: NodeConnection) -> None:
        if self._connections.get(connection.place) is connection:
            del self._connections[connection.place]
            self._failed_at[connection.place.node_id] = time.monotonic()
