"""Where event logs lie: `history/PROJECT/RUNTIME/` in the data folder.

Format 1: a runtime's folder has `runtime.json` (`format`, `project`, `days`), `jobs.jsonl`, and
`session-N.jsonl` for each session. Its `lock` is held for as long as the runtime lives.
"""

import itertools
import json
import secrets
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock, Timeout

from recoil.base import atomic
from recoil.base.paths import Paths, private_folder, project_key
from recoil.event_log.log import EventLog

FORMAT = 1
_DAY_SECONDS = 24 * 3600


class RuntimeHistory:
    """The logs of one running runtime."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.jobs = EventLog(folder / "jobs.jsonl")
        self._numbers = itertools.count(1)

    def new_log(self) -> EventLog:
        return EventLog(self.folder / f"session-{next(self._numbers)}.jsonl")


@dataclass(frozen=True)
class StoredHistory:
    """The logs of a runtime that is live, kept or past."""

    folder: Path
    project: Path
    days: int

    @property
    def jobs(self) -> Path:
        return self.folder / "jobs.jsonl"

    def sessions(self) -> list[Path]:
        return sorted(self.folder.glob("session-*.jsonl"), key=lambda log: (len(log.name), log))

    def is_live(self) -> bool:
        try:
            with _lock(self.folder):
                return False
        except Timeout:
            return True


@contextmanager
def open_history(paths: Paths, project: Path, days: int) -> Iterator[RuntimeHistory]:
    name = f"{time.strftime('%Y%m%dT%H%M%S', time.gmtime())}-{secrets.token_hex(4)}"
    folder = private_folder(private_folder(paths.history) / project_key(project)) / name
    with _lock(private_folder(folder)):
        header = json.dumps({"format": FORMAT, "project": str(project), "days": days})
        with suppress(OSError), atomic.replacing(folder / "runtime.json", private=True) as file:
            file.write(header.encode())  # A full disk must not keep the server from starting.
        history = RuntimeHistory(folder)
        try:
            yield history
        finally:
            history.jobs.flush()
            if not days or not any(log.stat().st_size for log in folder.glob("*.jsonl")):
                shutil.rmtree(folder, ignore_errors=True)


def stored_histories(paths: Paths) -> list[StoredHistory]:
    """The histories of every project, oldest first, except those in a later release's format."""
    found = []
    for path in sorted(paths.history.glob("*/*/runtime.json"), key=lambda path: path.parent.name):
        with suppress(OSError, ValueError, LookupError, TypeError):
            header = json.loads(path.read_bytes())
            if header["format"] <= FORMAT:
                found.append(StoredHistory(path.parent, Path(header["project"]), header["days"]))
    return found


def remove_expired(paths: Paths, project: Path, days: int) -> None:
    """Delete the histories that are older than their retention.

    Each has the number of days that it was written with. For `project`, `days` replaces that
    number, unless either is 0.
    """
    for stored in stored_histories(paths):
        kept = days if days and stored.days and stored.project == project else stored.days
        with suppress(OSError):
            newest = max(path.stat().st_mtime for path in stored.folder.glob("*.json*"))
            if newest < time.time() - kept * _DAY_SECONDS and not stored.is_live():
                shutil.rmtree(stored.folder)


def _lock(folder: Path) -> FileLock:
    return FileLock(folder / "lock", timeout=0, mode=0o600, thread_local=False)
