"""Reading the audit log back."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from recoil.audit.log import daily_files
from recoil.errors import ErrorCode, RecoilError

Entry = dict[str, Any]

_AGE = re.compile(r"([0-9]{1,5})([smhd])")
_UNITS = {"s": "seconds", "m": "minutes", "h": "hours", "d": "days"}
# A filter on one field also looks at the field that refines it.
_ALSO = {"status": "outcome", "tool": "upstreamTool"}


def parse_time(text: str) -> datetime:
    """An age such as 90m, or an ISO 8601 date or time, which is UTC unless it says otherwise."""
    if age := _AGE.fullmatch(text):
        return datetime.now(UTC) - timedelta(**{_UNITS[age[2]]: int(age[1])})
    try:
        moment = datetime.fromisoformat(text)
        return moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)
    except (ValueError, OverflowError):
        raise RecoilError(
            ErrorCode.INVALID_ARGUMENT,
            f"{text!r} is not a time.",
            "Give an age such as 30m, 2h or 7d, or a date such as 2026-01-31 or 2026-01-31T09:00.",
        ) from None


@dataclass
class AuditSearch:
    """A filter over the audit log.

    An entry matches if each field in `patterns` matches one of that field's shell-style patterns.
    """

    patterns: Mapping[str, Sequence[str]] = field(default_factory=dict)
    since: datetime | None = None
    until: datetime | None = None
    damaged_lines: int = 0

    def entries(self, place: Path) -> Iterator[Entry]:
        """The matches in a file or a folder of daily files, oldest first, one at a time."""
        for path in [place] if place.is_file() else self._files(place):
            yield from filter(self._matches, self._read(path))

    def _files(self, folder: Path) -> list[Path]:
        return [
            path
            for day, path in daily_files(folder)
            if not (self.since and day < self.since.date())
            and not (self.until and day > self.until.date())
        ]

    def _read(self, path: Path) -> Iterator[Entry]:
        try:
            with path.open("rb") as file:
                for line in file:
                    if entry := _parse(line):
                        yield entry
                    elif line.strip():
                        self.damaged_lines += 1
        except FileNotFoundError:
            return  # A server has just deleted it for its age.
        except OSError as error:
            raise RecoilError(
                ErrorCode.FILE_ERROR,
                f"Cannot read {path}: {error.strerror}.",
                "Run this as the user who runs the server.",
            ) from error

    def _matches(self, entry: Entry) -> bool:
        if self.since and parse_time(entry["timestamp"]) < self.since:
            return False
        if self.until and parse_time(entry["timestamp"]) >= self.until:
            return False
        return all(
            _any_match([entry.get(key), entry.get(_ALSO.get(key, key))], patterns)
            for key, patterns in self.patterns.items()
            if patterns
        )


def _any_match(values: list[object], patterns: Sequence[str]) -> bool:
    return any(
        value == pattern or fnmatchcase(value, pattern)
        for value in values
        if isinstance(value, str)
        for pattern in patterns
    )


def _parse(line: bytes) -> Entry | None:
    try:
        entry: Entry = json.loads(line)
        datetime.fromisoformat(entry["timestamp"])
    except (ValueError, TypeError, KeyError, RecursionError):
        return None
    return entry
