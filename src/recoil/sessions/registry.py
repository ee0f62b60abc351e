"""The sessions and jobs of one runtime, by name."""

import asyncio
import itertools
import secrets
import time
from collections.abc import Iterator

from recoil.errors import ErrorCode, RecoilError
from recoil.model.command_result import CommandResult
from recoil.model.commands import Run
from recoil.model.notices import notice
from recoil.model.results import Progress
from recoil.render.replies import is_cut
from recoil.sessions.cells.cell import is_detached
from recoil.sessions.interface import Pollable, Session
from recoil.sessions.jobs.job import Job, Work, not_a_session
from recoil.sessions.services import Services

MAX_FINISHED_JOBS = 32
_LISTED_NAMES = 50
_REMEMBERED_EXPIRIES = 1000


class Registry:
    def __init__(self, services: Services) -> None:
        self._services = services
        self._hosts: dict[str, Session | Job] = {}
        self._expired: dict[str, None] = {}
        self._job_numbers = itertools.count(1)
        self._closing: set[asyncio.Task[None]] = set()

    def __iter__(self) -> Iterator[Session | Job]:
        self._hosts = {name: host for name, host in self._hosts.items() if not host.closed}
        return iter(list(self._hosts.values()))

    def __contains__(self, name: str) -> bool:
        return name in self._hosts and not self._hosts[name].closed

    def sessions(self) -> list[Session]:
        return [host for host in self if not isinstance(host, Job)]

    def unique_name(self) -> str:
        return f"session-{secrets.token_hex(4)}"

    def add(self, session: Session) -> None:
        if session.name in self:
            raise RecoilError(
                ErrorCode.SESSION_ERROR,
                f"Session {session.name!r} already exists.",
                "Use it, close it first, or choose another name.",
            )
        limit = self._services.settings.max_sessions
        if len(self._hosts) >= limit and len(self.sessions()) >= limit:
            raise RecoilError(
                ErrorCode.LIMIT_ERROR,
                f"There are already {limit} sessions, which is the limit (max_sessions).",
                "Close one that is no longer needed.",
            )
        self._expired.pop(session.name, None)
        self._hosts[session.name] = session

    def explain_expiry(self, name: str) -> None:
        """Before a session is made anew by itself: say, once, that its variables are gone."""
        if name in self._expired:
            del self._expired[name]
            raise RecoilError(
                ErrorCode.SESSION_ERROR,
                f"Session {name!r} was closed after being idle, and its variables are gone.",
                "Send the call again to start afresh.",
            )

    def get(self, name: str) -> Session | Job:
        if name in self:
            return self._hosts[name]
        names = [host.name for host in self]
        listed = ", ".join([*names[:_LISTED_NAMES], "..."] if len(names) > _LISTED_NAMES else names)
        gone = "was closed after being idle" if name in self._expired else "does not exist"
        raise RecoilError(
            ErrorCode.SESSION_ERROR,
            f"Session {name[:80]!r} {gone}. Sessions: {listed or 'none'}.",
            notice("create_session"),
        )

    def session(self, name: str) -> Session:
        if isinstance(host := self.get(name), Job):
            raise not_a_session(name)
        return host

    async def run_job(
        self, kind: str, work: Work, command: Run, on_progress: Progress | None
    ) -> tuple[Job, CommandResult]:
        """The job keeps its name only while there is more to fetch from it."""
        number = next(each for each in self._job_numbers if f"{kind}-{each}" not in self)
        job = Job(self._services, f"{kind}-{number}", number, work, command)
        self._hosts[job.name], has_more = job, False
        try:
            report = await job.first_report(on_progress)
            limit = self._services.settings.max_output_chars
            has_more = not job.cell.finished or is_cut(report, limit)
            return job, report
        except asyncio.CancelledError as error:
            has_more = is_detached(error)
            raise
        finally:
            for old in self._finished_jobs()[:-MAX_FINISHED_JOBS] if has_more else [job]:
                self._discard(old)

    def expire_idle(self, seconds: float) -> None:
        for host in self:
            if time.monotonic() - host.last_used > seconds:
                self._discard(host)
                self._expired[host.name] = None
        while len(self._expired) > _REMEMBERED_EXPIRIES:
            del self._expired[next(iter(self._expired))]

    async def close(self) -> None:
        await asyncio.gather(*(host.close() for host in self), *self._closing)

    def _finished_jobs(self) -> list[Job]:
        return [host for host in self if isinstance(host, Job) and host.cell.finished]

    def _discard(self, host: Pollable) -> None:
        self._hosts.pop(host.name, None)
        task = asyncio.create_task(host.close())
        self._closing.add(task)
        task.add_done_callback(self._closing.discard)
