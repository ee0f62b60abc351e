"""A server's list of tools on disk, so that searching need not start it."""

import hashlib
import json
import os
import shutil
import stat
import time
from contextlib import suppress
from pathlib import Path

from recoil.base import atomic
from recoil.base.paths import private_folder
from recoil.upstream.definitions import ServerDefinition
from recoil.upstream.tools import Json, UpstreamTool, catalogue

FORMAT_VERSION = 1
# A server can change with no sign of it here, as a remote one or an unpinned package does.
MAX_AGE_SECONDS = 24 * 3600


class SchemaCache:
    """One server's cached tools.

    A change to its entry, its program or a file it names is a miss.
    """

    def __init__(self, folder: Path, definition: ServerDefinition, project: Path) -> None:
        self._definition = definition
        self._cwd = project / (definition.cwd or "")
        where = definition.argv, definition.env, str(self._cwd), definition.url, definition.headers
        digest = hashlib.sha256(json.dumps(where, sort_keys=True).encode()).hexdigest()
        self._file = folder / f"{digest[:32]}.json"

    def load(self) -> dict[str, UpstreamTool] | None:
        with suppress(OSError, ValueError, LookupError, TypeError, AttributeError):
            stored = json.loads(self._file.read_bytes())
            current = (stored["version"], stored["files"]) == (FORMAT_VERSION, self._stamps())
            if current and not _is_old(self._file):
                return catalogue(self._definition.name, stored["tools"])
        return None

    def store(self, tools: list[Json]) -> None:
        """Write the tools, and delete expired entries. A failure to write is ignored."""
        stored = {"version": FORMAT_VERSION, "files": self._stamps(), "tools": tools}
        with suppress(OSError):
            folder = private_folder(self._file.parent)
            atomic.write_text(self._file, json.dumps(stored), private=True)
            for path in filter(_is_old, folder.iterdir()):
                path.unlink()

    def _stamps(self) -> list[list[int]]:
        argv = self._definition.argv
        program = argv and shutil.which(argv[0], path=self._definition.env.get("PATH"))
        stamps = []
        for word in (program or "", *argv):
            with suppress(OSError, ValueError):
                if stat.S_ISREG((status := os.stat(self._cwd / word)).st_mode):
                    stamps.append([status.st_size, status.st_mtime_ns])
        return stamps


def _is_old(path: Path) -> bool:
    return time.time() - path.stat().st_mtime > MAX_AGE_SECONDS
