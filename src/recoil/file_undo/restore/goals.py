"""Which of a path's old versions a way back is to reach."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from recoil.file_undo.restore.plan import Reason
from recoil.file_undo.steps import Entry, Selection
from recoil.file_undo.versions import FileId, Version, is_file, same
from recoil.kernel.database_files import INDEX_SUFFIX


@dataclass(slots=True)
class Goal:
    """How far back a path's entries can be followed."""

    # The oldest entry that is taken back, whose `before` is wanted. None if none is.
    entry: Entry | None
    # Why older entries are not taken back, if that must be said.
    obstacle: Reason | None = None


class Goals:
    """The rules for following entries back. With `is_forced`, other programs' commits go too."""

    def __init__(
        self, selection: Selection, entries: Sequence[Entry], *, is_forced: bool = False
    ) -> None:
        self._is_forced = is_forced
        self._times = {entry.time for entry in entries}
        kinds = ("revert", "move") if selection.keeps_moves else ("revert",)
        self._reverts = {step.id for step in selection.steps if step.kind in kinds}
        if selection.is_explicit:
            self._reverts.clear()
        self.links = HardLinks(entry for entry in entries if not self.stays(entry))
        self.links.note_later_versions(entries)

    def stays(self, entry: Entry) -> bool:
        """Whether the entry is a revert's that took back a change which is not selected now."""
        return entry.step in self._reverts and entry.restores not in self._times

    def of(self, entries: Sequence[Entry]) -> Goal:
        """Follow one path's entries back, from the newest, while each leads to the next."""
        numbers = {entry.time: number for number, entry in enumerate(entries)}
        # Every reader writes to SQLite's index, so gaps in its entries mean nothing.
        is_index = entries[0].is_database_log and entries[0].path.endswith(INDEX_SUFFIX)
        reached, number = None, len(entries) - 1
        while number >= 0:
            entry = entries[number]
            if reached and not is_index and not self._leads_to(entry, reached):
                return Goal(reached, Reason.PARTLY)
            if entry.restores in numbers and numbers[entry.restores] < number:
                # An earlier way back has covered the entries in between.
                number = numbers[entry.restores]
            elif self.stays(entry):
                break
            elif entry.is_shared and entry.is_incidental and not entry.is_database_log:
                return Goal(reached, Reason.PARTLY)  # It was written between two of the steps.
            elif entry.is_shared and not (self._is_forced or is_index):
                return Goal(reached, Reason.SHARED)
            reached, number = entries[number], number - 1
        return Goal(reached)

    def _leads_to(self, earlier: Entry, later: Entry) -> bool:
        after, before = earlier.after, later.before
        return self._follows(after, before) or self._follows(after, self.links.start_of(later))

    def _follows(self, after: Version | None, before: Version | None) -> bool:
        return same(after, before) or self.links.explains(after, before)


class HardLinks:
    """The versions of files that have several names. A write through one name changes them all."""

    def __init__(self, entries: Iterable[Entry]) -> None:
        entries = sorted(entries, key=lambda entry: entry.time)
        versions = [version for entry in entries for version in (entry.before, entry.after)]
        linked = {each.file_id for each in versions if each and is_file(each) and each.links > 1}
        # By file: the first entry that saw the file, and all versions that entries ended with.
        self.first: dict[FileId, Entry] = {}
        self._later: dict[FileId, list[Version]] = {each: [] for each in linked}
        self._by_step: dict[tuple[str, FileId], list[Entry]] = {}
        for entry in entries if linked else ():
            if entry.before and is_file(entry.before) and entry.before.file_id in linked:
                self.first.setdefault(entry.before.file_id, entry)
                self._by_step.setdefault((entry.step, entry.before.file_id), []).append(entry)

    def note_later_versions(self, entries: Iterable[Entry]) -> None:
        for entry in entries if self._later else ():
            if entry.after and is_file(entry.after) and entry.after.file_id in self._later:
                self._later[entry.after.file_id].append(entry.after)

    def oldest(self, entry: Entry) -> Entry:
        """The entry that has the oldest version of the file which `entry` starts with."""
        first = (
            self.first.get(entry.before.file_id) if entry.before and is_file(entry.before) else None
        )
        return first if first and first.time < entry.time else entry

    def start_of(self, entry: Entry) -> Version | None:
        """The entry's old version, before its own step wrote to the file through another name."""
        before = entry.before
        for other in self._by_step.get((entry.step, before.file_id), ()) if before else ():
            # An entry that ended earlier leaves a gap, in which anyone may have written.
            was_running = before and other.after and other.after.touched >= before.touched
            if other.time < entry.time and was_running:
                return other.before
        return before

    def newest(self, version: Version | None) -> Version | None:
        """The last version that the steps gave this file, under any of its names."""
        if version and is_file(version) and (later := self._later.get(version.file_id)):
            return max([version, *later], key=lambda each: each.touched)
        return version

    def explains(self, after: Version | None, before: Version | None) -> bool:
        """Whether a write through another name leads from the one version to the other."""
        if not (after and before and after.file_id == before.file_id):
            return False
        return any(same(each, before) for each in self._later.get(before.file_id, ()))

    def entry_for(self, path: str, file_id: FileId, time: int) -> Entry:
        """An entry for a name that no step has touched, though the steps touched its file."""
        first = self.first[file_id]
        return replace(first, time=time, path=path, after=self.newest(first.before), restores=None)
