"""Deciding what to save for one call that is about to change files."""

import os
import stat
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress

from recoil.file_undo.descriptors import open_to_read
from recoil.file_undo.disk import Spelling, look, name_of, status_at
from recoil.file_undo.live_history import LiveHistory
from recoil.file_undo.record.calls import Intent, ReleasedCall, Target
from recoil.file_undo.record.open_files import OpenFile, Processes
from recoil.file_undo.record.segment import Fields, Pending, Segment
from recoil.file_undo.scope import Area
from recoil.file_undo.steps import Entry, Step
from recoil.file_undo.versions import MAX_SMALL_BYTES, is_folder

# Each is a descriptor of the server's. Further files are followed only if they stay open.
_MAX_FOLLOWED_FILES = 64
_RETRY_SECONDS = 0.001
_TEMPORARY: Fields = {"is_temporary": True}
_NO_FIELDS: Fields = {}


class CallSegment(Segment):
    """A segment that takes whole calls, and works out which paths each one can change.

    `note_visit` is given the inode of each file that is about to be written.
    """

    def __init__(
        self,
        history: LiveHistory,
        step: Step,
        processes: Processes,
        note_visit: Callable[[int], None] | None,
    ) -> None:
        super().__init__(history.folder, history.disk, step)
        # How often the history's ticker has visited the segment.
        self.tick = 0
        # The files that the step has open, and that another program may write to as well.
        self.followed: set[OpenFile] = set()
        self._history, self._processes, self._note_visit = history, processes, note_visit
        self._spelling = Spelling(history.disk) if history.disk.ignores_case else None
        # The rename of a folder whose outcome is not known yet.
        self._move: tuple[Entry, ReleasedCall | None] | None = None

    def save_call(
        self,
        targets: Sequence[Target],
        call: ReleasedCall | None,
        is_compared: Callable[[str], bool] | None,
    ) -> None:
        """Save the operands of one call, except those that a comparison records."""
        self.conclude_move(waits=True)
        located = self._history.locate(targets, self._spelling)
        if is_compared:
            located = [(each, None if is_compared(each.path) else area) for each, area in located]
        for target, area in located:
            if area is None and self._history.scope.is_environment(target.path):
                self._save_environment(target)
        if any(target.intent is Intent.MOVE for target, _ in located):
            self._save_rename(located, call)
        else:
            for target, area in located:
                if area:
                    self._save_one(target, area, call)

    def _save_one(self, target: Target, area: Area, call: ReleasedCall | None) -> Pending:
        if target.status and self._note_visit:
            self._note_visit(target.status.st_ino)
        if target.status and target.status.st_size > MAX_SMALL_BYTES:
            self._history.finish_background_work()
        pending = self.save(target, _TEMPORARY if area is Area.TEMPORARY else _NO_FIELDS)
        pending.call, pending.tick, pending.waits_for_cut = call, self.tick, False
        if target.status is None:
            if self._spelling:
                self._spelling.note_made(target.path)
            return pending
        if self.followed and call and call.opens:
            for open_file in self.followed_with(target.status.st_ino):  # Under any of its names.
                open_file.own_opens += 1
        if pending.open_file:
            if target.intent is Intent.REMOVE and pending.is_carried:
                self._history.keep_inode(target.path, target.status.st_ino)
        elif target.intent in (Intent.UPDATE, Intent.APPEND):
            self._follow(pending, target)
        return pending

    def followed_with(self, inode: int) -> list[OpenFile]:
        return [each for each in tuple(self.followed) if each.inode == inode]

    def _follow(self, pending: Pending, target: Target) -> None:
        """Watch a file that is opened for update, since another program may write to it too."""
        assert target.status
        if len(self.followed) < _MAX_FOLLOWED_FILES and stat.S_ISREG(target.status.st_mode):
            with suppress(OSError):
                file = open_to_read(name_of(target.path), target.folder)
                pending.open_file = OpenFile(file, self._processes, is_new=False)
                pending.open_file.own_opens = 1
                self.followed.add(pending.open_file)

    def _save_environment(self, target: Target) -> None:
        """Nothing in an environment is recorded, but the user must hear of its removal."""
        if target.status and target.intent is not Intent.MOVE:
            is_lost = stat.S_ISDIR(target.status.st_mode)  # A symlink to one can come back.
            self.save(target, {"is_lost": is_lost}).tick = self.tick

    def _save_rename(
        self,
        located: Sequence[tuple[Target, Area | None]],
        call: ReleasedCall | None,
    ) -> None:
        if len(located) < 2:
            return  # An operand leads nowhere, so the call will fail.
        (new, new_area), (old, old_area) = located
        scope, status = self._history.scope, old.status
        is_folder_move = bool(status and moves_folder(status, old.intent))
        is_environment = scope.is_environment(old.path) or scope.is_environment(new.path)
        if is_environment and is_folder_move:
            old_area = old_area or (Area.WRITABLE if scope.is_environment(old.path) else None)
            new_area = new_area or (Area.WRITABLE if scope.is_environment(new.path) else None)
        stays_in_sight = old_area is new_area
        if is_folder_move and stays_in_sight and old_area and new.intent is not Intent.MOVE:
            self._save_folder_move(old, new, old_area, call)
            return
        # Nothing watches over a file that is moved out of sight, so that one is copied.
        for target, area in ((new, new_area), (old, old_area)):
            if area is None:
                continue
            leaves = target.intent is Intent.MOVE and not stays_in_sight
            self._save_one(target._replace(intent=Intent.WRITE) if leaves else target, area, call)
            for source in (old, new) if new.intent is Intent.MOVE else (old,):
                paths = [target.path + name for name in _descendants(source)]
                self.save_paths(filter(scope.records, paths), Intent.WRITE, call)

    def _save_folder_move(
        self, old: Target, new: Target, area: Area, call: ReleasedCall | None
    ) -> None:
        if old.path == new.path:
            return
        if new.status:
            self._save_one(new._replace(intent=Intent.METADATA), area, call)
        elif self._spelling:
            self._spelling.note_made(new.path)
        fields = _TEMPORARY if area is Area.TEMPORARY else _NO_FIELDS
        version = look(name_of(old.path), old.folder)
        self._move = self.add(old.path, version, None, moved_to=new.path, **fields), call

    def conclude_move(self, *, waits: bool) -> bool:
        """Find out whether the last rename of a folder has happened. False if it is under way."""
        if self._move is None:
            return True
        move, call = self._move
        assert move.before and move.moved_to
        while True:
            is_under_way = call is not None and call.may_be_running()
            arrived = self._history.disk.look([move.moved_to])[move.moved_to]
            has_happened = bool(
                arrived and is_folder(arrived) and arrived.inode == move.before.inode
            )
            if has_happened or not is_under_way:
                break
            if not waits:
                return False
            time.sleep(_RETRY_SECONDS)
        self._move = None
        self.finish_move(move, has_happened=has_happened)
        return True

    def save_paths(self, paths: Iterator[str], intent: Intent, call: ReleasedCall | None) -> None:
        for path, name, folder in self._history.disk.in_folders(paths):
            with suppress(OSError):
                target = Target(path, folder or -1, status_at(name, folder), intent)
                self._save_one(target, self._history.scope.area(path) or Area.WRITABLE, call)


def moves_folder(status: os.stat_result, intent: Intent) -> bool:
    return intent is Intent.MOVE and stat.S_ISDIR(status.st_mode)


def _descendants(target: Target) -> list[str]:
    """What follows a folder's path in the path of each thing under it."""
    if target.status is None or not stat.S_ISDIR(target.status.st_mode):
        return []
    top = name_of(target.path)
    return [
        f"{parent[len(top) :]}/{name}"
        for parent, folders, files, _ in os.fwalk(top, dir_fd=target.folder)
        for name in (*folders, *files)
    ]
