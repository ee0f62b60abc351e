"""The hook service: a background process that answers `recoil hook`, and ends when it is idle.

It keeps modules loaded and baselines in memory, which a hook could not do in its time. All that
matters is on disk as well, so killing the service loses nothing: the next hook starts another.

It starts in its own folder, with a listening socket as stdin and that socket's name as argument.
"""

import fcntl
import logging
import marshal
import os
import socket
import sys
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from itertools import pairwise
from pathlib import Path

from recoil.base.paths import Paths
from recoil.errors import RecoilError
from recoil.hooks import events
from recoil.hooks.command import LOCK
from recoil.hooks.conversations import Conversations
from recoil.hooks.project import HookedProject
from recoil.render.notices import word_all

_IDLE_SECONDS = 1800
_CHECK_SECONDS = 1


class Service:
    """Serves each connection in a thread. The events of one project take turns."""

    def __init__(self, paths: Paths) -> None:
        self._paths = paths
        self._conversations = Conversations(paths.data / "hooks" / "conversations")
        self._projects: dict[str, HookedProject] = {}
        self._lock = threading.Lock()
        self._threads: list[threading.Thread] = []
        self._used_at = time.monotonic()

    def run(self, listener: socket.socket, name: str) -> None:
        """Serve until nothing has come for a while, or the socket has been removed."""
        inode = os.stat(name).st_ino
        self._conversations.remove_old()
        listener.settimeout(_CHECK_SECONDS)
        while _is_listening_at(name, inode):
            if not self._accept(listener):
                self._close_projects(time.monotonic() - _IDLE_SECONDS)
                if time.monotonic() > self._used_at + _IDLE_SECONDS:
                    with open(LOCK, "wb") as lock:
                        fcntl.flock(lock, fcntl.LOCK_EX)
                        os.unlink(name)
        while self._accept(listener):
            pass
        for thread in self._threads:
            thread.join()
        self._close_projects(time.monotonic())

    def _accept(self, listener: socket.socket) -> bool:
        try:
            connection, _ = listener.accept()
        except TimeoutError:
            return False
        self._used_at = time.monotonic()
        self._threads = [each for each in self._threads if each.is_alive()]
        self._threads.append(threading.Thread(target=self._serve, args=(connection,)))
        self._threads[-1].start()
        return True

    def _serve(self, connection: socket.socket) -> None:
        def reply(answer: bytes) -> None:
            with connection, suppress(OSError):  # The hook may have run out of time.
                connection.sendall(answer + b"\n")

        try:
            with connection.makefile("rb") as request:
                arguments, variables, data = marshal.loads(request.read())
            if event := events.read_event(_client_in(arguments), data):
                self._handle(event, variables, reply)
        except Exception:
            logging.getLogger(__name__).exception("A hook's event was not recorded")
        finally:
            reply(b"")

    def _handle(
        self, event: events.Event, variables: Mapping[str, str], reply: Callable[[bytes], None]
    ) -> None:
        if (folder := self._conversations.project_of(event, variables)) is None:
            return
        with self._lock:
            if (project := self._projects.get(folder)) is None:
                project = self._projects[folder] = HookedProject(self._paths, Path(folder))
            project.used_at = time.monotonic()
        if not project.is_enabled:
            return
        with project.lock:
            conversation, for_model, for_user = self._conversations.load(event, folder), "", ""
            try:
                said = word_all(project.handle(event, conversation, variables))
                for_model = " ".join(("[recoil]", *said)) if said else ""
            except (OSError, RecoilError) as error:
                if not conversation.has_reported_failure:
                    for_user = f"Recoil is not recording changes to files: {error}"
                conversation.has_reported_failure = True
            with suppress(OSError):
                self._conversations.save(event, conversation)
            reply(events.answer(event, for_model, for_user))
            project.work_ahead(event)

    def _close_projects(self, unused_since: float) -> None:
        with self._lock:
            for folder, project in list(self._projects.items()):
                if project.used_at <= unused_since:
                    self._projects.pop(folder).close()


def _client_in(arguments: Sequence[str]) -> str:
    """The value of `--client`, which is the command's only option."""
    words = " ".join(arguments).replace("=", " ").split()
    return dict(pairwise(words)).get("--client", events.DEFAULT_CLIENT)


def _is_listening_at(name: str, inode: int) -> bool:
    with suppress(OSError):
        return os.stat(name).st_ino == inode
    return False


if __name__ == "__main__":
    # A client waits for every copy of its hook's pipes to be closed.
    for number in map(int, os.listdir("/dev/fd")):
        if number > 2:
            with suppress(OSError):
                os.close(number)
    logging.basicConfig(format="%(asctime)s %(message)s")
    Service(Paths.locate()).run(socket.socket(fileno=0), sys.argv[1])
