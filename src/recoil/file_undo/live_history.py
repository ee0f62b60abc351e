"""A file history in a running server: recorders write to it, and threads keep it in order."""

import logging
import math
import os
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any, Protocol
from weakref import WeakSet

from recoil.base.other_root import locate
from recoil.errors import RecoilError
from recoil.file_undo.disk import Disk, Spelling, name_of, parent_of, status_at
from recoil.file_undo.history import FileHistory, brief
from recoil.file_undo.record.calls import Intent, Target
from recoil.file_undo.record.segment import Segment
from recoil.file_undo.scope import Area, Scope
from recoil.file_undo.steps import Entry, Position, Step, StepOwner, new_id
from recoil.file_undo.store.folder import HistoryFolder
from recoil.file_undo.store.indexing import index_journals
from recoil.file_undo.store.journal import HEARTBEAT_SECONDS
from recoil.masking import Masker
from recoil.model.notices import Notice
from recoil.model.notices import files as notices

# Contents that no entry needs any more are collected once the history has grown by this much.
_COLLECT_BYTES = 256 << 20


class Ticking(Protocol):
    """Something that the ticker calls for as long as it returns True."""

    def tick(self) -> bool: ...


class ActiveRecorder(Protocol):
    """What the history needs of a recorder."""

    owner_id: str

    def note_visit(self, inode: int) -> None: ...

    def open_bytes(self) -> int: ...


class LiveHistory:
    """One workspace's file history in a server. `runtime` names the server's folder of event logs.

    A ticker thread settles quiet paths. A worker thread indexes finished segments and makes room,
    so that neither holds up a reply.
    """

    def __init__(
        self,
        folder: HistoryFolder,
        disk: Disk,
        scope: Callable[[], Scope],
        masker: Masker,
        runtime: str,
        *,
        enabled: bool,
    ) -> None:
        self.folder, self.disk, self.runtime, self.enabled = folder, disk, runtime, enabled
        self.reader = FileHistory(folder, disk, masker, scope)
        self.recorders = WeakSet[ActiveRecorder]()
        # Why calls cannot be stopped, if so. Changes are then recorded by comparison.
        self.compares_because: str | None = None
        # Whether any step has begun.
        self.is_used = False
        # Each hears of the changes of every finished segment, and may add to the step's reply.
        self.observers: tuple[Callable[[Step, Sequence[Entry]], list[Notice]], ...] = ()
        self._scope = scope
        self._resources = ExitStack()
        self._is_alive = False
        self._lock = threading.Lock()
        self._worker = ThreadPoolExecutor(1, "recoil-file-history")
        self._ticking: set[Ticking] = set()
        self._wake_ticker = threading.Event()
        self._closed = threading.Event()
        # The bytes of the segments that have finished and are not indexed yet, if there are any.
        self._unindexed: int | None = None
        self._after_indexing: dict[str, Callable[[], object]] = {}
        self._collected_at = 0
        self._last_limit = math.inf
        self._lost: list[str] = []
        # By owner: the position of the last change, and an id for it.
        self._last_changes: dict[str, tuple[Position, str]] = {}

    @property
    def scope(self) -> Scope:
        return self._scope()

    @property
    def has_news(self) -> bool:
        return bool(self._lost)

    def locate(
        self, targets: Sequence[Target], spelling: Spelling | None
    ) -> list[tuple[Target, Area | None]]:
        """Each target under the host's name for it, with its area if it is recorded."""
        scope, located = self._scope(), []
        for target in targets:
            if spelling:
                target = _respelled(target, targets, spelling)
            if (area := scope.area(target.path)) is Area.ALIAS:
                real = target._replace(path=scope.resolve_alias(target.path))
                target, area = (real, Area.TEMPORARY) if self._is_in(real) else (target, None)
            if area and target.intent is Intent.MOVE and self.disk.root is not None:
                # A fork replaces a folder before it can be renamed, which changes the inode.
                self.disk.announce_change(target.path, is_move=True)
                target = target._replace(status=status_at(name_of(target.path), target.folder))
            located.append((target, area))
        return located

    def come_alive(self) -> None:
        """Show other processes that this runtime uses the history, and start the ticker."""
        with self._lock:
            if not self._is_alive:
                self._is_alive = True
                threading.Thread(target=self._tick, name="recoil-ticker", daemon=True).start()
                with suppress(OSError):  # The segment fails in the same way, and reports it.
                    self._resources.enter_context(self.folder.living(self.runtime))
                    self._collected_at = self.folder.count_used()

    def keep_ticking(self, recorder: Ticking) -> None:
        if recorder not in self._ticking:
            self._ticking.add(recorder)
            self._wake_ticker.set()

    def note_visit(self, visitor: ActiveRecorder, inode: int) -> None:
        """Tell the session's other recorders that `visitor` is about to change a file."""
        if len(self.recorders) > 1:
            for each in list(self.recorders):
                if each is not visitor and each.owner_id == visitor.owner_id:
                    each.note_visit(inode)

    def note_change(self, step: Step) -> None:
        """Note that a step has just changed something."""
        self._last_changes[step.owner] = step.position, new_id()

    def has_changes_from(self, owner: str, position: Position) -> bool:
        """Whether the owner's steps in this process have changed anything from `position` on."""
        return owner in self._last_changes and self._last_changes[owner][0] >= position

    def last_changed_at(self, owner: str) -> Position | None:
        return self._last_changes[owner][0] if owner in self._last_changes else None

    def last_change(self, owner: str) -> object:
        """A value that differs whenever the owner's steps have changed something more."""
        return self._last_changes.get(owner)

    def note_closed(self, segment: Segment) -> None:
        if segment.journal.path.exists():
            self._unindexed = (self._unindexed or 0) + segment.copies.size + segment.journal.size
            self._wake_ticker.set()

    def note_growth(self, size: int) -> None:
        """Note that a comparison has stored about `size` more bytes."""
        self._unindexed = (self._unindexed or 0) + size
        self._wake_ticker.set()

    def keep_inode(self, path: str, inode: int) -> None:
        """Keep a file that is about to be deleted, for a checkpoint that has it open."""
        with suppress(OSError), self.disk.open_parent(path) as place:
            kept = self.folder.kept_inode(self.runtime, inode)
            os.link(place.name, kept, src_dir_fd=place.folder, follow_symlinks=False)

    def in_background(self, work: Callable[[], object]) -> None:
        def logged() -> None:
            try:
                work()
            except (OSError, RecoilError) as error:
                logging.getLogger(__name__).warning("The file history is behind: %s", error)
            except Exception:
                logging.getLogger(__name__).exception("Keeping the file history in order failed")

        with suppress(RuntimeError):  # The runtime has closed; the next reader does the work.
            self._worker.submit(logged)

    def after_indexing(self, work: Callable[..., object], path: str, *arguments: Any) -> None:
        """Have the worker call `work` with the folder, the disk, `path` and `arguments`."""
        self._after_indexing[path] = lambda: work(self.folder, self.disk, path, *arguments)

    def finish_background_work(self) -> None:
        """Do now what the worker would do soon, such as storing a database's latest contents."""
        if self._after_indexing:
            with suppress(OSError, RecoilError):
                self.maintain()

    def pin(self, owner: StepOwner, name: str, position: Position) -> None:
        """Have the versions that the named checkpoint at `position` needs make way last."""

        def write() -> None:
            with self.folder.locked(), self.folder.open(create=True) as (index, _):
                index.pin(owner.id, name, position, self.runtime)

        if self.enabled:
            self.come_alive()
            self.in_background(write)

    def unpin(self, owner: StepOwner) -> None:
        def write() -> None:
            with self.folder.locked(), self.folder.open() as (index, _):
                index.unpin(owner.id)

        if self._is_alive:
            self.in_background(write)

    def take_news(self) -> list[Notice]:
        """Make room now if the budget demands it, and name the only copies that have made way."""
        if self._unindexed:
            with suppress(OSError, RecoilError):
                if self._is_over_budget(self._unindexed):
                    self.maintain()
        lost, self._lost = self._lost, []
        names = map(self.reader.name, lost)
        return [notices.files_evicted(paths=brief(names))] if lost else []

    def maintain(self) -> None:
        """Index the finished segments, and keep the history within its budget."""
        self._unindexed = None
        while self._after_indexing:
            with suppress(KeyError):
                self._after_indexing.popitem()[1]()
        with self.folder.locked():
            index_journals(self.folder, self.disk)
            used = self.folder.count_used()
            if self._is_over_budget(0) or used > self._collected_at + _COLLECT_BYTES:
                from recoil.file_undo.store.eviction import make_room

                self._lost += make_room(self.folder)
                self._collected_at = self.folder.used

    def remove_expired(self) -> None:
        """Drop what is past its days, here and in the other projects' histories."""
        if self.folder.path.parent.is_dir():
            from recoil.file_undo.store import eviction, migration

            with suppress(OSError, RecoilError):
                self.reader.catch_up()
                eviction.expire(self.folder)
                eviction.expire_others(self.folder)
                migration.expire_unmigrated(self.folder.path.parent)

    def close(self) -> None:
        """Finish the work in hand. With `history_days` at 0, remove all that this runtime kept."""
        self._closed.set()
        self._wake_ticker.set()
        self._after_indexing.clear()
        self._worker.shutdown()
        if self._is_alive:
            with suppress(OSError, RecoilError):
                if self._unindexed is not None:
                    self.maintain()
                self._resources.close()
                if not self.folder.budget.days:
                    from recoil.file_undo.store.eviction import expire

                    self.reader.catch_up()
                    expire(self.folder, self.runtime)

    def _is_over_budget(self, more: int) -> bool:
        in_use = sum(each.open_bytes() for each in list(self.recorders))
        return self.folder.used + more - in_use > self.folder.room().limit

    def _is_in(self, real: Target) -> bool:
        """Whether the caller's folder is the one that `real.path` names on the host."""
        try:
            named = os.lstat(locate(Path(parent_of(real.path)), self.disk.root))
            return os.path.samestat(os.fstat(real.folder), named)
        except OSError:
            return False

    def _tick(self) -> None:
        while self._wake_ticker.wait() and not self._closed.wait(HEARTBEAT_SECONDS):
            self._wake_ticker.clear()
            for recorder in list(self._ticking):
                self._ticking.discard(recorder)
                try:
                    if recorder.tick():
                        self.keep_ticking(recorder)
                except Exception:
                    logging.getLogger(__name__).exception("Settling changes to files failed")
            with suppress(OSError):
                # The code may be filling the disk, of which the history must then take less.
                is_squeezed = bool(self._ticking) and self._is_over_budget(0) and self._has_shrunk()
                if self._unindexed is not None or is_squeezed:
                    self._unindexed = None
                    self.in_background(self.maintain)

    def _has_shrunk(self) -> bool:
        """Whether the limit has fallen since this was last asked."""
        limit, before = self.folder.room().limit, self._last_limit
        self._last_limit = limit
        return limit < before


def _respelled(target: Target, all_targets: Sequence[Target], spelling: Spelling) -> Target:
    """The target under the name that the disk has for it."""
    parent, name = spelling.real(parent_of(target.path)), name_of(target.path)
    source = all_targets[-1]
    is_new_name = source.intent is Intent.MOVE and target is not source
    if target.status is None:
        return target._replace(path=f"{parent}/{name}")
    real = spelling.real(target.path)
    if is_new_name and real == spelling.real(source.path):  # Only the name's case changes.
        return target._replace(path=f"{parent}/{name}", status=None)
    return target._replace(path=real)
