"""The user's sessions: their logs on disk, joined with what live runtimes say of them."""

import asyncio
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path

from recoil.base.paths import Paths
from recoil.daemon.control import RuntimeInfo, list_runtimes
from recoil.errors import ErrorCode, RecoilError
from recoil.event_log.reading import read_records
from recoil.event_log.store import StoredHistory, stored_histories
from recoil.file_undo.store.folder import HistoryFolder
from recoil.html.entries import newest_first
from recoil.model.events import KernelStarted, SessionClosed, SessionOpened

_FRESH_SECONDS = 2.0
_FIRST_WRITE_SECONDS = 10
# A session's kernel starts within its first few events.
_OPENING_RECORDS = 12
_RECENT_PAST = 4
_OLDER_PAST = 100


@dataclass(frozen=True)
class SessionRow:
    """A session, or the jobs of a runtime."""

    log: Path
    history: StoredHistory
    paths: Paths
    name: str
    project: Path
    parent: str | None = None
    kernel: KernelStarted | None = None
    # When each of its ancestors was opened, and then itself.
    opened: tuple[float, ...] = ()
    updated: float = 0
    # As in `SessionInfo`; or "live" in a runtime that takes no commands, such as a library's.
    state: str = "ended"
    memory: int | None = None
    runtime: RuntimeInfo | None = None

    @property
    def id(self) -> str:
        return _identifier(self.log)

    @property
    def store(self) -> HistoryFolder:
        """Its project's changes to files."""
        return HistoryFolder.of_project(self.paths, self.history.project)

    @property
    def is_live(self) -> bool:
        return self.state != "ended"

    @property
    def is_jobs(self) -> bool:
        return self.log == self.history.jobs

    @property
    def inspectable(self) -> bool:
        return self.runtime is not None and self.is_live and not self.is_jobs

    @property
    def environment(self) -> str:
        """Its name, or that of its folder."""
        path = Path(self.kernel.environment if self.kernel else "")
        return path.parent.parent.name if path.parent.name in ("bin", "Scripts") else path.name

    @property
    def state_text(self) -> str:
        if self.state == "idle" and self.runtime and not self.runtime.held:
            return "kept"
        return "waits for input" if self.state == "input" else self.state


class SessionList:
    def __init__(self, paths: Paths, project: Path | None) -> None:
        self.paths = paths
        self._project = project
        self._sessions: dict[str, SessionRow] = {}
        self.read_at = -_FRESH_SECONDS
        self._reading = asyncio.Lock()

    async def all(self) -> dict[str, SessionRow]:
        """By id: the live ones in the order of their start, then the others, latest first."""
        async with self._reading:
            if time.monotonic() - self.read_at >= _FRESH_SECONDS:
                runtimes = await list_runtimes(self.paths)
                found = await asyncio.to_thread(sorted, self._find(runtimes), key=_order)
                self._sessions = {each.id: each for each in found}
                self.read_at = time.monotonic()
        return self._sessions

    def expire(self) -> None:
        self.read_at = -_FRESH_SECONDS

    async def get(self, identifier: str) -> SessionRow:
        if identifier not in await self.all():
            self.expire()
        if session := (await self.all()).get(identifier):
            return session
        raise RecoilError(
            ErrorCode.SESSION_ERROR,
            "That session is no longer on record.",
            "The setting history_days says how long sessions are kept.",
        )

    async def wait_for(self, log: str) -> SessionRow:
        """A session that was just made, whose log is written a moment later."""
        async with asyncio.timeout(_FIRST_WRITE_SECONDS):
            while not Path(log).exists():
                await asyncio.sleep(0.02)
        self.expire()
        return await self.get(_identifier(Path(log)))

    def _find(self, runtimes: list[RuntimeInfo]) -> Iterator[SessionRow]:
        # A session on a cluster's node has its log in another runtime's folder.
        live = {info.log: (runtime, info) for runtime in runtimes for info in runtime.sessions}
        by_id = {runtime.id: runtime for runtime in runtimes}
        owners = (folder.name for folder in self.paths.data.glob("owners/*"))
        for paths in (self.paths, *map(self.paths.for_owner, owners)):
            for history in stored_histories(paths):
                runtime = by_id.get(history.folder.name)
                for each in self._stored(paths, history):
                    if str(each.log) in live:
                        holder, info = live[str(each.log)]
                        yield replace(each, state=info.state, memory=info.memory, runtime=holder)
                    else:
                        is_open = (each.is_jobs or not runtime) and _is_open(each)
                        state = "live" if is_open else "ended"
                        yield replace(each, state=state, memory=None, runtime=runtime)

    def _stored(self, paths: Paths, history: StoredHistory) -> Iterator[SessionRow]:
        for log in (*history.sessions(), history.jobs):
            with suppress(OSError):  # It has expired meanwhile.
                status = log.stat()
                session = SessionRow(log, history, paths, "Jobs", history.project)
                known = self._sessions.get(session.id)
                session = (
                    known if known and (known.kernel or known.is_jobs) else _with_opening(session)
                )
                if status.st_size and self._project in (None, session.project):
                    yield replace(session, updated=status.st_mtime)


def by_project(
    sessions: dict[str, SessionRow],
) -> dict[Path, tuple[list[SessionRow], list[SessionRow]]]:
    """Of each project, the sessions to show and the older ones to fold away."""
    projects: dict[Path, list[SessionRow]] = {}
    # Jobs show in the timelines of their runtime's sessions, if it has any.
    with_sessions = {each.history for each in sessions.values() if not each.is_jobs}
    for session in sessions.values():
        if not (session.is_jobs and session.history in with_sessions):
            projects.setdefault(session.project, []).append(session)
    split = {}
    for project, listed in projects.items():
        shown = sum(each.is_live for each in listed) + _RECENT_PAST
        split[project] = listed[:shown], listed[shown : shown + _OLDER_PAST]
    return split


def _identifier(log: Path) -> str:
    return f"{log.parent.name}-{log.stem}"


def _order(session: SessionRow) -> tuple[bool, tuple[float, ...]]:
    return (False, session.opened) if session.is_live else (True, (-session.updated,))


def _with_opening(session: SessionRow) -> SessionRow:
    for record, _ in islice(read_records(session.log), _OPENING_RECORDS):
        event = record.event
        if isinstance(event, KernelStarted):
            return replace(session, kernel=event)
        if isinstance(event, SessionOpened):
            if event.parent:
                parent = _with_opening(replace(session, log=session.log.with_name(event.parent)))
                session = replace(parent, log=session.log, parent=parent.name)
            opened = (*session.opened, record.time)
            session = replace(session, name=event.name, project=Path(event.project), opened=opened)
    return session


def _is_open(session: SessionRow) -> bool:
    if not session.history.is_live():
        return False
    last = next(newest_first(session.log), None)
    return not (last and isinstance(last.event, SessionClosed))
