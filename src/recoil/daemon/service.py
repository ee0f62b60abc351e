"""A server's private socket. It is in a folder that only the user reads, and no sandbox shows."""

import asyncio
import logging
import os
import socket
import sys
from collections.abc import AsyncIterator, Callable, Coroutine, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any, Protocol

from recoil.base.paths import Paths, private_folder
from recoil.base.tasks import TaskScope
from recoil.config import Configuration
from recoil.core import RuntimeCore
from recoil.daemon import link
from recoil.daemon.async_link import AsyncLink
from recoil.daemon.link import Message
from recoil.errors import ErrorCode, RecoilError
from recoil.model import codec
from recoil.model.notices import Notice
from recoil.server import serving

_LAST_REPLIES_SECONDS = 2
_RETRY_SECONDS = 0.1


async def serve(configuration: Configuration, hand_over: Callable[[], Message]) -> None:
    """Run a server that is not kept. It ends at SIGTERM, SIGINT or SIGHUP, or when stdin closes."""
    async with serving.open_server(configuration) as server, AsyncExitStack() as stack:
        if sys.platform != "win32":
            service = Service(configuration.paths, lambda: server.runtimes())
            try:
                await stack.enter_async_context(service.listening())
            except OSError as error:
                logging.getLogger(__name__).warning("`recoil ui` will not find this: %s", error)
        await (
            server.serve_http() if configuration.settings.http else server.serve_stdio(hand_over)
        )


class Kept(Protocol):
    """What the socket's requests need of a runtime that outlives its client."""

    @property
    def is_held(self) -> bool: ...

    @property
    def has_client(self) -> bool: ...

    @property
    def ends(self) -> float | None: ...

    def note_users_command(self, session: str | None) -> None: ...

    async def consider(self, front: AsyncLink, offer: Message) -> None: ...

    async def end(self, reason: str) -> dict[str, Message]: ...


class Service:
    """Answers fronts, the page and the command line on the server's socket.

    `runtimes` returns the runtimes of this process: one, or over HTTP one for each owner.
    """

    def __init__(self, paths: Paths, runtimes: Callable[[], Sequence[RuntimeCore]]) -> None:
        self.stem = link.new_stem(link.runtimes_folder(paths.data))
        self.kept: Kept | None = None
        self._runtimes = runtimes
        self._tasks = TaskScope()

    @asynccontextmanager
    async def listening(self) -> AsyncIterator[None]:
        folder, name = os.path.split(self.stem)
        private_folder(Path(folder)).chmod(0o700)
        with socket.socket(socket.AF_UNIX) as listener:
            # Under its real name, a socket that does not listen yet would be removed as stale.
            draft = os.path.join(folder, f".{name}")
            link.with_address(listener.bind, draft)
            listener.listen(socket.SOMAXCONN)
            listener.setblocking(False)
            os.rename(draft, self.stem + link.SOCKET)
            accepting = self._tasks.start(self._accept(listener))
            try:
                yield
            finally:
                link.remove(self.stem + link.SOCKET)
                accepting.cancel()
                await self._tasks.wait(_LAST_REPLIES_SECONDS)

    def attend(self, peer: AsyncLink, work: Coroutine[Any, Any, None]) -> None:
        async def then_close() -> None:
            try:
                await work
            except Exception as failure:
                error = RecoilError.wrapping(failure)
                refusal = error.code, error.cause, error.next_step
                await peer.send({"error": str(error), "refusal": refusal})
            finally:
                peer.close()

        self._tasks.start(then_close())

    async def _accept(self, listener: socket.socket) -> None:
        while True:
            try:
                peer = AsyncLink((await asyncio.get_running_loop().sock_accept(listener))[0])
            except OSError:  # Out of descriptors, for now.
                await asyncio.sleep(_RETRY_SECONDS)
            else:
                self.attend(peer, self._answer(peer))

    async def _answer(self, peer: AsyncLink) -> None:
        request, kept = await peer.receive(), self.kept
        match request.get("op"):
            case "offer" if kept:
                await kept.consider(peer, request)
            case "list":
                await peer.send({"runtimes": [await self._describe(r) for r in self._runtimes()]})
            case "stop" if kept and not kept.has_client:
                await peer.send({"saves": await kept.end("the user stopped them")})
            case "stop":
                await peer.send({"held": True})
            case "send":
                command = codec.load_command(request["command"])
                if kept and command.actor == "user":
                    kept.note_users_command(request["session"])
                answer = await self._find(request["id"]).send(request["session"], command)
                await peer.send({"answer": codec.dump_answer(command, answer)})
            case "mask":
                await peer.send({"text": self._find(request["id"]).masker.mask(request["text"])})
            case "announce":
                self._find(request["id"]).announcements.add(Notice(**request["notice"]))
                await peer.send({"done": True})

    async def _describe(self, runtime: RuntimeCore) -> Message:
        kept = self.kept
        return {
            "id": runtime.history.folder.name,
            "pid": os.getpid(),
            "project": str(runtime.settings.project),
            "owner": runtime.configuration.owner,
            "held": kept is None or kept.is_held,
            "ends": kept and kept.ends,
            "sessions": [asdict(info) for info in await runtime.list_sessions()],
        }

    def _find(self, id: str) -> RuntimeCore:
        for runtime in self._runtimes():
            if runtime.history.folder.name == id:
                return runtime
        raise RecoilError(ErrorCode.SESSION_ERROR, "That runtime has ended.", "List them again.")
