"""A fork's own files: making them, the services that work on them, and keeping them at the end."""

import asyncio
import logging
import math
import time
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from recoil.errors import ErrorCode
from recoil.file_undo.changes import summarize
from recoil.file_undo.disk import Disk
from recoil.file_undo.live_history import LiveHistory
from recoil.file_undo.steps import Entry, Position, Step, StepOwner
from recoil.file_undo.store.folder import HistoryFolder
from recoil.forks import kept, support
from recoil.forks.live import LiveFork
from recoil.forks.mounts import MountedFolder, prepare_spare, take_spare
from recoil.forks.places import Places
from recoil.forks.stored import ForkRecord, ForkStore
from recoil.model.notices import Notice
from recoil.model.notices import forks as notices
from recoil.render.errors import AdvisedError
from recoil.sandbox.access import Access
from recoil.sandbox.running import RunningSandbox
from recoil.sessions.services import Services
from recoil.workspace.files import Files
from recoil.workspace.workspace import Workspace

# The time that a reply needs to leave.
_REPLY_SECONDS = 0.002


class OwnFiles:
    """The files of one fork, and of the sessions that share them with it.

    It lasts from `create` until its last session has called `leave`.
    """

    def __init__(self, parent: Services, live: LiveFork, owner: StepOwner) -> None:
        self.live = live
        # The position of the last change to files before the fork, which its history lacks.
        earlier = [parent.workspace.history.last_changed_at(each) for each, _ in owner.ancestors]
        earlier.append(parent.fork_files.inherited_until if parent.fork_files else None)
        self.inherited_until: Position | None = max(filter(None, earlier), default=None)
        self._sessions = 0
        self._has_told_of_writes = self._has_told_of_leak = False
        self._places_for = parent.settings
        watch, project = parent.workspace.file_watch, parent.workspace.project
        self._real = real = watch.history
        access, disk = parent.access.below(live.root), Disk(project, live.root)
        budget = replace(real.folder.budget, days=math.inf)
        folder = HistoryFolder(live.stored.folder / "history", budget)
        history = LiveHistory(folder, disk, watch.scope, parent.masker, real.runtime, enabled=True)
        resolver = parent.resolver.for_fork(access)
        learn_secrets = partial(resolver.learn_secrets, project)
        files = Files(access, parent.masker, learn_secrets, partial(watch.edit, history))
        self.services = replace(
            parent,
            workspace=Workspace(project, access, watch, history, files),
            launcher=parent.launcher.for_fork(live),
            resolver=resolver,
            fork_files=self,
        )
        disk.before_change = (self._before_own_write,)
        history.observers = (self._on_changes,)
        real.disk.before_change += (self._before_real_write,)
        watch.add_fork(history)

    @classmethod
    async def create(
        cls,
        services: Services,
        sandbox: RunningSandbox,
        owner: StepOwner,
        parent: str,
        cell: int | None,
    ) -> "OwnFiles | support.Obstacle":
        """Give the fork `owner` a copy of the files of `services`, or say why it has none."""
        real = services.workspace.file_watch.history
        is_recorded = real.enabled and not real.compares_because
        obstacle = support.obstacle(services.launcher.sandbox.name, is_recorded=is_recorded)
        if obstacle := obstacle or support.obstacle_in(sandbox):
            return obstacle
        above = services.fork_files.live if services.fork_files else None
        mask = services.masker.mask
        ancestors = above.stored.lineage if above else ()
        details = _places(services.access), real.runtime, services.settings.history_days
        record = ForkRecord(
            mask(owner.session), mask(parent), cell, ancestors, time.time(), *details
        )

        def mount() -> LiveFork:
            store, fill = store_of(services), above.copy_to if above else None
            spare = None if above else take_spare(sandbox)
            return LiveFork(spare or MountedFolder(store, services.access, sandbox, fill), record)

        try:
            own = cls(services, await asyncio.to_thread(mount), owner)
        except OSError as error:
            return support.explain(error)
        if any(each.has_work for each in services.workspace.file_watch.recorders(real)):
            await asyncio.to_thread(own._copy_open_files)
        return own

    @staticmethod
    def expect_another(services: Services, sandbox: RunningSandbox) -> None:
        """Get ready for the next fork of a session with these `services`."""
        if not services.fork_files:
            details = store_of(services), services.access, sandbox
            asyncio.get_running_loop().call_later(_REPLY_SECONDS, prepare_spare, *details)

    def join(self) -> None:
        self._sessions += 1

    async def leave(self) -> None:
        """After the last session, keep the files if any has changed, and say so."""
        self._sessions -= 1
        if self._sessions:
            return
        disk = self._real.disk
        disk.before_change = tuple(f for f in disk.before_change if f != self._before_real_write)
        try:
            workspace = self.services.workspace
            await workspace.file_watch.remove_fork(workspace.history)
            for notice in await asyncio.to_thread(self._end):
                self.services.announce(notice)
        finally:
            self.live.release()

    def _end(self) -> list[Notice]:
        store = store_of(self.services)
        try:
            self.live.isolation.stop()
            fork = kept.conclude(self.live.stored.reloaded(), time.time())
        except OSError as error:  # The next reader concludes it, as it does after a kill.
            logging.getLogger("recoil").warning("A fork's changes cannot be read: %s", error)
            return []
        finally:
            self.live.unlock()
        if fork is None:
            return []
        dropped = kept.make_room(store, self._real.folder)
        said = [
            notices.fork_files_dropped(name=each.record.name, count=each.record.unadopted)
            for each in dropped
        ]
        if fork.record.unadopted and all(each.id != fork.id for each in dropped):
            days, name = fork.record.days, fork.record.name
            said.append(notices.fork_files_kept(name=name, count=fork.record.unadopted, days=days))
        return said

    def _copy_open_files(self) -> None:
        """No call announces a write to a file that is open already."""
        for recorder in self.services.workspace.file_watch.recorders(self._real):
            for path in recorder.changing_paths():
                self._before_real_write(path, False)

    def _follow_settings(self) -> None:
        """A folder that the user allows later is the fork's own too."""
        if (settings := self.services.settings) is not self._places_for:
            self._places_for = settings
            self.live.isolation.add_places(_places(self.services.access))

    def _before_own_write(self, path: str, is_move: bool) -> None:
        try:
            self._follow_settings()
            self.live.isolation.before_own_write(Path(path), is_move=is_move)
        except OSError as error:  # `changes` then compares with the real file.
            logging.getLogger("recoil").debug("A fork's write was not noted: %s", error)

    def _before_real_write(self, path: str, is_move: bool) -> None:
        try:
            self._follow_settings()
            self.live.isolation.before_real_write(Path(path), is_move=is_move)
        except OSError as error:
            if not self._has_told_of_leak:
                self._has_told_of_leak, name = True, self.live.stored.record.name
                shown, reason = self._real.reader.name(path), str(error.strerror)
                said = notices.fork_sees_change(name=name, path=shown, reason=reason)
                self.services.announce(said, name)

    def _on_changes(self, step: Step, entries: Sequence[Entry]) -> list[Notice]:
        if self._has_told_of_writes or not summarize(entries):
            return []
        self._has_told_of_writes = True
        return [notices.written_in_fork(session=step.session or self.live.stored.record.name)]


def store_of(services: Services) -> ForkStore:
    return ForkStore.of_project(services.configuration.paths, services.settings.project)


def refusal(obstacle: support.Obstacle) -> AdvisedError:
    cause = f"The fork cannot have its own files: {obstacle.cause}."
    return AdvisedError(ErrorCode.SESSION_ERROR, cause, notices.fork_without_own_files())


def _places(access: Access) -> Places:
    policy, private = access.policy(), access.private_folders
    shared = tuple(folder for folder in policy.write if folder not in private)
    return Places(shared, private, policy.hidden, access.private_home)
