"""The sessions and jobs of one runtime, by name."""

import asyncio
import itertools
import secrets
import time
from collections.abc import Iterator

from recoil.base.bounded import BoundedDict
from recoil.base.requesters import requester_has_left
from recoil.base.tasks import TaskScope
from recoil.base.text import shorten_list
from recoil.errors import ErrorCode, RecoilError
from recoil.model.command_result import CommandResult
from recoil.model.notices import cells as cell_notices
from recoil.model.notices import sessions as session_notices
from recoil.model.results import Progress
from recoil.render.errors import AdvisedError
from recoil.render.replies import is_cut
from recoil.sessions.interface import Pollable, Session
from recoil.sessions.jobs.job import Job, JobSpec, not_a_session
from recoil.sessions.services import Services

MAX_FINISHED_JOBS = 32
_REMEMBERED_EXPIRIES = 1000


class Registry:
    def __init__(self, services: Services) -> None:
        self._services = services
        self._by_name: dict[str, Session | Job] = {}
        self._expired = BoundedDict[str, None](_REMEMBERED_EXPIRIES)
        self._job_numbers = itertools.count(1)
        self._closing = TaskScope()

    def __iter__(self) -> Iterator[Session | Job]:
        self._by_name = {
            name: pollable for name, pollable in self._by_name.items() if not pollable.closed
        }
        return iter(list(self._by_name.values()))

    def __contains__(self, name: str) -> bool:
        return name in self._by_name and not self._by_name[name].closed

    def sessions(self) -> list[Session]:
        return [pollable for pollable in self if not isinstance(pollable, Job)]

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
        if len(self._by_name) >= limit and len(self.sessions()) >= limit:
            raise RecoilError(
                ErrorCode.LIMIT_ERROR,
                f"There are already {limit} sessions, which is the limit (max_sessions).",
                "Close one that is no longer needed.",
            )
        self._expired.pop(session.name, None)
        self._by_name[session.name] = session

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
            return self._by_name[name]
        listed = shorten_list(pollable.name for pollable in self)
        gone = "was closed after being idle" if name in self._expired else "does not exist"
        raise AdvisedError(
            ErrorCode.SESSION_ERROR,
            f"Session {name[:80]!r} {gone}. Sessions: {listed or 'none'}.",
            session_notices.create_session(),
        )

    def session(self, name: str) -> Session:
        if isinstance(pollable := self.get(name), Job):
            raise not_a_session(name)
        return pollable

    async def run_job(
        self, spec: JobSpec, on_progress: Progress | None
    ) -> tuple[Job, CommandResult]:
        """The job keeps its name only while there is more to fetch from it."""
        number = next(each for each in self._job_numbers if f"{spec.kind}-{each}" not in self)
        services = spec.session.services if spec.session else self._services
        job = Job(services, f"{spec.kind}-{number}", number, spec)
        self._by_name[job.name], has_more = job, False
        try:
            report = await job.first_report(on_progress)
            limit = self._services.settings.max_output_chars
            has_more = not job.cell.finished or is_cut(report, limit)
            return job, report
        except asyncio.CancelledError:
            has_more = requester_has_left()
            if not (has_more or job.cell.finished):
                cancelled = cell_notices.job_cancelled(job=job.name)
                services.announce(cancelled, spec.session.name if spec.session else None)
            raise
        finally:
            for old in self._finished_jobs()[:-MAX_FINISHED_JOBS] if has_more else [job]:
                self._discard(old)

    def expire_idle(self, seconds: float) -> None:
        for pollable in self:
            if time.monotonic() - pollable.last_used > seconds:
                self._discard(pollable)
                self._expired[pollable.name] = None

    async def close(self) -> None:
        await asyncio.gather(*(pollable.close() for pollable in self), self._closing.wait())

    def _finished_jobs(self) -> list[Job]:
        return [
            pollable for pollable in self if isinstance(pollable, Job) and pollable.cell.finished
        ]

    def _discard(self, pollable: Pollable) -> None:
        self._by_name.pop(pollable.name, None)
        self._closing.start(pollable.close())
