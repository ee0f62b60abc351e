"""Keeping one session's state alive across kernels: recovery, going back, forking, transplants.

Its methods run one at a time. If one is cancelled, the next `ready` picks up from a checkpoint.
"""

import asyncio
import logging
import os
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from recoil.environments.resolver import ResolvedEnvironment
from recoil.errors import ErrorCode, RecoilError
from recoil.model.notices import Notice, notice
from recoil.model.notices import checkpoints as checkpoint_notices
from recoil.processes.channel import ChannelClosed, Message
from recoil.processes.leading_imports import leading_imports
from recoil.processes.process import Streams
from recoil.render.notices import word
from recoil.sessions.memory.checkpoints import Checkpoint, Checkpoints, KernelOrigin, State
from recoil.sessions.memory.kernel import Kernel
from recoil.sessions.services import Services
from recoil.sessions.variables import transfers
from recoil.sessions.variables.transfers import name_losses

_FREEZE_SECONDS = 30
_NAMED_CELLS = 50


class Timeline:
    def __init__(
        self,
        services: Services,
        project: Path,
        environment: str | None,
        env: Mapping[str, str],
        streams: Streams,
        say: Callable[..., None],
    ) -> None:
        self.project = project
        self.environment = environment
        self.state = State(None, None, env)
        self.checkpoints = Checkpoints()
        self.kernel: Kernel | None = None
        self.origin: KernelOrigin | None = None
        self._services = services
        self._streams = streams
        self._say = say
        self._wanted: list[Checkpoint] | None = None
        self._warned: list[Notice] = []
        # Those that another session took. The handles in them are that session's.
        self._inherited: set[Checkpoint] = set()

    @property
    def automatic(self) -> bool:
        """Is a checkpoint taken after each change?"""
        kernel = self.kernel
        return bool(
            self._services.settings.checkpoints and kernel and kernel.process.keeper.can_fork
        )

    async def ready(self, first_cell: str | None = None) -> Kernel:
        """A live kernel with the present state, in the sandbox that the settings now ask for."""
        self._services.configuration.refresh()
        if self.kernel and not self.kernel.alive:
            self._say(
                checkpoint_notices.ended_between_cells(cause=await self.kernel.cause_of_end())
            )
        if not (self.kernel and self.kernel.alive):
            await self.recover()
        assert self.kernel
        if self.kernel.origin.settings is not self._services.settings:
            await self._follow_settings(self.kernel)
        if first_cell and self.state.parent is None:
            await self._use_template(self.kernel, first_cell)
        return self.kernel

    async def recover(self) -> None:
        """Replace a dead kernel with the newest checkpoint that wakes, or else an empty one."""
        before = self.state
        is_first = self.origin is None
        if self.kernel and self.kernel.woken_from:
            self._distrust(self.kernel.woken_from, self.kernel)
        await self.abandon()
        losses: list[Notice] | None = None
        for checkpoint in self.checkpoints.along(before):
            if (losses := await self._become(checkpoint)) is not None:
                break
        else:
            await self._start_empty()
        kept = set(self.state.lineage())
        lost = [state.cell for state in before.lineage() if state not in kept and state.cell]
        if is_first:
            return
        if self.state not in set(before.lineage()):
            self._say(checkpoint_notices.recovered_empty(has_checkpoints=self.automatic))
            return
        self._say(checkpoint_notices.recovered(state=self.state.describe()))
        if lost:
            self._say(checkpoint_notices.cells_lost(cells=lost[:_NAMED_CELLS][::-1]))
        self._say(*losses or ())

    async def go_to(self, checkpoint: Checkpoint) -> None:
        if kernel := self.kernel:
            kept = set(checkpoint.state.cells()).intersection(self.state.cells())
            await kernel.finish_files(after_cell=max(kept, default=0))
            if kernel.overran:
                self._say(notice("files_unclosed", seconds=kernel.overran))
        await self.abandon()
        if (losses := await self._become(checkpoint)) is None:
            await self.recover()
            raise RecoilError(
                ErrorCode.SESSION_ERROR,
                "That checkpoint could not be woken: its process has ended, or hangs.",
                f"The session is as it was {self.state.describe()}.",
            )
        self._say(*losses)

    async def branch_from(self, other: "Timeline", checkpoint: Checkpoint) -> None:
        self.checkpoints = other.checkpoints.copy()
        self._inherited = {checkpoint, *self.checkpoints}
        if (losses := await self._become(checkpoint)) is None:
            raise RecoilError(
                ErrorCode.SESSION_ERROR, "The copy did not wake.", "Use save and resume instead."
            )
        self._say(*losses)

    async def ask_checkpoint(
        self, request: Message, seconds: float
    ) -> tuple[Message, State] | None:
        """Have a throwaway copy of the newest checkpoint answer `request`. Safe at any time."""
        for checkpoint in self.checkpoints.along(self.state)[:1]:
            streams = Streams(lambda data: None, on_tool_call=os.close)
            with suppress(ChannelClosed, TimeoutError):
                async with asyncio.timeout(seconds):
                    kernel, reply = await Kernel.wake(
                        self._services, checkpoint, streams, ask=request
                    )
                await asyncio.shield(kernel.kill())
                return None if "failure" in reply else (reply, checkpoint.state)
        return None

    async def freeze(self) -> Checkpoint:
        """A checkpoint of this moment, which the caller must drop."""
        kernel = await self.ready()
        self.require_fork()
        wanted = self._wanted = []
        try:
            reply = await kernel.request_within(_FREEZE_SECONDS, {"op": "freeze"})
            if reply["obstacle"] or not wanted:
                raise RecoilError(
                    ErrorCode.SESSION_ERROR,
                    f"The session cannot be copied now: {reply['obstacle']}.",
                    "Let that finish or stop it, then try again; or use save.",
                )
            return wanted.pop()
        finally:
            self._wanted = None
            for checkpoint in wanted:
                checkpoint.drop()

    def require_fork(self) -> None:
        if self.kernel and not self.kernel.process.keeper.can_fork:
            raise RecoilError(
                ErrorCode.SESSION_ERROR,
                "Checkpoints need fork, which this interpreter lacks (as on Windows).",
                "Use save and resume instead.",
            )

    async def start_over(self) -> None:
        """Forget all but the environment variables and the named checkpoints."""
        await self.halt()
        self.state = State(None, None, self.state.env)
        self.checkpoints.keep_only_before(self.state)
        await self._start_empty()

    async def find_environment(self) -> ResolvedEnvironment:
        return await self._services.resolver.prepare(self.project, self.environment)

    async def abandon(self) -> None:
        kernel, self.kernel = self.kernel, None
        if kernel:
            await asyncio.shield(kernel.kill())

    async def close(self) -> None:
        await self.halt(self.checkpoints.named.values())
        self.checkpoints.clear()

    async def halt(self, dropped_next: Iterable[Checkpoint] = ()) -> None:
        """End the kernel, even in a cell, and leave the files that it had open complete."""
        kernel, self.kernel = self.kernel, None
        if not kernel:
            return
        # A fork or a checkpoint may still need the temporary files that finalizers remove.
        ending = {kernel.process, *self.checkpoints.automatic, *dropped_next}
        if await kernel.exit(finalize=ending.issuperset(kernel.process.keeper.holders)):
            return
        unclosed = kernel.has_writers
        if unclosed and (newest := self.checkpoints.along(self.state)):
            with suppress(ChannelClosed):
                woken, _ = await Kernel.wake(
                    self._services, newest[0], self._streams, fork=newest[0] in self._inherited
                )
                unclosed = not await woken.exit(finalize=False)
        if unclosed or kernel.overran:  # The session may be gone, and with it any next reply.
            self._services.announce(said := notice("files_unclosed", seconds=kernel.overran))
            logging.getLogger("recoil").warning(word(said))

    async def _start_empty(self) -> None:
        prepared = await self.find_environment()
        state = self.state if self.state.parent is None else State(None, None, self.state.env)
        self._adopt(await Kernel.start(self._services, prepared, self._streams, state), freeze=True)
        self._say(*prepared.notices)

    def _adopt(self, kernel: Kernel, *, freeze: bool) -> None:
        self.kernel, self.state, self.origin = kernel, kernel.state, kernel.origin
        self.checkpoints.keep_only_before(self.state)
        kernel.on_checkpoint = self._on_checkpoint
        kernel.on_skipped = lambda obstacle: self._warn(
            checkpoint_notices.no_checkpoint(why=obstacle)
        )
        kernel.process.copies = lambda: list(self.checkpoints)
        kernel.process.shed_copy = self._shed
        if freeze and self.automatic:
            kernel.checkpoint_soon()

    def _on_checkpoint(self, checkpoint: Checkpoint) -> None:
        if self._wanted is not None:
            self._wanted.append(checkpoint.share())
        self.checkpoints.add(checkpoint, self._services.settings.checkpoints)
        if checkpoint.needs_transplant:
            self._warn(checkpoint_notices.checkpoints_pickle(why=checkpoint.why_not_traced))
        elif checkpoint.lost_threads:
            self._warn(checkpoint_notices.checkpoints_lose_threads(why=checkpoint.why_not_traced))

    def _warn(self, warning: Notice) -> None:
        if warning not in self._warned:
            self._warned.append(warning)
            self._say(warning)

    def _distrust(self, source: Checkpoint, dead: Kernel) -> None:
        """Do not wake `source` the same way again, if it may be why its kernel died."""
        if dead.crashed_on_waking:
            self.checkpoints.forget(source)
            self._say(checkpoint_notices.crashed_on_waking(state=source.state.describe()))
        elif dead.faulted and source.why_not_traced:
            # A library may have missed its threads, and later copies of that kernel lack them too.
            for checkpoint in self.checkpoints.along(self.state):
                checkpoint.needs_transplant |= source.state in checkpoint.state.lineage()

    def _shed(self) -> bool:
        name = self.checkpoints.shed(self.state)
        if name:
            self._say(checkpoint_notices.checkpoint_dropped(name=name))
        return name is not None

    async def _become(self, checkpoint: Checkpoint) -> list[Notice] | None:
        """Returns notices about what did not survive, or None if the copy cannot be woken."""
        said: list[Notice] = []
        checkpoint.share()
        try:
            kernel, reply = await Kernel.wake(
                self._services, checkpoint, self._streams, fork=checkpoint in self._inherited
            )
            lost = list(reply.get("lost", ()))
            if checkpoint in self._inherited and (names := reply.get("threads")):
                self._warn(
                    checkpoint_notices.threads_run_twice(names=[str(name) for name in names])
                )
            if reply.get("shares_memory"):
                said.append(checkpoint_notices.shares_memory())
            if checkpoint.needs_transplant:
                said.append(checkpoint_notices.transplanted())
                donor = kernel
                try:
                    kernel, more = await self._transplant(donor, await self._prepare_again(donor))
                finally:
                    await asyncio.shield(donor.kill())
                lost = more + lost
            else:
                self.checkpoints.keep_only_before(checkpoint.state)
                self.checkpoints.add(checkpoint.share(), self._services.settings.checkpoints)
            self._adopt(kernel, freeze=checkpoint.needs_transplant)
        except ChannelClosed:
            self.checkpoints.forget(checkpoint)
            return None
        finally:
            checkpoint.drop()
        return [*said, *name_losses(checkpoint_notices.did_not_survive, lost)]

    async def _prepare_again(self, kernel: Kernel) -> ResolvedEnvironment:
        environment = kernel.origin.prepared.environment
        return await self._services.resolver.prepare(self.project, environment)

    async def _transplant(
        self, donor: Kernel, prepared: ResolvedEnvironment
    ) -> tuple[Kernel, list[transfers.Loss]]:
        """Move the variables into a fresh kernel."""
        with transfers.transfer_file(self._services) as path:
            dumped = await transfers.dump(donor, path)
            kernel = await Kernel.start(self._services, prepared, self._streams, donor.state)
            try:
                loaded = await transfers.load(kernel, path, donor.state)
            except BaseException:
                await asyncio.shield(kernel.kill())
                raise
        return kernel, dumped.lost + loaded.lost

    async def _follow_settings(self, old: Kernel) -> None:
        prepared = await self._prepare_again(old)
        before, after = old.origin.prepared.launch, prepared.launch
        if (before.policy, before.variables) == (after.policy, after.variables):
            old.origin = replace(old.origin, settings=self._services.settings)
            return
        try:
            kernel, lost = await self._transplant(old, prepared)
        except ChannelClosed:
            raise RecoilError(
                ErrorCode.SESSION_ERROR,
                "The settings changed, and the variables could not be moved to the new sandbox.",
                "Restart the session.",
            ) from None
        self._adopt(kernel, freeze=True)
        await old.exit(finalize=False)
        self._say(
            checkpoint_notices.sandbox_changed(),
            *name_losses(checkpoint_notices.did_not_survive, lost),
        )

    async def _use_template(self, empty: Kernel, first_cell: str) -> None:
        """Swap a kernel that has run nothing for one that has made the cell's leading imports."""
        launch = empty.origin.prepared.launch
        imports = leading_imports(first_cell, (launch.cwd, *launch.import_paths))
        if not imports:
            return
        prepared = await self._prepare_again(empty)
        launch = prepared.launch.with_variables(self.state.env)
        if await self._services.launcher.shares(launch, imports):
            if self.automatic and not self.checkpoints.along(self.state):
                (await self.freeze()).drop()  # for an undo of the first cell
            kernel = await Kernel.start(
                self._services, prepared, self._streams, self.state, imports
            )
            self._adopt(kernel, freeze=False)
            empty.process.close()
