"""The `files` tool."""

import asyncio
from typing import Literal

from pydantic import Field

from recoil.file_undo.steps import StepOwner
from recoil.model.actions import refuse_unused
from recoil.model.notices import workspace as workspace_notices
from recoil.model.results import Image, Result, call_text
from recoil.render.notices import word, word_all
from recoil.render.replies import with_quoted_output
from recoil.server.tool import Arguments, Tool, ToolContext, required
from recoil.sessions.services import Services

# Kept free for notices, beside the path that they repeat, under the cap on a reply.
_NOTICE_CHARS = 320
_MIN_PAGE_CHARS = 500


class FilesArguments(Arguments):
    action: Literal["read", "write", "append", "list"]
    path: str | None = Field(None, description="Relative to the project, or absolute")
    content: str | None = None
    offset: int = Field(0, ge=0, description="Where the last page said to go on")
    session: str | None = None


async def _handle(call: ToolContext, arguments: FilesArguments) -> Result:
    runtime, name = call.runtime, arguments.session or None
    is_write = arguments.action in ("write", "append")
    if is_write:
        refuse_unused(arguments.action, arguments.given(), ("action", "session", "path", "content"))
    session = runtime.session_for_step(name) if name or is_write else None
    services = session.services if session else runtime.services
    owner = session.step_owner if session else None
    # In a thread, since a disk can be slow and other calls must not wait for it.
    return with_quoted_output(await asyncio.to_thread(_act, services, owner, arguments))


def _act(services: Services, owner: StepOwner | None, arguments: FilesArguments) -> Result:
    files = services.workspace.files
    if arguments.action == "list":
        return _list(services, arguments.path or ".", arguments.offset)
    path = required(arguments.path or None, "path", arguments.action)
    if arguments.action == "read":
        return _read(services, path, arguments.offset)
    content = required(arguments.content, "content", arguments.action)
    if arguments.action == "write":
        verb, written = "Wrote", files.write(path, content, owner)
    else:
        verb, written = "Appended", files.append(path, content, owner)
    crlf = [workspace_notices.kept_crlf()] if written.kept_crlf else []
    notices = word_all([*crlf, *written.notices])
    return Result(output=f"{verb} {written.size} bytes to {written.path}", notices=notices)


def _read(services: Services, path: str, offset: int) -> Result:
    page = services.workspace.files.read(path, offset=offset, limit=_page_chars(services, path))
    if isinstance(page, Image):
        return Result(output=f"{page.mime}, {len(page.data)} bytes", images=(page,))
    notices = [] if page.size else ["The file is empty."]
    if "\ufffd" in page.text:
        notices.append(word(workspace_notices.not_utf8()))
    if page.next_offset is not None:
        more = call_text("files", action="read", path=path, offset=page.next_offset)
        notices.append(f"{page.size - page.next_offset} of {page.size} bytes remain: {more}")
    return Result(output=page.text, notices=tuple(notices))


def _list(services: Services, path: str, offset: int) -> Result:
    listing = services.workspace.files.list(path, offset=offset, limit=_page_chars(services, path))
    notices = []
    if listing.next_offset is not None:
        more = call_text("files", action="list", path=path, offset=listing.next_offset)
        left = listing.total - listing.next_offset
        notices.append(f"{left} of {listing.total} entries remain: {more}")
    elif not listing.lines:
        past = f"The folder has only {listing.total} entries. Use a lower offset."
        notices.append(past if listing.total else "The folder is empty.")
    return Result(output="\n".join(listing.lines), notices=tuple(notices))


def _page_chars(services: Services, path: str) -> int:
    return max(services.settings.max_output_chars - _NOTICE_CHARS - len(path), _MIN_PAGE_CHARS)


TOOL = Tool(
    "files",
    "Read, write, append to or list files in the allowed folders. Long text comes in pages, and "
    "images as images. write replaces the whole file, and makes its folders.",
    FilesArguments,
    _handle,
)
