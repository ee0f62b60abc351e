"""The part that files have in a move: planned, prepared and committed beside the memory's."""

import asyncio
from dataclasses import replace
from typing import TYPE_CHECKING

from recoil.errors import ErrorCode, RecoilError
from recoil.file_undo.history import brief
from recoil.file_undo.restore.handles import OwnHandles
from recoil.file_undo.restore.plan import Plan
from recoil.file_undo.steps import Position, Selection, Step, new_id
from recoil.model.notices import Notice
from recoil.model.notices import files as notices
from recoil.model.notices import forks as fork_notices
from recoil.sessions.context import SessionContext
from recoil.sessions.going_back.bookmarks import Bookmark
from recoil.sessions.going_back.choosing import require_history

if TYPE_CHECKING:
    from recoil.file_undo.restore.restoration import Restoration

_NAMED_FILES = 10


class FileMove:
    """Puts a session's files back as they were at a bookmark.

    With `only_cells`, what the session's jobs and edits did stays.
    """

    def __init__(self, session: SessionContext, bookmark: Bookmark, *, only_cells: bool) -> None:
        workspace = session.services.workspace
        require_history(workspace.history)
        self.plan = Plan()
        self._watch, self._history = workspace.file_watch, workspace.history
        self._reader = workspace.history.reader
        self._owner, self._recorder = session.step_owner, session.runner.recorder
        self._bookmark, self._only_cells = bookmark, only_cells
        self._step_id = new_id()
        self._restoration: Restoration | None = None
        self._planned_after: object = None

    async def make_plan(self) -> Plan:
        """Plan while the present kernel still runs. Refuses if an old version is missing."""
        own = replace(self._own_handles(), will_let_go=self._is_own)
        self.plan = await asyncio.to_thread(self._plan, own)
        return self.plan

    async def prepare(self) -> None:
        await asyncio.to_thread(self._prepare)

    async def commit(self) -> Position:
        """Swap the files, once the present kernel has ended. Returns the position of the move."""
        return await asyncio.to_thread(self._commit)

    async def discard(self) -> None:
        if self._restoration:
            await asyncio.to_thread(self._restoration.discard)

    def notices(self) -> list[Notice]:
        """What was restored and what was left, and why the record may be incomplete."""
        said = [self._reader.describe(self.plan)]
        said += [gap for at, gap in self._recorder.report.gaps if at >= self._bookmark.position]
        return said

    def _cut(self) -> None:
        for recorder in {self._recorder, *self._watch.recorders(self._history)}:
            if recorder.owner_id == self._owner.id:
                recorder.cut()

    def _plan(self, own: OwnHandles) -> Plan:
        self._cut()
        self._planned_after = self._history.last_change(self._owner.id)
        self._history.finish_background_work()
        selection = self._select()
        if not all(step.is_whole for step in selection.steps):
            raise _refusal("part of the record of changes since then has made way for newer ones")
        plan = self._reader.plan(selection, own=own)
        if plan.missing:
            names = [self._reader.name(path) for path in plan.missing]
            more = f" and {len(names) - _NAMED_FILES:,} more" if len(names) > _NAMED_FILES else ""
            raise _refusal(
                f"the old contents of {', '.join(names[:_NAMED_FILES])}{more} are not kept"
            )
        return plan

    def _select(self) -> Selection:
        steps = [step for step in self._reader.steps(self._owner.id) if step.id != self._step_id]
        if self._only_cells:
            steps = [step for step in steps if step.kind in ("cell", "move", "revert")]
        since, shortcut = self._bookmark.position, self._bookmark.shortcut
        # Whether a revert stays depends on entries from before the shortcut.
        if shortcut and not any(s.kind == "revert" and s.position >= shortcut for s in steps):
            since = shortcut
        chosen = [step for step in steps if step.position >= since]
        return Selection(chosen, since, keeps_moves=self._only_cells, with_temporary=True)

    def _prepare(self) -> None:
        owner, self._restoration = self._owner, None
        if self.plan.targets:
            self._history.come_alive()
            position = Position(owner.position.cell, owner.position.mark + 1)
            step = Step(
                self._step_id, "move", owner.session, owner.id, self._history.runtime, position
            )
            self._restoration = self._reader.prepare(self.plan, step, self._own_handles())

    def _commit(self) -> Position:
        # The kernel's threads and children could write, and its files were open, until it ended.
        self._cut()
        if self.plan.open_paths or self._history.last_change(self._owner.id) != self._planned_after:
            prepared, self.plan = self.plan, self._plan(self._own_handles())
            if self.plan.fingerprint != prepared.fingerprint:
                if self._restoration:
                    self._restoration.discard()
                self._prepare()
        position = self._owner.mark()
        if self._restoration:
            self._restoration.commit()
            self._history.note_change(self._restoration.step)
        self._recorder.report.forget([step.id for step in self.plan.steps])
        return position

    def _own_handles(self) -> OwnHandles:
        history = self._history
        return OwnHandles(
            ever_open=self._recorder.ever_open,
            kept_inode=lambda inode: str(history.folder.kept_inode(history.runtime, inode)),
        )

    def _is_own(self, pid: int) -> bool:
        recorder = self._watch.recorder_of(pid)
        return recorder is not None and recorder.owner_id == self._owner.id


async def name_staying_files(
    session: SessionContext, since: Position, name: str | None, *, has_files_moved: bool
) -> list[Notice]:
    """Notices of the changes since a position that a move leaves in place.

    Those are the session's own unless its files have moved too, and always its ancestors'.
    """
    history, owner = session.services.workspace.history, session.step_owner

    def changed_by(owner_id: str, until: Position | None) -> tuple[list[Step], notices.Paths]:
        steps = [
            step
            for step in history.reader.steps(owner_id)
            if step.is_listed and since <= step.position <= (until or step.position)
        ]
        return steps, brief(each.path for each in history.reader.changes(Selection(steps, since)))

    def find() -> list[Notice]:
        said = []
        if not has_files_moved:
            steps, paths = changed_by(owner.id, None)
            if paths["names"]:
                said.append(
                    notices.later_changes_stay(
                        paths=paths,
                        session=owner.session,
                        since=None if name else since.cell,
                        name=name,
                        only_cells=all(step.kind not in ("job", "edit") for step in steps),
                    )
                )
        for ancestor, forked_at in owner.ancestors:
            steps, paths = changed_by(ancestor, forked_at)
            if paths["names"]:
                latest = steps[0]
                said.append(
                    notices.files_stay(
                        paths=paths, session=latest.name or latest.session, cell=latest.cell
                    )
                )
        return said

    owners = (owner.id, *(ancestor for ancestor, _ in owner.ancestors))
    inherited_until = session.services.fork_files and session.services.fork_files.inherited_until
    is_before_fork = isinstance(inherited_until, Position) and since <= inherited_until
    inherited = [fork_notices.inherited_changes_stay()] if is_before_fork else []
    if not any(history.has_changes_from(each, since) for each in owners):
        return inherited
    try:
        return [*await asyncio.to_thread(find), *inherited]
    except RecoilError as error:
        return [notices.files_maybe_missed(reason=error.cause)]


def _refusal(reason: str) -> RecoilError:
    return RecoilError(
        ErrorCode.FILE_ERROR,
        f"Nothing was changed: the files cannot go back exactly, since {reason}.",
        "Go back without `files`; then `revert` with `since` or `name` puts back the others.",
    )
