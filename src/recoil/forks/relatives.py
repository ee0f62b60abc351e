"""Noticing when sessions that are forks of each other, and share their files, write to one path."""

from collections.abc import Sequence

from recoil.file_undo.changes import summarize
from recoil.file_undo.live_history import LiveHistory
from recoil.file_undo.steps import Entry, Step
from recoil.model.notices import Notice
from recoil.model.notices import forks as notices

_NAMED_PATHS = 5
_MAX_PATHS = 100_000


class Relatives:
    """One family of live sessions that share the files of `history`, by their `StepOwner.id`."""

    def __init__(self, history: LiveHistory) -> None:
        self._history = history
        self._members: set[str] = set()
        self._last_writers: dict[str, Step] = {}

    def add(self, *owners: str) -> None:
        if not self._members:
            self._history.observers += (self._on_changes,)
        self._members.update(owners)

    def remove(self, owner: str) -> None:
        self._members.discard(owner)
        if not self._members:
            observers = self._history.observers
            self._history.observers = tuple(each for each in observers if each != self._on_changes)

    def _on_changes(self, step: Step, entries: Sequence[Entry]) -> list[Notice]:
        """Name the paths of `entries` that a live relative has written since the first fork."""
        if step.owner not in self._members or len(self._members) < 2:
            return []
        shared: dict[str, list[str]] = {}
        for path in (change.path for change in summarize(entries)):
            other = self._last_writers.get(path)
            if other and other.owner != step.owner and other.owner in self._members:
                shared.setdefault(str(other.session), []).append(self._history.reader.name(path))
            if other or len(self._last_writers) < _MAX_PATHS:
                self._last_writers[path] = step
        return [
            notices.relatives_wrote(paths=paths[:_NAMED_PATHS], other=other)
            for other, paths in shared.items()
        ]
