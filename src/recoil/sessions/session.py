"""A session on this machine: a queue of cells, a timeline of states, and the log of both."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

from recoil.base import atomic
from recoil.errors import ErrorCode, RecoilError
from recoil.model import codec, commands, events
from recoil.model.command_result import CommandResult
from recoil.model.commands import Answer, Command
from recoil.model.notices import Notice, notice
from recoil.model.results import Entry, Progress, SessionInfo, Status, Variable, Variables
from recoil.model.values import PackedValue
from recoil.sessions.cells.cell import Cell
from recoil.sessions.cells.queue import CellQueue, QueueCommand
from recoil.sessions.cells.runner import CellRunner
from recoil.sessions.file_actions import go_back, require_history
from recoil.sessions.interface import Session, SessionSpec
from recoil.sessions.memory.checkpoints import Checkpoint, State
from recoil.sessions.memory.undo import checkpoint_before, name_lasting_calls, named_checkpoint
from recoil.sessions.registry import Registry
from recoil.sessions.services import Services
from recoil.sessions.validation import check_name, check_sizes, check_variables
from recoil.sessions.variables import library_values, transfers
from recoil.sessions.variables.inspection import inspect
from recoil.sessions.variables.transfers import name_losses

MAX_QUEUED_CELLS = 1000
_INSPECT_SECONDS = 60
_CODE_HISTORY = commands.ReadHistory(with_output=False, with_resumed=True)


class LocalSession(Session):
    def __init__(
        self,
        services: Services,
        registry: Registry,
        spec: SessionSpec,
        parent: "LocalSession | None" = None,
    ) -> None:
        super().__init__(services, registry, spec)
        services.masker.learn(spec.env)
        self._log = services.history.new_log()
        self._queue = CellQueue(services, spec.name, self._log)
        self._runner = CellRunner(services, spec, self._queue, self._log)
        self._timeline = self._runner.timeline
        self._runner.functions = self.functions
        if parent:
            self.functions.update(parent.functions)
            self._queue.archive.inherit(parent._queue.archive)
            self._runner.writer.inherit(parent._runner.writer)
        name, origin = services.masker.mask(spec.name), parent._log.path.name if parent else None
        last_cell = self._queue.archive.last_number
        self._log.append(events.SessionOpened(name, str(spec.project), origin, last_cell))

    @property
    def busy(self) -> bool:
        return bool(self._queue.tasks)

    @property
    def last_used(self) -> float:
        return self._queue.idle_since

    @property
    def environment_prefix(self) -> Path | None:
        origin = self._timeline.origin
        return origin.prepared.environment.prefix if origin else None

    async def _carry_out(self, command: Command[Answer], on_progress: Progress | None) -> Answer:
        answer: Any
        if isinstance(command, commands.Run):
            answer = await self._queue.first_report(self._submit(command), on_progress)
        elif isinstance(command, commands.Poll) and self._has_only_pending(command):
            answer = await self._report_pending()
        elif isinstance(command, QueueCommand):
            answer = await self._queue.carry_out(command, on_progress)
        elif handle := _BETWEEN_CELLS.get(type(command)):
            answer = await self._between_cells(lambda: handle(self, command))
        else:
            answer = await _AT_ANY_TIME[type(command)](self, command)
        if not isinstance(command, commands.Describe | commands.Inspect):
            self._queue.last_used = time.monotonic()
        return answer  # type: ignore[no-any-return]

    def _on_allowed_tools(self) -> None:
        self._runner.allowed_tools = self.allowed_tools

    def _submit(self, command: commands.Run) -> Cell:
        check_sizes(command.code, command.stdin)
        if len(self._queue.active) > MAX_QUEUED_CELLS:
            raise RecoilError(
                ErrorCode.LIMIT_ERROR,
                f"Session {self.name!r} already has {MAX_QUEUED_CELLS:,} cells waiting.",
                "Wait for them, or interrupt the session.",
            )
        return self._queue.drive(self._queue.add(command), self._runner.run)

    def _has_only_pending(self, command: commands.Poll) -> bool:
        runner = self._runner
        is_plain = command.cell is None and command.stdin is None and command.actor == "agent"
        is_idle = not (runner.turn.locked() or self._queue.has_unreported)
        return is_plain and is_idle and not runner.pending.is_empty

    async def _report_pending(self) -> CommandResult:
        """What its threads and children have printed since the last cell."""
        runner, queue = self._runner, self._queue
        cell = queue.add(commands.Run(""))
        runner.hand_pending_to(cell)
        runner.finish(cell, Status.OK)
        return await queue.first_report(cell, None)

    async def _between_cells(self, action: Callable[[], Awaitable[Answer]]) -> Answer:
        async def unless_closed() -> Answer:
            if self.closed:
                raise self._closed_error()
            return await action()

        return await self._runner.in_turn(unless_closed)

    async def _describe(self, _: commands.Describe) -> SessionInfo:
        timeline, current = self._timeline, self._queue.current
        origin, kernel = timeline.origin, timeline.kernel
        return SessionInfo(
            self.name,
            current.status.value if current else "idle",
            self._queue.archive.last_number,
            str(timeline.project),
            str(origin.prepared.launch.python) if origin else None,
            origin.version if origin else None,
            tuple(timeline.checkpoints.named),
            log=str(self._log.path),
            memory=self._services.monitor.last_size(kernel.process) if kernel else None,
        )

    async def _close(self, command: commands.Close) -> None:
        self.closed = True
        await self._runner.halt()
        async with self._runner.turn, self._runner.writer.flushing():
            await self._timeline.close()
        self._runner.writer.close()
        self._log.append(events.SessionClosed(), command.actor)
        self._log.flush()

    async def _start(self, _: commands.Start) -> None:
        await self._runner.ready()

    async def _take_notices(self, command: commands.TakeNotices) -> CommandResult:
        return self._queue.say() if self._runner.running else self._done(command)

    async def _read_history(self, command: commands.ReadHistory) -> list[Entry]:
        entries = await self._queue.archive.history(
            reversed(list(self._timeline.state.cells())),
            with_output=command.with_output,
            with_resumed=command.with_resumed,
        )
        mask = self._services.masker.mask
        return [replace(entry, code=mask(entry.code)) for entry in entries]

    async def _list_variables(self, command: commands.ListVariables) -> Variables:
        kernel, name = await self._runner.ready(), command.name
        reply = await kernel.request_within(_INSPECT_SECONDS, {"op": "variables", "name": name})
        if name is not None and not reply["variables"]:
            raise RecoilError(
                ErrorCode.INVALID_ARGUMENT,
                f"Session {self.name!r} has no variable {name[:80]!r}.",
                "Leave out the name to list them.",
            )
        mask = self._services.masker.mask_preview
        listed = (
            Variable(*(mask(str(each[key])) for key in ("name", "type", "size", "preview")))
            for each in reply["variables"]
        )
        return Variables(tuple(listed), int(reply["total"]))

    async def _set_values(self, command: commands.SetValues) -> None:
        kernel = await self._runner.ready()
        state = State(self._timeline.state, None, self._timeline.state.env)
        await library_values.send(self._services, kernel, command.values, state)
        self._add_step(state, f"# The host program set: {', '.join(command.values)}", command)

    async def _get_value(self, command: commands.GetValue) -> PackedValue:
        kernel = await self._runner.ready()
        return PackedValue(await library_values.fetch(self._services, kernel, command.name))

    async def _inspect(self, command: commands.Inspect) -> dict[str, Any]:
        return await inspect(self._runner, self._services.masker, command)

    async def _set_env(self, command: commands.SetEnv) -> CommandResult:
        check_variables(command.variables)
        await self._update_env(command.variables, checkpoint=True)
        return self._done(command, notice("env_set", names=list(command.variables)))

    async def _restart(self, command: commands.Restart) -> CommandResult:
        sources = [self._queue.archive.code(number) for number in command.replay]
        await self._runner.halt()

        async def start_over() -> CommandResult:
            async with self._runner.writer.flushing():
                await self._timeline.start_over()
            self._moved("restart", command)
            origin = (await self._runner.ready()).origin
            python = str(origin.prepared.launch.python)
            return self._done(command, notice("restarted", version=origin.version, python=python))

        restarted = await self._between_cells(start_over)
        if not sources:
            return restarted
        cells = [self._submit(commands.Run(source, actor=command.actor)) for source in sources]
        await cells[-1].wait(command.wait)
        reports = [cell.report(command.actor, self._queue.limit) for cell in cells]
        worst = next((report for report in reports if report.status is not Status.OK), reports[-1])
        outcomes = notice("replayed", cells=[(each.cell, each.status.value) for each in reports])
        return replace(
            worst,
            output=tuple(part for report in reports for part in report.output if part.head),
            images=reports[-1].images,
            notices=(*restarted.notices, outcomes, *worst.notices),
        )

    async def _undo(self, command: commands.Undo) -> CommandResult:
        await self._runner.ready()
        kept = self._services.settings.checkpoints
        if command.from_cell not in (None, self._timeline.state.latest_cell or 0):
            raise RecoilError(
                ErrorCode.SESSION_ERROR,
                "The session has moved on meanwhile, so nothing was undone.",
                "Look at it again first.",
            )
        checkpoint = checkpoint_before(self._timeline, command.steps, kept)
        if command.dry_run:
            return CommandResult()
        return await self._go_to(checkpoint, command, "undo", notice("undone", steps=command.steps))

    async def _keep_checkpoint(self, command: commands.NameCheckpoint) -> CommandResult:
        name, checkpoints = command.name, self._timeline.checkpoints
        check_name(name, "checkpoint")
        checkpoints.check_room_for(name)
        checkpoint = await self._timeline.freeze()
        checkpoints.name(name, checkpoint)
        self._runner.writer.mark(name)
        state = checkpoint.state.describe()
        return self._done(command, notice("checkpoint_kept", name=name, state=state))

    async def _restore(self, command: commands.Restore) -> CommandResult:
        checkpoint = named_checkpoint(self._timeline, self.name, command.name)
        said = notice("restored", name=command.name)
        return await self._go_to(checkpoint, command, "restore", said)

    async def _fork(self, command: commands.Fork) -> None:
        timeline = self._timeline
        place = timeline.project, timeline.environment, timeline.state.env
        spec = SessionSpec(command.name, *place, None)
        fork = LocalSession(self._services, self._registry, spec, self)
        try:
            async with fork._runner.turn:
                checkpoint = await timeline.freeze()
                try:
                    await fork._timeline.branch_from(timeline, checkpoint)
                finally:
                    checkpoint.drop()
                fork._moved("fork", command)
        except BaseException:
            await fork.close()
            raise

    async def _save(self, command: commands.Save) -> CommandResult:
        name, saves = command.name, self._services.saves
        saves.path(name)
        cells = []
        with suppress(RecoilError, OSError):  # The variables matter more than a lost history.
            cells = codec.dump_answer(_CODE_HISTORY, await self._read_history(_CODE_HISTORY))
        kernel = await self._runner.ready()
        with transfers.transfer_file(self._services) as path:
            dumped = await transfers.dump(kernel, path, label=name)
            details = path, kernel.origin.version, self._timeline.state.env, dumped.names, cells
            size = await asyncio.to_thread(saves.store, name, *details)
        saved = notice("saved", name=name, count=len(dumped.names), size=size)
        return self._done(command, saved, *name_losses("not_saved", dumped.lost))

    async def _resume(self, command: commands.Resume) -> CommandResult:
        name, timeline, saves = command.name, self._timeline, self._services.saves
        kernel = await self._runner.ready()
        before = timeline.state
        with transfers.transfer_file(self._services) as path:
            if env := await asyncio.to_thread(saves.fetch, name, path, kernel.origin.version):
                await self._update_env(env, checkpoint=False)
            cells = codec.load_answer(_CODE_HISTORY, await asyncio.to_thread(saves.cells, name))
            state = State(before, None, timeline.state.env)  # One step, for one undo.
            loaded = await transfers.load(kernel, path, state)
        self._services.masker.learn(loaded.variables)
        self._add_step(state, f"# The variables saved as {name!r} were loaded here.", command)
        self._queue.archive.resumed[self._queue.archive.last_number] = cells
        resumed = notice("resumed", name=name, names=loaded.names)
        return self._done(command, resumed, *name_losses("not_loaded", loaded.lost))

    async def _export(self, command: commands.Export) -> CommandResult:
        from recoil.sessions.export import LoggedSession, render

        target = self._services.access.resolve(self._timeline.project / command.path, write=True)
        entries = await self._read_history(commands.ReadHistory(with_resumed=True))
        version = self._timeline.origin.version if self._timeline.origin else "3"
        self._log.flush()
        python = (await self._describe(commands.Describe())).python or ""
        logged = LoggedSession(self._log.path, self.name, python, self._services.masker.mask)
        content = await asyncio.to_thread(render, entries, target, version, logged)
        with atomic.naming_full_disk(target.parent):
            self._services.write_file(target, content)
        return self._queue.say(notice("exported", count=len(entries), path=str(target)))

    def _done(self, command: Command[Any], *notices: Notice) -> CommandResult:
        """An action's report, with what the timeline has said meanwhile."""
        report = self._queue.say(*notices, *self._runner.pending.take_notices())
        for each in report.notices:
            self._log.append(events.Noticed(None, each), command.actor)
        return report

    def _moved(
        self, cause: Literal["undo", "restore", "restart", "fork"], by: Command[Any]
    ) -> None:
        self._log.append(events.StateMoved(cause, self._timeline.state.latest_cell), by.actor)

    def _add_step(self, state: State, comment: str, command: Command[Any]) -> None:
        """Record `state`, which an action has led to, as a cell that can be undone."""
        cell = self._queue.add(commands.Run(comment, actor=command.actor))
        state.cell, self._timeline.state = cell.number, state
        self._runner.finish(cell, Status.OK, reported=True)
        if self._timeline.kernel and self._timeline.automatic:
            self._timeline.kernel.checkpoint_soon()

    async def _update_env(self, variables: Mapping[str, str], *, checkpoint: bool) -> None:
        self._services.masker.learn(variables)
        timeline, kernel = self._timeline, await self._runner.ready()
        state = State(timeline.state, None, {**timeline.state.env, **variables})
        request = {"variables": dict(variables), "checkpoint": checkpoint and timeline.automatic}
        await kernel.request_within(_INSPECT_SECONDS, {"op": "set_env", **request}, state)
        timeline.state = state

    async def _go_to(
        self,
        checkpoint: Checkpoint,
        command: commands.Undo | commands.Restore,
        cause: Literal["undo", "restore"],
        said: Notice,
    ) -> CommandResult:
        lasting = name_lasting_calls(self._timeline.state, checkpoint.state)
        watch, writer = self._services.file_watch, self._runner.writer
        if command.files:
            require_history(watch)
            await self._timeline.abandon()  # It must write nothing more, not even on closing.
        states, name = (self._timeline.state, checkpoint.state), said.fields.get("name")
        for each in await go_back(watch, writer, *states, name, command.files):
            self._runner.pending.notice(each)
        async with writer.flushing():
            await self._timeline.go_to(checkpoint)
        self._moved(cause, command)
        state = checkpoint.state.describe()
        said = notice(said.kind, **said.fields, state=state, files=command.files)
        return self._done(command, said, *lasting)


_Handlers = dict[type[Command[Any]], Callable[[LocalSession, Any], Awaitable[Any]]]
_AT_ANY_TIME: _Handlers = {
    commands.Describe: LocalSession._describe,
    commands.Inspect: LocalSession._inspect,
    commands.Close: LocalSession._close,
    commands.TakeNotices: LocalSession._take_notices,
    commands.ReadHistory: LocalSession._read_history,
    commands.Restart: LocalSession._restart,
    commands.Export: LocalSession._export,
}
_BETWEEN_CELLS: _Handlers = {
    commands.Start: LocalSession._start,
    commands.ListVariables: LocalSession._list_variables,
    commands.SetValues: LocalSession._set_values,
    commands.GetValue: LocalSession._get_value,
    commands.SetEnv: LocalSession._set_env,
    commands.Undo: LocalSession._undo,
    commands.NameCheckpoint: LocalSession._keep_checkpoint,
    commands.Restore: LocalSession._restore,
    commands.Fork: LocalSession._fork,
    commands.Save: LocalSession._save,
    commands.Resume: LocalSession._resume,
}
