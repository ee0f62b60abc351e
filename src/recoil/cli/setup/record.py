"""What setup did to each file, so that `--remove` can undo that and nothing else."""

import hashlib
import os
from pathlib import Path
from typing import Literal, Self

from pydantic import BaseModel, ValidationError

from recoil.base import atomic
from recoil.cli.setup.entries import Entry, Slot
from recoil.config.files import read_file
from recoil.errors import ErrorCode, RecoilError

FILE_NAME = "record.json"


def digest(content: bytes | None) -> str | None:
    return None if content is None else hashlib.sha256(content).hexdigest()


class EntryRecord(BaseModel):
    """Only the fields that setup changed. A field that was absent is None."""

    client: str
    keys: tuple[str, ...]
    project: Path | None
    # None for an entry that setup added.
    before: Entry | None
    after: Entry


class Original(BaseModel):
    """The way back to the very bytes, for as long as only setup has written the file."""

    # Both None where there was no file.
    backup: Path | None
    digest: str | None
    digest_now: str | None = None


class FileRecord(BaseModel):
    path: Path
    entries: list[EntryRecord] = []
    original: Original | None = None
    made_folder: bool = False
    made_tables: set[tuple[str, ...]] = set()

    def find(self, slot: Slot) -> EntryRecord | None:
        return next((entry for entry in self.entries if entry.keys == slot.keys), None)

    def forget(self, slot: Slot) -> None:
        self.entries = [entry for entry in self.entries if entry.keys != slot.keys]

    def note(self, slot: Slot, before: Entry | None, after: Entry, *, afresh: bool) -> None:
        """Unless `afresh`, the change adds to earlier ones, and is undone together with them."""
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


class Record(BaseModel):
    version: Literal[1] = 1
    files: list[FileRecord] = []

    @classmethod
    def load(cls, folder: Path) -> Self:
        path = folder / FILE_NAME
        try:
            return cls.model_validate_json(read_file(path) or b"{}")
        except ValidationError:
            raise RecoilError(
                ErrorCode.FILE_ERROR,
                f"Cannot read {path}: it is damaged, or was written by a newer Recoil.",
                "Upgrade Recoil, or delete the file; --remove then forgets the earlier runs.",
            ) from None

    def save(self, folder: Path) -> None:
        kept = Record(files=[file for file in self.files if file.entries])
        # An entry's former arguments may hold secrets.
        atomic.write_text(folder / FILE_NAME, kept.model_dump_json(indent=2), private=True)

    def of(self, path: Path) -> FileRecord:
        """The record of the file that `path` leads to, begun if there is none."""
        for file in self.files:
            if os.path.realpath(file.path) == os.path.realpath(path):
                return file
        self.files.append(FileRecord(path=path))
        return self.files[-1]
