"""Listing and reverting changes to files, with memory left as it is."""

import asyncio
import os
from collections.abc import Awaitable, Callable, Collection
from contextlib import suppress
from dataclasses import dataclass, replace

from recoil.errors import ErrorCode, RecoilError
from recoil.file_undo.changes import worth_listing
from recoil.file_undo.history import revert_step
from recoil.file_undo.live_history import LiveHistory
from recoil.file_undo.record.recorder import Recorder
from recoil.file_undo.restore.handles import OwnHandles
from recoil.file_undo.restore.plan import Plan
from recoil.file_undo.steps import Position, Selection, StepOwner
from recoil.file_undo.watch import FileWatch
from recoil.model.command_result import CommandResult, Excerpt
from recoil.model.commands import DEFAULT_SESSION, ListChanges, Revert
from recoil.model.notices import Notice
from recoil.model.notices import files as notices
from recoil.render.errors import AdvisedError
from recoil.render.replies import change_line, first_page, page_chars
from recoil.sessions.going_back.choosing import StepChooser, require_history
from recoil.sessions.services import Services

# Closes a kernel's handles on files that will be rewritten, and on those that will be replaced.
ReleaseFiles = Callable[[Collection[str], Collection[str]], Awaitable[list[Notice]]]


@dataclass(frozen=True)
class LiveSession:
    """What a revert needs of the session whose step it is."""

    owner: StepOwner
    recorder: Recorder
    # The position of the checkpoint that the command names, if it names one.
    named: Position | None
    # None while the session is busy, or has no kernel.
    release_files: ReleaseFiles | None


class FileCommand:
    """One `changes` or `revert`, for the session or job called `name`, or for any."""

    def __init__(
        self,
        services: Services,
        command: ListChanges | Revert,
        name: str | None,
        live_owners: Collection[str] = (),
        session: LiveSession | None = None,
    ) -> None:
        self._services, self._command, self._session = services, command, session
        self._watch, self._history = services.workspace.file_watch, services.workspace.history
        self._reader = self._history.reader
        self._is_range = command.since is not None or command.name is not None
        self._name = name or (DEFAULT_SESSION if command.cell or self._is_range else None)
        self._chooser = StepChooser(self._history, live_owners)
        require_history(self._history)

    async def select(self) -> Selection:
        return await asyncio.to_thread(self._select)

    async def carry_out(self, selection: Selection) -> CommandResult:
        if isinstance(command := self._command, ListChanges):
            return await asyncio.to_thread(self._list, command, selection)
        if not selection.steps:
            raise AdvisedError(ErrorCode.FILE_ERROR, "There is nothing to revert.", self._nothing())
        paths = [*command.paths, *filter(None, [command.path])]
        release = self._session.release_files if self._session else None
        plan = await asyncio.to_thread(self._plan, selection, paths, will_release=bool(release))
        check_plan(plan, command.plan)
        closed = []
        if command.dry_run:
            return CommandResult(files=self._reader.outcome(plan))
        if release and plan.open_paths:
            changed = [each for each in plan.targets if each.source in plan.open_paths]
            replaced = [each.source for each in changed if each.reuses != each.source]
            closed = await release([each.source for each in changed], replaced)
            selection = await self.select()  # Closing a handle is a moment in which threads run.
            plan = await asyncio.to_thread(self._plan, selection, paths, will_release=False)
        await asyncio.to_thread(self._commit, plan)
        said = *closed, self._reader.describe(plan), *self._limits(selection)
        return CommandResult(notices=said, files=self._reader.outcome(plan))

    def _select(self) -> Selection:
        command, owner = self._command, self._session.owner if self._session else None
        self._services.resolver.learn_secrets(self._services.settings.project)
        for recorder in self._idle_recorders():
            recorder.cut()
        self._history.finish_background_work()
        self._reader.compare_for_open_steps()
        if command.step_ids:
            return self._chooser.by_ids(command.step_ids)
        if not self._is_range:
            return self._chooser.latest(self._name, command.cell, owner)
        named = self._session.named if self._session else None
        position = named if command.name else Position(command.since or 0)
        if position is None:
            cause = f"Session {self._name!r} has no checkpoint {str(command.name)[:80]!r}."
            raise RecoilError(ErrorCode.SESSION_ERROR, cause, "Give `since` or `cell` instead.")
        return self._chooser.since(self._name or DEFAULT_SESSION, position, owner)

    def _list(self, command: ListChanges, selection: Selection) -> CommandResult:
        path, reader = command.path, self._reader
        if path and selection.steps and (diff := reader.diff_if_file(selection, path)) is not None:
            lines = diff.splitlines()
        else:
            changes = worth_listing(reader.changes(selection, path))
            lines = [change_line(each.path, each.kind, each.kept, each.to) for each in changes]
        if not lines:
            return CommandResult(notices=(self._nothing(), *self._limits(selection)))
        room = page_chars(self._services.settings.max_output_chars, 2, path or "")
        shown = first_page(lines[command.offset :], room)
        end, step = command.offset + len(shown), selection.steps[0]
        more = max(0, len(lines) - end)
        if self._is_range:
            said = notices.net_change_listed(
                session=self._name or DEFAULT_SESSION,
                since=command.since,
                name=command.name,
                steps=sum(each.is_listed for each in selection.steps),
                path=path,
                offset=end,
                more=more,
            )
        else:
            said = notices.files_listed(
                session=step.name or step.session,
                cell=step.cell,
                is_revert=step.kind in ("revert", "move"),
                time=step.time,
                path=path,
                offset=end,
                more=more,
            )
        text = "\n".join(shown)
        output = (Excerpt(0, len(text), text),)
        return CommandResult(notices=(said, *self._limits(selection)), output=output)

    def _plan(self, selection: Selection, paths: list[str], *, will_release: bool) -> Plan:
        own = handles_in_use(self._watch, self._history)
        if will_release and self._session:
            kernels = self._watch.pids_of(self._session.recorder)
            own = replace(own, will_let_go=kernels.__contains__)
        return self._reader.plan(selection, paths, own)

    def _commit(self, plan: Plan) -> None:
        step = revert_step(plan.steps, self._history.runtime)
        if session := self._session:
            owner = session.owner
            step = replace(step, session=owner.session, owner=owner.id, position=owner.position)
        if plan.targets:
            self._history.come_alive()
            self._reader.carry_out(plan, step, handles_in_use(self._watch, self._history))
            self._history.note_change(step)
        paths = {path for each in plan.targets for path in (each.source, each.path)}
        for recorder in self._idle_recorders():
            recorder.cut(forget=paths)
            recorder.report.forget([each.id for each in plan.steps] if not plan.left else ())

    def _idle_recorders(self) -> list[Recorder]:
        return [each for each in self._watch.recorders(self._history) if not each.in_step]

    def _nothing(self) -> Notice:
        command = self._command
        if self._is_range:
            session = self._name or DEFAULT_SESSION
            return notices.no_net_change(session=session, since=command.since, name=command.name)
        return notices.no_file_changes(session=self._name, cell=command.cell)

    def _limits(self, selection: Selection) -> list[Notice]:
        return [] if all(step.is_whole for step in selection.steps) else [notices.files_forgotten()]


def handles_in_use(watch: FileWatch, history: LiveHistory) -> OwnHandles:
    """What the live kernels and jobs on the disk of `history` stand in, or may have open."""
    recorders, folders = watch.recorders(history), []
    for pid in (pid for recorder in recorders for pid in watch.pids_of(recorder)):
        with suppress(OSError):
            folders.append(os.readlink(f"/proc/{pid}/cwd"))
    ever_open = {path for recorder in recorders for path in recorder.ever_open}
    return OwnHandles(ever_open=ever_open, working_folders=folders)


def check_plan(plan: Plan, fingerprint: str | None) -> None:
    """Refuse a plan that is not the one which the user has been shown."""
    if fingerprint not in (None, plan.fingerprint):
        raise RecoilError(
            ErrorCode.FILE_ERROR,
            "The files have changed since that plan was made, so nothing was done.",
            "Look at the new plan first.",
        )
