"""What a reply says of the changes that steps have made since the last reply."""

from collections import deque
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import get_args

from recoil.file_undo.changes import ChangeKind, summarize
from recoil.file_undo.history import FileHistory, brief
from recoil.file_undo.steps import Entry, Position, Step
from recoil.model.notices import Notice
from recoil.model.notices import files as notices

_MAX_GAPS = 5


@dataclass
class _Unreported:
    """One step's entries. A thread may repeat a write for days, so each path keeps only one."""

    step: Step
    entries: list[Entry] = field(default_factory=list)
    # By path: where in `entries` its latest one is.
    latest: dict[str, int] = field(default_factory=dict)
    # Why its journal could not be written.
    failure: str | None = None

    def add(self, entry: Entry) -> None:
        if entry.moved_to:
            self.latest.clear()
        elif (index := self.latest.get(entry.path)) is not None:
            earlier = self.entries[index]
            self.entries[index] = replace(
                earlier,
                after=entry.after,
                is_appended=earlier.is_appended and entry.is_appended,
                is_incidental=earlier.is_incidental and entry.is_incidental,
            )
            return
        else:
            self.latest[entry.path] = len(self.entries)
        self.entries.append(entry)


class Report:
    """Collects a recorder's changes until a reply takes them."""

    def __init__(self, history: FileHistory) -> None:
        # Why some changes were not seen.
        self.missed: Notice | None = None
        # The notices of changes that were not recorded, with their positions.
        self.gaps: deque[tuple[Position, Notice]] = deque(maxlen=_MAX_GAPS)
        self._history = history
        self._steps: dict[str, _Unreported] = {}

    @property
    def is_empty(self) -> bool:
        return not (self._steps or self.missed)

    def add(self, step: Step, entries: Sequence[Entry], failure: str | None) -> None:
        unreported = self._steps.setdefault(step.id, _Unreported(step))
        unreported.failure = unreported.failure or failure
        for entry in sorted(entries, key=lambda entry: entry.time):
            if not entry.is_temporary:
                unreported.add(entry)

    def forget(self, step_ids: Collection[str]) -> None:
        """Say nothing of these steps, which have been taken back."""
        self._steps = {key: each for key, each in self._steps.items() if key not in step_ids}

    @contextmanager
    def unchanged(self) -> Iterator[None]:
        """Leave out of the report what is added inside the block."""
        steps, self._steps = self._steps, {}
        try:
            yield
        finally:
            self._steps = steps

    def take(self, position: Position, *, crashed: bool) -> list[Notice]:
        steps, self._steps = self._steps, {}
        said, self.missed = [self.missed] if self.missed else [], None
        for each in steps.values():
            if not (changes := self._history.named(summarize(each.entries))):
                continue
            if each.failure:
                paths = brief(change.path for change in changes)
                said.append(notices.files_unrecorded(reason=each.failure, paths=paths))
                continue
            by_kind = {
                kind: brief(change.path for change in changes if change.kind == kind)
                for kind in get_args(ChangeKind)
            }
            said.append(
                notices.files_changed(
                    session=each.step.name or each.step.session,
                    cell=each.step.cell,
                    ids=[each.step.id],
                    paths=by_kind,
                    not_kept=brief(change.path for change in changes if not change.kept),
                    crashed=crashed,
                )
            )
        self.gaps += [(position, each) for each in said if not each.is_a(notices.files_changed)]
        return said
