"""Making the plan that takes back a selection of entries. This only reads the disk."""

import os
import stat
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

from recoil.file_undo import databases
from recoil.file_undo.disk import Disk, parent_of
from recoil.file_undo.net import Node, net_nodes
from recoil.file_undo.restore.goals import Goals
from recoil.file_undo.restore.handles import HandleCheck, OwnHandles
from recoil.file_undo.restore.places import Places
from recoil.file_undo.restore.plan import Left, Plan, Reason, Target
from recoil.file_undo.restore.sources import Sources
from recoil.file_undo.scope import CACHES, Scope
from recoil.file_undo.steps import Entry, Selection, unique_time
from recoil.file_undo.versions import Version, is_file, is_folder, same_content

_RESTORABLE = (stat.S_IFREG, stat.S_IFDIR, stat.S_IFLNK, stat.S_IFIFO)


@dataclass(slots=True, eq=False)
class _Path:
    """A node that has entries, while its fate is being decided."""

    node: Node
    # What the steps left there, and what was there before them.
    expected: Version | None
    wanted: Version | None
    # The entry that has the wanted version. None if the path is to stay as the steps left it.
    entry: Entry | None
    # Why the path cannot go all the way back.
    obstacle: Reason | None
    source: str = ""
    present: Version | None = None
    is_chosen: bool = True
    is_due: bool = False
    # Why it cannot go back at all.
    reason: Reason | None = None
    content: str = ""
    reuses: "_Path | None" = None

    @property
    def is_renamed(self) -> bool:
        return self.node.is_moved and is_folder(self.expected) and is_folder(self.wanted)

    @property
    def goes_back(self) -> bool:
        return self.is_chosen and self.is_due and not self.reason

    @property
    def is_temporary(self) -> bool:
        return self.node.entries[0].is_temporary


class Planner:
    """Makes one plan. `only` picks paths; naming one also takes back another program's commits."""

    def __init__(
        self,
        disk: Disk,
        scope: Scope,
        sources: Sources,
        own: OwnHandles,
        only: Callable[[str], bool] | None,
    ) -> None:
        self._disk, self._scope, self._sources, self._own = disk, scope, sources, own
        self._only = only
        self._already_back: set[Node] = set()

    def plan(self, selection: Selection, entries: Sequence[Entry]) -> Plan:
        self._paths = self._find_goals(selection, entries)
        self._look()
        self._ties = self._find_ties()
        self._choose()
        self._places = self._find_places()
        for path in self._paths:
            path.is_due = self._is_due(path)
        due = [path for path in self._paths if path.goes_back]
        self._handles = HandleCheck(self._disk, self._own, [path.source for path in due])
        for path in due:
            path.reason = self._obstacle(path)
        self._spread_obstacles()
        lacking = [path for path in self._paths if path.reason is Reason.NOT_KEPT]
        return Plan(
            [target for path in self._paths if path.goes_back for target in self._targets(path)],
            sorted(self._left(), key=lambda each: each.path),
            selection.steps,
            [
                each.node.old_path
                for each in lacking
                if is_file(each.wanted) and not each.is_temporary
            ],
            self._handles.open_paths,
        )

    # What is wanted

    def _find_goals(self, selection: Selection, entries: Sequence[Entry]) -> list[_Path]:
        goals = Goals(selection, entries, is_forced=self._only is not None)
        entries = [entry for entry in entries if not (entry.moved_to and goals.stays(entry))]
        nodes = [node for node in net_nodes(entries) if node.entries]
        if others := self._other_names(goals.links.first.keys(), {node.path for node in nodes}):
            entries += [goals.links.entry_for(*each, unique_time()) for each in others]
            nodes = [node for node in net_nodes(entries) if node.entries]
        paths = []
        for node in nodes:
            goal, expected = goals.of(node.entries), goals.links.newest(node.after)
            entry = goal.entry and goals.links.oldest(goal.entry)
            wanted = entry.before if entry else expected
            paths.append(_Path(node, expected, wanted, entry, goal.obstacle))
        return paths

    def _other_names(self, inodes: Iterable[int], known: set[str]) -> list[tuple[str, int]]:
        """Search the writable folders for further names of files that have several."""
        wanted, found = set(inodes), []
        roots = self._scope.roots if wanted else []
        folders = [root or str(self._disk.project) for root in roots]
        for folder in folders:
            with (
                suppress(OSError),
                self._disk.open_parent(folder) as place,
                place.entries() as listed,
            ):
                for each in listed:
                    path = f"{folder}/{each.name}"
                    if each.is_dir(follow_symlinks=False):
                        folders += [path] if self._scope.records(path) and path not in roots else []
                    elif each.inode() in wanted and path not in known and each.is_file():
                        found.append((path, each.inode()))
        return found

    def _look(self) -> None:
        for path in (each for each in self._paths if each.is_renamed):
            assert path.wanted
            found = self._disk.look([path.node.path, path.node.old_path])
            new, old = found[path.node.path], found[path.node.old_path]
            if not is_folder(new) and old and is_folder(old) and old.inode == path.wanted.inode:
                self._already_back.add(path.node)
        places = Places((), (), self._already_back)
        for path in self._paths:
            path.source = places.source(path.node)
        present = self._disk.look(path.source for path in self._paths)
        for path in self._paths:
            path.present = present[path.source]
        self._by_source = {path.source: path for path in self._paths}
        files = [each for each in self._paths if is_file(each.present) and is_file(each.expected)]
        self._by_inode: dict[int, list[_Path]] = {}
        for path in files:
            assert path.present and path.expected
            for inode in {path.present.inode, path.expected.inode}:
                self._by_inode.setdefault(inode, []).append(path)

    def _find_ties(self) -> dict[object, list[_Path]]:
        """The groups that go back together or not at all, by a key of each group."""
        ties: dict[object, list[_Path]] = {}
        for path in self._paths:
            for key in _tie_keys(path):
                ties.setdefault(key, []).append(path)
        return ties

    def _choose(self) -> None:
        if only := self._only:
            named = [p for p in self._paths if only(p.source) or only(p.node.old_path)]
            moved = [other for path in named for other in self._same_file_elsewhere(path)]
            chosen = set(self._with_ties([*named, *moved]))
            for path in self._paths:
                path.is_chosen = path in chosen

    def _same_file_elsewhere(self, path: _Path) -> list[_Path]:
        """The other end of a file's rename."""
        wanted, expected, found = path.wanted, path.expected, []
        if wanted and is_file(wanted):
            names = self._by_inode.get(wanted.inode, ())
            found += [
                each for each in names if each.expected and each.expected.stamp == wanted.stamp
            ]
        if expected and is_file(expected):
            found += self._by_stamp.get(expected.stamp, ())
        return found

    @cached_property
    def _by_stamp(self) -> dict[object, list[_Path]]:
        stamps: dict[object, list[_Path]] = {}
        for path in self._paths:
            if path.wanted and is_file(path.wanted):
                stamps.setdefault(path.wanted.stamp, []).append(path)
        return stamps

    def _with_ties(self, paths: Iterable[_Path]) -> list[_Path]:
        found, done = list(paths), set()
        for path in found:
            for key in _tie_keys(path):
                if key not in done:
                    done.add(key)
                    found += self._ties[key]
        return found

    def _find_places(self) -> Places:
        renamed = [p for p in self._paths if p.is_renamed and p.node not in self._already_back]
        going = {p.node for p in renamed if p.is_chosen and not p.reason}
        places = Places(going, {path.node for path in renamed} - going, self._already_back)
        try:
            for path in renamed:
                places.final(path.node)
        except RecursionError:  # Each of two folders is to end up in the other.
            for path in renamed:
                path.reason = path.reason or Reason.TIED
            return self._find_places()
        return places

    def _is_due(self, path: _Path) -> bool:
        """Whether anything has to be done for the path to be as it was."""
        node, wanted, present = path.node, path.wanted, path.present
        if path.is_renamed and node not in self._already_back:
            return True
        if path.entry is None or self._is_spare_git_object(path):
            return False
        if not self._places.is_carried(node):
            final = self._places.final(node)
            is_there = not wanted or self._sources.matches(
                final, self._disk.look([final])[final], wanted
            )
            return present is not None or not is_there or final in self._by_source
        if not self._sources.matches(path.source, present, wanted):
            return True
        if not (wanted and present and is_file(wanted)) or path.expected is None:
            return False
        # The contents are right, but a hard link was made or broken.
        is_other_file = wanted.inode not in (present.inode, path.expected.inode)
        return is_other_file and (present.links > 1) != (wanted.links > 1)

    def _is_spare_git_object(self, path: _Path) -> bool:
        """Anyone's later commit may refer to a new object, and a spare one does no harm."""
        repository, found, _ = path.source.partition("/.git/objects/")
        top = self._by_source.get(f"{repository}/.git")
        return bool(found) and path.wanted is None and not (top and top.wanted is None)

    # What stands in the way

    def _obstacle(self, path: _Path) -> Reason | None:
        node, present, wanted = path.node, path.present, path.wanted
        if not (self._scope.allows(path.source) and self._scope.allows(node.old_path)):
            return Reason.FORBIDDEN
        if node.entries[-1].is_pending:
            return Reason.BUSY
        is_index = node.entries[0].is_database_log and path.source.endswith(databases.INDEX_SUFFIX)
        if not (is_index or self._is_as_left(path)) or self._has_database_moved_on(path):
            return Reason.EDITED
        if wanted and not self._can_restore(path, wanted):
            return Reason.NOT_KEPT
        if present and is_file(present):
            keeps_contents = wanted and is_file(wanted) and same_content(present, wanted)
            is_moved = any(each is not path for each in self._by_stamp.get(present.stamp, ()))
            if not (keeps_contents or (is_moved and not wanted)) and not self._handles.is_safe(
                path.source, stays_a_file=path.reuses is path or self._is_sqlite_in_use(path)
            ):
                return Reason.OPEN
        if (
            is_folder(present)
            and not is_folder(wanted)
            and path.source in self._own.working_folders
        ):
            return Reason.WORKING_FOLDER
        return None

    def _is_as_left(self, path: _Path) -> bool:
        if path.is_renamed:
            return is_folder(path.present)
        return self._sources.matches(path.source, path.present, path.expected)

    def _is_sqlite_in_use(self, path: _Path) -> bool:
        """A connection must keep its very file, even if a step has replaced the database."""
        if path.content and self._places.is_carried(path.node):
            with suppress(OSError), self._disk.open_file(path.source) as file:
                if databases.is_sqlite(file) and path.present and path.present.links == 1:
                    path.reuses = path.reuses or path
        return path.reuses is path

    def _has_database_moved_on(self, path: _Path) -> bool:
        """Whether a database, or its log, has been written apart from the file that goes back."""
        first = path.node.entries[0]
        if first.is_database_log:
            if (database := databases.database_of(path.source)) in self._by_source:
                return False
            version = self._disk.look([database])[database]
            return bool(version and path.entry and version.modified > path.entry.time)
        logs = (path.source + suffix for suffix in databases.LOG_SUFFIXES)
        unlisted = [log for log in logs if log not in self._by_source]
        if not is_file(path.present) or not self._sources.is_database(path.source):
            return False
        return any(self._sources.holds_commits(log) for log in unlisted)

    def _can_restore(self, path: _Path, wanted: Version) -> bool:
        """Find where the wanted version can come from."""
        assert path.entry or path.is_renamed
        if not is_file(wanted):
            is_lost = bool(path.entry and path.entry.is_lost and not is_folder(path.present))
            return stat.S_IFMT(wanted.mode) in _RESTORABLE and not is_lost
        path.content, later = self._sources.find(wanted)
        names = [each for each in self._by_inode.get(wanted.inode, ()) if self._is_as_left(each)]
        # A file that is not to go back keeps its contents, so it serves only if those are right.
        names = [each for each in names if each.goes_back or self._is_wanted_alike(each, wanted)]
        names.sort(key=lambda each: each is not path)
        for name in names[:1]:
            has_contents = any(
                self._sources.has_contents(name.source, name.present, v) for v in later
            )
            is_same_file = (
                name is path or wanted.links > 1 or path.node.old_path in self._own.ever_open
            )
            if has_contents or (is_same_file and path.content):
                path.reuses = name
        return bool(path.content or path.reuses)

    def _is_wanted_alike(self, other: _Path, wanted: Version) -> bool:
        is_same_file = other.wanted is not None and other.wanted.inode == wanted.inode
        return is_same_file and self._sources.matches(other.source, other.present, wanted)

    def _spread_obstacles(self) -> None:
        """Leave whatever depends on a path that is left, until nothing more does."""
        while True:
            self._parents = {
                self._places.final(p.node): is_folder(p.wanted)
                for p in self._paths
                if p.goes_back and p.wanted
            }
            blocked = [p for p in self._paths if p.is_chosen and (p.reason or self._is_stuck(p))]
            found = {path: Reason.TIED for path in self._with_ties(blocked) if path.goes_back}
            for path in self._paths:
                if path.goes_back and (reason := self._dependent_obstacle(path)):
                    found[path] = reason
            if not found:
                return
            for path, reason in found.items():
                path.reason = reason
            self._places = self._find_places()

    def _is_stuck(self, path: _Path) -> bool:
        """Whether a member of a group can go back only part of the way."""
        is_in_group = any(len(self._ties[key]) > 1 for key in _tie_keys(path))
        return bool(path.obstacle and is_in_group and self._is_short_of_goal(path))

    def _is_short_of_goal(self, path: _Path) -> bool:
        reached = path.wanted if path.entry else path.present
        return not self._sources.matches(
            path.source if not path.entry else "", reached, path.node.before
        )

    def _dependent_obstacle(self, path: _Path) -> Reason | None:
        places, node = self._places, path.node
        if (other := path.reuses) and other.reason:
            path.reuses = None
            if not path.content:
                return Reason.TIED
        if path.present and is_file(path.present) and self._is_last_copy(path):
            return Reason.TIED
        is_carried = places.is_carried(node)
        is_removed = is_folder(path.present) and not (is_folder(path.wanted) and is_carried)
        if is_removed and not self._will_be_empty(path.source):
            return Reason.NOT_EMPTY
        if path.wanted is None:
            return None
        final = places.final(node)
        needs_room = not is_carried or (path.is_renamed and node not in self._already_back)
        if needs_room and not self._will_be_free(final, path):
            return Reason.EDITED
        return (
            None
            if (is_carried and path.present and not needs_room) or self._has_parent(final)
            else Reason.TIED
        )

    def _is_last_copy(self, path: _Path) -> bool:
        """Whether the file here is one that was renamed, and cannot get its old name back."""
        assert path.present
        others = self._by_inode_wanted.get(path.present.inode, ())
        stranded = (
            each for each in others if each is not path and each.reason and not each.content
        )
        return any(each.entry and each.entry.is_in_place for each in stranded)

    @cached_property
    def _by_inode_wanted(self) -> dict[int, list[_Path]]:
        inodes: dict[int, list[_Path]] = {}
        for path in self._paths:
            if path.wanted and is_file(path.wanted):
                inodes.setdefault(path.wanted.inode, []).append(path)
        return inodes

    def _will_leave(self, source: str) -> bool:
        path = self._by_source.get(source)
        if path is None or not path.goes_back:
            return False
        return path.wanted is None or path.is_renamed or not self._places.is_carried(path.node)

    def _will_be_empty(self, folder: str) -> bool:
        try:
            names = self._disk.names_in(folder)
        except OSError:
            return False
        return all(name in CACHES or self._will_leave(f"{folder}/{name}") for name in names)

    def _will_be_free(self, final: str, path: _Path) -> bool:
        occupant = self._places.occupant_of(final)
        if any(self._is_renamed_away(folder, final) for folder in _with_parents(occupant)):
            return True
        version = self._disk.look([occupant])[occupant]
        is_merged = is_folder(version) and is_folder(path.wanted) and not path.is_renamed
        return version is None or is_merged or self._will_leave(occupant)

    def _is_renamed_away(self, source: str, final: str) -> bool:
        """Whether a folder is renamed back to somewhere that does not hold `final`."""
        path = self._by_source.get(source)
        if not (path and path.is_renamed and path.goes_back):
            return False
        return not final.startswith(self._places.final(path.node) + "/")

    def _has_parent(self, final: str) -> bool:
        """Whether a real folder will be above `final`, or can be made there."""
        parent = parent_of(final)
        if parent not in self._parents:
            occupant = self._places.occupant_of(parent)
            is_gone = any(self._is_renamed_away(each, parent) for each in _with_parents(occupant))
            version = None if is_gone or not parent else self._disk.look([occupant])[occupant]
            if version is None or self._will_leave(occupant):
                self._parents[parent] = not parent or self._has_parent(parent)
            else:
                self._parents[parent] = is_folder(version)
        return self._parents[parent]

    # The result

    def _targets(self, path: _Path) -> Iterator[Target]:
        node, entry = path.node, path.entry
        final, first = self._places.final(node), node.entries[0]
        is_listed = not (path.is_temporary or all(each.is_incidental for each in node.entries))

        def target(
            source: str, place: str, present: Version | None, wanted: Version | None
        ) -> Target:
            listed = place if wanted else source
            if first.is_database_log and not (wanted and not present):
                listed = databases.database_of(listed) if wanted else ""
            return Target(
                source,
                place,
                present,
                wanted,
                path.content if wanted else "",
                path.reuses.source if path.reuses and wanted else None,
                path.is_renamed and node not in self._already_back,
                any(is_file(each.after) for each in node.entries),
                entry.time if entry else None,
                path.is_temporary,
                listed if is_listed and listed else None,
            )

        if self._places.is_carried(node):
            yield target(path.source, final, path.present, path.wanted)
            return
        if path.present:
            yield target(path.source, path.source, path.present, None)
        if path.wanted:
            yield target(final, final, None, path.wanted)

    def _left(self) -> Iterator[Left]:
        for path in self._paths:
            is_quiet = all(each.is_incidental and not each.is_shared for each in path.node.entries)
            if not path.is_chosen or path.is_temporary or is_quiet:
                continue
            reason = path.reason
            if not reason and path.obstacle and self._is_short_of_goal(path):
                is_idle = path.obstacle is Reason.PARTLY and not path.is_due
                reason = Reason.EDITED if is_idle else path.obstacle
            if reason:
                first = path.node.entries[0]
                has_copy = (
                    first.before and is_file(first.before) and self._sources.find(first.before)[0]
                )
                name = path.source if path.present or not path.wanted else path.node.old_path
                yield Left(name, reason, first.step if has_copy else "")


def _tie_keys(path: _Path) -> list[object]:
    """A repository goes back whole, a database with its logs, and a file with all its names."""
    source, wanted = path.source, path.wanted
    top, git, _ = f"{source}/".partition("/.git/")
    keys: list[object] = [top + git if git else databases.database_of(source)]
    if wanted and is_file(wanted) and wanted.links > 1 and path.present:
        keys.append(wanted.inode)
    return keys


def _with_parents(path: str) -> Iterator[str]:
    while path:
        yield path
        path = os.path.dirname(path).rstrip("/")
