"""Listing and commanding the runtimes of other processes, through their sockets."""

import asyncio
import sys
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from pathlib import Path

from pydantic import TypeAdapter

from recoil.base.paths import Paths
from recoil.daemon import link
from recoil.daemon.async_link import AsyncLink
from recoil.daemon.link import Message
from recoil.errors import ErrorCode, RecoilError
from recoil.model import codec
from recoil.model.commands import Answer, Command
from recoil.model.notices import Notice
from recoil.model.results import SessionInfo

_LIST_SECONDS = 3


@dataclass(frozen=True)
class RuntimeInfo:
    """What a live runtime reports of itself."""

    # The name of its history folder.
    id: str
    pid: int
    project: str
    owner: str | None
    held: bool
    # When a kept runtime with no client will end, in seconds since the epoch.
    ends: float | None
    sessions: tuple[SessionInfo, ...]
    # The path of its socket, without the suffix.
    socket: str = ""


_INFOS = TypeAdapter(list[RuntimeInfo])


async def list_runtimes(
    paths: Paths, project: Path | None = None, silent: list[str] | None = None
) -> list[RuntimeInfo]:
    """The live runtimes, newest first. Sockets that do not answer in time are added to `silent`."""

    async def describe(stem: str) -> list[RuntimeInfo]:
        try:
            with suppress(RecoilError):
                async with asyncio.timeout(_LIST_SECONDS):
                    found = _INFOS.validate_python((await _ask(stem, {"op": "list"}))["runtimes"])
                return [replace(info, socket=stem) for info in found]
        except (OSError, ValueError):
            if silent is not None:
                silent.append(stem)
        return []

    folder = link.runtimes_folder(paths.data)
    stems = [] if sys.platform == "win32" else link.files_in(folder, link.SOCKET)
    found = (info for each in await asyncio.gather(*map(describe, stems)) for info in each)
    return [info for info in found if project is None or info.project == str(project)]


async def send(runtime: RuntimeInfo, session: str | None, command: Command[Answer]) -> Answer:
    request = {"op": "send", "id": runtime.id, "session": session}
    reply = await _ask(runtime.socket, request | {"command": codec.dump_command(command)})
    return codec.load_answer(command, reply["answer"])


async def announce(runtime: RuntimeInfo, said: Notice) -> None:
    """Put a notice in the runtime's next reply to its agent."""
    request = {"op": "announce", "id": runtime.id, "notice": vars(said)}
    await _ask(runtime.socket, request)


async def mask(runtime: RuntimeInfo, text: str) -> str:
    """`text` without the secrets that the runtime knows."""
    return str((await _ask(runtime.socket, {"op": "mask", "id": runtime.id, "text": text}))["text"])


async def stop(runtime: RuntimeInfo) -> dict[str, Message] | None:
    """End a kept runtime, and return its saves by session. Returns None if a client is using it."""
    saves: dict[str, Message] | None = (await _ask(runtime.socket, {"op": "stop"})).get("saves")
    return saves


async def _ask(stem: str, request: Message) -> Message:
    reply: Message = {}
    if connection := link.connect(stem):
        with closing(AsyncLink(connection)) as runtime:
            await runtime.send(request)
            reply = await runtime.receive()
    if not reply:
        raise RecoilError(ErrorCode.SESSION_ERROR, "That runtime has ended.", "List them again.")
    if "refusal" in reply:
        code, cause, next_step = reply["refusal"]
        raise RecoilError(ErrorCode(code), cause, next_step)
    return reply
