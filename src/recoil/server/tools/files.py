"""The `files` tool."""

import asyncio
from dataclasses import replace
from typing import Literal

from pydantic import Field

from recoil.file_undo.steps import StepOwner
from recoil.model.actions import refuse_unused
from recoil.model.notices import failure
from recoil.model.notices import workspace as workspace_notices
from recoil.model.results import Image, Result, Status
from recoil.render.replies import page_chars, text_result
from recoil.server.tool import Arguments, Tool, ToolContext, required
from recoil.sessions.services import Services
from recoil.workspace.editing import PassageError


class FilesArguments(Arguments):
    """The arguments of the `files` tool."""

    action: Literal["read", "write", "append", "edit", "list"]
    path: str | None = Field(None, description="Relative to the project, or absolute")
    content: str | None = None
    old: str | None = Field(None, description="edit: the text that `content` replaces")
    line: int = Field(1, ge=0, description="read: the first line")
    offset: int = Field(0, ge=0, description="Where the last page said to go on")
    session: str | None = None


async def _handle(call: ToolContext, arguments: FilesArguments) -> Result:
    runtime, name = call.runtime, arguments.session or None
    is_write = arguments.action in ("write", "append", "edit")
    if is_write:
        used = ["action", "session", "path", "content", *["old"] * (arguments.action == "edit")]
        given = [name for name, value in arguments.given().items() if value]
        refuse_unused(arguments.action, given, used)
    session = runtime.session_for_step(name) if name or is_write else None
    services = session.services if session else runtime.services
    owner = session.step_owner if session else None
    # In a thread, since a disk can be slow and other calls must not wait for it.
    return await asyncio.to_thread(_act, services, owner, arguments)


def _act(services: Services, owner: StepOwner | None, arguments: FilesArguments) -> Result:
    files = services.workspace.files
    if arguments.action == "list":
        return _list(services, arguments.path or ".", arguments.offset)
    path = required(arguments.path or None, "path", arguments.action)
    if arguments.action == "read":
        return _read(services, path, arguments.offset, arguments.line)
    content = required(arguments.content, "content", arguments.action)
    if arguments.action == "edit":
        return _edit(services, owner, path, required(arguments.old or None, "old", "edit"), content)
    if arguments.action == "write":
        verb, written = "Wrote", files.write(path, content, owner)
    else:
        verb, written = "Appended", files.append(path, content, owner)
    crlf = [workspace_notices.kept_crlf()] if written.kept_crlf else []
    return text_result(f"{verb} {written.size} bytes to {written.path}", [*crlf, *written.notices])


def _edit(services: Services, owner: StepOwner | None, path: str, old: str, new: str) -> Result:
    try:
        edited = services.workspace.files.edit(path, old, new, owner)
    except PassageError as error:
        lines = "\n".join(error.lines)[: _page_chars(services, path)]
        return replace(text_result(lines, [failure(error)]), status=Status.ERROR, code=error.code)
    return text_result(f"Edited {edited.path} at line {edited.line}", edited.notices)


def _read(services: Services, path: str, offset: int, line: int) -> Result:
    limit = _page_chars(services, path)
    page = services.workspace.files.read(path, offset=offset, line=line, limit=limit)
    if isinstance(page, Image):
        return Result(output=f"{page.mime}, {len(page.data)} bytes", images=(page,))
    notices = [] if page.size else [workspace_notices.file_empty()]
    if "\ufffd" in page.text:
        notices.append(workspace_notices.not_utf8())
    if page.next_offset is not None:
        notices.append(
            workspace_notices.more_bytes(path=path, offset=page.next_offset, total=page.size)
        )
    return text_result(page.text, notices)


def _list(services: Services, path: str, offset: int) -> Result:
    listing = services.workspace.files.list(path, offset=offset, limit=_page_chars(services, path))
    notices, total = [], listing.total
    if listing.next_offset is not None:
        notices.append(
            workspace_notices.more_entries(path=path, offset=listing.next_offset, total=total)
        )
    elif not total:
        notices.append(workspace_notices.folder_empty())
    elif not listing.lines:
        notices.append(workspace_notices.past_last_entry(total=total))
    return text_result("\n".join(listing.lines), notices)


def _page_chars(services: Services, path: str) -> int:
    return page_chars(services.settings.max_output_chars, repeated=path)


TOOL = Tool(
    "files",
    "Read, change or list files in the allowed folders. Long text comes in pages, and images as "
    "images. write replaces the whole file, and makes its folders. edit replaces the one place "
    "where `old` stands.",
    FilesArguments,
    _handle,
)
