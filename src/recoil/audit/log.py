"""Writing the audit log.

Each entry is one `write` to a file opened for appending. So nothing waits in a buffer when a
server dies, several servers never mix their lines, and a file may be moved away at any time.
"""

import hashlib
import json
import logging
import os
import time
from collections.abc import Mapping
from contextlib import suppress
from datetime import date, timedelta
from pathlib import Path

from recoil.base.paths import private_folder
from recoil.base.safe_files import SAFE_FLAGS
from recoil.masking import Masker

FORMAT_VERSION = 1
# Callers choose tool and session names, and must not be able to fill the disk with them.
MAX_TEXT_CHARS = 500
MAX_ITEMS = 50

STATUSES = ("success", "failure", "timeout", "rejected")
_STATUS_OF_OUTCOME = {
    **{status: status for status in STATUSES},
    **dict.fromkeys(("ok", "running", "input"), "success"),
}
# The log may be put where code can leave a symlink or a named pipe in its place.
_APPEND = os.O_WRONLY | os.O_APPEND | os.O_CREAT | SAFE_FLAGS

_encode = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode
_logger = logging.getLogger(__name__)


def new_correlation_id() -> str:
    """A random id, which all the entries that one call causes will share."""
    return os.urandom(16).hex()


def daily_files(folder: Path) -> list[tuple[date, Path]]:
    """The log's files with their days (UTC), oldest first."""
    found = []
    for path in folder.glob("audit-????-??-??.log"):
        with suppress(ValueError):
            found.append((date.fromisoformat(path.stem.removeprefix("audit-")), path))
    return sorted(found)


class AuditLog:
    """Appends masked entries to the audit files.

    Old files are deleted only with `retention_days`. A server passes it; a command does not know
    it.
    """

    def __init__(self, folder: Path, masker: Masker, retention_days: int | None = None) -> None:
        self._masker = masker
        self._retention_days = retention_days
        self._destinations: list[_Destination] = []
        self._second = -1
        self._second_text = ""
        self.add_destination(folder, daily=True)

    def add_destination(self, path: Path, *, daily: bool) -> None:
        """Write every entry to `path` as well: a folder of daily files, or else one file."""
        if all(known.path != path for known in self._destinations):
            self._destinations.append(_Destination(path, daily, self._retention_days))

    def record(
        self,
        event_type: str,
        status: str,
        *,
        tool: str | None = None,
        session: str | None = None,
        duration: float | None = None,
        code: str | None = None,
        correlation_id: str | None = None,
        **extra: object,
    ) -> None:
        """Append one entry. A log that cannot be written gives a warning, never an exception.

        `status` is one of STATUSES, or a reply's status, which is then also kept as `outcome`.
        `duration` is in seconds. `code` is stored only as its hash.
        """
        timestamp = self._timestamp()
        entry: dict[str, object] = {
            "version": FORMAT_VERSION,
            "timestamp": timestamp,
            "correlationId": correlation_id or new_correlation_id(),
            "eventType": event_type,
            "status": _STATUS_OF_OUTCOME.get(status, "failure"),
            "tool": self._clean(tool),
            "session": self._clean(session),
            "durationMs": None if duration is None else round(duration * 1000, 3),
            "codeHash": _hash(code) if isinstance(code, str) else None,
        }
        if status not in STATUSES:
            entry["outcome"] = status
        for key, value in extra.items():
            if value is not None:
                entry.setdefault(key, self._clean(value))
        line = (_encode(entry) + "\n").encode()
        for destination in self._destinations:
            destination.append(timestamp[:10], line)

    def _timestamp(self) -> str:
        second, millisecond = divmod(time.time_ns() // 1_000_000, 1000)
        if second != self._second:
            self._second_text = time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(second))
            self._second = second
        return f"{self._second_text}.{millisecond:03}Z"

    def _clean(self, value: object, depth: int = 2) -> object:
        """`value` as short JSON without secrets. Masking comes first: a cut could split one."""
        if isinstance(value, str):
            return self._masker.mask(value)[:MAX_TEXT_CHARS]
        if value is None or isinstance(value, int | float):
            return value
        if depth and isinstance(value, list | tuple):
            return [self._clean(item, depth - 1) for item in value[:MAX_ITEMS]]
        if depth and isinstance(value, Mapping):
            items = list(value.items())[:MAX_ITEMS]
            return {self._clean(str(key)): self._clean(item, depth - 1) for key, item in items}
        return self._clean(str(value))


class _Destination:
    """One file, or one folder of daily files, that entries are appended to."""

    def __init__(self, path: Path, daily: bool, retention_days: int | None) -> None:
        self.path = path
        self._daily = daily
        self._retention_days = retention_days
        self._day = ""
        self._file = str(path)
        self._failing = False
        self._torn = False
        self._turn_to(time.strftime("%Y-%m-%d", time.gmtime()))

    def append(self, day: str, line: bytes) -> None:
        if day != self._day:
            self._turn_to(day)
        try:
            self._write(b"\n" + line if self._torn else line)
        except OSError as error:
            if not self._failing:
                _logger.warning("Cannot write the audit log %s: %s.", self._file, error.strerror)
            self._failing = True
        else:
            self._failing = False

    def _write(self, line: bytes) -> None:
        try:
            descriptor = os.open(self._file, _APPEND, 0o600)
        except FileNotFoundError:
            private_folder(Path(self._file).parent)
            descriptor = os.open(self._file, _APPEND, 0o600)
        try:
            # A full disk can take part of a line; the next entry must not be joined to it.
            self._torn = os.write(descriptor, line) < len(line)
        finally:
            os.close(descriptor)

    def _turn_to(self, day: str) -> None:
        self._day = day
        if self._daily:
            self._file = str(self.path / f"audit-{day}.log")
            if self._retention_days is not None:
                self._delete_before(date.fromisoformat(day) - timedelta(self._retention_days))

    def _delete_before(self, oldest_kept: date) -> None:
        with suppress(OSError):
            for written, path in daily_files(self.path):
                if written < oldest_kept:
                    path.unlink(missing_ok=True)


def _hash(code: str) -> str:
    return hashlib.sha256(code.encode(errors="surrogatepass")).hexdigest()
