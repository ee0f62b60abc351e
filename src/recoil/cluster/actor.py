"""The actor: the ordinary local runtime, holding one owner's sessions on one node."""

import asyncio
import gc
import os
import pickle
from collections.abc import Callable
from contextlib import AsyncExitStack
from functools import partial
from pathlib import Path
from typing import Any

from recoil.cluster import folders
from recoil.cluster.messages import (
    Learned,
    Progressed,
    Reply,
    Request,
    Secrets,
    Setup,
    Standing,
    Stderr,
)
from recoil.cluster.mirror import Mirror
from recoil.cluster.outbox import Outbox, RelayedAudit
from recoil.cluster.slots import RelayedAdmission, Verdict, awaited_verdict
from recoil.errors import ErrorCode, RecoilError
from recoil.runtime import Delegation, open_configured
from recoil.sessions.cell import current_correlation_id
from recoil.sessions.interface import Blueprint, Session
from recoil.sessions.results import Progress, Result

_WATCH_SECONDS = 0.1


class RecoilNode:
    """An operation is the `_do_` method of its name, or else the session's own method."""

    def __init__(self) -> None:
        self._stack = AsyncExitStack()
        self._outbox = Outbox()
        self._next_number = 0
        self._early: dict[int, asyncio.Future[None]] = {}
        self._open: dict[int, asyncio.Task[Any] | None] = {}
        self._verdicts: dict[int, Verdict] = {}
        self._standings: dict[str, Standing] = {}

    async def open(self, payload: bytes) -> RecoilError | None:
        try:
            setup: Setup = pickle.loads(payload)
            folders.check(setup.node, setup.proofs)
            os.environ.update(setup.variables)
            delegation = Delegation(RelayedAdmission(), RelayedAudit(self._outbox), setup.pinned)
            opening = open_configured(setup.configuration, delegation=delegation)
            self._runtime = await self._stack.enter_async_context(opening)
            _check_sandbox(setup, self._runtime.shared.sandbox.name)
        except Exception as error:
            await self.close()
            return RecoilError.wrapping(error)
        self._secrets = Secrets(self._runtime.masker)
        self._stack.callback(asyncio.create_task(self._watch_working()).cancel)
        gc.freeze()
        return None

    async def close(self) -> None:
        await self._stack.aclose()

    async def events(self) -> bytes:
        return pickle.dumps(await self._outbox.take())

    async def call(self, payload: bytes) -> bytes:
        request: Request = pickle.loads(payload)
        await self._turn(request.number)
        self._secrets.learn(request.lessons)
        current_correlation_id.set(request.correlation_id)
        self._open[request.number] = asyncio.current_task()
        value, error = None, None
        try:
            value = await self._carry_out(request)
        except asyncio.CancelledError:
            pass  # The server asked for that, and no longer waits.
        except Exception as raised:
            error = RecoilError.wrapping(raised)
        del self._open[request.number]
        await self._tell_changes(request.session)
        return pickle.dumps(Reply(value, error, self._outbox.count))

    async def _turn(self, number: int) -> None:
        """Requests begin in the order in which they were sent, and then run side by side."""
        if number != self._next_number:
            self._early[number] = asyncio.get_running_loop().create_future()
            await self._early[number]
        self._next_number += 1
        if following := self._early.pop(self._next_number, None):
            following.set_result(None)

    async def _carry_out(self, request: Request) -> object:
        arguments = dict(request.arguments)
        if request.wants_progress:
            arguments["on_progress"] = partial(self._progress, request.number)
        if request.awaits_slot:
            self._verdicts[request.number] = asyncio.get_running_loop().create_future()
        awaited_verdict.set(self._verdicts.get(request.number))
        if own := getattr(self, f"_do_{request.operation}", None):
            return await own(request.session, **arguments)
        return await getattr(self._session(request.session), request.operation)(**arguments)

    async def _do_add(
        self,
        name: str,
        project: Path,
        environment: str | None,
        env: dict[str, str],
        stderr_apart: bool,
    ) -> None:
        def relay(data: bytes) -> None:
            self._outbox.put(Stderr(name, data))

        blueprint = Blueprint(name, project, environment, env, relay if stderr_apart else None)
        self._standings.pop(name, None)
        self._runtime.placement.add_session(blueprint)

    async def _do_fork(self, name: str, fork: str) -> None:
        await self._session(name).fork(fork)
        self._standings.pop(fork, None)
        await self._tell_changes(fork)

    async def _do_run_mirrored(
        self,
        name: str,
        code: str,
        timeout: float,
        interactive: bool,
        preamble: str,
        wait: float | None,
        on_progress: Progress | None = None,
    ) -> tuple[Result, Mirror]:
        session = self._session(name)
        cell = session.submit(code, timeout)
        cell.interactive, cell.preamble = interactive, preamble
        return await session.first_report(cell, wait, on_progress), Mirror.of(cell)

    async def _do_allow(self, name: str, allowed: Callable[[str, str], bool] | None) -> None:
        self._session(name).allowed_tools = allowed

    async def _do_admit(self, name: str, number: int, refusal: RecoilError | None) -> None:
        self._verdicts.pop(number).set_result(refusal)

    async def _do_cancel(self, name: str, number: int) -> None:
        if task := self._open.get(number):
            task.cancel()

    async def _progress(self, number: int, seconds: float, line: str) -> None:
        self._outbox.put(Progressed(number, seconds, line))

    def _session(self, name: str) -> Session:
        self._runtime.registry.get(name)  # The default session must not appear by itself here.
        return self._runtime.session(name)

    async def _tell_changes(self, name: str) -> None:
        if lessons := self._secrets.untold():
            self._outbox.put(Learned(lessons))
        if name not in self._runtime.registry:
            self._standings.pop(name, None)
            return
        session = self._runtime.session(name)
        working = (await session.info()).state != "idle"
        standing = Standing(name, session.environment_prefix, working)
        if standing != self._standings.get(name):
            self._standings[name] = standing
            self._outbox.put(standing)

    async def _watch_working(self) -> None:
        while True:
            await asyncio.sleep(_WATCH_SECONDS)
            for name in [name for name, standing in self._standings.items() if standing.working]:
                await self._tell_changes(name)


def _check_sandbox(setup: Setup, chosen: str) -> None:
    """The server took on its owners because bubblewrap keeps them apart."""
    if setup.configuration.owner and setup.sandbox == "bwrap" and chosen != "bwrap":
        raise RecoilError(
            ErrorCode.ENV_ERROR,
            f"Node {setup.node} cannot run bubblewrap, which keeps owners apart.",
            "Nothing ran. Ask the user to run `recoil doctor` on that node.",
        )
