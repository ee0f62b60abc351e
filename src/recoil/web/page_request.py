"""One request to the page: its arguments, the session that it is about, and the means to answer."""

import asyncio
import math
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

from markupsafe import Markup
from starlette.responses import HTMLResponse

from recoil.config import grants
from recoil.config.files import FILE_NAME
from recoil.config.user_file import UserFile
from recoil.daemon import control
from recoil.errors import ErrorCode, RecoilError
from recoil.file_undo.changes import Change
from recoil.file_undo.history import FileHistory, open_history, with_unfinished_reverts
from recoil.file_undo.steps import Selection
from recoil.html import documents
from recoil.model.commands import Answer, Command
from recoil.model.notices import Notice
from recoil.sandbox import consent
from recoil.web.listing import SessionList, SessionRow

_HERE = Path(__file__).parent
_TEMPLATES = documents.templates(_HERE / "templates")
_TEMPLATES.globals["actions"] = consent.ACTIONS
SCRIPT = documents.asset("frames.js") + Markup((_HERE / "static/page.js").read_text("utf-8"))


@dataclass
class PageRequest:
    listing: SessionList
    # Those of the address, and of a POST's body.
    arguments: dict[str, str]
    session: SessionRow | None

    def text(self, name: str) -> str:
        return self.arguments.get(name, "")

    def number(self, name: str) -> float:
        with suppress(ValueError):
            if 0 <= (number := float(self.text(name) or 0)) < math.inf:
                return number
        raise RecoilError(
            ErrorCode.INVALID_ARGUMENT, f"{name} must be a number from 0 up.", "Reload the page."
        )

    @property
    def ids(self) -> list[str]:
        """Of changes to files."""
        return self.text("ids").split(",")

    @property
    def chosen(self) -> SessionRow:
        if self.session is None:
            raise RecoilError(
                ErrorCode.INVALID_ARGUMENT, "No session is named.", "Reload the page."
            )
        return self.session

    @cached_property
    def files(self) -> FileHistory:
        return open_history(self.chosen.paths, self.chosen.history.project, self.chosen.project)

    def select(self, ids: list[str]) -> Selection:
        steps = self.files.steps()
        return with_unfinished_reverts([step for step in steps if step.id in ids], steps)

    def changes(self, ids: list[str], path: str | None = None) -> list[Change]:
        return self.files.changes(self.select(ids), path)

    def standing(self, kind: str, value: str) -> str:
        """Of something that was blocked: "allowed" since, "offered" here, or "manual"."""
        paths, project = self.chosen.paths, self.chosen.history.project
        if not consent.may_offer(paths, kind, value):
            return "manual"
        with suppress(RecoilError):  # Allowing says what is wrong with the file.
            if value in grants.granted(UserFile.read(paths.config / FILE_NAME), project, kind):
                return "allowed"
        return "offered"

    def url(self, route: str, **arguments: object) -> str:
        given = {"token": self.text("token"), "log": self.session and self.session.id, **arguments}
        kept = {name: value for name, value in given.items() if value not in (None, "")}
        return f"/{route}?{urlencode(kept, errors='surrogateescape')}"

    async def render(self, template: str, /, **context: Any) -> str:
        html = await asyncio.to_thread(
            _TEMPLATES.get_template(template).render,
            {**context, "page": self, "url": self.url, "session": self.session},
        )
        # A file's name or a cell's output may hold lone surrogates.
        return html.encode(errors="backslashreplace").decode()

    async def html(self, template: str, /, **context: Any) -> HTMLResponse:
        return HTMLResponse(await self.render(template, **context))

    async def send(self, command: Command[Answer], other: str = "") -> Answer:
        """To the session or, with `other`, to the session or job of that name beside it."""
        session = self.chosen
        # The name of a session that has ended may be another's now.
        if session.runtime is None or not (other or session.inspectable):
            raise RecoilError(
                ErrorCode.SESSION_ERROR, "This session has ended.", "It can still be exported."
            )
        return await control.send(session.runtime, other or session.name, command)

    async def announce(self, said: Notice) -> None:
        """Tell every agent that is at work in the project."""
        for runtime in await control.list_runtimes(self.listing.paths, self.chosen.project):
            with suppress(RecoilError):  # It has just ended.
                await control.announce(runtime, said)
