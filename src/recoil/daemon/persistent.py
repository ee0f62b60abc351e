"""A runtime that outlives its clients: which client is using it, and when it ends."""

import asyncio
import itertools
import logging
import os
import socket
import time
from contextlib import suppress

from recoil.base.tasks import TaskScope, wait_for_any
from recoil.daemon import link, records, shell
from recoil.daemon.async_link import AsyncLink
from recoil.daemon.link import Message
from recoil.daemon.matching import ClientOffer, LaunchOptions, Parse
from recoil.daemon.service import Service
from recoil.errors import RecoilError
from recoil.model.notices import cells as cell_notices
from recoil.model.notices import kept as kept_notices
from recoil.render.notices import word
from recoil.server.dispatch import DRAIN_SECONDS, Dispatcher
from recoil.server.serving import open_server
from recoil.server.stdio import StdioClient

_WATCH_SECONDS = 1
# A client that restarts, or a shell's next command, is back by then.
_TEMPLATE_SECONDS = 60


async def serve_kept(fd: int, parse: Parse) -> None:
    """Run a kept runtime until it ends. `fd` is a link to the front that started this process."""
    connection = socket.socket(fileno=fd)
    connection.set_inheritable(False)
    front = AsyncLink(connection)
    if not (offer := await front.receive()):
        return
    try:
        terms = LaunchOptions(ClientOffer(offer, parse))
        async with open_server(terms.configure(terms.first)) as server:
            runtime = server.runtime
            service = Service(runtime.configuration.paths, lambda: [runtime])
            kept = service.kept = KeptRuntime(Dispatcher(runtime), terms, parse, service.stem)
            async with service.listening(), TaskScope() as tasks:
                service.attend(front, kept.serve(front, terms.first))
                await wait_for_any(kept.ended, server.stop, tasks.start(kept.watch()))
                await kept.end("Recoil was told to quit")
                if not server.stop.done():
                    server.stop.set_result(kept.ended.result())
    except (RecoilError, OSError) as error:
        await front.send({"error": str(error)})


class KeptRuntime:
    """A runtime that one MCP client at a time may use, or else any number of `recoil run`."""

    def __init__(
        self, dispatcher: Dispatcher, terms: LaunchOptions, parse: Parse, stem: str
    ) -> None:
        self.runtime = dispatcher.runtime
        self.holders: list[ClientOffer] = []
        self.keep_seconds = terms.first.keep_seconds(self.runtime.configuration)
        self.ended: asyncio.Future[str] = asyncio.get_running_loop().create_future()
        self._dispatcher = dispatcher
        self._terms = terms
        self._parse = parse
        self._stem = stem
        self._project_inode = self.runtime.settings.project.stat().st_ino
        self._released_at = time.time()
        # The sessions that the user has acted on from the page.
        self._users_sessions: set[str | None] = set()
        self._ending: asyncio.Task[dict[str, Message]] | None = None
        self._tasks = TaskScope()
        self._recorded: list[str] | None = None
        # The cells that outlived their client, by session.
        self._went_on: dict[str, int] = {}
        # Whether the last holder was `recoil run`.
        self._was_shell: bool | None = None
        # Loads all wording now: after an upgrade, its files are another release's.
        word(cell_notices.nothing_ran())
        self._endings = dict(records.endings(os.path.dirname(stem), terms.first.folder))
        for said in itertools.chain(*self._endings.values()):
            self.runtime.announcements.add(said)

    @property
    def is_held(self) -> bool:
        return bool(self.holders)

    @property
    def has_client(self) -> bool:
        return any(not holder.is_shell for holder in self.holders)

    @property
    def ends(self) -> float | None:
        return None if self.holders else self._unused_since + self.keep_seconds

    @property
    def _unused_since(self) -> float:
        """When the last client left or, if that is later, when the user's last cell ended."""
        hosts = (host for host in self.runtime.registry if host.name in self._users_sessions)
        ends = (time.time() - (time.monotonic() - host.last_used) for host in hosts)
        return max([self._released_at, *ends])

    def note_users_command(self, session: str | None) -> None:
        self._released_at = time.time()
        self._users_sessions.add(session)

    async def consider(self, front: AsyncLink, offer: Message) -> None:
        """Serve the front that sent `offer`, if this is the runtime that it wants."""
        try:
            newcomer = ClientOffer(offer, self._parse)
            is_free = not self.has_client if newcomer.is_shell else not self.holders
            if not self._ending and not (is_free and self._terms.fits(newcomer, self.runtime)):
                return await front.send({"declined": True})
            fresh = self._terms.configure(newcomer)
            is_outdated = self._terms.is_outdated(newcomer, fresh, self.runtime)
        except RecoilError:  # The front finds the same fault, and reports it.
            return None
        keep_seconds = newcomer.keep_seconds(fresh)
        if not newcomer.is_shell and (not keep_seconds or fresh.settings.http):
            return None
        if self._ending or is_outdated or self._has_lost_its_project():
            if self.holders and not self._ending:
                return await front.send({"declined": True})
            await front.send({"ending": True})
            await self.end("Recoil, its settings or the project's folder changed")
            return None
        self.keep_seconds = keep_seconds
        return await self.serve(front, newcomer)

    async def serve(self, front: AsyncLink, newcomer: ClientOffer) -> None:
        self.holders.append(newcomer)
        try:
            self._record()
            await front.send({"options": newcomer.options})
            if not (request := await front.receive()):
                return
            self._greet(newcomer)
            if newcomer.is_shell:
                await shell.run_cell(self._dispatcher, front, request, newcomer.options)
            else:
                await self._serve_client(front, request)
        finally:
            await self._release(newcomer)
        await front.send({"released": True})

    async def watch(self) -> None:
        while not self._ending:
            await asyncio.sleep(min(_WATCH_SECONDS, self.keep_seconds or _WATCH_SECONDS))
            if self.holders:
                self._record()
            elif self._has_lost_its_project() or not os.path.exists(self._stem + link.SOCKET):
                await self.end("their folder was removed")
            elif time.time() >= self._unused_since + self.keep_seconds:
                await self.end("their time was up")
            elif time.time() >= self._released_at + _TEMPLATE_SECONDS:
                self.runtime.launcher.drop_templates()

    async def end(self, reason: str) -> dict[str, Message]:
        """Save the variables and end every process. Returns the saves, by session."""
        self._ending = self._ending or self._tasks.start_for_result(self._end(reason))
        return await asyncio.shield(self._ending)

    async def _end(self, reason: str) -> dict[str, Message]:
        saves: dict[str, Message] = {}

        async def save() -> None:
            saves.update(await records.save_all(self.runtime))
            unheard = [vars(said) for said in self.runtime.announcements.of_users_actions()]
            if saves:
                self._write_record(ended=reason, saves=saves, unheard=unheard)
            else:
                link.remove(self._stem + link.RECORD)

        try:
            await self._dispatcher.shut_down(DRAIN_SECONDS if self.has_client else 0, save)
            link.remove(self._stem + link.SOCKET)
            return saves
        finally:
            self.ended.set_result(reason)

    async def _serve_client(self, front: AsyncLink, begun: Message) -> None:
        source, sink = front.fds
        client = StdioClient(self._dispatcher, source, sink, begun)
        try:
            async with TaskScope() as tasks:
                await wait_for_any(client.ended, tasks.start(front.receive()), self.ended)
        finally:
            await client.close(keep_cells=True)

    def _greet(self, newcomer: ClientOffer) -> None:
        """Tell a client that it continues earlier sessions, except between two `recoil run`."""
        if self._was_shell is None or (self._was_shell and newcomer.is_shell):
            return
        names = [host.name for host in self.runtime.registry]
        went_on = {name: cell for name, cell in self._went_on.items() if name in names}
        said = kept_notices.kept_continued(sessions=names, went_on=went_on, shell=newcomer.is_shell)
        self.runtime.announcements.add(said)

    async def _release(self, holder: ClientOffer) -> None:
        self.holders.remove(holder)
        self._released_at, self._was_shell = time.time(), holder.is_shell
        if self.holders or self._ending:
            return
        unheard = self.runtime.announcements.peek()
        if not any(said.is_a(kept_notices.kept_ended, kept_notices.kept_lost) for said in unheard):
            for stem in self._endings:  # Else the next runtime is to tell of them.
                link.remove(stem + link.RECORD)
        greetings = [said for said in unheard if said.is_a(kept_notices.kept_continued)]
        for said in greetings:  # The next holder gets its own.
            self.runtime.announcements.withdraw(said)
        if not self.keep_seconds or not list(self.runtime.registry):
            await self.end("they were not to be kept")
            return
        self._record()
        with suppress(OSError):
            os.utime(self._stem + link.RECORD)  # Fronts try the latest first.
        if not greetings:
            self._went_on = {}
        for host in self.runtime.registry:
            if host.busy:
                self._went_on[host.name] = (await host.info()).cells

    def _has_lost_its_project(self) -> bool:
        """Whether the project's folder was removed or replaced.

        Sandboxes still hold the old one.
        """
        try:
            return self.runtime.settings.project.stat().st_ino != self._project_inode
        except OSError as error:
            return isinstance(error, FileNotFoundError | NotADirectoryError)

    def _record(self) -> None:
        if not self._ending and self._names() != self._recorded:
            self._write_record()

    def _write_record(self, **end: object) -> None:
        self._recorded = self._names()
        try:
            records.write(self._stem, self._terms.first.folder, self._recorded, **end)
        except (OSError, RecoilError) as error:
            logging.getLogger(__name__).error("The next client will not hear of this: %s", error)

    def _names(self) -> list[str]:
        return [session.name for session in self.runtime.registry.sessions()]
