"""Notices about files and servers that code made in the sandbox, where the user cannot see them."""

import os
import re
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from recoil.model.notices import Notice
from recoil.model.notices import sandbox as sandbox_notices
from recoil.sandbox.network.loopback import Loopback
from recoil.sandbox.resolved_access import ResolvedAccess

_LOCAL_URL = re.compile(r"://(?:localhost|127\.0\.0\.1|0\.0\.0\.0|\[::1?\]):(\d{2,5})\b")
_TEMPORARY_FILE = re.compile(r"""["' >]/tmp/([\w.-]+)""")
# The watcher hears of a write a moment before it happens.
_WRITE_SECONDS = 1


class Remarks:
    """Finds private files and ports, and reports each of them once."""

    def __init__(self, loopback: Loopback) -> None:
        self._loopback = loopback
        self._since = time.time()
        # Writes from before this moment have been covered by a scan of the private home.
        self.seen_until = 0.0
        self._made: set[object] = set()

    def take(self, resolved: ResolvedAccess, output: str, code: str) -> Iterator[Notice]:
        for port in map(int, _LOCAL_URL.findall(output)):
            if port < 65536 and port not in self._made and self._is_private(port):
                self._made.add(port)
                yield sandbox_notices.private_port(
                    port=port, command=resolved.allow_command("net", "on")
                )
        yield from self._new_in_home(resolved.private_home)
        for name in _TEMPORARY_FILE.findall(code) if "/tmp" not in self._made else ():
            if os.path.isfile(real := resolved.temporary / name):
                self._made.add("/tmp")
                yield sandbox_notices.private_file(path=f"/tmp/{name}", real=str(real))
                break

    def _new_in_home(self, home: Path) -> list[Notice]:
        """A notice of the first unreported file or folder in the private home, if there is one."""
        now = time.monotonic()
        with suppress(OSError), os.scandir(home) as entries:
            for entry in entries:
                if entry.name[0] != "." and entry.path not in self._made and self._is_new(entry):
                    self._made.add(entry.path)
                    return [sandbox_notices.private_file(path=f"~/{entry.name}", real=entry.path)]
        self.seen_until = now - _WRITE_SECONDS
        return []

    def _is_private(self, port: int) -> bool:
        networks = self._loopback.networks
        return any(each.serves(host, port) for each in networks for host in ("127.0.0.1", "::1"))

    def _is_new(self, entry: os.DirEntry[str]) -> bool:
        """Whether code made this entry since the server started. Empty folders are mount points."""
        if not entry.name.isprintable() or entry.stat(follow_symlinks=False).st_mtime < self._since:
            return False
        return entry.is_file() or (entry.is_dir(follow_symlinks=False) and bool(os.listdir(entry)))
