"""The server's end of one actor. Any failure ends the actor, and nothing is sent twice."""

import asyncio
import itertools
import logging
import math
import os
from collections.abc import Callable
from contextlib import suppress
from typing import Any, Protocol

import ray
from ray.exceptions import RayError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from recoil.audit.calls import current_correlation_id
from recoil.base.requesters import requester_has_left
from recoil.base.tasks import TaskScope
from recoil.cluster import folders, messages
from recoil.cluster.actor import RecoilNode
from recoil.cluster.messages import NodeCommand, NodeReply, NodeRequest, Progressed
from recoil.cluster.ray_thread import RAY_THREAD
from recoil.cluster.reservations import DEVICE_VARIABLES, ReservedNode
from recoil.cluster.slots import SessionSlot
from recoil.cluster.wire import Endpoint, accept, pack
from recoil.config import Settings
from recoil.core import RuntimeCore
from recoil.errors import ErrorCode, RecoilError
from recoil.model.results import Progress

# Ray has to start a Python process, which then imports Recoil, perhaps over the network.
_OPEN_SECONDS = 60
_CLOSE_SECONDS = 5
# Variables that describe a machine, and so stay as the node has them.
_NODES_OWN = ("RAY_", "TMPDIR", "HOSTNAME", *DEVICE_VARIABLES)

_ACTOR: Any = ray.remote(num_cpus=0, max_restarts=0, max_task_retries=0)(RecoilNode)


class NodeLost(Exception):
    """The actor is gone, and its sessions with it."""

    def __init__(self, node: "NodeConnection", *, sent: bool) -> None:
        self.node = node
        # Whether the request may have been carried out.
        self.sent = sent


class SessionListener(Protocol):
    """What a remote session is told by its node's connection."""

    def on_event(self, event: messages.SessionEvent) -> None: ...

    def on_node_lost(self) -> None: ...


class NodeConnection:
    """Starts one actor, sends it requests, and routes its replies."""

    def __init__(
        self, runtime: RuntimeCore, place: ReservedNode, on_end: Callable[["NodeConnection"], None]
    ) -> None:
        self.place = place
        self.name = place.node_id
        self.ended = False
        self.listeners: dict[str, SessionListener] = {}
        self._runtime = runtime
        self._on_end = on_end
        self._secrets = messages.Secrets(runtime.masker)
        self._numbers = itertools.count()
        self._inboxes: dict[int, asyncio.Queue[NodeReply | Progressed | None]] = {}
        self._tasks = TaskScope()
        self._watching: asyncio.Task[None] | None = None
        on_node = NodeAffinitySchedulingStrategy(place.node_id, soft=False)
        self._actor = _ACTOR.options(scheduling_strategy=on_node).remote()
        # Its result is why the node cannot be used, or None.
        self.opening = self._tasks.start(self._open())

    def send(
        self,
        session: str,
        command: NodeCommand,
        *,
        progress: bool = False,
        slot: SessionSlot | None = None,
    ) -> int:
        """Send a request, and return the number to pass to `reply`.

        Requests start in this order.
        """
        if self.ended:
            raise NodeLost(self, sent=False)
        awaits_slot = slot is not None and not slot.held
        number, correlation_id = next(self._numbers), current_correlation_id.get()
        request = NodeRequest(number, session, pack(command), progress, awaits_slot, correlation_id)
        self._secrets.share(self._wire)
        self._wire.send(request)
        self._inboxes[number] = asyncio.Queue()
        if slot and awaits_slot:
            slot.verdict.add_done_callback(
                lambda verdict: self.post(session, messages.Admit(number, verdict.result()))
            )
        return number

    def post(self, session: str, command: NodeCommand) -> None:
        """Send a request whose outcome does not matter."""
        if not self.ended:
            del self._inboxes[self.send(session, command)]

    async def reply(self, number: int, on_progress: Progress | None = None) -> Any:
        """Wait for a request's answer. Cancelling the wait cancels the request on the node."""
        inbox = self._inboxes[number]
        try:
            while isinstance(item := await inbox.get(), Progressed):
                assert on_progress
                await on_progress(item.seconds, item.line)
        except asyncio.CancelledError:
            self.post("", messages.Cancel(number, requester_has_left()))
            raise
        finally:
            del self._inboxes[number]
        if item is None:
            raise NodeLost(self, sent=True)
        if item.error:
            raise item.error
        return item.value

    async def close(self) -> None:
        """Disconnect, give the actor time to remove its files, and then kill it."""
        self.opening.cancel()
        if self._watching and not self.ended:
            self._reading.cancel()
            self._wire.close()
            await asyncio.wait([self._watching], timeout=_CLOSE_SECONDS)
        self._end()

    def _end(self) -> None:
        if self.ended:
            return
        self.ended = True
        if self._watching:
            self._watching.cancel()
            self._wire.close()
        RAY_THREAD.submit(ray.kill, self._actor)
        for inbox in self._inboxes.values():
            inbox.put_nowait(None)
        for listener in self.listeners.values():
            listener.on_node_lost()
        self._on_end(self)

    async def _open(self) -> RecoilError | None:
        try:
            async with asyncio.timeout(_OPEN_SECONDS):
                self._wire = await accept(await self._set_up())
        except RecoilError as error:
            self._end()
            return error
        except Exception as error:
            logging.getLogger("recoil").error("No actor on node %s: %r", self.name, error)
            self._end()
            return RecoilError(
                ErrorCode.ENV_ERROR,
                f"Recoil did not start on node {self.name} ({type(error).__name__}).",
                "Nothing ran. Try again, or ask the user to check that the node has the same "
                "Recoil and accepts connections from the server, whose log has the details.",
            )
        self._reading = self._tasks.start(self._read())
        self._watching = self._tasks.start(self._watch())
        return None

    async def _set_up(self) -> Endpoint:
        nodes = await asyncio.to_thread(ray.nodes)
        node = next(each for each in nodes if each["NodeID"] == self.place.node_id)
        self.name = f"{node['NodeName']} ({node['NodeID']})"
        configuration, shared = self._runtime.configuration, self._runtime.shared
        with folders.proofs(configuration) as proofs:
            setup = messages.Setup(
                node=self.name,
                address=node["NodeManagerAddress"],
                configuration=configuration,
                pinned=shared.pinned,
                sandbox=shared.sandbox.name,
                variables=_variables(configuration.settings, self.place),
                proofs=proofs,
            )
            answer: Endpoint | RecoilError = await self._actor.open.remote(setup)
        if isinstance(answer, RecoilError):
            raise answer
        return answer

    async def _watch(self) -> None:
        """Hold a Ray call open.

        Ray fails it when the node dies, even if the node only falls silent.
        """
        with suppress(RayError):
            await self._actor.serve.remote()
        self._end()

    async def _read(self) -> None:
        try:
            async for message in self._wire:
                self._receive(message)
        except Exception:
            logging.getLogger("recoil").exception("Cannot follow node %s", self.name)
        self._end()

    def _receive(self, message: messages.FromNode) -> None:
        if isinstance(message, NodeReply | Progressed):
            if inbox := self._inboxes.get(message.request):
                inbox.put_nowait(message)
        elif isinstance(message, messages.Learned):
            self._secrets.learn(message)
        elif isinstance(message, messages.Audited):
            self._runtime.shared.audit.record(message.event_type, message.status, **message.details)
        elif listener := self.listeners.get(message.session):
            listener.on_event(message)


def _variables(settings: Settings, place: ReservedNode) -> dict[str, str]:
    """The environment variables for an actor.

    They are the server's, so that `pass_env`, `env:NAME` and masking mean the same on every node.
    """
    servers = {name: value for name, value in os.environ.items() if not name.startswith(_NODES_OWN)}
    # Ray would size thread pools for the actor, which reserves no CPU itself.
    threads = {"OMP_NUM_THREADS": str(math.ceil(settings.session_cpus))}
    return threads | servers | dict(place.devices)
