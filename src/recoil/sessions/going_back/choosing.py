"""From the arguments of `changes` and `revert` to the steps that they mean."""

from collections.abc import Collection
from dataclasses import dataclass

from recoil.errors import ErrorCode, RecoilError
from recoil.file_undo.history import with_unfinished_reverts
from recoil.file_undo.live_history import LiveHistory
from recoil.file_undo.steps import START, Position, Selection, Step, StepOwner


@dataclass(frozen=True)
class StepChooser:
    """Chooses among a history's steps. Does blocking I/O: call it in a thread.

    Steps of other servers that are still running are never chosen. `live_owners` has the ids of
    this runtime's sessions, which on a cluster run in other processes.
    """

    history: LiveHistory
    live_owners: Collection[str]

    def by_ids(self, ids: Collection[str]) -> Selection:
        steps = self.history.reader.steps()
        return with_unfinished_reverts([step for step in steps if step.id in ids], steps)

    def latest(self, name: str | None, cell: int | None, owner: StepOwner | None) -> Selection:
        """The latest step that changed anything: of all, or of the session or job `name`."""
        steps = self._eligible()
        if owner and owner.position.cell >= (cell or 1):
            chosen = [step for step in steps if step.owner == owner.id]
        elif name and (of_prompt := [step for step in steps if step.prompt_id == name]):
            return Selection(of_prompt)
        elif name:
            named = [step for step in steps if name in (step.session, step.name, step.id)]
            # Names repeat from server to server, so an earlier one's count only in a fresh server.
            is_fresh = not self.history.is_used
            chosen = [
                s for s in named if is_fresh or self._is_ours(s) or name == s.id or not s.runtime
            ]
        else:
            chosen = steps
        chosen = [step for step in chosen if step.is_listed and cell in (None, step.cell)]
        return with_unfinished_reverts(chosen[:1], steps)

    def since(self, name: str, position: Position, owner: StepOwner | None) -> Selection:
        """A session's steps from `position` on.

        For a session that has ended, or done nothing yet, they are those of the last of that name.
        `name` may also be the id of a client's prompt or call, from which on its steps are taken.
        """
        steps = self.history.reader.steps(owner.id) if owner else []
        if not steps and (owner is None or owner.position == START):
            eligible = self._eligible()
            if marked := [step for step in eligible if name in (step.id, step.prompt_id)]:
                steps = [s for s in eligible if s.owner == marked[0].owner and s.id >= name]
            else:
                named = [step for step in eligible if step.session == name]
                steps = [step for step in named if step.owner == named[0].owner]
        return Selection([step for step in steps if step.position >= position], position)

    def _eligible(self) -> list[Step]:
        steps, running = self.history.reader.steps(), self.history.folder.live_runtimes()
        return [step for step in steps if self._is_ours(step) or step.runtime not in running]

    def _is_ours(self, step: Step) -> bool:
        return step.runtime == self.history.runtime or step.owner in self.live_owners


def require_history(history: LiveHistory) -> None:
    if not history.enabled:
        raise RecoilError(
            ErrorCode.FILE_ERROR,
            "Changes to files are not recorded here, so none can be listed or taken back.",
            "It takes Linux or macOS, and a --file-history-mb above 0.",
        )
