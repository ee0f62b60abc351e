"""The actor: the ordinary local runtime, holding one owner's sessions on one node."""

import asyncio
import gc
import os
import signal
from collections.abc import Callable
from contextlib import AsyncExitStack
from dataclasses import replace
from functools import partial
from typing import Any

from recoil.audit import AuditLog
from recoil.audit.calls import current_correlation_id
from recoil.base.requesters import Requester, current_requester
from recoil.base.tasks import TaskScope
from recoil.cluster import folders, messages
from recoil.cluster.slots import AdmissionResult, RelayedAdmission, awaited_verdict
from recoil.cluster.wire import Endpoint, invite, unpack
from recoil.core import NodeOverrides, open_configured
from recoil.errors import ErrorCode, RecoilError
from recoil.model.commands import Fork

_WATCH_SECONDS = 0.1
# A flood that outruns the network loses its middle, as a flood on one machine does.
_MAX_BACKLOG_BYTES = 32 << 20


class RecoilNode:
    """The Ray actor. It carries out the server's requests in a local runtime."""

    def __init__(self) -> None:
        self._stack = AsyncExitStack()
        self._tasks = TaskScope()
        self._answering: dict[int, tuple[asyncio.Task[None], Requester]] = {}
        self._verdicts: dict[int, AdmissionResult] = {}
        self._statuses: dict[str, messages.SessionStatus] = {}

    async def open(self, setup: messages.Setup) -> Endpoint | RecoilError:
        if os.name == "posix":  # Ray blocks SIGINT in this thread, and children would inherit that.
            signal.pthread_sigmask(signal.SIG_SETMASK, ())
        try:
            folders.check(setup.node, setup.proofs)
            os.environ.update(setup.variables)
            delegation = NodeOverrides(RelayedAdmission(), _RelayedAudit(self._send), setup.pinned)
            opening = open_configured(setup.configuration, delegation=delegation)
            self._runtime = await self._stack.enter_async_context(opening)
            _check_sandbox(setup, self._runtime.shared.sandbox.name)
            invitation, self._accepted = await invite(setup.address)
        except Exception as error:
            await self._stack.aclose()
            return RecoilError.wrapping(error)
        self._secrets = messages.Secrets(self._runtime.masker)
        gc.freeze()
        return invitation

    async def serve(self) -> None:
        """Serve until the server disconnects.

        Requests start in order, and then run concurrently.
        """
        async with self._stack:
            self._wire = await self._accepted
            checks = await self._stack.enter_async_context(TaskScope())
            checks.repeat(_WATCH_SECONDS, self._report_busy_sessions)
            async for message in self._wire:
                if isinstance(message, messages.Learned):
                    self._secrets.learn(message)
                else:
                    requester = Requester()
                    task = self._tasks.start(self._answer(message, requester))
                    self._answering[message.number] = task, requester

    def _send(self, message: messages.FromNode) -> None:
        self._wire.send(message)

    async def _answer(self, request: messages.NodeRequest, requester: Requester) -> None:
        current_requester.set(requester)
        current_correlation_id.set(request.correlation_id)
        value, error = None, None
        try:
            value = await self._carry_out(request)
        except asyncio.CancelledError:
            pass  # The server asked for that, and no longer waits.
        except Exception as raised:
            error = RecoilError.wrapping(raised)
        await self._tell_changes(request.session)
        self._send(messages.NodeReply(request.number, value, error))
        del self._answering[request.number]

    async def _carry_out(self, request: messages.NodeRequest) -> object:
        name, registry = request.session, self._runtime.registry
        if request.awaits_slot:
            self._verdicts[request.number] = asyncio.get_running_loop().create_future()
        awaited_verdict.set(self._verdicts.get(request.number))
        match unpack(request.command):
            case messages.AddSession(spec, relays_stderr):
                relay = partial(self._relay_stderr, name) if relays_stderr else None
                self._statuses.pop(name, None)
                self._runtime.placement.add_session(replace(spec, on_stderr=relay))
            case messages.AllowTools(rule):
                registry.session(name).allowed_tools = partial(_allows, rule) if rule else None
            case messages.Admit(number, refusal):
                self._verdicts.pop(number).set_result(refusal)
            case messages.Cancel(number, has_left):
                if number in self._answering:
                    task, requester = self._answering[number]
                    requester.has_left = has_left
                    task.cancel()
            case Fork() as command:
                fork = await registry.session(name).send(command)
                self._statuses.pop(fork, None)
                await self._tell_changes(fork)
            case command:
                progress = partial(self._progress, request.number)
                return await registry.session(name).send(
                    command, progress if request.wants_progress else None
                )
        return None

    def _relay_stderr(self, name: str, data: bytes) -> None:
        if self._wire.backlog < _MAX_BACKLOG_BYTES:
            self._send(messages.Stderr(name, data))

    async def _progress(self, number: int, seconds: float, line: str) -> None:
        self._send(messages.Progressed(number, seconds, line))

    async def _tell_changes(self, name: str) -> None:
        self._secrets.share(self._wire)
        if name not in self._runtime.registry:
            self._statuses.pop(name, None)
            return
        session = self._runtime.session(name)
        status = messages.SessionStatus(
            name,
            session.environment_prefix,
            (await session.info()).state,
            replace(session.step_owner),
            session.services.fork_files is not None,
        )
        if status != self._statuses.get(name):
            self._statuses[name] = status
            self._send(status)

    async def _report_busy_sessions(self) -> None:
        for name in [name for name, status in self._statuses.items() if status.state != "idle"]:
            await self._tell_changes(name)


class _RelayedAudit(AuditLog):
    """Sends audit entries to the server.

    Appends from several machines could tear each other's lines.
    """

    def __init__(self, send: Callable[[messages.Audited], None]) -> None:
        self._send = send

    def record(self, event_type: str, status: str, **details: Any) -> None:
        self._send(messages.Audited(event_type, status, details))


def _allows(rule: bytes, server: str, tool: str) -> bool:
    return bool(unpack(rule)(server, tool))


def _check_sandbox(setup: messages.Setup, chosen: str) -> None:
    """Refuse a node without bubblewrap if the server relies on it to isolate owners."""
    if setup.configuration.owner and setup.sandbox == "bwrap" and chosen != "bwrap":
        raise RecoilError(
            ErrorCode.ENV_ERROR,
            f"Node {setup.node} cannot run bubblewrap, which keeps owners apart.",
            "Nothing ran. Ask the user to run `recoil doctor` on that node.",
        )
