"""Making the plan that takes back a selection of entries. This only reads the disk."""

import os
import stat
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress

from recoil.file_undo import databases
from recoil.file_undo.disk import Disk
from recoil.file_undo.restore.candidates import Candidate, Candidates
from recoil.file_undo.restore.dependencies import spread_obstacles
from recoil.file_undo.restore.goals import Goals
from recoil.file_undo.restore.handles import HandleCheck, OwnHandles
from recoil.file_undo.restore.plan import Left, Plan, Reason, Target
from recoil.file_undo.restore.sources import Sources
from recoil.file_undo.scope import Scope
from recoil.file_undo.steps import Entry, Selection
from recoil.file_undo.versions import Version, is_file, is_folder, same_content
from recoil.kernel import database_files

_RESTORABLE = (stat.S_IFREG, stat.S_IFDIR, stat.S_IFLNK, stat.S_IFIFO)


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

    def plan(self, selection: Selection, entries: Sequence[Entry]) -> Plan:
        goals = Goals(selection, entries, is_forced=self._only is not None)
        candidates = self._candidates = Candidates(self._disk, self._scope, goals, entries)
        if self._only:
            candidates.choose(self._only)
        self._places = candidates.places()
        for each in candidates.all:
            each.is_due = self._is_due(each)
        due = [each for each in candidates.all if each.goes_back]
        handles = HandleCheck(self._disk, self._own, [each.source for each in due])
        for each in due:
            each.reason = self._obstacle(each, handles)
        stuck = [each for each in candidates.all if each.is_chosen and self._falls_short(each)]
        spread_obstacles(self._disk, candidates, stuck)
        self._places = candidates.places()
        lacking = [each for each in due if each.reason is Reason.NOT_KEPT and not each.is_temporary]
        return Plan(
            [target for each in due if each.goes_back for target in self._targets(each)],
            sorted(self._left(set(stuck)), key=lambda each: each.path),
            selection.steps,
            [each.node.old_path for each in lacking if is_file(each.wanted)],
            handles.open_paths,
        )

    def _is_due(self, one: Candidate) -> bool:
        wanted, present, matches = one.wanted, one.present, self._sources.matches
        if one.is_renamed:
            return True
        if one.entry is None or self._is_spare_git_object(one):
            return False
        if not self._places.is_carried(one.node):
            if present or not wanted:
                return present is not None
            final = self._places.final(one.node)
            is_taken = (
                final in self._candidates.by_source
                or self._places.occupant_of(final) != final
                or self._places.is_in_leaving_folder(final)
            )
            return is_taken or not matches(final, self._disk.look([final])[final], wanted)
        if not matches(one.source, present, wanted):
            return True
        if not (wanted and present and one.expected and is_file(wanted)):
            return False
        # The contents are right, but a hard link may have been made or broken.
        if wanted.file_id in (present.file_id, one.expected.file_id):
            return False
        if one.expected.file_id in self._candidates.wanting:
            return True  # Its file goes back to another path, and the two must not share it.
        names = self._candidates.wanting[wanted.file_id]
        if len(names) > 1:
            return len({each.present and each.present.file_id for each in names}) > 1
        return present.links > 1 and wanted.links == 1

    def _is_spare_git_object(self, one: Candidate) -> bool:
        """Anyone's later commit may refer to a new object, and a spare one does no harm."""
        repository, found, _ = one.source.partition("/.git/objects/")
        top = self._candidates.by_source.get(f"{repository}/.git")
        return bool(found) and one.wanted is None and not (top and top.wanted is None)

    def _falls_short(self, one: Candidate) -> bool:
        """Whether someone else's change keeps the path from the version before all the steps."""
        if not one.shortfall:
            return False
        reached, path = (one.wanted, "") if one.entry else (one.present, one.source)
        return not self._sources.matches(path, reached, one.node.before)

    def _obstacle(self, one: Candidate, handles: HandleCheck) -> Reason | None:
        node, present, wanted = one.node, one.present, one.wanted
        if not (self._scope.allows(one.source) and self._scope.allows(node.old_path)):
            return Reason.FORBIDDEN
        if node.entries[-1].is_pending:
            return Reason.BUSY
        if not self._is_as_left(one) or self._has_database_moved_on(one):
            return Reason.EDITED
        if wanted and not self._find_contents(one, wanted):
            return Reason.NOT_KEPT
        if present and is_file(present) and self._would_disturb(one, present):
            if not (self._can_revive(one) and handles.is_safe(one.source, stays_a_file=False)):
                self._keep_sqlite_in_place(one)
            if not handles.is_safe(one.source, stays_a_file=one.reuses is one):
                return Reason.OPEN
        if is_folder(present) and not is_folder(wanted) and one.source in self._own.working_folders:
            return Reason.WORKING_FOLDER
        return None

    def _is_as_left(self, one: Candidate) -> bool:
        if one.is_renamed:
            return is_folder(one.present)
        if one.node.entries[0].is_database_log and one.source.endswith(database_files.INDEX_SUFFIX):
            return True  # Every reader writes to it.
        return self._sources.matches(one.source, one.present, one.expected)

    def _would_disturb(self, one: Candidate, present: Version) -> bool:
        """Whether the file that is there now gets other contents, or goes."""
        if one.wanted and is_file(one.wanted):
            return not (one.reuses is one and same_content(present, one.wanted))
        return not self._candidates.other_ends(one)

    def _can_revive(self, one: Candidate) -> bool:
        """Whether the wanted file itself has been kept, for a checkpoint that has it open."""
        kept = self._own.kept_inode
        return bool(kept and one.wanted and os.path.exists(kept(one.wanted.inode)))

    def _keep_sqlite_in_place(self, one: Candidate) -> None:
        """A connection must keep its very file, even if a step has replaced the database."""
        is_alone = one.present and one.present.links == 1 and one.wanted and one.wanted.links == 1
        if one.content and is_alone and not one.reuses and self._places.is_carried(one.node):
            with suppress(OSError), self._disk.open_file(one.source) as file:
                one.reuses = one if databases.is_sqlite(file) else None

    def _has_database_moved_on(self, one: Candidate) -> bool:
        """Whether a database or its log has been written apart from the file that goes back."""
        by_source = self._candidates.by_source
        if one.node.entries[0].is_database_log:
            if (database := database_files.database_of(one.source)) in by_source:
                return False
            version = self._disk.look([database])[database]
            return bool(version and one.entry and version.modified > one.entry.time)
        if not is_file(one.present) or not self._sources.is_database(one.source):
            return False
        logs = (one.source + suffix for suffix in database_files.JOURNAL_SUFFIXES)
        return any(self._sources.holds_commits(log) for log in logs if log not in by_source)

    def _find_contents(self, one: Candidate, wanted: Version) -> bool:
        """Note where the wanted version can come from. False if from nowhere."""
        if not is_file(wanted):
            is_lost = bool(one.entry and one.entry.is_lost and not is_folder(one.present))
            return stat.S_IFMT(wanted.mode) in _RESTORABLE and not is_lost
        one.content, later = self._sources.find(wanted)
        if name := self._living_name(one, wanted):
            has_contents = (self._sources.has_contents(name.source, name.present, v) for v in later)
            is_needed = name is one or wanted.links > 1 or one.node.old_path in self._own.ever_open
            if (is_needed and one.content) or any(has_contents):
                one.reuses = name
        return bool(one.content or one.reuses)

    def _living_name(self, one: Candidate, wanted: Version) -> Candidate | None:
        """A path that has the wanted file now, though perhaps with other contents."""
        names = self._candidates.holding.get(wanted.file_id, [])
        if wanted.links > 1:  # Its other names may have come back earlier, as a new file.
            names = names or [
                each for each in self._candidates.wanting[wanted.file_id] if not each.is_due
            ]
        usable = [each for each in names if each.is_chosen or not each.is_due]
        for name in sorted(usable, key=lambda each: each is not one):
            if name.is_due and self._is_as_left(name):
                return name
            # A file that is not to go back keeps its contents, so it serves only if they are right.
            if not name.is_due and self._sources.matches(name.source, name.present, wanted):
                return name
        return None

    def _targets(self, one: Candidate) -> Iterator[Target]:
        final = self._places.final(one.node)
        if self._places.is_carried(one.node):
            yield _target(one, one.source, final, one.present, one.wanted)
            return
        if one.present:
            yield _target(one, one.source, one.source, one.present, None)
        if one.wanted:
            yield _target(one, final, final, None, one.wanted)

    def _left(self, stuck: set[Candidate]) -> Iterator[Left]:
        for one in self._candidates.all:
            entries, reason = one.node.entries, one.reason
            is_quiet = all(entry.is_incidental and not entry.is_shared for entry in entries)
            if not reason and one in stuck:
                is_untouched = one.shortfall is Reason.PARTLY and not one.is_due
                reason = Reason.EDITED if is_untouched else one.shortfall
            if reason and one.is_chosen and not (one.is_temporary or is_quiet):
                first = entries[0].before
                has_copy = first and is_file(first) and self._sources.find(first)[0]
                path = one.source if one.present or not one.wanted else one.node.old_path
                if entries[0].is_database_log:
                    path = database_files.database_of(path)
                    if (
                        path in self._candidates.by_source
                        and self._candidates.by_source[path].reason
                    ):
                        continue  # The database itself is named.
                yield Left(path, reason, entries[0].step if has_copy else "")


def _target(
    one: Candidate, source: str, path: str, present: Version | None, wanted: Version | None
) -> Target:
    entries, listed_as = one.node.entries, path if wanted else source
    if entries[0].is_database_log:
        listed_as = database_files.database_of(listed_as)
    is_quiet = one.is_temporary or all(entry.is_incidental for entry in entries)
    return Target(
        source,
        path,
        present,
        wanted,
        content=one.content if wanted else "",
        reuses=one.reuses.source if one.reuses and wanted else None,
        is_renamed=one.is_renamed,
        is_superseded=any(is_file(entry.after) for entry in entries),
        restores=one.entry.time if one.entry else None,
        is_temporary=one.is_temporary,
        listed_as=None if is_quiet else listed_as,
    )
