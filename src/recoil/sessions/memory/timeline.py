"""Keeping one session's state alive across kernels: recovery, going back, forking, transplants."""

import asyncio
import logging
import os
from collections.abc import AsyncIterator, Callable, Iterable, Mapping
from contextlib import asynccontextmanager, suppress
from pathlib import Path

from recoil.base.tasks import TaskScope
from recoil.environments.resolver import ResolvedEnvironment
from recoil.errors import ErrorCode, RecoilError
from recoil.model.notices import Notice
from recoil.model.notices import checkpoints as checkpoint_notices
from recoil.model.notices import files as file_notices
from recoil.processes.channel import ChannelClosed, Message
from recoil.processes.checkpoint_memory import Account
from recoil.processes.leading_imports import leading_imports
from recoil.processes.process import Streams
from recoil.sessions.memory import grants
from recoil.sessions.memory.checkpoints import Checkpoint, Checkpoints, KernelOrigin, State
from recoil.sessions.memory.kernel import CLOSE_FILES_SECONDS, Kernel, Phase
from recoil.sessions.services import Services
from recoil.sessions.variables import transfers
from recoil.sessions.variables.transfers import name_losses

_NAMED_CELLS = 50
_COMMAND_CHARS = 100
# A kernel that gets its next cell sooner than this has no time to copy pages ahead of it.
_PAUSE_SECONDS = 0.05


class Timeline:
    """One session's live kernel, its present state, and the checkpoints of its earlier states.

    Call its methods one at a time. If one is cancelled, the next `ready` wakes a checkpoint.
    """

    def __init__(
        self,
        services: Services,
        project: Path,
        environment: str | None,
        env: Mapping[str, str],
        streams: Streams,
        say: Callable[..., None],
        announce: Callable[[Notice], None],
    ) -> None:
        self.project = project
        self.environment = environment
        self.state = State(None, None, env)
        self.checkpoints = Checkpoints(lambda: self.state, say)
        self.kernel: Kernel | None = None
        self.origin: KernelOrigin | None = None
        self._services = services
        # For a notice that must reach the agent even if the session has closed.
        self._announce = announce
        self._streams = streams
        self._say = say
        self._account = Account(self.checkpoints)
        self.tasks = TaskScope()
        self._warned: list[Notice] = []
        # Checkpoints that another session took. Their open files belong to that session.
        self._inherited: set[Checkpoint] = set()

    @property
    def automatic(self) -> bool:
        """Whether a checkpoint is taken after each change."""
        is_on = self._services.settings.checkpoints != 0
        return bool(is_on and self.kernel and self.kernel.process.keeper.can_fork)

    async def ready(self, first_cell: str | None = None) -> Kernel:
        """A live kernel with the present state, in the sandbox that the settings now ask for."""
        self._services.configuration.refresh()
        if root := self._services.launcher.root:
            root.refresh()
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

    async def recover(self, preferred: Checkpoint | None = None) -> None:
        """Replace a dead kernel with `preferred`, the newest checkpoint that wakes, or nothing."""
        before, dead = self.state, self.kernel
        is_first = self.origin is None
        if dead and dead.woken_from:
            self._distrust(dead.woken_from, dead)
        await self.abandon()
        # A timer whose signal has ended one kernel would end the next.
        timers = not (dead and dead.died_of_timer)
        losses: list[Notice] | None = None
        for checkpoint in filter(None, [preferred, *self.checkpoints.along(before)]):
            if (losses := await self._become(checkpoint, timers=timers)) is not None:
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
        if not timers:
            self._say(checkpoint_notices.timer_cancelled())
        self._say(*losses or ())

    @asynccontextmanager
    async def moving_to(self, checkpoint: Checkpoint) -> AsyncIterator["Move"]:
        """Wake `checkpoint` and hold it, for a block that calls `end_present` and then `arrive`.

        If it cannot be woken, this raises RecoilError and nothing has changed. Nor has anything if
        the block ends before `end_present`. If the block ends after that and before `arrive`, the
        session returns from its newest checkpoint. With automatic checkpoints off there may be
        none, so hold the result of `freeze` for the length of the block.
        """
        if checkpoint.is_dropped:
            raise self._cannot_wake()
        present, move = self.kernel, None
        checkpoint.share()
        try:
            if (held := await self._hold(checkpoint)) is None:
                raise self._cannot_wake()
            yield (move := Move(self, held))
        finally:
            checkpoint.drop()
            if move and not move.has_arrived:
                await move.target.kill()
                if present and self.kernel is None:
                    newest = present.newest_checkpoint
                    is_present = newest and newest.state is self.state and not newest.is_dropped
                    await self.recover(newest if is_present else None)

    async def branch_from(self, other: "Timeline", checkpoint: Checkpoint) -> None:
        """Start this session as a fork of `other`, from one of its checkpoints."""
        self.checkpoints.inherit(other.checkpoints)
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
        if checkpoint := self.checkpoints.newest():
            streams = Streams(lambda data: None, on_tool_call=os.close)
            with suppress(ChannelClosed, RecoilError):
                kernel = await Kernel.wake(self._services, checkpoint, streams, self, ask=True)
                try:
                    return await kernel.request_within(seconds, request), checkpoint.state
                finally:
                    await kernel.kill()
        return None

    async def freeze(self) -> Checkpoint:
        """A checkpoint of this moment, which the caller must drop. Cheap if there is one."""
        kernel = await self.ready()
        self.require_fork()
        return await kernel.freeze()

    def require_fork(self) -> None:
        """Raise RecoilError if the interpreter can take no checkpoint."""
        if self.kernel and not self.kernel.process.keeper.can_fork:
            raise RecoilError(
                ErrorCode.SESSION_ERROR,
                "Checkpoints need fork, which this interpreter lacks (as on Windows).",
                "Use save and resume instead.",
            )

    async def start_over(self) -> None:
        """Forget all but the environment variables and the named checkpoints."""
        self.checkpoints.prune()
        await self.halt()
        self.state = State(None, None, self.state.env)
        self.checkpoints.follow(self.state)
        self.checkpoints.prune()
        await self._start_empty()

    async def find_environment(self) -> ResolvedEnvironment:
        return await self._services.resolver.prepare(self.project, self.environment)

    async def abandon(self, sparing_before: Checkpoint | None = None) -> None:
        """Kill the kernel without closing any file, and name the processes that end with it.

        Background processes that it left behind before `sparing_before` was taken go on.
        """
        kernel, self.kernel = self.kernel, None
        if kernel:
            await kernel.kill(sparing_before)
            self._name_ended_processes(kernel)

    async def close(self) -> None:
        """End the kernel and drop every checkpoint."""
        await self.halt(self.checkpoints)
        self.checkpoints.clear()
        await self.tasks.wait()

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
        if unclosed and (newest := self.checkpoints.newest()):
            with suppress(ChannelClosed):
                woken = await self._wake(newest)
                await woken.arrive(timers=False)
                unclosed = not await woken.exit(finalize=False)
        seconds = CLOSE_FILES_SECONDS if kernel.phase is Phase.STUCK else 0.0
        if unclosed or seconds:  # The session may be gone, and with it any next reply.
            self._announce(file_notices.files_unclosed(seconds=seconds))
            logging.getLogger("recoil").warning("A session ended before it had closed its files.")

    async def _start_empty(self) -> None:
        prepared = await self.find_environment()
        state = self.state if self.state.parent is None else State(None, None, self.state.env)
        self._adopt(await self._start(prepared, state), freeze=True)
        self._say(*prepared.notices)

    async def _start(
        self, prepared: ResolvedEnvironment, state: State, imports: tuple[str, ...] = ()
    ) -> Kernel:
        return await Kernel.start(self._services, prepared, self._streams, self, state, imports)

    def _adopt(self, kernel: Kernel, *, freeze: bool) -> None:
        """Make `kernel` the session's. With `freeze`, ask it for a checkpoint."""
        self.kernel, self.state, self.origin = kernel, kernel.state, kernel.origin
        self.checkpoints.follow(self.state)
        self._services.monitor.track(kernel.process, self._account)
        if freeze and self.automatic:
            kernel.checkpoint_soon()

    def on_checkpoint_skipped(self, kernel: Kernel, obstacle: str) -> None:
        if kernel is self.kernel:
            self._warn(checkpoint_notices.no_checkpoint(why=obstacle))

    def on_checkpoint(self, kernel: Kernel, checkpoint: Checkpoint) -> None:
        if kernel is not self.kernel:
            return
        self.checkpoints.prune()
        self.checkpoints.add(checkpoint.share(), self._services.settings.checkpoints)
        self._services.monitor.count_checkpoint()
        if checkpoint.needs_transplant:
            self._warn(checkpoint_notices.checkpoints_pickle(why=checkpoint.why_not_traced))
        elif checkpoint.lost_threads:
            self._warn(checkpoint_notices.checkpoints_lose_threads(why=checkpoint.why_not_traced))

    def on_rewrite(self, kernel: Kernel, size: int, is_repeated: bool) -> None:
        if kernel is self.kernel:
            self.tasks.start(self._copy_ahead(kernel, kernel.state, size, is_repeated))

    async def _copy_ahead(self, kernel: Kernel, state: State, size: int, is_repeated: bool) -> None:
        """Let an idle kernel copy the pages that its last cell rewrote, if there is room.

        One rewrite is too weak a sign of another to drop any checkpoint for it.
        """

        def is_unused() -> bool:
            return kernel.alive and kernel.phase is Phase.IDLE and kernel.state is state

        await asyncio.sleep(_PAUSE_SECONDS)
        has_room = self._services.monitor.has_room
        fits = is_unused() and await has_room(kernel.process, size, may_shed=is_repeated)
        if fits and is_unused():
            kernel.unshare_pages()

    def _warn(self, warning: Notice) -> None:
        """Give a notice once in the session's life."""
        if warning not in self._warned:
            self._warned.append(warning)
            self._say(warning)

    def _distrust(self, source: Checkpoint, dead: Kernel) -> None:
        """Do not wake `source` the same way again, if it may be why its kernel died."""
        if dead.crashed_on_waking:
            for checkpoint in {source, dead.newest_checkpoint or source}:
                self.checkpoints.forget(checkpoint)
            self._say(checkpoint_notices.crashed_on_waking(state=source.state.describe()))
        elif dead.faulted and source.why_not_traced:
            # A library may have missed its threads, and later copies of that kernel lack them too.
            for checkpoint in self.checkpoints.along(self.state):
                checkpoint.needs_transplant |= source.state in checkpoint.state.lineage()

    def _name_ended_processes(self, kernel: Kernel) -> None:
        mask = self._services.masker.mask
        if commands := [mask(each)[:_COMMAND_CHARS] for each in kernel.process.ended_with]:
            self._say(checkpoint_notices.processes_ended(commands=commands))

    def _cannot_wake(self) -> RecoilError:
        return RecoilError(
            ErrorCode.SESSION_ERROR,
            "That checkpoint could not be woken: its process has ended, or hangs.",
            f"The session is as it was {self.state.describe()}.",
        )

    async def _wake(self, checkpoint: Checkpoint) -> Kernel:
        is_fork = checkpoint in self._inherited
        return await Kernel.wake(self._services, checkpoint, self._streams, self, fork=is_fork)

    async def _hold(self, checkpoint: Checkpoint) -> Kernel | None:
        """Wake and hold `checkpoint`. If it cannot be woken, forget it and return None."""
        try:
            return await self._wake(checkpoint)
        except ChannelClosed:
            self.checkpoints.forget(checkpoint)
            return None

    async def _become(self, checkpoint: Checkpoint, *, timers: bool = True) -> list[Notice] | None:
        """Wake `checkpoint` as the session. Returns the same as `_arrive`."""
        if checkpoint.is_dropped:
            return None
        checkpoint.share()
        try:
            held = await self._hold(checkpoint)
            return await self._arrive(held, timers=timers) if held else None
        finally:
            checkpoint.drop()

    async def _arrive(self, kernel: Kernel, *, timers: bool = True) -> list[Notice] | None:
        """Make a held kernel the session's. Returns notices of its losses, or None if it died."""
        checkpoint = kernel.woken_from
        assert checkpoint
        notices: list[Notice] = []
        try:
            reply = await kernel.arrive(timers=timers)
            lost = list(reply["lost"])
            if names := [str(name) for name in reply["threads"]]:
                if checkpoint in self._inherited:
                    self._warn(checkpoint_notices.threads_run_twice(names=names))
                else:
                    notices.append(checkpoint_notices.threads_went_back(names=names))
            if reply["shares_memory"]:
                notices.append(checkpoint_notices.shares_memory())
            if checkpoint.needs_transplant:
                notices.append(checkpoint_notices.transplanted())
                donor = kernel
                try:
                    kernel, more = await self._transplant(donor, await self._prepare_again(donor))
                finally:
                    await donor.kill()
                lost = more + lost
        except ChannelClosed:
            self.checkpoints.forget(checkpoint)
            return None
        self._adopt(kernel, freeze=checkpoint.needs_transplant)
        if not checkpoint.needs_transplant:
            self.checkpoints.add(checkpoint.share(), self._services.settings.checkpoints)
        return [*notices, *name_losses(checkpoint_notices.did_not_survive, lost)]

    async def _prepare_again(self, kernel: Kernel) -> ResolvedEnvironment:
        environment = kernel.origin.prepared.environment
        return await self._services.resolver.prepare(self.project, environment)

    async def _transplant(
        self, donor: Kernel, prepared: ResolvedEnvironment
    ) -> tuple[Kernel, list[transfers.Loss]]:
        """Move the variables into a fresh kernel."""
        with transfers.transfer_file(self._services) as path:
            dumped = await transfers.dump(donor, path)
            kernel = await self._start(prepared, donor.state)
            try:
                loaded = await transfers.load(kernel, path, donor.state)
            except BaseException:
                await kernel.kill()
                raise
        return kernel, dumped.lost + loaded.lost

    async def _follow_settings(self, old: Kernel) -> None:
        prepared = await self._prepare_again(old)
        try:
            if await grants.follow_in_place(self._services, old, prepared):
                self.origin = old.origin
                return
            ended = await grants.running_threads(old)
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
            *name_losses(checkpoint_notices.did_not_survive, [*lost, *ended]),
        )
        self._name_ended_processes(old)

    async def _use_template(self, empty: Kernel, first_cell: str) -> None:
        """Swap a kernel that has run nothing for one that has made the cell's leading imports."""
        launch = empty.origin.prepared.launch
        imports = leading_imports(first_cell, (launch.cwd, *launch.import_paths))
        if not imports:
            return
        prepared = await self._prepare_again(empty)
        launch = prepared.launch.with_variables(self.state.env)
        if await self._services.launcher.shares(launch, imports):
            if self.automatic and not self.checkpoints.newest():
                (await self.freeze()).drop()  # for an undo of the first cell
            self._adopt(await self._start(prepared, self.state, imports), freeze=False)
            empty.process.close()


class Move:
    """The two steps that commit a move to a checkpoint. Files are put back between them."""

    def __init__(self, timeline: Timeline, target: Kernel) -> None:
        self.target = target
        self.has_arrived = False
        self._timeline = timeline

    async def end_present(self, finish_files: bool) -> None:
        """End the live kernel and its processes.

        Pass `finish_files` when the files stay as they are. The archives that the cells being left
        wrote to are then closed first, and background processes older than the target go on.
        """
        timeline = self._timeline
        if not self.target.alive:
            raise timeline._cannot_wake()
        if finish_files and (kernel := timeline.kernel):
            kept = set(self.target.state.cells()).intersection(timeline.state.cells())
            await kernel.finish_files(after_cell=max(kept, default=0))
            if kernel.phase is Phase.STUCK:
                timeline._say(file_notices.files_unclosed(seconds=CLOSE_FILES_SECONDS))
        await timeline.abandon(self.target.woken_from if finish_files else None)

    async def arrive(self) -> None:
        """Let the held kernel reopen its files as they are now, and become the session.

        Raises RecoilError if it dies of that. The end of the block then brings the present back.
        """
        assert self._timeline.kernel is None, "end_present comes first"
        if (losses := await self._timeline._arrive(self.target)) is None:
            raise self._timeline._cannot_wake()
        self.has_arrived = True
        self._timeline._say(*losses)
