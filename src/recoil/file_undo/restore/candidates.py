"""The paths that a plan considers, with what the steps left at each and what is there now."""

import os
from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass

from recoil.file_undo.disk import Disk
from recoil.file_undo.net import Node, net_nodes
from recoil.file_undo.restore.goals import Goals
from recoil.file_undo.restore.places import Places
from recoil.file_undo.restore.plan import Reason
from recoil.file_undo.scope import Scope
from recoil.file_undo.steps import Entry, unique_time
from recoil.file_undo.store.indexing import DRAFT_PREFIX
from recoil.file_undo.versions import FileId, Version, is_file, is_folder
from recoil.kernel import database_files


@dataclass(slots=True, eq=False)
class Candidate:
    """One path, while the planner decides what becomes of it."""

    node: Node
    # What the steps left there, and what was there before them.
    expected: Version | None
    wanted: Version | None
    # The entry that has the wanted version. None if the path is to stay as the steps left it.
    entry: Entry | None
    # Why it can go back only part of the way, if at all.
    shortfall: Reason | None
    # Its absolute path now, and what is there.
    source: str = ""
    present: Version | None = None
    # Whether it is a folder that has yet to be renamed back.
    is_renamed: bool = False
    is_chosen: bool = True
    # Whether anything has to be done for it to be as it was.
    is_due: bool = False
    # Why it is left.
    reason: Reason | None = None
    # Where a file's contents come from: the digest of stored ones, and a file that lives on.
    content: str = ""
    reuses: "Candidate | None" = None

    @property
    def goes_back(self) -> bool:
        return self.is_chosen and self.is_due and not self.reason

    @property
    def is_temporary(self) -> bool:
        return self.node.entries[0].is_temporary

    @property
    def group_keys(self) -> list[object]:
        """A repository goes back whole, a database with its logs, and a file with all its names."""
        top, git, _ = f"{self.source}/".partition("/.git/")
        keys: list[object] = [top + git if git else database_files.database_of(self.source)]
        if self.wanted and is_file(self.wanted) and self.wanted.links > 1 and self.present:
            keys.append(self.wanted.file_id)
        return keys


class Candidates:
    """All candidates of one plan, and the ways to find one from another."""

    def __init__(self, disk: Disk, scope: Scope, goals: Goals, entries: Sequence[Entry]) -> None:
        self.all = [_candidate(node, goals) for node in _nodes(disk, scope, goals, entries)]
        # Renamed folders that someone else has renamed back.
        self._already_back = {each.node for each in self.all if _is_already_back(each, disk)}
        places = Places((), (), self._already_back)
        for each in self.all:
            each.source = places.source(each.node)
            each.is_renamed = each.is_renamed and each.node not in self._already_back
        present = disk.look(each.source for each in self.all)
        self.by_source = {each.source: each for each in self.all}
        # The names that each file has now, and those that it is to have.
        self.holding: dict[FileId, list[Candidate]] = {}
        self.wanting: dict[FileId, list[Candidate]] = {}
        self._groups: dict[object, list[Candidate]] = {}
        for each in self.all:
            each.present = present[each.source]
            self._index(each)

    def choose(self, is_named: Callable[[str], bool]) -> None:
        """Keep only the named paths, the other ends of their renames, and their groups."""
        named = [each for each in self.all if is_named(each.source) or is_named(each.node.old_path)]
        renamed = [other for each in named for other in self.other_ends(each)]
        chosen = set(self.with_groups([*named, *renamed]))
        for each in self.all:
            each.is_chosen = each in chosen

    def other_ends(self, one: Candidate) -> list[Candidate]:
        """The paths that the file which was at `one` was renamed to, or the one there now from."""
        pairs = []
        if one.wanted and is_file(one.wanted):
            pairs += [(one, new, new) for new in self.holding.get(one.wanted.file_id, ())]
        if one.expected and is_file(one.expected):
            pairs += [(old, one, old) for old in self.wanting.get(one.expected.file_id, ())]
        return [
            other
            for old, new, other in pairs
            if other is not one and old.wanted and new.expected
            if old.wanted.stamp == new.expected.stamp
        ]

    def with_groups(self, some: Iterable[Candidate]) -> list[Candidate]:
        """`some`, and all that must go back together with any of them."""
        found, done = list(some), set()
        for each in found:
            for key in each.group_keys:
                if key not in done:
                    done.add(key)
                    found += self._groups[key]
        return found

    def is_in_group(self, one: Candidate) -> bool:
        return any(len(self._groups[key]) > 1 for key in one.group_keys)

    def places(self) -> Places:
        """Where everything ends up, given the renames that are not left so far."""
        renamed = [each for each in self.all if each.is_renamed]
        going = {each.node for each in renamed if each.is_chosen and not each.reason}
        places = Places(going, {each.node for each in renamed} - going, self._already_back)
        try:
            for each in renamed:
                places.final(each.node)
        except RecursionError:  # Each of two folders would end up in the other.
            for each in renamed:
                each.reason = each.reason or Reason.TIED
            return self.places()
        return places

    def _index(self, one: Candidate) -> None:
        if one.present and one.expected and is_file(one.present) and is_file(one.expected):
            # An earlier way back may have made the file anew, with other numbers.
            for file_id in {one.present.file_id, one.expected.file_id}:
                self.holding.setdefault(file_id, []).append(one)
        if one.wanted and is_file(one.wanted):
            self.wanting.setdefault(one.wanted.file_id, []).append(one)
        for key in one.group_keys:
            self._groups.setdefault(key, []).append(one)


def _nodes(disk: Disk, scope: Scope, goals: Goals, entries: Sequence[Entry]) -> list[Node]:
    entries = [entry for entry in entries if not (entry.moved_to and goals.stays(entry))]
    nodes = [node for node in net_nodes(entries) if node.entries]
    if others := _other_names(disk, scope, goals.links.first, {node.path for node in nodes}):
        entries += [goals.links.entry_for(*each, unique_time()) for each in others]
        nodes = [node for node in net_nodes(entries) if node.entries]
    return nodes


def _other_names(
    disk: Disk, scope: Scope, files: Collection[FileId], known: Collection[str]
) -> list[tuple[str, FileId]]:
    """Search the writable folders for further names of files that have several."""
    inodes, found = {inode for inode, _ in files}, []
    roots = [root or str(disk.project) for root in scope.roots] if files else []
    folders = list(roots)
    for folder in folders:
        with suppress(OSError), disk.open_parent(folder) as place, place.entries() as listed:
            # A move that plans again has its own drafts in place, which may be links too.
            for each in (each for each in listed if not each.name.startswith(DRAFT_PREFIX)):
                path = os.path.join(folder, each.name)
                if not each.is_dir(follow_symlinks=False):
                    found += [path] if each.inode() in inodes and path not in known else []
                elif scope.records(path) and path not in roots:
                    folders.append(path)
    versions = disk.look(found).items()
    return [(path, each.file_id) for path, each in versions if each and each.file_id in files]


def _candidate(node: Node, goals: Goals) -> Candidate:
    goal, expected = goals.of(node.entries), goals.links.newest(node.after)
    entry = goal.entry and goals.links.oldest(goal.entry)
    wanted = entry.before if entry else expected
    is_renamed = node.is_moved and is_folder(expected) and is_folder(wanted)
    return Candidate(node, expected, wanted, entry, goal.obstacle, is_renamed=is_renamed)


def _is_already_back(one: Candidate, disk: Disk) -> bool:
    if not (one.is_renamed and one.wanted):
        return False
    found = disk.look([one.node.path, one.node.old_path])
    new, old = found[one.node.path], found[one.node.old_path]
    return not is_folder(new) and old is not None and old.file_id == one.wanted.file_id
