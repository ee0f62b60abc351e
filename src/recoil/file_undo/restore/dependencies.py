"""Leaving the paths that depend on others which are left."""

import stat
from collections.abc import Iterator

from recoil.file_undo.disk import Disk, parent_of
from recoil.file_undo.restore.candidates import Candidate, Candidates
from recoil.file_undo.restore.plan import Reason
from recoil.file_undo.scope import CACHES
from recoil.file_undo.versions import is_file, is_folder


def spread_obstacles(disk: Disk, candidates: Candidates, stuck: list[Candidate]) -> None:
    """Give a reason to each candidate that cannot go back without one that has a reason already.

    `stuck` are those that can go back only part of the way, which a group must not.
    """
    while True:
        blocked = [each for each in candidates.all if each.is_chosen and each.reason]
        tied = candidates.with_groups([*blocked, *filter(candidates.is_in_group, stuck)])
        found = {each: Reason.TIED for each in tied if each.goes_back}
        outlook = _Outlook(disk, candidates)
        for each in candidates.all:
            if each.goes_back and (reason := outlook.obstacle(each)):
                found[each] = reason
        if not found:
            return
        for each, reason in found.items():
            each.reason = reason


class _Outlook:
    """What the tree would be like if all candidates that have no reason yet went back."""

    def __init__(self, disk: Disk, candidates: Candidates) -> None:
        self._disk, self._candidates, self._places = disk, candidates, candidates.places()
        # By final path: whether a folder will be there, or can be made there.
        self._is_folder = {
            self._places.final(each.node): is_folder(each.wanted)
            for each in candidates.all
            if each.goes_back and each.wanted
        }

    def obstacle(self, one: Candidate) -> Reason | None:
        if one.reuses and one.reuses.reason:
            one.reuses = None
            if not one.content:
                return Reason.TIED
        if self._is_last_copy(one):
            return Reason.TIED
        is_carried = self._places.is_carried(one.node)
        is_removed = is_folder(one.present) and not (is_folder(one.wanted) and is_carried)
        if is_removed and not self._will_be_empty(one.source):
            return Reason.NOT_EMPTY
        if one.wanted is None or (is_carried and one.present and not one.is_renamed):
            return None
        final = self._places.final(one.node)
        if (one.is_renamed or not is_carried) and not self._will_be_free(final, one):
            return Reason.EDITED
        return None if self._can_be_folder(parent_of(final)) else Reason.TIED

    def _is_last_copy(self, one: Candidate) -> bool:
        """Whether the file here was renamed without a copy, and cannot get its old name back."""
        if not (one.present and is_file(one.present)):
            return False
        others = self._candidates.wanting.get(one.present.file_id, ())
        stranded = (each for each in others if each is not one and each.reason and not each.content)
        return any(each.entry and each.entry.is_in_place for each in stranded)

    def _will_leave(self, source: str) -> bool:
        one = self._candidates.by_source.get(source)
        if one is None or not one.goes_back:
            return False
        return one.wanted is None or one.is_renamed or not self._places.is_carried(one.node)

    def _will_be_empty(self, folder: str) -> bool:
        try:
            names = self._disk.names_in(folder)
        except OSError:
            return False
        return all(name in CACHES or self._will_leave(f"{folder}/{name}") for name in names)

    def _staying_at(self, final: str) -> int:
        """The mode of what would remain at `final` with no plan for it, or 0 for nothing."""
        occupant = self._places.occupant_of(final)
        if self._will_leave(occupant):
            return 0
        for folder in _with_parents(occupant):
            one = self._candidates.by_source.get(folder)
            if one and one.is_renamed and one.goes_back:
                if not final.startswith(self._places.final(one.node) + "/"):
                    return 0  # It leaves with that folder.
                break
        version = self._disk.look([occupant])[occupant]
        return version.mode if version else 0

    def _will_be_free(self, final: str, one: Candidate) -> bool:
        mode = self._staying_at(final)
        return not mode or (stat.S_ISDIR(mode) and is_folder(one.wanted) and not one.is_renamed)

    def _can_be_folder(self, final: str) -> bool:
        if final and final not in self._is_folder:
            mode = self._staying_at(final)
            self._is_folder[final] = (
                stat.S_ISDIR(mode) if mode else self._can_be_folder(parent_of(final))
            )
        return not final or self._is_folder[final]


def _with_parents(path: str) -> Iterator[str]:
    while path:
        yield path
        path = parent_of(path)
