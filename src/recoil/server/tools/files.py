"""The `files` tool."""

import asyncio
from typing import Literal

from pydantic import Field

from recoil.model.notices import notice
from recoil.model.results import Image, Result, call_text
from recoil.render.notices import word, word_all
from recoil.render.replies import with_quoted_output
from recoil.runtime import Runtime
from recoil.server.tool import Arguments, Tool, ToolContext, required

# Kept free for notices, beside the path that they repeat, under the cap on a reply.
_NOTICE_CHARS = 320
_MIN_PAGE_CHARS = 500


class FilesArguments(Arguments):
    action: Literal["read", "write", "append", "list"]
    path: str | None = Field(None, description="Relative to the project, or absolute")
    content: str | None = None
    offset: int = Field(0, ge=0, description="Where the last page said to go on")


async def _handle(call: ToolContext, arguments: FilesArguments) -> Result:
    # In a thread, since a disk can be slow and other calls must not wait for it.
    return with_quoted_output(await asyncio.to_thread(_act, call.runtime, arguments))


def _act(runtime: Runtime, arguments: FilesArguments) -> Result:
    if arguments.action == "list":
        return _list(runtime, arguments.path or ".", arguments.offset)
    path = required(arguments.path or None, "path", arguments.action)
    if arguments.action == "read":
        return _read(runtime, path, arguments.offset)
    content = required(arguments.content, "content", arguments.action)
    if arguments.action == "write":
        verb, written = "Wrote", runtime.files.write(path, content)
    else:
        verb, written = "Appended", runtime.files.append(path, content)
    crlf = [notice("kept_crlf")] if written.kept_crlf else []
    notices = word_all([*crlf, *written.notices])
    return Result(output=f"{verb} {written.size} bytes to {written.path}", notices=notices)


def _read(runtime: Runtime, path: str, offset: int) -> Result:
    page = runtime.files.read(path, offset=offset, limit=_page_chars(runtime, path))
    if isinstance(page, Image):
        return Result(output=f"{page.mime}, {len(page.data)} bytes", images=(page,))
    notices = [] if page.size else ["The file is empty."]
    if "\ufffd" in page.text:
        notices.append(word(notice("not_utf8")))
    if page.next_offset is not None:
        more = call_text("files", action="read", path=path, offset=page.next_offset)
        notices.append(f"{page.size - page.next_offset} of {page.size} bytes remain: {more}")
    return Result(output=page.text, notices=tuple(notices))


def _list(runtime: Runtime, path: str, offset: int) -> Result:
    listing = runtime.files.list(path, offset=offset, limit=_page_chars(runtime, path))
    notices = []
    if listing.next_offset is not None:
        more = call_text("files", action="list", path=path, offset=listing.next_offset)
        left = listing.total - listing.next_offset
        notices.append(f"{left} of {listing.total} entries remain: {more}")
    elif not listing.lines:
        past = f"The folder has only {listing.total} entries. Use a lower offset."
        notices.append(past if listing.total else "The folder is empty.")
    return Result(output="\n".join(listing.lines), notices=tuple(notices))


def _page_chars(runtime: Runtime, path: str) -> int:
    return max(runtime.settings.max_output_chars - _NOTICE_CHARS - len(path), _MIN_PAGE_CHARS)


TOOL = Tool(
    "files",
    "Read, write, append to or list files in the allowed folders. Long text comes in pages, and "
    "images as images. write replaces the whole file, and makes its folders.",
    FilesArguments,
    _handle,
)
