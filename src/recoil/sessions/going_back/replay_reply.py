"""Making one reply out of the reports of all the cells that a replay has run."""

from dataclasses import replace

from recoil.file_undo.history import brief
from recoil.kernel.protocol.limits import MAX_IMAGES
from recoil.model.command_result import CommandResult
from recoil.model.commands import Replace, Restart
from recoil.model.notices import Notice
from recoil.model.notices import files as file_notices
from recoil.model.notices import replay as notices
from recoil.model.results import FileOutcome
from recoil.sessions.context import SessionContext
from recoil.sessions.going_back.reruns import ReplayPlan

# A reply has room for at least this much of each output that it shows.
_CHARS_PER_OUTPUT = 600


class ReplayReply:
    """The outputs and notices that the reply to a replay will show."""

    def __init__(self, session: SessionContext, command: Replace | Restart) -> None:
        self._session, self._command = session, command
        # Pairs of an earlier cell's number, and that of the cell which has run in its place.
        self.ran: list[tuple[int, int]] = []
        self._changed: list[tuple[int, int]] = []
        self._shown: list[CommandResult] = []
        # The cells whose outputs did not fit.
        self._hidden: list[int] = []
        self._notices: list[Notice] = []

    def add(self, earlier: int, cell: int, report: CommandResult, *, only_if_changed: bool) -> None:
        """Add the report of `cell`, which has run in place of the cell `earlier`."""
        queue = self._session.queue
        self.ran.append((earlier, cell))
        self._notices += [notice for notice in report.notices if notice not in self._notices]
        if only_if_changed:
            if queue.archive.has_same_output(earlier, cell):
                return
            self._changed.append((earlier, cell))
            labelled = (replace(part, reruns=earlier) for part in report.output)
            self._shown.append(replace(report, output=tuple(labelled)))
        elif report.images or any(part.head for part in report.output):
            self._shown.append(report)
        if len(self._shown) > max(queue.limit // _CHARS_PER_OUTPUT, 2):
            # The last output stays, since a failure's traceback is there.
            self._hidden.append(self._shown.pop(-2).cell or 0)

    def finish(self, plan: ReplayPlan, last: CommandResult, stop: Notice | None) -> CommandResult:
        """The whole reply. `last` gives its status, and `stop` says why the replay ended early."""
        plan = _without_files_made_again(self._session, plan)
        opening = list(plan.notices)
        if self.ran:
            changed = self._changed if plan.shows_only_changes else None
            opening.append(notices.replayed(ran=self.ran, changed=changed, hidden=self._hidden))
        # The cells' own notices are in the event log already.
        logged = self._session.done(self._command, *opening, *filter(None, [stop])).notices
        parts = (part for report in self._shown for part in report.output)
        return replace(
            last,
            output=tuple(part for part in parts if part.head or part.reruns),
            images=tuple(image for report in self._shown for image in report.images)[-MAX_IMAGES:],
            notices=(*logged[: len(opening)], *self._notices, *logged[len(opening) :]),
            files=plan.files,
        )


def _without_files_made_again(session: SessionContext, plan: ReplayPlan) -> ReplayPlan:
    """Keep the reply from calling a file removed when the cells have written that file again."""
    if plan.files is None:
        return plan
    disk = session.services.workspace.history.disk
    paths = {str(disk.project / name): name for name in plan.files.removed}
    removed = [paths[path] for path, version in disk.look(paths).items() if version is None]
    files, said = replace(plan.files, removed=removed), []
    for notice in plan.notices:
        if not notice.is_a(file_notices.files_reverted):
            said.append(notice)
        elif files != FileOutcome():
            said.append(replace(notice, fields={**notice.fields, "removed": brief(removed)}))
    return replace(plan, notices=said, files=files)
