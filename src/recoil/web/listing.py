"""The list of sessions: their event logs on disk, joined with what live runtimes say of them."""

import asyncio
import math
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import islice
from pathlib import Path

from recoil.base.paths import Paths
from recoil.daemon.control import RuntimeInfo, list_runtimes
from recoil.errors import ErrorCode, RecoilError
from recoil.event_log.reading import read_records
from recoil.event_log.store import StoredHistory, stored_histories
from recoil.file_undo.steps import Step
from recoil.forks.kept import list_forks
from recoil.forks.stored import ForkStore, StoredFork
from recoil.html.entries import newest_first
from recoil.model.events import CellQueued, KernelStarted, SessionClosed, SessionOpened
from recoil.web.projects import Project, RecordedProjects, labels

_FRESH_SECONDS = 2.0
_FIRST_WRITE_SECONDS = 10
# A session's kernel starts, and its first cell is sent, within its first few events.
_OPENING_RECORDS = 12
_RECENT_PAST = 4
_OLDER_PAST = 100
_TITLE_CHARS = 80


@dataclass(frozen=True)
class SessionRow:
    """A session, or the jobs of a runtime that has no session."""

    log: Path
    history: StoredHistory
    project: Project
    name: str
    # Its working folder: the project's, or one that the session was given.
    folder: Path
    kernel: KernelStarted | None = None
    # The first line of its first cell, which tells it from other sessions of its name.
    title: str = ""
    # For a fork: its parent, and the last of the parent's cells that it has inherited.
    parent: "SessionRow | None" = None
    last_inherited: int = 0
    # For a fork that has its own files, for as long as those are kept.
    own_files: StoredFork | None = None
    # When it began, when its log was last written, and when a later session took its name.
    opened: float = 0
    updated: float = 0
    name_taken: float = math.inf
    # As in `SessionInfo`; or "live" in a runtime that takes no commands, such as a library's.
    state: str = "ended"
    memory: int | None = None
    runtime: RuntimeInfo | None = None

    @property
    def id(self) -> str:
        return _identifier(self.log)

    @property
    def lineage(self) -> list["SessionRow"]:
        """The session's ancestors, oldest first, and then the session."""
        return [*(self.parent.lineage if self.parent else ()), self]

    @property
    def workspace(self) -> StoredFork | None:
        """The fork whose files this session works on, or None for the real files."""
        return self.own_files or (self.parent.workspace if self.parent else None)

    @property
    def is_live(self) -> bool:
        return self.state != "ended"

    @property
    def is_jobs(self) -> bool:
        return self.log == self.history.jobs

    @property
    def takes_commands(self) -> bool:
        return self.runtime is not None and self.is_live and not self.is_jobs

    @property
    def environment(self) -> str:
        """The name of its Python environment, or of that environment's folder."""
        path = Path(self.kernel.environment if self.kernel else "")
        return path.parent.parent.name if path.parent.name in ("bin", "Scripts") else path.name

    @property
    def state_text(self) -> str:
        if self.state == "idle" and self.runtime and not self.runtime.held:
            return "kept"
        if self.own_files and self.own_files.record.adopted_by:
            return "adopted"
        return "waits for input" if self.state == "input" else self.state

    def has_made(self, step: Step) -> bool:
        """Whether the step is one of this session's, and no namesake's."""
        is_named = (step.runtime, step.session) == (self.history.folder.name, self.name)
        return is_named and self.opened <= step.time < self.name_taken


@dataclass(frozen=True)
class ProjectGroup:
    """One project's part of the list. Each fork comes after its parent."""

    project: Project
    label: str
    recent: list[SessionRow]
    older: list[SessionRow]


@dataclass(frozen=True)
class Listing:
    """The sessions and projects at one moment, each by its id."""

    # The live sessions in the order of their start, then the others, latest first.
    sessions: dict[str, SessionRow] = field(default_factory=dict)
    projects: dict[str, Project] = field(default_factory=dict)
    runtimes: list[RuntimeInfo] = field(default_factory=list)
    read_at: float = -math.inf

    def groups(self) -> list[ProjectGroup]:
        # Jobs show in the timelines of their runtime's sessions, if it has any.
        with_sessions = {each.history for each in self.sessions.values() if not each.is_jobs}
        families: dict[Project, dict[str, list[SessionRow]]] = defaultdict(dict)
        for each in self.sessions.values():
            if not (each.is_jobs and each.history in with_sessions):
                families[each.project].setdefault(each.lineage[0].id, []).append(each)
        groups, named = [], labels(self.projects.values())
        for project in self.projects.values():
            trees = [_as_tree(family) for family in families[project].values()]
            shown = sum(any(each.is_live for each in tree) for tree in trees) + _RECENT_PAST
            recent = [each for tree in trees[:shown] for each in tree]
            older = [each for tree in trees[shown : shown + _OLDER_PAST] for each in tree]
            groups.append(ProjectGroup(project, named[project], recent, older))
        return groups

    def label(self, project: Project) -> str:
        return labels(self.projects.values())[project]

    def forks_of(self, session: SessionRow) -> list[SessionRow]:
        """The session's forks, and theirs."""
        ours = (each for each in self.sessions.values() if each.history == session.history)
        return _as_tree(
            each for each in ours if any(above.id == session.id for above in each.lineage[:-1])
        )

    def runtimes_of(self, project: Project) -> list[RuntimeInfo]:
        place = str(project.folder), project.owner
        return [each for each in self.runtimes if (each.project, each.owner) == place]


class SessionList:
    """Reads the `Listing`, at most once in two seconds. With `only`, it has just that project."""

    def __init__(self, paths: Paths, only: Path | None) -> None:
        self._paths, self._only = paths, only
        self._listing = Listing()
        self._reading = asyncio.Lock()
        self._recorded = RecordedProjects()
        # What each log's first events say, once no more of that is to come.
        self._openings: dict[Path, SessionRow] = {}

    async def current(self) -> Listing:
        async with self._reading:
            if time.monotonic() - self._listing.read_at >= _FRESH_SECONDS:
                runtimes = await list_runtimes(self._paths)
                self._listing = await asyncio.to_thread(self._read, runtimes)
        return self._listing

    async def renewed(self) -> Listing:
        async with self._reading:
            self._listing = replace(self._listing, read_at=-math.inf)
        return await self.current()

    async def including(self, session: str, project: str) -> Listing:
        """A listing that has the session and the project with these ids. Either may be empty."""
        for read in (self.current, self.renewed):
            listing = await read()
            if session in ("", *listing.sessions) and project in ("", *listing.projects):
                return listing
        raise RecoilError(
            ErrorCode.SESSION_ERROR,
            f"That {'session' if session else 'project'} is no longer on record.",
            "The setting history_days says how long sessions and changes are kept.",
        )

    async def wait_for(self, log: str) -> SessionRow:
        """A session that was just made, whose log is written a moment later."""
        async with asyncio.timeout(_FIRST_WRITE_SECONDS):
            while not (Path(log).exists() and Path(log).stat().st_size):
                await asyncio.sleep(0.02)
        identifier = _identifier(Path(log))
        return (await self.including(identifier, "")).sessions[identifier]

    def _read(self, runtimes: list[RuntimeInfo]) -> Listing:
        sessions: list[SessionRow] = []
        recorded: list[Project] = []
        for owner in (None, *(folder.name for folder in self._paths.data.glob("owners/*"))):
            paths = self._paths.for_owner(owner) if owner else self._paths
            recorded += (Project(folder, paths, owner) for folder in self._recorded.find(paths))
            forks: dict[Path, list[StoredFork]] = {}
            for history in stored_histories(paths):
                if history.project not in forks:
                    forks[history.project] = list_forks(
                        ForkStore.of_project(paths, history.project)
                    )
                project = Project(history.project, paths, owner)
                sessions += self._sessions_of(history, project, runtimes, forks[history.project])
        sessions = [
            each for each in sessions if self._only in (None, each.folder, each.project.folder)
        ]
        sessions.sort(key=lambda each: (0, each.opened) if each.is_live else (1, -each.updated))
        recorded = [each for each in recorded if self._only in (None, each.folder)]
        return Listing(
            {each.id: each for each in sessions},
            {each.id: each for each in (*(each.project for each in sessions), *recorded)},
            runtimes,
            time.monotonic(),
        )

    def _sessions_of(
        self,
        history: StoredHistory,
        project: Project,
        runtimes: list[RuntimeInfo],
        forks: list[StoredFork],
    ) -> Iterable[SessionRow]:
        stored = list(self._stored(history, project))
        rows: dict[Path, SessionRow] = {}
        for number, row in enumerate(stored):
            namesakes = (each.opened for each in stored[number + 1 :] if each.name == row.name)
            row = replace(row, name_taken=next(namesakes, math.inf))
            if row.parent and (parent := rows.get(row.parent.log)):
                own_files = _own_files(row, stored, forks)
                row = replace(row, parent=parent, own_files=own_files)
            rows[row.log] = _with_state(row, runtimes)
        return rows.values()

    def _stored(self, history: StoredHistory, project: Project) -> Iterator[SessionRow]:
        for log in (*history.sessions(), history.jobs):
            with suppress(OSError):  # It has expired meanwhile.
                if not (status := log.stat()).st_size:
                    continue
                row = self._openings.get(log)
                if row is None:
                    row = _with_opening(SessionRow(log, history, project, "Jobs", history.project))
                    if row.title and (row.kernel or row.is_jobs):
                        self._openings[log] = row
                yield replace(row, updated=status.st_mtime)


def _identifier(log: Path) -> str:
    return f"{log.parent.name}-{log.stem}"


def _as_tree(family: Iterable[SessionRow]) -> list[SessionRow]:
    return sorted(family, key=lambda each: [above.opened for above in each.lineage])


def _with_opening(row: SessionRow) -> SessionRow:
    """`row` with what the first events of its log say."""
    blank = row
    for record, _ in islice(read_records(row.log), _OPENING_RECORDS):
        match record.event:
            case KernelStarted() as kernel:
                row = replace(row, kernel=kernel)
            case CellQueued(code=code) if not row.title:
                row = replace(row, title=code.strip().partition("\n")[0][:_TITLE_CHARS])
            case SessionOpened() as opened:
                row = replace(
                    row, name=opened.name, folder=Path(opened.project), opened=record.time
                )
                if opened.parent:
                    parent = _with_opening(replace(blank, log=row.log.with_name(opened.parent)))
                    row = replace(
                        row, parent=parent, kernel=parent.kernel, last_inherited=opened.last_cell
                    )
    return row


def _with_state(row: SessionRow, runtimes: list[RuntimeInfo]) -> SessionRow:
    # A session on a cluster's node has its log in another runtime's folder.
    for holder in runtimes:
        for info in holder.sessions:
            if info.log == str(row.log):
                return replace(row, state=info.state, memory=info.memory, runtime=holder)
    runtime = next((each for each in runtimes if each.id == row.history.folder.name), None)
    is_open = (row.is_jobs or not runtime) and _is_open(row)
    return replace(row, state="live" if is_open else "ended", runtime=runtime)


def _is_open(session: SessionRow) -> bool:
    if not session.history.is_live():
        return False
    last = next(newest_first(session.log), None)
    return not (last and isinstance(last.event, SessionClosed))


def _own_files(
    fork: SessionRow, sessions: list[SessionRow], stored: list[StoredFork]
) -> StoredFork | None:
    """The stored files of the fork's name that began nearer to its start than to a namesake's."""
    namesakes = [each for each in sessions if each.name == fork.name]
    for files in stored:
        record = files.record
        if (record.runtime, record.name) == (fork.history.folder.name, fork.name):
            gaps = {each.log: abs(each.opened - record.began) for each in namesakes}
            if gaps[fork.log] == min(gaps.values()):
                return files
    return None
