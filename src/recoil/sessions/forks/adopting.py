"""`adopt`: giving a session a fork's memory and files, or some of its files."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import replace

from recoil.errors import ErrorCode, RecoilError
from recoil.file_undo.restore.handles import OwnHandles
from recoil.file_undo.restore.plan import Plan, Reason
from recoil.file_undo.steps import Position, Step, new_id
from recoil.forks.adoption import Adoption, adopt_files, plan_adoption
from recoil.forks.stored import StoredFork
from recoil.model import commands, events
from recoil.model.command_result import CommandResult
from recoil.model.notices import Notice
from recoil.model.notices import checkpoints as checkpoint_notices
from recoil.model.notices import forks as notices
from recoil.model.results import Status
from recoil.render.errors import AdvisedError
from recoil.sessions.context import SessionContext
from recoil.sessions.forks.reviewing import ended_fork
from recoil.sessions.going_back.bookmarks import Bookmark
from recoil.sessions.going_back.choosing import require_history
from recoil.sessions.going_back.destinations import Destination
from recoil.sessions.going_back.file_moves import FileMove
from recoil.sessions.going_back.moving import Moved, move
from recoil.sessions.going_back.reverting import check_plan, handles_in_use
from recoil.sessions.memory.checkpoints import State

_NAMED_CONFLICTS = 10


async def adopt(
    session: SessionContext,
    command: commands.Adopt,
    fork: SessionContext | None,
    close_fork: Callable[[], Awaitable[None]] | None,
) -> CommandResult:
    """Carry out `command`. `fork` is the live session that it names, if there is one."""
    if fork is None or close_fork is None:
        ended = await asyncio.to_thread(ended_fork, session.services, command.name)
        if ended is None:
            cause = f"There is no fork {command.name[:80]!r}, live or with kept files."
            raise RecoilError(ErrorCode.SESSION_ERROR, cause, "The list action shows both kinds.")
        return await session.between_cells(lambda: _adopt_files(session, command, ended))
    stored = _files_to_take(session, command, fork)
    if stored and command.path is not None:
        return await session.between_cells(lambda: _adopt_files(session, command, stored))

    async def in_both_turns() -> CommandResult:
        result = await fork.between_cells(lambda: _adopt_whole(session, command, fork, stored))
        if not command.dry_run:
            await close_fork()
        return result

    session.adoptions += 1
    try:
        return await session.between_cells(in_both_turns)
    finally:
        session.adoptions -= 1


def _files_to_take(
    session: SessionContext, command: commands.Adopt, fork: SessionContext
) -> StoredFork | None:
    """The fork's files, or None if they are the session's already. Refuses what cannot be done."""
    own, theirs = session.services.fork_files, fork.services.fork_files
    if fork is session or not fork.parent:
        cause = "is this very session" if fork is session else "is no fork"
    elif fork.timeline.project != session.timeline.project:
        cause = "works in another project"
    elif fork.adoptions:  # Each would wait for the other's turn.
        cause = "is adopting a fork itself"
    elif own and not theirs:
        cause = "works on the real files, which a fork cannot take"
    elif own is theirs and command.path is not None:
        cause = "shares this session's files, so it has none to give"
    else:
        return theirs.live.stored if theirs and theirs is not own else None
    next_step = "Give a fork's name as `name`, and the session that is to get it as `session`."
    raise RecoilError(ErrorCode.SESSION_ERROR, f"Session {fork.name!r} {cause}.", next_step)


def _plan(
    session: SessionContext,
    command: commands.Adopt,
    fork: StoredFork,
    own: OwnHandles,
    *,
    with_memory: bool,
) -> Adoption:
    """Refuses a conflict, unless a `path` leaves something else to take. It blocks."""
    services = session.services
    reader, files = services.workspace.history.reader, services.fork_files
    if files:
        files.live.refresh()
    lineage = files.live.stored.lineage if files else ()
    adoption = plan_adoption(
        fork, reader, lineage=lineage, path=command.path, with_temporary=with_memory, own=own
    )
    conflicts = sorted(adoption.conflicts, key=lambda each: each.reason is Reason.TIED)
    if conflicts and not command.dry_run and (command.path is None or not adoption.plan.targets):
        left = [(reader.name(each.path), each.reason) for each in conflicts[:_NAMED_CONFLICTS]]
        named = notices.adoption_conflicts(left=left, all_left=len(conflicts))
        advice = notices.adopt_by_path(
            name=command.name, has_others=bool(adoption.plan.restored or adoption.plan.removed)
        )
        raise AdvisedError(ErrorCode.FILE_ERROR, "Nothing was adopted.", named, advice)
    return adoption


async def _adopt_files(
    session: SessionContext, command: commands.Adopt, fork: StoredFork
) -> CommandResult:
    """The session's memory stays, so its kernel only closes the handles that would be spoiled."""
    workspace, owner, kernel = (
        session.services.workspace,
        session.step_owner,
        session.timeline.kernel,
    )
    watch, history, recorder = workspace.file_watch, workspace.history, session.runner.recorder
    require_history(history)

    def plan(*, will_release: bool) -> Adoption:
        recorder.cut()
        own = handles_in_use(watch, history)
        if will_release:
            own = replace(own, will_let_go=watch.pids_of(recorder).__contains__)
        return _plan(session, command, fork, own, with_memory=False)

    def commit(adoption: Adoption) -> None:
        position, name = owner.position, f"adopt-{fork.record.name}"
        step = Step(new_id(), "edit", owner.session, owner.id, history.runtime, position, name=name)
        history.come_alive()
        adopt_files(adoption, history.reader, step, handles_in_use(watch, history))
        history.note_change(step)
        recorder.cut(forget={each.path for each in adoption.plan.targets})

    adoption = await asyncio.to_thread(plan, will_release=bool(kernel and kernel.alive))
    check_plan(adoption.plan, command.plan)
    if command.dry_run:
        return CommandResult(files=history.reader.outcome(adoption.plan))
    closed: list[Notice] = []
    if kernel and kernel.alive and adoption.plan.open_paths:
        changed = [each for each in adoption.plan.targets if each.path in adoption.plan.open_paths]
        replaced = [each.path for each in changed if not each.reuses]
        closed = await kernel.release_files([each.path for each in changed], replaced)
        adoption = await asyncio.to_thread(plan, will_release=False)
    await asyncio.to_thread(commit, adoption)
    said = _describe(session, command, adoption.plan, with_memory=False)
    result = session.done(command, said, *closed)
    return replace(result, files=history.reader.outcome(adoption.plan))


async def _adopt_whole(
    session: SessionContext,
    command: commands.Adopt,
    fork: SessionContext,
    stored: StoredFork | None,
) -> CommandResult:
    """Move the session to the fork's state, as a cell of its own that can be undone."""
    if stored and fork.running_jobs:
        cause = f"Session {fork.name!r} is still running {', '.join(fork.running_jobs)}."
        raise RecoilError(ErrorCode.SESSION_ERROR, cause, "Wait for that, or interrupt it.")
    await session.runner.ready()
    frozen = await fork.timeline.freeze()
    try:
        # Planning first keeps a refusal out of the session's history.
        files = _AdoptedFiles(session, command, fork, stored) if stored else None
        plan = await files.make_plan() if files else Plan()
        check_plan(plan, command.plan)
        if command.dry_run:
            return CommandResult(files=session.services.workspace.history.reader.outcome(plan))
        present, theirs = session.timeline.state, fork.timeline.state
        shared = set(present.lineage())
        own_states = [state for state in theirs.lineage() if state not in shared][::-1]
        displaced = shared.difference(theirs.lineage())
        comment = f"# The fork {fork.name!r} was adopted here."
        cell = session.queue.add(commands.Run(comment, actor=command.actor))
        session.step_owner.position = Position(cell.number)
        calls = [call for state in own_states for call in state.calls]
        checkpoint = frozen.for_state(
            State(present, cell.number, theirs.env, calls, is_action=True)
        )
    finally:
        frozen.drop()
    bookmark, status = Bookmark(Position(cell.number)), Status.ERROR
    try:
        destination = Destination("adopt", checkpoint, bookmark, with_files=bool(files))
        # The fork's kernel holds locks and ports that the session's is about to take.
        moved = await move(
            session, destination, command.actor, files=files, before_arrival=fork.timeline.abandon
        )
        status, cells = Status.OK, list(theirs.cells())[::-1]
        session.queue.archive.note_adoption(cell.number, fork.queue.archive, cells)
        cell.emit(events.ForkAdopted(cell.number, fork.log.path.name))
    finally:
        checkpoint.drop()
        session.runner.finish(cell, status, reported=True)
    if lost := sorted(state.cell for state in displaced if state.cell):
        moved.notices.insert(0, notices.cells_displaced(cells=lost))
    return await _conclude(session, command, fork, files, moved)


async def _conclude(
    session: SessionContext,
    command: commands.Adopt,
    fork: SessionContext,
    files: "_AdoptedFiles | None",
    moved: Moved,
) -> CommandResult:
    session.runner.recorder.ever_open |= fork.runner.recorder.ever_open
    session.services.masker.learn(session.timeline.state.env)
    if files and files.adoption:
        await asyncio.to_thread(files.adoption.note_done, session.name)
    pending = fork.runner.pending.take_notices()
    ended = [each for each in pending if each.is_a(checkpoint_notices.processes_ended)]
    said = _describe(session, command, files.plan if files else Plan(), with_memory=True)
    return replace(session.done(command, said, *moved.notices, *ended), files=moved.files)


def _describe(
    session: SessionContext, command: commands.Adopt, plan: Plan, *, with_memory: bool
) -> Notice:
    files = session.services.workspace.history.reader.describe(plan).fields
    return notices.adopted(
        name=command.name,
        with_memory=with_memory,
        written=files["restored"],
        removed=files["removed"],
        left=[(path, reason) for path, reason, _ in files["left"]],
        all_left=files["all_left"],
    )


class _AdoptedFiles(FileMove):
    """The part that files have in an adoption. It is recorded as the step of the new cell."""

    def __init__(
        self,
        session: SessionContext,
        command: commands.Adopt,
        fork: SessionContext,
        stored: StoredFork,
    ) -> None:
        super().__init__(session, Bookmark(session.step_owner.position), only_cells=False)
        self.adoption: Adoption | None = None
        self._session, self._command, self._fork, self._stored = session, command, fork, stored

    async def make_plan(self) -> Plan:
        """The plan is made before the move begins, and the move takes the same one."""
        return self.plan if self.adoption else await super().make_plan()

    async def prepare(self) -> None:
        """Also close the archives that the session has written since the fork, as an undo does."""
        await super().prepare()
        if kernel := self._session.timeline.kernel:
            shared = set(kernel.state.lineage()).intersection(self._fork.timeline.state.lineage())
            await kernel.finish_files(max((state.cell or 0 for state in shared), default=0))

    def notices(self) -> list[Notice]:
        return []

    def _plan(self, own: OwnHandles) -> Plan:
        self._cut()
        self._planned_after = self._history.last_change(self._owner.id)
        self.adoption = _plan(self._session, self._command, self._stored, own, with_memory=True)
        return self.adoption.plan

    def _prepare(self) -> None:
        assert self.adoption
        self._history.come_alive()
        self._restoration = self.adoption.prepare(self._reader, self._step(), self._own_handles())

    def _step(self) -> Step:
        owner, cell = self._owner, self._owner.position.cell
        position, runtime = Position(cell, owner.position.mark + 1), self._history.runtime
        return Step(self._step_id, "cell", owner.session, owner.id, runtime, position, cell)

    def _own_handles(self) -> OwnHandles:
        ever_open = {*self._recorder.ever_open, *self._fork.runner.recorder.ever_open}
        return replace(super()._own_handles(), ever_open=ever_open)
