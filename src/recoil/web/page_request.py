"""One request to the page: its arguments, what they name, and the means to answer."""

import asyncio
import math
import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any
from urllib.parse import quote, urlencode

from markupsafe import Markup
from starlette.responses import HTMLResponse

from recoil.base.bounded import BoundedDict
from recoil.config import grants
from recoil.config.files import FILE_NAME
from recoil.config.user_file import UserFile
from recoil.daemon import control
from recoil.daemon.control import RuntimeInfo
from recoil.errors import ErrorCode, RecoilError
from recoil.file_undo.history import FileHistory, open_history
from recoil.file_undo.steps import Step
from recoil.file_undo.store.folder import HistoryFolder
from recoil.html import documents
from recoil.html.entries import CellView
from recoil.model.commands import Answer, Command
from recoil.model.notices import Notice
from recoil.render.notices.files import REASONS
from recoil.sandbox import consent
from recoil.web import comparison, timeline
from recoil.web.listing import Listing, SessionList, SessionRow
from recoil.web.project_files import ProjectFiles
from recoil.web.projects import Project
from recoil.web.reader_state import ReaderState

_HERE = Path(__file__).parent
_OPEN_HISTORIES = 4
# A next step that names a tool, an argument or an action is meant for an agent.
_FOR_AGENTS = re.compile(r"\w\(|`|\baction\b|\buse (restore|restart)\b", re.IGNORECASE)
_SENTENCE_WITH_CALL = re.compile(r"(?<=[.] )[A-Z][^.]*\b(python|session|project|script|files)\(.*")
_REASONS = REASONS | {
    "shared": "someone else may have written it; reverting it alone does it anyway"
}

_TEMPLATES = documents.templates(_HERE / "templates")
_TEMPLATES.globals.update(
    actions=consent.ACTIONS,
    describe=comparison.describe,
    style=Markup((_HERE / "static/app.css").read_text("utf-8")),
)
_TEMPLATES.tests["repeated"] = timeline.is_repeated
_TEMPLATES.filters.update(
    reason=lambda keyword: _REASONS.get(keyword, keyword),
    for_user=lambda text: _SENTENCE_WITH_CALL.sub("", text).strip(),
    quoted=lambda path: quote(path, errors="surrogateescape"),
)


def _bundle(*modules: str) -> Markup:
    """The modules as one script to put in the page, since a request for a file needs the token."""
    sources = "\n".join((_HERE / "static" / name).read_text("utf-8") for name in modules)
    return Markup(re.sub(r"^import [^;]*;|^export ", "", sources, flags=re.MULTILINE))


SCRIPT = documents.asset("frames.js") + _bundle(
    "dom.js", "server.js", "timeline.js", "dialogs.js", "page.js"
)


@dataclass
class PageState:
    """What lasts from one request to the next."""

    sessions: SessionList
    reader: ReaderState
    histories: BoundedDict[Path, ProjectFiles] = field(
        default_factory=lambda: BoundedDict(_OPEN_HISTORIES)
    )


@dataclass
class PageRequest:
    """A request. The argument `log` names its session, and `project` its project if it has none."""

    state: PageState
    listing: Listing
    # Those of the address, and of a POST's body.
    arguments: dict[str, str]

    def text(self, name: str) -> str:
        return self.arguments.get(name, "")

    def number(self, name: str) -> float:
        with suppress(ValueError):
            if 0 <= (number := float(self.text(name) or 0)) < math.inf:
                return number
        raise _malformed(f"{name} must be a number from 0 up.")

    def given(self, *names: str) -> dict[str, str]:
        """The arguments with these names, to pass on in another address."""
        return {name: self.text(name) for name in names if self.text(name)}

    @property
    def session(self) -> SessionRow | None:
        return self.listing.sessions.get(self.text("log"))

    @property
    def chosen(self) -> SessionRow:
        if self.session is None:
            raise _malformed("No session is named.")
        return self.session

    @property
    def project(self) -> Project:
        return self.listing.projects.get(self.text("project")) or self.chosen.project

    def open_history(self) -> FileHistory:
        """The history of the files that the request is about, with today's secrets. It blocks."""
        folders = [self.session.folder] if self.session else []
        history = open_history(self.project.paths, self.project.folder, *folders)
        if self.session and (fork := self.session.workspace):
            # Its disk is still the real one, so only the fork's own server may revert with it.
            history.folder = HistoryFolder(fork.folder / "history")
        return history

    @cached_property
    def files(self) -> ProjectFiles:
        fork, project = self.session.workspace if self.session else None, self.project
        key = fork.folder if fork else HistoryFolder.of_project(project.paths, project.folder).path
        if (files := self.state.histories.get(key)) is None:
            files = self.state.histories[key] = ProjectFiles(self.open_history(), fork)
        return files

    def record_open_steps(self) -> None:
        """Record what unfinished steps did, where only a comparison shows that. It blocks."""
        if not (self.session and self.session.workspace):
            self.files.history.compare_for_open_steps()

    def key_of(self, cell: CellView) -> str:
        """What tells the cell or job from all others, also those of other sessions."""
        return f"{self.chosen.history.folder.name if cell.job else self.chosen.id}/{cell.id}"

    def link_to(self, step: Step) -> str:
        """The address of the step's place in a timeline, or "" if it has none."""
        session = next(
            (each for each in self.listing.sessions.values() if each.has_made(step)), None
        )
        if session and step.kind == "job":
            return self.url("", log=session.id, q=step.name)
        entry = f"cell-{step.cell}" if step.kind == "cell" else f"files-{step.id}"
        return f"{self.url('', log=session.id, at=entry)}#{entry}" if session else ""

    def standing(self, kind: str, value: str) -> str:
        """Whether something that was blocked is "allowed" now, "offered" here, or "manual"."""
        paths, project = self.project.paths, self.project.folder
        if not consent.may_offer(paths, kind, value):
            return "manual"
        with suppress(RecoilError):  # Allowing says what is wrong with the file.
            if value in grants.granted(UserFile.read(paths.config / FILE_NAME), project, kind):
                return "allowed"
        return "offered"

    def url(self, route: str, **arguments: object) -> str:
        """An address about the same session or project, unless `arguments` name another."""
        place = {} if {"log", "project"} & {*arguments} else self.given("log", "project")
        given = {"token": self.text("token"), **place, **arguments}
        kept = {name: value for name, value in given.items() if value not in (None, "")}
        return f"/{route}?{urlencode(kept, errors='surrogateescape')}"

    async def render(self, template: str, /, **context: Any) -> str:
        html = await asyncio.to_thread(
            _TEMPLATES.get_template(template).render,
            {**context, "page": self, "url": self.url, "session": self.session},
        )
        # A file's name or a cell's output may hold lone surrogates.
        return html.encode(errors="backslashreplace").decode()

    async def fragment(self, template: str, /, **context: Any) -> HTMLResponse:
        return HTMLResponse(await self.render(template, **context))

    async def document(self, template: str, /, **context: Any) -> HTMLResponse:
        policy = documents.policy(SCRIPT, connect="'self'") + "; frame-ancestors 'none'"
        html = await self.render(template, script=SCRIPT, **context)
        return HTMLResponse(html, headers={"Content-Security-Policy": policy})

    async def send(self, command: Command[Answer], other: str = "") -> Answer:
        """Send to the session or, with `other`, to the session or job of that name beside it."""
        session = self.chosen
        # The name of a session that has ended may be another's now.
        if session.runtime is None or not (other or session.takes_commands):
            raise RecoilError(
                ErrorCode.SESSION_ERROR, "This session has ended.", "It can still be exported."
            )
        return await send(session.runtime, other or session.name, command)

    async def announce(self, said: Notice, except_for: Iterable[RuntimeInfo] = ()) -> None:
        """Tell every agent that is at work in the project."""
        told = {runtime.id for runtime in except_for}
        for runtime in (await self.state.sessions.renewed()).runtimes_of(self.project):
            if runtime.id not in told:
                with suppress(RecoilError):  # It has just ended.
                    await control.announce(runtime, said)


async def send(runtime: RuntimeInfo, session: str | None, command: Command[Answer]) -> Answer:
    """Send a command. A refusal loses its next step if only an agent could take that."""
    try:
        return await control.send(runtime, session, command)
    except RecoilError as error:
        if not _FOR_AGENTS.search(error.next_step):
            raise
        is_busy = "interrupt" in error.next_step
        next_step = "Wait for the cell to end, or interrupt it." if is_busy else ""
        raise RecoilError(error.code, error.cause, next_step) from error


def _malformed(cause: str) -> RecoilError:
    return RecoilError(ErrorCode.INVALID_ARGUMENT, cause, "Reload the page.")
