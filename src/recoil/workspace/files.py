"""Reading, writing, editing and listing files inside the allowed folders.

The server is not confined, so every path that comes from a tool argument is opened here.
Paths are absolute or relative to the project. A write is a step of its `owner`.
Every failure is a RecoilError.
"""

import codecs
import errno
import os
import stat
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from recoil.base import atomic
from recoil.base.safe_files import OpenParent, open_parent
from recoil.errors import ErrorCode, RecoilError
from recoil.file_undo.record.calls import Intent
from recoil.file_undo.steps import StepOwner
from recoil.masking import MARKER, Masker
from recoil.masking.dotenv import learn_from_dotenv
from recoil.model.notices import Notice
from recoil.model.notices import workspace as workspace_notices
from recoil.model.results import Image
from recoil.render.errors import AdvisedError
from recoil.sandbox.access import Access
from recoil.workspace.editing import replace_passage
from recoil.workspace.reading import (
    SAMPLE_BYTES,
    Page,
    check_is_text,
    offset_of_line,
    read_image,
    read_page,
)

# An edit holds a few copies of the file's text in the server's memory.
MAX_EDITED_BYTES = 32 << 20

# Records a write, so that it can be reverted, and gives what there is to say of it afterwards.
Record = Callable[[Path, Intent, StepOwner | None], AbstractContextManager[Sequence[Notice]]]

_NEXT_STEPS: dict[int | None, Notice | str] = {
    errno.ENOENT: workspace_notices.list_project(),
    errno.EISDIR: workspace_notices.list_folder(),
    errno.ENOTDIR: workspace_notices.read_parent(),
    errno.EACCES: "Check its permissions.",
}


@dataclass(frozen=True)
class Written:
    """What a write did. `size` is in bytes."""

    path: Path
    size: int
    # The text had LF line ends, and was given the CRLF that the file already used.
    kept_crlf: bool = False
    notices: Sequence[Notice] = ()
    # Set by `write_bytes`, if the file had content before.
    replaced: bool = False
    # Where an edit began.
    line: int | None = None


@dataclass(frozen=True)
class Listing:
    """Lines for some entries of a folder. `next_offset` is None when they include the last."""

    lines: tuple[str, ...]
    total: int
    next_offset: int | None


class Files:
    """The files of one workspace, as the server reads and writes them for the agent.

    `learn_secrets` brings `masker` up to date, since a read may come before any session.
    """

    def __init__(
        self,
        access: Access,
        masker: Masker,
        learn_secrets: Callable[[], object] = lambda: None,
        record: Record = lambda path, intent, owner: nullcontext([]),
    ) -> None:
        self._record = record
        self._access = access
        self._masker = masker
        self._learn_secrets = learn_secrets
        # Agents send several edits of one file at once, and each must see the one before.
        self._editing = threading.Lock()

    @contextmanager
    def open(self, path: str | Path) -> Iterator[BinaryIO]:
        """The raw bytes of a regular file. Nothing is masked."""
        with self._resolved(path, "read") as place, open(place.open(os.O_RDONLY), "rb") as file:
            yield file

    def read(self, path: str | Path, *, offset: int = 0, line: int = 1, limit: int) -> Page | Image:
        """An image, or else at most `limit` masked characters from byte `offset` or `line`."""
        with self.open(path) as file:
            if image := read_image(file, str(path)):
                return image
            self._learn_secrets()
            learn_from_dotenv(self._masker, path, file)
            if line > 1 and not offset:
                offset = offset_of_line(file, str(path), line)
            return read_page(file, str(path), offset, limit, self._masker)

    def write(self, path: str | Path, text: str, owner: StepOwner | None = None) -> Written:
        """Replace or create a file, and its folders. A byte order mark and CRLF are kept."""
        data = _encode(text)
        with self._writing(path, Intent.REMOVE, owner) as (real, place, said):
            head = _head_for_writing(place)
            styled = _with_line_ends_of(head, data)
            needs_mark = data and head.startswith(codecs.BOM_UTF8) and not text.startswith("\ufeff")
            content = codecs.BOM_UTF8 + styled if needs_mark else styled
            with atomic.replacing(Path(place.name), dir_fd=place.folder) as file:
                file.write(content)
        return Written(real, len(content), styled != data, said)

    def edit(self, path: str | Path, old: str, new: str, owner: StepOwner | None = None) -> Written:
        """Replace the one place where `old` stands with `new`. All other bytes stay."""
        _encode(new)
        with self._editing:
            text, status = self._read_for_editing(path)
            edited = replace_passage(text, old, new, str(path), self._masker)
            content = edited.text.encode(errors="surrogateescape")
            with (
                self._writing(path, Intent.REMOVE, owner, create=False) as (real, place, said),
                atomic.replacing(Path(place.name), dir_fd=place.folder) as file,
            ):
                file.write(content)
                _check_unchanged(place, status)
        return Written(real, len(content), notices=said, line=edited.line)

    def write_bytes(self, path: str | Path, data: bytes, owner: StepOwner | None = None) -> Written:
        """Replace or create a file, and its folders, with exactly `data`."""
        with self._writing(path, Intent.REMOVE, owner) as (real, place, said):
            had_content = bool(_head_for_writing(place))
            with atomic.replacing(Path(place.name), dir_fd=place.folder) as file:
                file.write(data)
        return Written(real, len(data), notices=said, replaced=had_content)

    def append(
        self, path: str | Path, text: str, owner: StepOwner | None = None, *, create: bool = True
    ) -> Written:
        """Add `text` in place, so that a program that has the file open loses nothing."""
        data = _encode(text)
        flags = os.O_WRONLY | os.O_APPEND | (os.O_CREAT if create else 0)
        with self._writing(path, Intent.APPEND, owner, create=create) as (real, place, said):
            head = _head_for_writing(place)
            if head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
                cause = f"Nothing was written: {real.name!r} is UTF-16, and the content is UTF-8."
                raise AdvisedError(ErrorCode.FILE_ERROR, cause, workspace_notices.open_in_python())
            styled = _with_line_ends_of(head, data)
            with open(place.open(flags), "ab", buffering=0) as file:
                _append_whole(file, styled)
        return Written(real, len(styled), styled != data, said)

    def list(self, path: str | Path, *, offset: int = 0, limit: int) -> Listing:
        """Entries from number `offset` on, folders first, in about `limit` characters."""
        lines: list[str] = []
        with self._resolved(path, "list") as place, place.entries() as found:
            entries = sorted(found, key=lambda e: (not e.is_dir(follow_symlinks=False), e.name))
            for entry in entries[offset:]:
                line = self._masker.mask(_describe(entry))
                limit -= len(line) + 1
                if limit < 0 and lines:
                    break
                lines.append(line)
        end = offset + len(lines)
        return Listing(tuple(lines), len(entries), end if end < len(entries) else None)

    def _read_for_editing(self, path: str | Path) -> tuple[str, os.stat_result]:
        """The file's text, with bytes that are not UTF-8 as surrogates, and its status."""
        with self._resolved(path, "edit") as place, open(place.open(os.O_RDONLY), "rb") as file:
            status = os.fstat(file.fileno())
            if status.st_size > MAX_EDITED_BYTES:
                raise AdvisedError(
                    ErrorCode.LIMIT_ERROR,
                    f"Nothing was changed: {str(path)!r} has {status.st_size:,} bytes, and the "
                    f"limit for an edit is {MAX_EDITED_BYTES:,}.",
                    workspace_notices.open_in_python(),
                )
            check_is_text(file, str(path))
            self._learn_secrets()
            learn_from_dotenv(self._masker, path, file)
            file.seek(0)
            return file.read(status.st_size).decode(errors="surrogateescape"), status

    @contextmanager
    def _resolved(self, path: str | Path, verb: str) -> Iterator[OpenParent]:
        access = self._access
        with _explaining(path, verb), open_parent(access.resolve(path), root=access.root) as place:
            yield place

    @contextmanager
    def _writing(
        self, path: str | Path, intent: Intent, owner: StepOwner | None, *, create: bool = True
    ) -> Iterator[tuple[Path, OpenParent, Sequence[Notice]]]:
        with _explaining(path, "write"):
            real = self._access.resolve(path, write=True)
            if str(path).endswith("/"):
                raise OSError(errno.EISDIR, "It is a folder")
            with (
                self._record(real, intent, owner) as said,
                atomic.naming_full_disk(real.parent),
                open_parent(real, create_parents=create, root=self._access.root) as place,
            ):
                yield real, place, said


@contextmanager
def _explaining(path: str | Path, verb: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise AdvisedError(
            ErrorCode.FILE_ERROR,
            f"Cannot {verb} {str(path)[:300]!r}: {error.strerror}.",
            _NEXT_STEPS.get(error.errno, "Check the path, or choose another."),
        ) from error


def _append_whole(file: BinaryIO, data: bytes) -> None:
    """A full disk can take a part, which is then cut off again, unless more has followed it."""
    start, written = os.fstat(file.fileno()).st_size, 0
    try:
        while written < len(data):
            written += file.write(data[written:])
    except OSError:
        if os.fstat(file.fileno()).st_size == start + written:
            file.truncate(start)
        raise


def _encode(text: str) -> bytes:
    if marker := MARKER.search(text):
        raise AdvisedError(
            ErrorCode.FILE_ERROR,
            f"Nothing was written: the content holds {marker[0]}, which stands for a secret that "
            "Recoil hid, and would take its place.",
            workspace_notices.keep_secret(),
        )
    try:
        return text.encode()
    except UnicodeEncodeError as error:
        cause = f"Nothing was written: character {error.start} of the content is a lone surrogate."
        raise AdvisedError(
            ErrorCode.INVALID_ARGUMENT, cause, workspace_notices.write_bytes()
        ) from error


def _head_for_writing(place: OpenParent) -> bytes:
    """The start of the file here, if any. Raises if it is read-only or not a regular file."""
    with suppress(FileNotFoundError), open(place.open(os.O_RDWR), "rb") as file:
        return file.read(SAMPLE_BYTES)
    return b""


def _check_unchanged(place: OpenParent, before: os.stat_result) -> None:
    """Raise if the file is read-only, or is no longer as it was when it had the status `before`."""
    with open(place.open(os.O_RDWR), "rb") as file:
        now = os.fstat(file.fileno())
    if (now.st_size, now.st_mtime_ns) != (before.st_size, before.st_mtime_ns):
        raise RecoilError(
            ErrorCode.FILE_ERROR,
            f"Nothing was changed: another program wrote to {place.name!r} during the edit.",
            "Read it again, and repeat the edit.",
        )


def _with_line_ends_of(head: bytes, data: bytes) -> bytes:
    """Models write LF whatever they read. Text that holds a CR says what it wants, and is kept."""
    if b"\r" not in data and 0 < head.count(b"\n") == head.count(b"\r\n"):
        return data.replace(b"\n", b"\r\n")
    return data


def _describe(entry: os.DirEntry[str]) -> str:
    name = entry.name if entry.name.isprintable() else repr(entry.name)
    try:
        status = entry.stat(follow_symlinks=False)
    except OSError:
        return name
    if stat.S_ISDIR(status.st_mode):
        return f"{name}/"
    if stat.S_ISREG(status.st_mode):
        return f"{name}  ({status.st_size} bytes)"
    return f"{name}  ({'symlink' if stat.S_ISLNK(status.st_mode) else 'special file'})"
