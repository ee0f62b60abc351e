"""What setup did to each file, so that `--remove` can undo that and nothing else."""

import hashlib
import os
from pathlib import Path
from typing import Literal

from pydantic import BaseModel

from recoil.cli.setup.entries import Entry, EntryLocation
from recoil.config.files import StoredFile


def digest(content: bytes | None) -> str | None:
    return None if content is None else hashlib.sha256(content).hexdigest()


class EntryRecord(BaseModel):
    """The fields of one entry that setup changed, before and after. An absent field is None."""

    client: str
    keys: tuple[str, ...]
    project: Path | None
    # None for an entry that setup added.
    before: Entry | None
    after: Entry


class Original(BaseModel):
    """A file's content before setup, which is restored exactly if nobody else has edited it."""

    # Both None where there was no file.
    backup: Path | None
    digest: str | None
    digest_now: str | None = None


class FileRecord(BaseModel):
    """All that setup has done to one file."""

    path: Path
    entries: list[EntryRecord] = []
    original: Original | None = None
    made_folder: bool = False
    made_tables: set[tuple[str, ...]] = set()

    def find(self, slot: EntryLocation) -> EntryRecord | None:
        return next((entry for entry in self.entries if entry.keys == slot.keys), None)

    def forget(self, slot: EntryLocation) -> None:
        self.entries = [entry for entry in self.entries if entry.keys != slot.keys]

    def note(
        self, slot: EntryLocation, before: Entry | None, after: Entry, *, afresh: bool
    ) -> None:
        """Record a change to an entry. Unless `afresh`, merge it with that entry's earlier ones."""
        old = before or {}
        changed = [key for key in after if old.get(key) != after[key]]
        noted = EntryRecord(
            client=slot.client.name,
            keys=slot.keys,
            project=slot.place.project,
            before=None if before is None else {key: old.get(key) for key in changed},
            after={key: after[key] for key in changed},
        )
        if not afresh and (earlier := self.find(slot)):
            noted.after = earlier.after | noted.after
            noted.before = earlier.before and (noted.before or {}) | earlier.before
        self.forget(slot)
        self.entries.append(noted)


class SetupRecord(BaseModel):
    """The content of `record.json`."""

    version: Literal[1]
    files: list[FileRecord] = []

    def of(self, path: Path) -> FileRecord:
        """The record of the file that `path` leads to, begun if there is none."""
        for file in self.files:
            if os.path.realpath(file.path) == os.path.realpath(path):
                return file
        self.files.append(FileRecord(path=path))
        return self.files[-1]


class RecordFile(StoredFile[SetupRecord]):
    """Reads and writes `record.json` in setup's folder."""

    def __init__(self, folder: Path) -> None:
        super().__init__(
            folder / "record.json", SetupRecord, "; --remove then forgets the earlier runs"
        )
        self.backups = folder / "backups"

    def write(self, content: SetupRecord) -> None:
        super().write(
            SetupRecord(version=1, files=[file for file in content.files if file.entries])
        )
