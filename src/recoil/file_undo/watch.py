"""Hearing of each change to a file before it happens, and finding the recorder that it is for."""

import asyncio
import errno
import itertools
import math
import os
import socket
import sys
import time
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING
from weakref import WeakSet

from recoil.base.other_root import locate
from recoil.config import Configuration
from recoil.config.merging import DEFAULT_ORIGIN
from recoil.errors import RecoilError
from recoil.file_undo.disk import Disk
from recoil.file_undo.live_history import LiveHistory
from recoil.file_undo.record import calls
from recoil.file_undo.record.calls import Intent, ReleasedCall, Target
from recoil.file_undo.record.open_files import Processes, Relation
from recoil.file_undo.record.recorder import Recorder
from recoil.file_undo.scope import Scope
from recoil.file_undo.steps import StepKind, StepOwner
from recoil.file_undo.store.folder import Budget, HistoryFolder
from recoil.masking import Masker
from recoil.model.notices import Notice
from recoil.model.notices import files as notices
from recoil.processes import ancestry
from recoil.processes.channel import Message
from recoil.processes.process import Process, process_observer
from recoil.processes.table import host_pid, identify
from recoil.sandbox.access import Access
from recoil.sandbox.linux.call_paths import EXHAUSTED
from recoil.sandbox.watcher import Trap

if TYPE_CHECKING:
    from recoil.file_undo.compare.comparison import Comparison
    from recoil.file_undo.compare.listing import Coverage
    from recoil.file_undo.compare.steps import StepComparer
    from recoil.sandbox.linux.listener import StoppedCall

# Far too short for the system to have given a thread's id to another.
_REMEMBER_SECONDS = 1


class FileWatch:
    """One runtime's watcher of system calls. `runtime` is the name of its folder of event logs."""

    traps = tuple(
        Trap(name, numbers, calls.OPENS.get(name)) for name, (numbers, _) in calls.CALLS.items()
    )

    def __init__(
        self, configuration: Configuration, access: Access, masker: Masker, runtime: str
    ) -> None:
        settings = configuration.settings
        follows_disk = configuration.origins["file_history_mb"] == DEFAULT_ORIGIN
        budget = Budget(settings.file_history_mb << 20, settings.history_days, follows_disk)
        # The history of the user's own disk.
        self.history = LiveHistory(
            HistoryFolder.of_project(configuration.paths, settings.project, budget),
            Disk(settings.project),
            self.scope,
            masker,
            runtime,
            enabled=bool(settings.file_history_mb) and sys.platform != "win32",
        )
        # On a cluster, the nodes hear of the writes.
        self.last_write = math.inf if settings.ray else 0.0
        self._configuration = configuration
        self._access = access
        self._scope_for = settings
        self._scope = self._find_scope()
        # Replaced whole, since the listeners' threads read it.
        self._recorders: dict[Process, Recorder] = {}
        self._host_pids: dict[Process, int | None] = {}
        self._known: dict[int, Recorder] = {}
        self._known_until = 0.0
        self._unowned = self.recorder(self.history, None, "job", "background")
        # For each fork with its own files: the recorder of processes that have no known session,
        # by the device number of the fork's project folder. Replaced whole.
        self._forks: dict[int, Recorder] = {}
        # For recording by comparison, which loads on first need.
        self._comparison: Comparison | None = None
        self._coverage: tuple[Scope, Coverage] | None = None
        self._keepers_with_foreign_code = WeakSet[object]()
        self._edit_numbers = itertools.count(1)
        if self.history.enabled:
            access.watcher = self

    def scope(self) -> Scope:
        if (settings := self._configuration.settings) is not self._scope_for:
            self._scope, self._scope_for = self._find_scope(), settings
        return self._scope

    def unwatched(self, reason: str) -> None:
        self.history.compares_because, self.last_write = reason, math.inf

    def before(self, call: "StoppedCall") -> Callable[[], None] | None:
        history = self._history_of(call.thread) if self._forks else None
        try:
            targets = calls.targets(call, in_fork=history not in (None, self.history))
        except OSError as error:
            self._note_unresolved(call, error)
            return None
        now = time.monotonic()
        if targets and now > self.last_write:
            self.last_write = now
        if not self._may_be_recorded(targets):
            calls.close(targets)
            return None
        released = ReleasedCall(call.thread, call.arguments, opens=call.name in calls.ALL_OPENS)
        recorder = self._known.get(call.thread) if now < self._known_until else None
        if recorder and history in (None, recorder.history) and recorder.is_quick(targets):
            recorder.save(targets, released)
            return None
        return lambda: self._recorder_of_thread(call.thread, history).save(targets, released)

    def recorder(
        self, history: LiveHistory, owner: StepOwner | None, kind: StepKind, name: str | None = None
    ) -> Recorder:
        """Make a recorder. `adopt` then gives it the processes whose changes it records."""
        processes = Processes(
            lambda: self.pids_of(recorder),
            lambda pid: self._relation(recorder, pid),
            lambda: self.history.compares_because is None,
        )
        recorder = Recorder(history, processes, owner, kind, name)
        history.recorders.add(recorder)
        return recorder

    def adopt(self, recorder: Recorder, process: Process) -> None:
        if self.history.enabled:
            live = {each: owner for each, owner in self._recorders.items() if not each.closed}
            self._recorders = live | {process: recorder}
            self._host_pids = {each: pid for each, pid in self._host_pids.items() if each in live}
            if self.history.compares_because:
                comparer = recorder.comparer = recorder.comparer or self._comparer_for(recorder)
                # A fork or a woken checkpoint has the libraries of the kernel that it comes from.
                comparer.has_foreign_code |= process.keeper in self._keepers_with_foreign_code
                process.on_file_change = partial(self._on_report, recorder, process.keeper)
                process.before_unreported_start = comparer.expect_program
            recorder.expect_reopened_files()

    def recorder_of(self, pid: int) -> Recorder | None:
        """The recorder of the kernel or job that a process of the host belongs to."""
        process = ancestry.owner_of(pid, lambda: self._recorders)
        return self._recorders.get(process) if process else None

    def recorders(self, history: LiveHistory) -> list[Recorder]:
        """The recorders of the live kernels and jobs that write to `history`."""
        found = dict.fromkeys((self._unowned, *self._forks.values(), *self._recorders.values()))
        return [each for each in found if each.history is history]

    @asynccontextmanager
    async def job(
        self,
        history: LiveHistory,
        name: str,
        owner: StepOwner | None,
        say: Callable[[Notice], None],
    ) -> AsyncIterator[None]:
        """Record the changes of the processes that the block starts, as one step."""
        recorder = self.recorder(history, owner, "job", name)
        await recorder.begin()
        token = process_observer.set(partial(self.adopt, recorder))
        try:
            yield
        finally:
            process_observer.reset(token)
            await recorder.end(say)
            await recorder.close_soon()

    @contextmanager
    def edit(
        self, history: LiveHistory, real: Path, intent: Intent, owner: StepOwner | None
    ) -> Iterator[list[Notice]]:
        """Record a write by the server itself. What there is to say is in the list afterwards."""
        said: list[Notice] = []
        if not (history.enabled and history.scope.records(str(real))):
            yield said
            return
        if (comparison := self._comparison) and comparison.windows:
            with suppress(OSError, RecoilError):  # A running step's change to the path comes first.
                if comparison.has_changed([str(real)]):
                    comparison.compare(self._compared_folders())
        recorder = self.recorder(history, owner, "edit", f"files-{next(self._edit_numbers)}")
        parents = [str(folder) for folder in reversed(real.parents[:-1])]
        missing = [path for path, version in history.disk.look(parents).items() if version is None]
        with recorder.own_step(said):
            recorder.save_paths([*missing, str(real)], intent)
            yield said

    def add_fork(self, history: LiveHistory) -> None:
        """Send to `history` the changes of the processes that have its disk as their root."""
        device = os.stat(locate(history.disk.project, history.disk.root)).st_dev
        self._forks = self._forks | {device: self.recorder(history, None, "job", "background")}

    async def remove_fork(self, history: LiveHistory) -> None:
        """Close the history of a fork that has ended."""
        recorders = self.recorders(history)
        self._forks = {key: each for key, each in self._forks.items() if each not in recorders}
        for recorder in recorders:
            await recorder.close_soon()
        await asyncio.to_thread(history.close)

    def close(self) -> None:
        if self._comparison:
            self._comparison.is_stopping = True
        for recorder in self.recorders(self.history):
            recorder.close()
        self.history.close()

    def _comparer_for(self, recorder: Recorder) -> "StepComparer":
        from recoil.file_undo.compare.comparison import Comparison
        from recoil.file_undo.compare.steps import StepComparer

        history = self.history
        self._comparison = self._comparison or Comparison(
            history.folder, history.disk, history.note_growth
        )
        pids = partial(self.pids_of, recorder)
        return StepComparer(recorder, self._comparison, self._compared_folders, pids)

    def _compared_folders(self) -> "Coverage":
        scope = self.scope()
        if self._coverage is None or self._coverage[0] is not scope:
            from recoil.file_undo.compare.listing import Coverage, is_home_or_above

            roots = [root for root in scope.roots if not is_home_or_above(root or "/")]
            self._coverage = scope, Coverage(roots, scope.excluded)
        return self._coverage[1]

    def _may_be_recorded(self, targets: Sequence[Target]) -> bool:
        scope = self.scope()
        for target in targets:
            if scope.area(target.path) or (target.status and scope.is_environment(target.path)):
                return True
        return bool(targets) and self.history.disk.ignores_case

    def _note_unresolved(self, call: "StoppedCall", error: OSError) -> None:
        if isinstance(error, PermissionError):
            self._recorder_of_thread(call.thread).report.missed = notices.files_missed()
        elif error.errno == errno.ENAMETOOLONG:
            missed = notices.files_maybe_missed(reason="their paths are too long")
            self._recorder_of_thread(call.thread).report.missed = missed
        elif error.errno in EXHAUSTED:  # Finding out whose call it is would fail too.
            for each in self._recorders.values():
                each.report.missed = notices.files_maybe_missed(reason=str(error.strerror))

    def _find_scope(self) -> Scope:
        policy = self._access.policy()
        aliases = {place: folder.resolve() for place, folder in policy.private}
        temporary = {self._access.temporary.resolve(), *aliases.values()}
        writable = self._access.folders(write=True)
        # A linked work tree's commits go to its repository. Other work trees write there too, so
        # it is recorded only where each call shows whose change it is.
        if sys.platform == "linux" and self._configuration.settings.sandbox != "off":
            known = {*writable, *self._access.private_folders}
            writable += tuple(f for f in policy.write if f not in known and f.is_dir())
        return Scope(writable, policy.hidden, temporary, aliases)

    def _history_of(self, thread: int) -> LiveHistory | None:
        """The history of the files that a thread sees, or None if that cannot be told."""
        try:
            device = os.stat(f"/proc/{thread}/root{self.history.disk.project}").st_dev
        except OSError:
            return None
        return self._forks.get(device, self._unowned).history

    def _recorder_of_thread(self, thread: int, history: LiveHistory | None = None) -> Recorder:
        process = ancestry.owner_of(thread, lambda: self._recorders)
        recorder = self._recorders.get(process, self._unowned) if process else self._unowned
        if history not in (None, recorder.history):  # A daemon, which was taken for a relative's.
            unowned = (each for each in self._forks.values() if each.history is history)
            recorder, process = next(unowned, self._unowned), None
        identity = identify(thread) if process and process not in self._host_pids else None
        if process and identity and identity.own_pid == process.pid:
            self._host_pids[process] = thread
        if time.monotonic() >= self._known_until:
            self._known, self._known_until = {}, time.monotonic() + _REMEMBER_SECONDS
        self._known[thread] = recorder
        return recorder

    def pids_of(self, recorder: Recorder) -> list[int]:
        """The host's ids of the recorder's live kernel or job."""
        own = [each for each, owner in self._recorders.items() if owner is recorder]
        return [pid for each in own if not each.closed and (pid := self._host_pid(each))]

    def _host_pid(self, process: Process) -> int | None:
        if process not in self._host_pids and process.pid:
            keeper = process.keeper
            # Where the keeper adopts no orphans, a woken kernel is not below it. Nor is there a
            # namespace then, so the kernel's own id is the host's.
            found = host_pid(keeper.root_pid, process.pid) if keeper.adopts_orphans else process.pid
            self._host_pids[process] = found
        return self._host_pids.get(process)

    def _relation(self, recorder: Recorder, pid: int) -> Relation:
        if pid in self.pids_of(recorder) or (other := self.recorder_of(pid)) is recorder:
            return Relation.OWN
        is_idle = (
            other and other.owner_id and other.owner_id == recorder.owner_id and not other.in_step
        )
        return Relation.IDLE_KERNEL if is_idle else Relation.OTHER

    def _on_report(self, recorder: Recorder, keeper: object, message: Message) -> None:
        """Handle a message from the kernel's audit hook, which waits until its socket is shut."""
        try:
            waiting = socket.socket(fileno=message["fds"][-1])
        except OSError:
            return
        message["fds"].pop()
        if "paths" not in message and recorder.step.kind == "cell":
            self._keepers_with_foreign_code.add(keeper)

        def save() -> None:
            try:
                with suppress(OSError, ValueError, LookupError, TypeError):
                    self._save_reported(recorder, message)
            finally:
                with waiting, suppress(OSError):
                    waiting.shutdown(socket.SHUT_RDWR)

        asyncio.get_running_loop().run_in_executor(None, save)

    def _save_reported(self, recorder: Recorder, message: Message) -> None:
        comparer = recorder.comparer
        assert comparer
        if "paths" not in message:
            comparer.note_foreign_code(is_running=bool(message["is_running"]))
            return
        targets = calls.reported(recorder.history.disk, message["paths"])
        try:
            if any(comparer.covers(each.path) for each in targets):
                comparer.note_paths(targets, int(message["thread"]))
            if self._may_be_recorded([each for each in targets if not comparer.covers(each.path)]):
                saved, targets = targets, []
                recorder.save(saved, None)
        finally:
            calls.close(targets)
