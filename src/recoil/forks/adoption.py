"""The plan that gives a workspace a fork's files. The file history carries it out, as one step."""

import errno
import os
import stat
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from recoil.base.safe_files import open_parent
from recoil.errors import ErrorCode, RecoilError
from recoil.file_undo import git_index
from recoil.file_undo.disk import Disk
from recoil.file_undo.history import FileHistory
from recoil.file_undo.restore.handles import HandleCheck, OwnHandles
from recoil.file_undo.restore.plan import Left, Plan, Reason, Target
from recoil.file_undo.restore.restoration import Restoration
from recoil.file_undo.scope import CACHES, ENVIRONMENTS
from recoil.file_undo.steps import Step, new_id
from recoil.file_undo.versions import UNKNOWN, Version, is_file, is_folder, same
from recoil.forks.changes import MAX_INDEX_BYTES, ForkChange, at_or_under, changes_of, contents
from recoil.forks.kept import count_unadopted
from recoil.forks.origins import Origins
from recoil.forks.places import Place
from recoil.forks.stored import StoredFork
from recoil.forks.versions import read_at, version_at
from recoil.kernel import database_files
from recoil.sandbox.layout import is_within

if TYPE_CHECKING:
    from recoil.file_undo.store.contents import Contents

_NO_HANDLES = OwnHandles()
_ADOPTABLE = (stat.S_IFREG, stat.S_IFDIR, stat.S_IFLNK, stat.S_IFIFO)
# Any other reason to leave a path stops the adoption of a whole fork.
HARMLESS = (Reason.GIT_CONTROL, Reason.ENVIRONMENT, Reason.NOT_EMPTY)


@dataclass(frozen=True)
class Adoption:
    """What adopting a fork would do to files. Making one has no effect."""

    fork: StoredFork
    plan: Plan
    # The fork's changes that the plan's targets are for.
    changes: Sequence[ForkChange]
    # Those that the other side has already.
    present: Sequence[ForkChange]

    @property
    def conflicts(self) -> list[Left]:
        """The paths that cannot be taken now, mostly because both sides have changed them."""
        return [each for each in self.plan.left if each.reason not in HARMLESS]

    def prepare(self, history: FileHistory, step: Step, own: OwnHandles) -> Restoration | None:
        """Do all that can fail, as `FileHistory.prepare` does. None if no file is to change."""
        if not self.plan.targets:
            return None
        try:
            with history.folder.locked(), history.folder.open(create=True) as (_, stored):
                for change in self.changes:
                    _store(change, stored)
        except OSError as error:
            raise RecoilError(
                ErrorCode.FILE_ERROR,
                f"Nothing was adopted, since a file cannot be copied: {error.strerror}.",
                "Stop the fork's work, or free some space on the disk; then try again.",
            ) from error
        return history.prepare(self.plan, step, own)

    def note_done(self, adopter: str | None = None) -> None:
        """Remember what the other side now has, so that the fork's later edits do not conflict.

        `adopter` is the session that has taken the whole fork.
        """
        journal = Origins(self.fork.journal(self.fork.id))
        for change in (*self.changes, *self.present):
            if change.place is Place.SHARED:
                journal.add("adopted", change.path, change.after)
        fork = self.fork.reloaded()
        if fork.record.ended:
            fork = fork.updated(unadopted=count_unadopted(fork))
        if adopter:
            fork.updated(adopted_by=adopter)


def adopt_files(
    adoption: Adoption,
    history: FileHistory,
    step: Step | None = None,
    own: OwnHandles = _NO_HANDLES,
) -> None:
    """Carry out a plan for files alone, as one step of `history`. It needs no server."""
    step = step or Step(new_id(), "edit", name=f"adopt-{adoption.fork.record.name}")
    if restoration := adoption.prepare(history, step, own):
        restoration.commit()
    adoption.note_done()


def _store(change: ForkChange, stored: "Contents") -> None:
    if change.after and is_file(change.after) and not stored.has(change.after.digest):
        with open_parent(change.entry) as place, open(place.open(os.O_RDONLY), "rb") as file:
            if stored.add_file(file.fileno(), change.after.size) != change.after.digest:
                raise OSError(errno.EAGAIN, f"the fork is still writing to {change.path.name}")


def plan_adoption(
    fork: StoredFork,
    history: FileHistory,
    *,
    lineage: Sequence[str] = (),
    path: str | None = None,
    with_temporary: bool = False,
    own: OwnHandles = _NO_HANDLES,
) -> Adoption:
    """Plan to give the fork's changes, or those at or under `path`, to the disk of `history`.

    `lineage` is that of the fork whose disk it is, if it is not the user's. `with_temporary` adds
    the temporary folder and programs' settings, where the fork's version always wins.
    """
    # What the fork's ancestors did counts too, back to the last one that both sides share.
    since = next((n for n, each in enumerate(fork.lineage) if each not in lineage), -1)
    changes = changes_of(fork, since=since, private=with_temporary)
    if path is not None:
        changes = _at_or_under(changes, history.project, path)
    return _Planner(fork, history.disk, own).plan(changes)


def _at_or_under(changes: list[ForkChange], project: Path, path: str) -> list[ForkChange]:
    """The changes at or under `path`, with a database's logs and with new folders above."""
    top = Path(os.path.normpath(project / path))
    chosen = [
        each
        for each in changes
        if _database_of(each.path) == _database_of(top) or is_within(each.path, [top])
    ]
    chosen = chosen or at_or_under(changes, project, path)[1]
    return [each for each in changes if each.path in top.parents and is_folder(each.after)] + chosen


def _database_of(path: Path) -> Path:
    return Path(database_files.database_of(str(path)))


def _tie(path: Path) -> str:
    """Paths with the same tie are taken together: a repository's, or a database and its logs."""
    top, git, _ = f"{path}/".partition("/.git/")
    return top + git if git else database_files.database_of(str(path))


def _environment_of(path: Path) -> Path:
    return next(each for each in (*reversed(path.parents), path) if each.name in ENVIRONMENTS)


class _Planner:
    """Decides for each change whether it is taken, is there already, or must be left."""

    def __init__(self, fork: StoredFork, disk: Disk, own: OwnHandles) -> None:
        self._fork, self._disk, self._own = fork, disk, own
        self._present: dict[Path, Version | None] = {}
        self._taken: dict[Path, ForkChange] = {}
        self._left: dict[Path, Reason] = {}

    def plan(self, changes: list[ForkChange]) -> Adoption:
        self._changed = {each.path for each in changes}
        self._journals = self._fork.origins()
        self._handles = HandleCheck(self._disk, self._own, list(map(str, self._changed)))
        written = {_database_of(each.path) for each in changes if not each.is_incidental}
        for change in changes:
            if change.place is Place.ENVIRONMENT:
                self._left[_environment_of(change.path)] = Reason.ENVIRONMENT
            elif self._is_due(change, is_written=_database_of(change.path) in written):
                if reason := self._obstacle(change):
                    self._left[change.path] = reason
                else:
                    self._taken[change.path] = change
        while blocked := dict(self._dependent_obstacles()):
            for path, reason in blocked.items():
                del self._taken[path]
                self._left[path] = reason
        quiet = {each.path for each in changes if each.place is Place.PRIVATE or each.is_incidental}
        left = [Left(str(p), reason) for p, reason in sorted(self._left.items()) if p not in quiet]
        targets = list(map(self._target, self._taken.values()))
        plan = Plan(targets, left, open_paths=self._handles.open_paths)
        present = [
            each
            for each in changes
            if each.path in self._present and self._is_present(each.path, each.after)
        ]
        return Adoption(self._fork, plan, list(self._taken.values()), present)

    def _version(self, path: Path) -> Version | None:
        if path not in self._present:
            self._present[path] = version_at(path, self._disk.root)
        return self._present[path]

    def _is_present(self, path: Path, *versions: Version | None) -> bool:
        present = self._version(path)
        return present != UNKNOWN and any(same(present, each) for each in versions)

    def _is_due(self, change: ForkChange, *, is_written: bool) -> bool:
        """`is_written` says whether the fork has changed the file, or its database."""
        path, after = change.path, change.after
        if self._is_present(path, after) or (after and stat.S_ISSOCK(after.mode)):
            return False
        if not is_written:  # A connection that comes with the fork's memory needs its index.
            return self._version(path) is None and str(path) in self._own.ever_open
        # A fork that has put a path back as it was has no say against the other side's change.
        return not same(change.before, after) or self._is_present(path, *change.supersedes)

    def _obstacle(self, change: ForkChange) -> Reason | None:
        path, present, after = change.path, self._version(change.path), change.after
        if change.place is Place.GIT_CONTROL:
            return Reason.GIT_CONTROL
        if after and stat.S_IFMT(after.mode) not in _ADOPTABLE:
            return Reason.NOT_KEPT
        if change.place is Place.SHARED and not change.is_incidental and self._conflicts(change):
            return Reason.BOTH_CHANGED
        if is_file(present) and not self._handles.is_safe(str(path), stays_a_file=is_file(after)):
            return Reason.OPEN
        is_removed = is_folder(present) and not is_folder(after)
        if is_removed and str(path) in self._own.working_folders:
            return Reason.WORKING_FOLDER
        return None

    def _conflicts(self, change: ForkChange) -> bool:
        if self._is_present(change.path, change.before, *change.supersedes):
            return self._has_database_moved_on(change.path)
        if not git_index.is_git_index(str(change.path)):
            return True
        # Every `git status` rewrites the index.
        before, _ = contents(self._fork, change, MAX_INDEX_BYTES)
        present = read_at(change.path, MAX_INDEX_BYTES, self._disk.root)
        return not (before and present and git_index.stages_the_same(before, present))

    def _has_database_moved_on(self, path: Path) -> bool:
        """Whether the other side has written to another file of the database that `path` is of."""
        database = _database_of(path)
        logs = [Path(f"{database}{suffix}") for suffix in database_files.JOURNAL_SUFFIXES]
        for other in (each for each in (database, *logs) if each not in self._changed):
            seen = [journal.began[other] for journal in self._journals if other in journal.began]
            present = self._version(other) if seen or other != database else None
            if present and present.size and not self._is_present(other, *seen):
                return True
        return False

    def _dependent_obstacles(self) -> Iterator[tuple[Path, Reason]]:
        """The taken paths that depend on one that is left."""
        stuck = {_tie(path) for path, reason in self._left.items() if reason not in HARMLESS}
        for path, change in self._taken.items():
            is_removed = is_folder(self._version(path)) and not is_folder(change.after)
            if is_removed and not self._will_be_empty(path):
                yield path, Reason.BOTH_CHANGED if change.after else Reason.NOT_EMPTY
            elif _tie(path) in stuck:
                yield path, Reason.TIED
            elif change.after and not self._can_be_folder(path.parent):
                yield path, Reason.TIED if path.parent in self._left else Reason.BOTH_CHANGED

    def _will_be_empty(self, folder: Path) -> bool:
        try:
            names = self._disk.names_in(str(folder))
        except OSError:
            return False
        return all(name in CACHES or folder / name in self._taken for name in names)

    def _can_be_folder(self, path: Path) -> bool:
        if path in self._taken:
            return is_folder(self._taken[path].after)
        if (present := self._version(path)) is None:
            return self._can_be_folder(path.parent)
        return path == path.parent or is_folder(present)

    def _target(self, change: ForkChange) -> Target:
        path, present, wanted = str(change.path), self._version(change.path), change.after
        # A new file appears at once. But handles need their file, and a large one is written only
        # where it differs. A file's other names must keep what they have.
        is_in_use = path in self._handles.open_paths or path in self._own.ever_open
        is_reused = present and present.links == 1 and (is_in_use or present.is_large)
        is_listed = change.place is Place.SHARED and not change.is_incidental
        return Target(
            source=path,
            path=path,
            present=present,
            wanted=wanted,
            content=wanted.digest if wanted and is_file(wanted) else "",
            reuses=path if is_reused and is_file(present) and is_file(wanted) else None,
            is_superseded=is_file(present),
            is_temporary=change.place is Place.PRIVATE,
            listed_as=path if is_listed else None,
        )
