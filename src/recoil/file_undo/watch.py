"""Hearing of each change to a file before it happens, and recording it for whoever makes it."""

import asyncio
import errno
import itertools
import math
import os
import socket
import sys
import threading
import time
from collections.abc import AsyncIterator, Callable, Hashable, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from recoil.config import Configuration
from recoil.file_undo import calls
from recoil.file_undo.calls import Intent, Target
from recoil.file_undo.history import FileHistory
from recoil.file_undo.recording import Recording, is_quick, is_recorded
from recoil.file_undo.records import Header
from recoil.file_undo.scope import Scope
from recoil.file_undo.states import FileState, in_folders, status_at
from recoil.file_undo.steps import StepOwner
from recoil.file_undo.store import Store, new_id
from recoil.masking import Masker
from recoil.model.notices import Notice, notice
from recoil.processes import ancestry
from recoil.processes.channel import Message
from recoil.processes.process import Process, process_observer
from recoil.processes.table import host_pid
from recoil.sandbox.access import Access
from recoil.sandbox.linux.call_paths import EXHAUSTED
from recoil.sandbox.watcher import Trap

if TYPE_CHECKING:
    from recoil.sandbox.linux.listener import StoppedCall

# Far too short for the system to have given a thread's id to another.
_REMEMBER_SECONDS = 1
# Copying more would hold up a session's end, and with it the last writes to these very files.
_MAX_FLUSHED_BYTES = 64 << 20


class FileWatch:
    """One runtime's watcher of system calls. `runtime` is the name of its folder of event logs."""

    traps = tuple(
        Trap(name, numbers, calls.OPENS.get(name)) for name, (numbers, _) in calls.CALLS.items()
    )

    def __init__(
        self, configuration: Configuration, access: Access, masker: Masker, runtime: str
    ) -> None:
        settings = configuration.settings
        limits = settings.file_history_mb << 20, settings.history_days
        self.store = Store(configuration.paths, settings.project, *limits)
        self.runtime = runtime
        self.enabled = bool(settings.file_history_mb) and sys.platform != "win32"
        # Why only Python's own writes are seen, if so.
        self.partial: str | None = None
        self.used = False
        # On a cluster, the nodes hear of the writes.
        self.last_write = math.inf if settings.ray else 0.0
        self._configuration = configuration
        self._access = access
        self._masker = masker
        self._scope_for = settings
        self._scope = self._find_scope()
        # Replaced whole, since the listeners' threads read it.
        self._writers: dict[Process, Writer] = {}
        self._known: dict[int, Writer] = {}
        self._known_until = 0.0
        self._others = Writer(self, "background")
        self._numbers = itertools.count(1)
        if self.enabled:
            access.watcher = self

    @property
    def scope(self) -> Scope:
        if (settings := self._configuration.settings) is not self._scope_for:
            self._scope, self._scope_for = self._find_scope(), settings
        return self._scope

    @property
    def history(self) -> FileHistory:
        return FileHistory(self.store, self._masker, self.scope)

    def unwatched(self, reason: str) -> None:
        self.partial, self.last_write = reason, math.inf

    def before(self, call: "StoppedCall") -> Callable[[], None] | None:
        try:
            targets = calls.targets(call)
        except OSError as error:
            if isinstance(error, PermissionError):
                self._writer_of(call.thread).missed = notice("files_missed")
            elif error.errno == errno.ENAMETOOLONG:
                missed = notice("files_maybe_missed", reason="their paths are too long")
                self._writer_of(call.thread).missed = missed
            elif error.errno in EXHAUSTED:  # Finding out whose call it is would fail too.
                for each in self._writers.values():
                    each.missed = notice("files_maybe_missed", reason=error.strerror)
            return None
        now = time.monotonic()
        if targets and now > self.last_write:
            self.last_write = now
        if not self._if_recorded(targets):
            return None
        writer = self._known.get(call.thread) if now < self._known_until else None
        if writer and writer.is_quick(targets):
            writer.save(targets)
            return None
        return lambda: self._writer_of(call.thread).save(targets)

    def adopt(self, writer: "Writer", process: Process) -> None:
        if self.enabled:
            live = {each: owner for each, owner in self._writers.items() if not each.closed}
            self._writers = live | {process: writer}
            process.on_file_change = partial(self._on_report, writer) if self.partial else None

    @asynccontextmanager
    async def job(
        self, name: str, owner: StepOwner | None, say: Callable[[Notice], None]
    ) -> AsyncIterator[None]:
        """Record the changes of the processes that the block starts."""
        writer = Writer(self, name, owner.id if owner else None)
        await writer.begin(None)
        token = process_observer.set(writer.adopt)
        try:
            yield
        finally:
            process_observer.reset(token)
            await writer.end(say)

    @contextmanager
    def own_write(
        self, real: Path, intent: Intent, owner: StepOwner | None
    ) -> Iterator[list[Notice]]:
        """Record a write by the server itself. What there is to say is in the list afterwards."""
        said: list[Notice] = []
        if not (self.enabled and self.scope.records(str(real))):
            yield said
            return
        self.used, name = True, f"files-{next(self._numbers)}"
        recording = Recording(
            self.store, Header(new_id(), name, owner.id if owner else new_id(), self.runtime)
        )
        recording.start()
        try:
            with recording.lock:
                missing = (str(folder) for folder in real.parents if not os.path.lexists(folder))
                recording.save_paths([*missing, str(real)], intent)
            yield said
        finally:
            recording.finish()
        said += self.history.describe([recording])

    def end_background(self) -> None:
        """Close the records of what has changed between cells, so that all of it can go back."""
        for writer in {self._others, *self._writers.values()}:
            writer.end_background()

    def close(self) -> None:
        self.end_background()
        if self.enabled and not self._configuration.settings.history_days:
            for record_id, header in self.history.headers():
                if header.runtime == self.runtime:
                    self.store.remove(record_id)

    def _if_recorded(self, targets: list[Target]) -> list[Target]:
        """All of them if any is in scope. Otherwise they are closed."""
        scope = self.scope
        if any(is_recorded(target, scope) for target in targets):
            return targets
        calls.close(targets)
        return []

    def _find_scope(self) -> Scope:
        hidden = (*self._access.policy().hidden, self._access.temporary.resolve())
        return Scope(self._access.folders(write=True), hidden)

    def _writer_of(self, thread: int) -> "Writer":
        process = ancestry.owner_of(thread, lambda: self._writers)
        writer = self._writers.get(process, self._others) if process else self._others
        if time.monotonic() >= self._known_until:
            self._known, self._known_until = {}, time.monotonic() + _REMEMBER_SECONDS
        self._known[thread] = writer
        return writer

    def _on_report(self, writer: "Writer", message: Message) -> None:
        """From the kernel's audit hook, which waits until its socket is shut down."""
        try:
            waiting = socket.socket(fileno=message["fds"][-1])
        except OSError:
            return
        message["fds"].pop()

        def save() -> None:
            try:
                with suppress(OSError, ValueError, LookupError, TypeError):
                    if targets := self._if_recorded(calls.reported(message["paths"])):
                        writer.save(targets)
            finally:
                with waiting, suppress(OSError):
                    waiting.shutdown(socket.SHUT_RDWR)

        asyncio.get_running_loop().run_in_executor(None, save)


class Writer:
    """A session or a job, as the maker of changes. Those between cells count for the last one."""

    def __init__(self, watch: FileWatch, name: str, identity: str | None = None) -> None:
        self.identity = identity or new_id()
        # Why some of its changes were not seen.
        self.missed: Notice | None = None
        # The ids of the records of each cell that changed something.
        self.records: dict[int | None, list[str]] = {}
        # When each cell began, and when each named checkpoint was taken, as ids.
        self.marks: dict[int | str | None, str] = {}
        self._watch = watch
        self._name = name
        # The group and the cell that a change made now counts for.
        self._cause: tuple[str, int | None] = new_id(), None
        self._lock = threading.RLock()
        self._recording: Recording | None = None
        self._unreported: dict[Hashable, Recording] = {}
        self._last_cause: tuple[str, int | None] | None = None
        self._in_cell = self._waking = False
        self._process: Process | None = None
        self._host_pid: int | None = None
        # Files that stay open are written with no call to stop, so each cell starts by saving them.
        self._held: dict[str, Intent] = {}
        # Any of these may be open again in a checkpoint that wakes.
        self._ever_held: dict[str, Intent] = {}
        self._copies: dict[str, tuple[FileState, Path]] = {}
        self._copies_id = new_id()

    def adopt(self, process: Process) -> None:
        self._process, self._host_pid, self._waking = process, None, not self._in_cell
        self._held = self._ever_held | self._held
        self._watch.adopt(self, process)

    def inherit(self, parent: "Writer") -> None:
        self.records |= {cell: ids.copy() for cell, ids in parent.records.items()}
        self._ever_held = parent._ever_held | parent._held

    async def begin(self, cell: int | None) -> None:
        if not self._watch.enabled:
            return
        self._watch.used = True
        if self._recording or self._held or self._copies:
            await asyncio.to_thread(self._begin, cell)
        else:
            self._begin(cell)

    async def end(self, say: Callable[[Notice], None], *, crashed: bool = False) -> None:
        if self._recording or self._unreported or self.missed:
            for said in await asyncio.shield(asyncio.to_thread(self._end, crashed)):
                say(said)
        self._in_cell = False

    def is_quick(self, targets: Sequence[Target]) -> bool:
        return self._recording is not None and all(map(is_quick, targets))

    def save(self, targets: Sequence[Target]) -> None:
        try:
            with self._lock:
                if self._waking and all(map(_is_reopened, targets)):
                    self._held = self._held | {target.path: target.intent for target in targets}
                    return
                while not self._open().save_all(targets, self._watch.scope):
                    self._retire()
                    if self._in_cell:
                        self._save_held()
        except Exception as error:  # The change goes ahead all the same.
            self.missed = notice("files_maybe_missed", reason=str(error))
            raise
        finally:
            calls.close(targets)

    def end_background(self) -> None:
        with self._lock:
            if not self._in_cell:
                self._retire()

    @asynccontextmanager
    async def flushing(self) -> AsyncIterator[None]:
        """Around a kernel's end: what it writes on closing files counts with the last change."""
        if self._held and self._last_cause and not self._in_cell:
            await asyncio.to_thread(self._expect_flush, self._last_cause)
        unreported = self._unreported.copy()
        try:
            yield
        finally:
            if self._recording:
                await asyncio.shield(asyncio.to_thread(self.end_background))
                self._unreported = unreported

    def mark(self, checkpoint: str) -> None:
        self.end_background()
        self.marks[checkpoint] = new_id()

    def close(self) -> None:
        self.end_background()
        if self._copies:
            self._watch.store.remove(self._copies_id)

    def _begin(self, cell: int | None) -> None:
        with self._lock:
            if self._recording:
                self._retire()
            group = self.marks[cell] = new_id()
            self._cause, self._in_cell, self._waking = (group, cell), True, False
            if self._held or self._copies:
                self._save_held()

    def _expect_flush(self, cause: tuple[str, int | None]) -> None:
        with self._lock, suppress(OSError):
            self._retire()
            if sum(os.lstat(path).st_size for path in self._held) <= _MAX_FLUSHED_BYTES:
                self._cause = cause
                self._save_held()

    def _end(self, crashed: bool) -> list[Notice]:
        with self._lock:
            self._retire()
            self._in_cell = False
            finished, self._unreported = self._unreported.values(), {}
            missed, self.missed = self.missed, None
        said = [missed] if missed else []
        details = {"partial": self._watch.partial, "crashed": crashed}
        for _, group in itertools.groupby(finished, lambda each: each.header.group):
            said += self._watch.history.describe(list(group), **details)
        return said

    def _open(self) -> Recording:
        if self._recording is None:
            group, cell = self._cause
            header = Header(group, self._name, self.identity, self._watch.runtime, cell)
            self._recording = Recording(self._watch.store, header)
            self._recording.start(until_quiet=not self._in_cell)
        return self._recording

    def _retire(self) -> None:
        if recording := self._recording:
            self._recording = None
            recording.finish()
            self._held = self._held | {p: recording.intents[p] for p in recording.still_open}
            if recording.changes():
                self._keep_for_report(recording)
                self._last_cause = recording.header.group, recording.header.cell
                self.records.setdefault(recording.header.cell, []).append(recording.id)

    def _keep_for_report(self, recording: Recording) -> None:
        """A thread may repeat a write for days. The first and the latest of those tell it all."""
        changes = frozenset((entry.path, entry.appended) for entry in recording.changes())
        key: Hashable = recording.header.group, recording.failure, changes
        if key in self._unreported:
            self._unreported.pop(key := ("latest", key), None)
        self._unreported[key] = recording

    def _save_held(self) -> None:
        if self._host_pid is None and self._process:
            self._host_pid = host_pid(self._process.keeper.root_pid, self._process.pid)
        paths = filter(self._watch.scope.records, self._held)
        ours = ancestry.open_in_tree(self._host_pid, paths) if self._host_pid else set()
        self._held = {path: self._held[path] for path in sorted(ours)}
        self._ever_held = self._ever_held | self._held
        earlier, self._copies = self._copies, {}
        for path, name, folder in in_folders(self._held):
            with suppress(OSError):
                appends = self._held[path] is Intent.APPEND
                intent = Intent.APPEND if appends else Intent.UPDATE
                target = Target(path, folder or -1, status_at(name, folder), intent)
                spare = self._watch.store.folder / self._copies_id / new_id()
                if copy := self._open().save_open(target, earlier.get(path), spare):
                    self._copies[path] = copy
        for _, copy_path in earlier.values():
            self._watch.store.remove_copy(copy_path)


def _is_reopened(target: Target) -> bool:
    """A checkpoint that wakes opens its files again, which changes none."""
    return target.status is not None and target.intent in (Intent.APPEND, Intent.UPDATE)
