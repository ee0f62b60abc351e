"""A project's record of changes to files, as the page needs it."""

import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass

from recoil.base.safe_files import open_regular
from recoil.masking import Masker
from recoil.masking.dotenv import learn_from_dotenv
from recoil.snapshots.history import FileHistory
from recoil.snapshots.records import read_header
from recoil.snapshots.store import Store, time_of
from recoil.web.listing import Listed


@dataclass(frozen=True)
class FileRecord:
    id: str
    time: float
    updated: float
    changes: list[str]
    # "revert", or "write" by the `files` tool. None for what a cell or another runtime did.
    kind: str | None


def store_of(session: Listed) -> Store:
    return Store(session.paths, session.history.project)


def open_history(session: Listed) -> FileHistory:
    masker = Masker()
    masker.learn(os.environ)
    with suppress(OSError), open(open_regular(session.project / ".env"), "rb") as file:
        learn_from_dotenv(masker, ".env", file)
    return FileHistory(store_of(session), masker)


def file_records(session: Listed) -> Iterator[FileRecord]:
    """Newest first. Those of no kind are there so that a reader can stop at any time."""
    store = store_of(session)
    for identifier in store.ids():
        if (time := time_of(identifier)) < min(session.opened, default=0):
            return
        header, kind = read_header(store.log(identifier)), None
        if header and header.runtime == session.history.folder.name:
            is_write = header.cell is None and (header.session or "").startswith("files-")
            kind = "revert" if header.reverts else "write" if is_write else None
        yield FileRecord(f"files-{identifier}", time, time, [identifier], kind)
