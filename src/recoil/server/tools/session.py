"""The `session` tool."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from typing import Literal

from pydantic import Field

from recoil.model.commands import ReadHistory
from recoil.model.notices import notice
from recoil.model.results import Entry, Result, SessionInfo, Status, call_text
from recoil.render.notices import counted, word
from recoil.render.notices.sessions import NOT_ROLLED_BACK
from recoil.render.replies import first_page, with_quoted_output
from recoil.runtime import DEFAULT_SESSION
from recoil.server.tool import (
    DEFAULT_WAIT_SECONDS,
    Arguments,
    Tool,
    ToolContext,
    parse_variables,
    required,
)
from recoil.sessions.interface import Session
from recoil.sessions.variables.saves import SaveInfo

_NOTICE_ROOM = 200
_SAVED_NAMES = 8
_HISTORY_CELL_CHARS = 4000


class SessionArguments(Arguments):
    action: Literal[
        "create", "list", "close", "restart", "interrupt", "set_env", "variables", "output",
        "history", "undo", "checkpoint", "restore", "fork", "save", "resume", "export", "reload",
        "changes", "revert",
    ]  # fmt: skip
    session: str | None = Field(None, description="The session to act on; default: 'default'")
    name: str | None = Field(None, description="Of the new session, checkpoint, save or variable")
    project: str | None = Field(None, description="create: working folder")
    environment: str | None = Field(None, description="create: name or path")
    env: list[str] | None = Field(None, description="create, set_env: KEY=value")
    replay: list[int] = Field([], max_length=1000, description="restart: cells to run again")
    cell: int | None = Field(None, description="interrupt, output, changes, revert")
    offset: int = Field(0, ge=0, description="output, history, variables, list")
    steps: int = Field(1, ge=1, description="undo")
    path: str | None = Field(None, description="export (.ipynb, .py, .html), changes, revert")
    files: bool = Field(False, description="undo, restore: files too")

    @property
    def subject(self) -> str:
        return self.session or DEFAULT_SESSION

    @property
    def subject_or_name(self) -> str:
        return self.session or self.name or DEFAULT_SESSION

    @property
    def needed_name(self) -> str:
        return required(self.name, "name", self.action)


async def _create(call: ToolContext, arguments: SessionArguments) -> Result:
    session = await call.runtime.create_session(
        arguments.name or arguments.session or None,
        project=arguments.project or None,
        environment=arguments.environment or None,
        env=parse_variables(arguments.env or ()),
    )
    info = await session.info()
    opening = f"Created session {session.name!r}, with Python {info.version} at {info.python}."
    return await _introduce(session, opening)


async def _fork(call: ToolContext, arguments: SessionArguments) -> Result:
    parent = call.runtime.session(arguments.subject)
    fork = await parent.fork(arguments.name or call.runtime.registry.unique_name())
    opening = f"Session {fork.name!r} is an independent copy of the memory of {parent.name!r}."
    return await _introduce(fork, f"{opening} They share files. {NOT_ROLLED_BACK}")


async def _introduce(session: Session, opening: str) -> Result:
    news = await session.news()
    usage = f"Use it with {word(notice('python_call', session=session.name, code='...'))}."
    return replace(news, notices=(f"{opening} {usage}", *news.notices))


async def _list(call: ToolContext, arguments: SessionArguments) -> Result:
    lines = [_describe(info) for info in await call.runtime.list_sessions()]
    saves = await asyncio.to_thread(call.runtime.services.saves.listing)
    lines += [_describe_save(save) for save in saves]
    return _page(call, arguments, lines, "There are no sessions yet.", None)


def _describe_save(save: SaveInfo) -> str:
    names = [*save.variables[:_SAVED_NAMES], "..."][: len(save.variables)]
    when = f"{datetime.fromtimestamp(save.saved_at, UTC):%Y-%m-%d %H:%M} UTC"
    return f"save {save.name!r}: {'; '.join(filter(None, [when, ', '.join(names)]))}"


def _describe(info: SessionInfo) -> str:
    parts = [info.state, counted(info.cells, "cell")]
    parts += [f"Python {info.version} at {info.python}"] if info.python else []
    parts += [f"in {info.project}"] if info.project else []
    parts += [f"on node {info.node}"] if info.node else []
    parts += [f"checkpoints: {', '.join(info.checkpoints)}"] if info.checkpoints else []
    return f"{info.name}: {'; '.join(parts)}"


async def _close(call: ToolContext, arguments: SessionArguments) -> Result:
    host = call.runtime.pollable(arguments.subject_or_name)
    await host.close()
    return Result(notices=(f"Closed session {host.name!r}.",), session=host.name)


async def _variables(call: ToolContext, arguments: SessionArguments) -> Result:
    session = call.runtime.session(arguments.subject)
    found = await session.variables(arguments.name or None)
    joint = "\n" if arguments.name else " = "
    lines = [
        f"{each.name}: {each.type}{each.size and f', {each.size}'}{joint}{each.preview}"
        for each in found.listed
    ]
    if found.total > len(lines):
        lines.append(f"... and {found.total - len(lines):,} more; ask for one by name")
    return _page(call, arguments, lines, "There are no variables yet.", session.name)


async def _history(call: ToolContext, arguments: SessionArguments) -> Result:
    session = call.runtime.session(arguments.subject)
    cells = [_show_cell(entry) for entry in await session.send(ReadHistory(with_output=False))]
    return _page(call, arguments, cells, "No cell has run yet.", session.name)


def _show_cell(entry: Entry) -> str:
    code = entry.code.strip("\n")
    cut = f"\n# ... {len(code) - _HISTORY_CELL_CHARS:,} more characters; export has them all"
    shown = code if len(code) <= _HISTORY_CELL_CHARS else code[:_HISTORY_CELL_CHARS] + cut
    status = "" if entry.status == "ok" else f" ({entry.status})"
    return f"# cell {entry.number}{status}\n{shown}"


def _page(
    call: ToolContext,
    arguments: SessionArguments,
    items: Sequence[str],
    empty: str,
    session: str | None,
) -> Result:
    """As many of `items` from `offset` as fit in a reply."""
    limit = call.runtime.settings.max_output_chars - _NOTICE_ROOM
    shown = first_page(items[arguments.offset :], limit)
    end = arguments.offset + len(shown)
    notices = [] if items else [empty]
    if end < len(items):
        where = {"session": session} if session else {}
        more = call_text("session", action=arguments.action, **where, offset=end)
        notices.append(f"{len(items) - end:,} more. Go on with {more}.")
    return with_quoted_output(Result(Status.OK, "\n".join(shown), tuple(notices), session=session))


async def _resume(call: ToolContext, arguments: SessionArguments) -> Result:
    """After a restart of the server, the session to resume into does not exist yet."""
    name, runtime = arguments.needed_name, call.runtime
    if arguments.session is None or arguments.session in runtime.registry:
        return await runtime.session(arguments.subject).resume(name)
    session = await runtime.create_session(
        arguments.session, project=arguments.project, environment=arguments.environment
    )
    try:
        return await session.resume(name)
    except Exception:
        await session.close()
        raise


def _session(call: ToolContext, arguments: SessionArguments) -> Session:
    return call.runtime.session(arguments.subject)


_ACTIONS: dict[str, Callable[[ToolContext, SessionArguments], Awaitable[Result]]] = {
    "create": _create,
    "list": _list,
    "close": _close,
    "restart": lambda call, given: call.runtime.session(given.subject_or_name).restart(
        given.replay, wait=DEFAULT_WAIT_SECONDS
    ),
    "interrupt": lambda call, given: call.runtime.pollable(given.subject_or_name).interrupt(
        given.cell
    ),
    "set_env": lambda call, given: _session(call, given).set_env(
        parse_variables(required(given.env or None, "env", "set_env"))
    ),
    "variables": _variables,
    "output": lambda call, given: call.runtime.pollable(given.subject).output(
        given.cell, given.offset
    ),
    "history": _history,
    "undo": lambda call, given: _session(call, given).undo(given.steps, files=given.files),
    "checkpoint": lambda call, given: _session(call, given).checkpoint(given.needed_name),
    "restore": lambda call, given: _session(call, given).restore(
        given.needed_name, files=given.files
    ),
    "changes": lambda call, given: call.runtime.changes(
        given.session or None, given.cell, path=given.path or None, offset=given.offset
    ),
    "revert": lambda call, given: call.runtime.revert(
        given.session or None, given.cell, path=given.path or None
    ),
    "fork": _fork,
    "save": lambda call, given: _session(call, given).save(given.needed_name),
    "resume": _resume,
    "reload": lambda call, given: _session(call, given).reload(wait=DEFAULT_WAIT_SECONDS),
    "export": lambda call, given: _session(call, given).export(
        required(given.path, "path", "export")
    ),
}

TOOL = Tool(
    "session",
    "Manage sessions. undo: back to before the last cells. checkpoint, restore: keep memory under "
    "a name, return to it. fork: an independent copy. These restore all of memory. "
    "changes, revert: list, diff (path) or take back what the latest cell or job did to files. "
    "save, resume: variables on disk, across restarts. variables: what is defined. output: page "
    "through a cell's long output. history, export: the cells that led to the present state. "
    "reload: bring edited project modules up to date, keeping all state.",
    SessionArguments,
    lambda call, arguments: _ACTIONS[arguments.action](call, arguments),
)
