"""Listing and reverting changes to files, alone or together with an undo."""

import asyncio
from collections.abc import Callable, Sequence
from functools import cached_property
from pathlib import Path

from recoil.errors import ErrorCode, RecoilError
from recoil.event_log.store import stored_histories
from recoil.file_undo.history import brief
from recoil.file_undo.records import Header
from recoil.file_undo.watch import FileWatch, Writer
from recoil.model.command_result import CommandResult, Excerpt
from recoil.model.commands import ListChanges, Revert
from recoil.model.notices import Notice, notice
from recoil.model.results import SessionInfo
from recoil.render.notices import word
from recoil.render.notices.files import listing
from recoil.render.replies import first_page, quoted
from recoil.sessions.memory.checkpoints import State
from recoil.sessions.services import Services

_DEFAULT_SESSION = "default"
_NOTICE_ROOM = 500


def require_history(watch: FileWatch) -> None:
    if not watch.enabled:
        raise RecoilError(
            ErrorCode.FILE_ERROR,
            "Changes to files are not recorded here, so none can be listed or taken back.",
            "It takes Linux or macOS, and a --file-history-mb above 0.",
        )


class FileActions:
    """Blocking. Sessions on a cluster's nodes write to the same store, so they need no command."""

    def __init__(
        self,
        services: Services,
        live: Sequence[SessionInfo],
        session: str | None,
        command: ListChanges | Revert,
    ) -> None:
        watch, cell, self._command = services.workspace.file_watch, command.cell, command
        require_history(watch)
        self._services, self._watch = services, watch
        self._history = self._watch.history
        self._live = live
        self._session = session or (_DEFAULT_SESSION if cell else None)
        self._cell = cell

    @cached_property
    def _ids(self) -> list[str]:
        self._services.resolver.learn_secrets(self._services.settings.project)
        self._watch.end_background()
        return self._history.latest(self._wanted())

    @property
    def _none(self) -> Notice:
        return notice("no_file_changes", session=self._session, cell=self._cell)

    def carry_out(self) -> CommandResult:
        if isinstance(self._command, Revert):
            return self.revert(self._command.path)
        return self.changes(self._command.path, self._command.offset)

    def changes(self, path: str | None, offset: int) -> CommandResult:
        if not self._ids:
            return self._result(self._none)
        if path and (diff := self._history.diff_if_file(self._ids, path)) is not None:
            lines = diff.splitlines()
        else:
            lines = [listing(**vars(each)) for each in self._history.changes(self._ids, path)]
        shown = first_page(lines[offset:], self._services.settings.max_output_chars - _NOTICE_ROOM)
        end = offset + len(shown)
        page = {"path": path, "offset": end, "more": max(0, len(lines) - end)}
        said = notice("files_listed", **self._history.whose(self._ids), **page)
        return self._result(said, quoted("\n".join(shown)))

    def revert(self, path: str | None) -> CommandResult:
        if not self._ids:
            cause = word(self._none)
            raise RecoilError(ErrorCode.FILE_ERROR, cause, "There is nothing to revert.")
        return self._result(self._history.revert(self._ids, path))

    def _result(self, said: Notice, output: str = "") -> CommandResult:
        facts = (said, *_limits(self._watch))
        return CommandResult(notices=facts, output=(Excerpt(0, len(output), output),))

    def _wanted(self) -> Callable[[Header], bool]:
        """Never another live server's changes, nor a namesake's for a cell that has run here."""
        live, session, cell = self._live, self._session, self._cell
        ours = {self._watch.runtime, *(Path(info.log).parent.name for info in live if info.log)}
        stored = stored_histories(self._services.configuration.paths)
        nearby = (each for each in stored if each.project == self._watch.store.project)
        taken = {each.folder.name for each in nearby if each.is_live()} - ours
        named = next((info for info in live if info.name == session and info.log), None)
        writer = (
            Path(named.log).parent.name
            if named and named.log and named.cells >= (cell or 1)
            else None
        )

        def wanted(header: Header) -> bool:
            if session is None:
                return header.runtime not in taken
            if header.session != session or cell not in (None, header.cell):
                return False
            if writer:
                return header.runtime == writer
            return header.runtime not in taken and (header.runtime in ours or not self._watch.used)

        return wanted


async def go_back(
    watch: FileWatch, writer: Writer, present: State, target: State, name: str | None, files: bool
) -> list[Notice]:
    """For an undo, or a restore of the checkpoint `name`: put the files back, or else name them."""
    kept = set(target.lineage())
    undone = [state.cell for state in present.lineage() if state not in kept and state.cell]
    await asyncio.to_thread(writer.end_background)
    ids = {each for cell in undone for each in writer.records.get(cell, ())}
    began = (writer.marks[cell] for cell in undone if cell in writer.marks)
    mark = writer.marks.get(name, "") if name else min(began, default=None)
    if not ids and not files:
        return []

    def act() -> list[Notice]:
        history, said = watch.history, []
        headers = dict(history.headers(since=min([*ids, mark if mark is not None else "~"])))
        own = {each for each, header in headers.items() if header.writer == writer.identity}
        if back := [each for each in own if files and mark is not None and each >= mark]:
            said.append(history.revert(back, for_undo=True))
        # A fork leaves alone what its parent did.
        staying = (headers.keys() & ids) - {*back}
        if changes := history.changes(list(staying)):
            said.append(notice("files_stay", paths=brief(changes), **history.whose([*staying])))
        if files and ids - headers.keys():
            said.append(notice("files_forgotten"))
        return [*said, *_limits(watch)] if files else said

    return await asyncio.to_thread(act)


def _limits(watch: FileWatch) -> list[Notice]:
    return [notice("files_partial", reason=watch.partial)] if watch.partial else []
