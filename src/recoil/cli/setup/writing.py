"""Making the changes: backed up, recorded, atomic, and never cut short by Ctrl-C."""

import itertools
import os
import signal
import stat
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from recoil.audit import AuditLog
from recoil.base import atomic
from recoil.cli.setup.changes import Action, EntryChange
from recoil.cli.setup.dialog import Dialog
from recoil.cli.setup.hooks import read_entry, with_entry
from recoil.cli.setup.record import FileRecord, Original, RecordFile, digest
from recoil.config.documents import Document
from recoil.errors import ErrorCode, RecoilError
from recoil.masking import Masker


class ClientFileWriter:
    """Writes changes to the clients' files. `written` lists those that succeeded."""

    def __init__(self, dialog: Dialog, record: RecordFile, audit_folder: Path) -> None:
        self._dialog = dialog
        self._record = record
        self._audit_folder = audit_folder
        self.written: list[EntryChange] = []

    def write(self, changes: Sequence[EntryChange]) -> None:
        """Write the changes, file by file. A file that fails is reported and left as it was."""
        by_file: dict[str, list[EntryChange]] = {}
        for change in changes:
            by_file.setdefault(os.path.realpath(change.slot.place.path), []).append(change)
        with _signals_postponed():
            for batch in by_file.values():
                path, problem = batch[0].slot.place.path, None
                try:
                    outcome = self._write_file(batch)
                except RecoilError as error:
                    problem = str(error)
                except OSError as error:
                    problem = f"Cannot write {path}: {error}. Check permissions and free space."
                self._audit(batch, problem)
                if problem:
                    self._dialog.fail(f"{problem} The file was left alone.")
                else:
                    self.written += batch
                    self._dialog.say(outcome)

    def _write_file(self, changes: list[EntryChange]) -> str:
        place = changes[0].slot.place
        # Read afresh: a running client rewrites its file while the questions wait.
        document = Document.read(place.path, place.inside)
        record = self._record.read()
        earlier = record.model_copy(deep=True)
        file = record.of(place.path)
        if file.original and file.original.digest_now != digest(document.content):
            file.original = None
        is_first = not file.entries
        content = _edited(document, changes, file)
        backup = None if content is None else _back_up(document, self._record.backups)
        if is_first:
            file.original = Original(backup=backup, digest=digest(document.content))
            file.made_folder = not place.path.parent.exists()
        if file.original:
            file.original.digest_now = digest(content)
        # Even after a power cut, no entry of Recoil's is in a file without being in the record.
        try:
            if not changes[0].undoes:
                self._record.write(record)
            if Document.read(place.path, place.inside).content != document.content:
                raise _edited_meanwhile(place.path)  # Editing a large file takes seconds.
            _replace(place.path, content, file)
        except (OSError, RecoilError):
            if backup:
                backup.unlink()
            self._record.write(earlier)
            raise
        if changes[0].undoes:
            self._record.write(record)
        if content is None:
            return f"Deleted {place.path}, which setup had created."
        return f"Wrote {place.path}" + (f" (backup: {backup})." if backup else ".")

    def _audit(self, changes: list[EntryChange], problem: str | None) -> None:
        log = AuditLog(self._audit_folder, Masker())
        for change in changes:
            log.record(
                "setup",
                "failure" if problem else "success",
                action=change.action.value,
                client=change.slot.client.name,
                file=change.slot.place.path,
                entry=change.slot.name,
                arguments=None if change.undoes else (change.after or {}).get("args"),
                reason=problem,
            )


def _check_writable(path: Path) -> None:
    """Refuse a read-only file. An atomic replacement would succeed, against the user's wish."""
    if path.exists() and not (path.stat().st_mode & stat.S_IWUSR and os.access(path, os.W_OK)):
        raise RecoilError(
            ErrorCode.FILE_ERROR,
            f"Cannot change {path}: it is read-only.",
            "Make it writable, or make the change above wherever the file is managed.",
        )


def _edited(document: Document, changes: list[EntryChange], file: FileRecord) -> bytes | None:
    """The file's content after `changes`, or None to delete it. Also notes them in `file`."""
    _check_writable(document.path)
    for change in changes:
        slot, table = change.slot, change.slot.place.keys
        if read_entry(document, slot) != change.before:
            raise _edited_meanwhile(slot)
        if table and document.get(table) is None:
            file.made_tables.add(table)
        document = with_entry(document, slot, change.after)
        if change.undoes or change.after is None:
            file.forget(slot)
            if table in file.made_tables and not document.table(table):
                document = document.with_value(table, None)
        else:
            file.note(slot, change.before, change.after, afresh=change.action != Action.UPDATE)
    if file.original and not file.entries:
        backup = file.original.backup
        content = Document.read(backup).content if backup else None
        if digest(content) == file.original.digest:
            return content
    return document.content


def _edited_meanwhile(what: object) -> RecoilError:
    cause = f"{what} was edited while setup was running."
    return RecoilError(ErrorCode.FILE_ERROR, cause, "Run recoil setup again.")


def _back_up(document: Document, folder: Path) -> Path | None:
    """Copy a client's file to `folder`. It can hold keys, so no copy goes where Git may add it."""
    if document.content is None:
        return None
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    stem = f"{folder / document.path.name.lstrip('.')}.{time.strftime('%Y%m%d-%H%M%S')}"
    names = itertools.chain([f"{stem}.bak"], (f"{stem}-{n}.bak" for n in itertools.count(2)))
    backup = Path(next(name for name in names if not os.path.lexists(name)))
    with atomic.replacing(backup, private=True) as file:
        file.write(document.content)
    return backup


def _replace(path: Path, content: bytes | None, record: FileRecord) -> None:
    # Resolved, because users link these files from a repository of dotfiles.
    target = Path(os.path.realpath(path))
    if content is None:
        target.unlink()
        if record.made_folder:
            with suppress(OSError):
                path.parent.rmdir()
        return
    target.parent.mkdir(parents=True, exist_ok=True)
    before = target.stat() if target.exists() else None
    # Users go on to put other servers' keys in a new file.
    with atomic.replacing(target, private=before is None) as file:
        if before and os.name == "posix":
            with suppress(PermissionError):
                os.fchown(file.fileno(), before.st_uid, before.st_gid)
        file.write(content)


@contextmanager
def _signals_postponed() -> Iterator[None]:
    numbers = [getattr(signal, n) for n in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, n)]
    received: list[int] = []
    handlers = {n: signal.signal(n, lambda number, _: received.append(number)) for n in numbers}
    try:
        yield
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
        if received:
            signal.raise_signal(received[0])
