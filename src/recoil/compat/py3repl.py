"""The tools of mcp-py3repl: sessions by id, with Recoil's own tools for the rest of a project."""

import secrets
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from pydantic import Field

from recoil.compat.wording import WITHOUT_ENVIRONMENTS, with_wording
from recoil.core import RuntimeCore
from recoil.errors import RecoilError
from recoil.model.commands import DEFAULT_SESSION, DEFAULT_TIMEOUT_SECONDS, Run
from recoil.model.results import Result, Status, call_text
from recoil.model.validation import MAX_NAME_CHARS
from recoil.render.notices.files import UNSAID
from recoil.server.news import take_news
from recoil.server.tool import (
    Arguments,
    Reply,
    Seconds,
    Tool,
    ToolContext,
    Toolset,
)
from recoil.server.tools import files, packages, project, session
from recoil.sessions.jobs.job import Job

_WORDING = {
    "python_call": lambda session, code="", **more: call_text(
        "python_execute", code=code, session_id=session, **more
    ),
    "python_tool": "`python_execute`",
    **WITHOUT_ENVIRONMENTS,
    **UNSAID,
}
_SUFFIX_BYTES = 4


class CreateArguments(Arguments):
    """The name and folder of a new session."""

    session_name: str = ""
    working_directory: str = Field("", description="Default: the project")


class ReplArguments(Arguments):
    """The arguments of `python_execute`."""

    code: str = Field(description='"" waits again for a job that answered "running"')
    session_id: str = Field("", description="From session_create. Default: 'default'")
    timeout: Seconds = Field(DEFAULT_TIMEOUT_SECONDS, description="Seconds (600); 0: no limit")


def build(runtime: RuntimeCore) -> Toolset:
    shared: list[Tool[Any]] = [session.TOOL, packages.TOOL, project.TOOL, files.TOOL]
    if "recoil" not in runtime.settings.toolset:
        shared = [with_wording(_naming_execute(tool), _WORDING) for tool in shared]
    return Toolset([_CREATE, with_wording(_EXECUTE, _WORDING), *shared])


def _naming_execute(tool: Tool[Any]) -> Tool[Any]:
    return replace(tool, description=str(tool.description).replace("`python`", "`python_execute`"))


async def _create(call: ToolContext, arguments: CreateArguments) -> Reply:
    name, notices = arguments.session_name.strip(), []
    if name in call.runtime.registry:  # Callers go by the id, and may use one name many times.
        notices.append(f"A session {name!r} already exists, so this one has an id of its own.")
        stem = name[: MAX_NAME_CHARS - 2 * _SUFFIX_BYTES - 1]
        name = f"{stem}-{secrets.token_hex(_SUFFIX_BYTES)}"
    created = await call.runtime.create_session(
        name or None, project=arguments.working_directory or None
    )
    news = await created.news()
    return _reply(call, replace(news, output=created.name, notices=(*notices, *news.notices)))


async def _execute(call: ToolContext, arguments: ReplArguments) -> Reply:
    host = call.runtime.pollable(arguments.session_id or DEFAULT_SESSION)
    if not arguments.code and (host.busy or isinstance(host, Job)):
        return _reply(call, await host.poll(wait=call.wait(), on_progress=call.progress))
    command = Run(arguments.code, timeout=arguments.timeout, interactive=False)
    return _reply(call, await host.request(command, call.progress))


def _reply(call: ToolContext, result: Result) -> Reply:
    """A reply whose first block holds the output alone, and whose second holds any notices."""
    code = [result.code.value] if result.code else []
    said = Result(notices=(*code, *result.notices, *take_news(call.runtime, result.session))).text
    return Reply([result.output, said] if said else [result.output], result)


def _refuse(error: RecoilError, given: Mapping[str, Any]) -> Result:
    return Result(Status.ERROR, notices=(f"{error.code}: {error}",), code=error.code)


_CREATE = Tool(
    "session_create",
    "Start an isolated Python session in a folder, with that folder's .venv, .env and modules. "
    "Returns the session's id.",
    CreateArguments,
    _create,
    _refuse,
)
_EXECUTE = Tool(
    "python_execute",
    "Run Python in a session. Variables and imports last between calls. Returns what it printed, "
    "then the last expression's value or the traceback.",
    ReplArguments,
    _execute,
    _refuse,
)
