"""The server's end of one actor. A call that Ray fails ends the actor; nothing is sent twice."""

import asyncio
import itertools
import logging
import os
import pickle
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from typing import Any, Protocol

import cloudpickle
import ray
from ray.exceptions import RayError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from recoil.cluster import folders
from recoil.cluster.actor import RecoilNode
from recoil.cluster.messages import (
    Audited,
    Event,
    Learned,
    Progressed,
    Reply,
    Request,
    Secrets,
    SessionEvent,
    Setup,
)
from recoil.cluster.reservations import DEVICE_VARIABLES, Place
from recoil.cluster.slots import Slot
from recoil.errors import ErrorCode, RecoilError
from recoil.runtime import Runtime
from recoil.sessions.cell import current_correlation_id
from recoil.sessions.results import Progress

# Ray has to start a Python process, which then imports Recoil, perhaps over the network.
_OPEN_SECONDS = 60
_CLOSE_SECONDS = 5
# Variables that describe a machine, and so stay as the node has them.
_NODES_OWN = ("RAY_", "TMPDIR", "HOSTNAME", *DEVICE_VARIABLES)

# Calls that wait for a cell must never keep an interrupt out.
_ACTOR: Any = ray.remote(num_cpus=0, max_restarts=0, max_task_retries=0)(RecoilNode)
_MAX_OPEN_CALLS = 100_000


class NodeLost(Exception):
    """The actor is gone, and its sessions with it."""

    def __init__(self, link: "Link", *, sent: bool) -> None:
        self.link = link
        # Whether the request may have been carried out.
        self.sent = sent


class Tenant(Protocol):
    def on_event(self, event: SessionEvent) -> None: ...

    def on_departure(self) -> None: ...


class Link:
    def __init__(self, runtime: Runtime, place: Place, on_end: Callable[["Link"], None]) -> None:
        self.place = place
        self.node = place.node_id
        self.ended = False
        self.tenants: dict[str, Tenant] = {}
        self._runtime = runtime
        self._on_end = on_end
        self._loop = asyncio.get_running_loop()
        self._secrets = Secrets(runtime.masker)
        self._numbers = itertools.count()
        self._inboxes: dict[int, asyncio.Queue[Reply | Progressed | None]] = {}
        self._held: list[tuple[int, Reply]] = []
        self._events_seen = 0
        on_node = NodeAffinitySchedulingStrategy(place.node_id, soft=False)
        options = {"scheduling_strategy": on_node, "max_concurrency": _MAX_OPEN_CALLS}
        self._actor = _ACTOR.options(**options).remote()
        # Its result is why the node cannot be used, or None.
        self.opening = asyncio.create_task(self._open())

    def send(
        self,
        session: str,
        operation: str,
        arguments: Mapping[str, Any],
        *,
        progress: bool = False,
        slot: Slot | None = None,
    ) -> int:
        """Returns the number to pass to `reply`. Requests begin in the order of these calls."""
        if self.ended:
            raise NodeLost(self, sent=False)
        awaits_slot = slot is not None and not slot.held
        request = Request(
            next(self._numbers),
            session,
            operation,
            arguments,
            progress,
            awaits_slot,
            current_correlation_id.get(),
            self._secrets.untold(),
        )
        self._inboxes[request.number] = asyncio.Queue()
        try:
            pending = self._actor.call.remote(cloudpickle.dumps(request))
        except BaseException:
            self.end()  # Every later request would wait for this one's number.
            raise
        self._when_done(pending, partial(self._on_reply, request.number))
        if slot and awaits_slot:
            admit = partial(self.post, session, "admit", number=request.number)
            slot.verdict.add_done_callback(lambda verdict: admit(refusal=verdict.result()))
        return request.number

    def post(self, session: str, operation: str, **arguments: Any) -> None:
        """Send a request whose outcome does not matter."""
        if not self.ended:
            del self._inboxes[self.send(session, operation, arguments)]

    async def reply(self, number: int, on_progress: Progress | None = None) -> Any:
        """Cancelling this cancels the request on the node."""
        inbox = self._inboxes[number]
        try:
            while isinstance(item := await inbox.get(), Progressed):
                assert on_progress
                await on_progress(item.seconds, item.line)
        except asyncio.CancelledError:
            self.post("", "cancel", number=number)
            raise
        finally:
            del self._inboxes[number]
        if item is None:
            raise NodeLost(self, sent=True)
        if item.error:
            raise item.error
        return item.value

    async def close(self) -> None:
        self.opening.cancel()
        if not self.ended:
            with suppress(RayError, TimeoutError):
                await asyncio.wait_for(self._actor.close.remote(), _CLOSE_SECONDS)
            self.end()

    def end(self) -> None:
        if self.ended:
            return
        self.ended = True
        self._loop.run_in_executor(None, ray.kill, self._actor)
        for number in self._inboxes:
            self._deliver(number, None)
        for tenant in self.tenants.values():
            tenant.on_departure()
        self._on_end(self)

    async def _open(self) -> RecoilError | None:
        problem: RecoilError | None
        try:
            problem = await asyncio.wait_for(self._set_up(), _OPEN_SECONDS)
        except (RayError, TimeoutError) as error:
            logging.getLogger("recoil").error("No actor on node %s: %s", self.node, error)
            problem = RecoilError(
                ErrorCode.ENV_ERROR,
                f"Recoil did not start on node {self.node} ({type(error).__name__}).",
                "Nothing ran. Try again; if the node is up, ask the user to check that it has the "
                "same Recoil installed. The server's log has Ray's message.",
            )
        except Exception as error:
            problem = RecoilError.wrapping(error)
        if problem:
            self.end()
        else:
            self._listen()
        return problem

    async def _set_up(self) -> RecoilError | None:
        names = {node["NodeID"]: node["NodeName"] for node in await asyncio.to_thread(ray.nodes)}
        self.node = f"{names[self.place.node_id]} ({self.place.node_id})"
        variables = {k: v for k, v in os.environ.items() if not k.startswith(_NODES_OWN)}
        variables.update(self.place.devices)
        configuration, shared = self._runtime.configuration, self._runtime.shared
        with folders.proofs(configuration) as proofs:
            setup = Setup(
                self.node, configuration, shared.pinned, shared.sandbox.name, variables, proofs
            )
            problem: RecoilError | None = await self._actor.open.remote(cloudpickle.dumps(setup))
        return problem

    def _listen(self) -> None:
        """This call is always open, so Ray reports the node's death even while it is idle."""
        self._when_done(self._actor.events.remote(), self._on_events)

    def _when_done(self, pending: Any, handle: Callable[[Any], None]) -> None:
        def receive(done: Future[bytes]) -> None:
            if done.exception():
                self.end()
            elif not self.ended:
                handle(pickle.loads(done.result()))

        def hand_over(done: Future[bytes]) -> None:
            with suppress(RuntimeError):  # The loop has closed.
                self._loop.call_soon_threadsafe(receive, done)

        pending.future().add_done_callback(hand_over)

    def _on_reply(self, number: int, reply: Reply) -> None:
        if reply.events > self._events_seen:
            self._held.append((number, reply))
        else:
            self._deliver(number, reply)

    def _on_events(self, events: list[Event]) -> None:
        self._listen()
        self._events_seen += len(events)
        for event in events:
            self._on_event(event)
        held, self._held = self._held, []
        for number, reply in held:
            self._on_reply(number, reply)

    def _on_event(self, event: Event) -> None:
        if isinstance(event, Progressed):
            self._deliver(event.request, event)
        elif isinstance(event, Learned):
            self._secrets.learn(event.lessons)
        elif isinstance(event, Audited):
            self._runtime.shared.audit.record(event.event_type, event.status, **event.details)
        elif tenant := self.tenants.get(event.session):
            tenant.on_event(event)

    def _deliver(self, number: int, item: Reply | Progressed | None) -> None:
        if inbox := self._inboxes.get(number):
            inbox.put_nowait(item)
