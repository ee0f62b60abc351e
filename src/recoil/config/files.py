"""Reading and editing settings files, some of which sandboxed code can write."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Generic, TypeVar

from pydantic import BaseModel
from pydantic_core import to_jsonable_python

from recoil.base import atomic
from recoil.base.other_root import real_path
from recoil.base.paths import private_folder
from recoil.base.safe_files import load_toml, open_parent
from recoil.errors import ErrorCode, RecoilError

FILE_NAME = "recoil.toml"
FORMAT_VERSION = 1
MAX_FILE_BYTES = 1024 * 1024
_MAX_STORED_BYTES = 16 << 20
# An edit takes milliseconds, so a longer wait means that its holder is stuck.
LOCK_TIMEOUT_SECONDS = 10

Model = TypeVar("Model", bound=BaseModel)


def read_file(
    path: Path, *, inside: Path | None = None, limit: int = MAX_FILE_BYTES, root: int | None = None
) -> bytes | None:
    """The content of a settings file, or None if there is none.

    With `inside`, a symlink that leads out of that folder is refused. With `root`, the descriptor
    of a fork's root, the file is the fork's.
    """
    try:
        target = Path(real_path(path.absolute(), root))
        if inside is not None and not target.is_relative_to(inside):
            reason = f"it is a symlink that leads out of {inside}"
            raise _unreadable(path, reason, "Copy the file in.")
        with open_parent(target, root=root) as place, open(place.open(os.O_RDONLY), "rb") as file:
            content = file.read(limit + 1)
    except (FileNotFoundError, NotADirectoryError):
        return None
    except OSError as error:
        raise _unreadable(path, error.strerror, "Make it a readable file, or remove it.") from error
    if len(content) > limit:
        raise _unreadable(path, f"it is larger than {limit:,} bytes", "Shorten it.")
    return content


def parse_toml(path: Path, content: bytes) -> dict[str, Any]:
    """The keys of a settings file, apart from its `version`."""
    try:
        table = load_toml(content.decode("utf-8-sig"))
    except UnicodeDecodeError as error:
        raise _unreadable(path, "it is not UTF-8 text", "Save it as UTF-8.") from error
    except ValueError as error:
        raise _unreadable(path, str(error), 'Correct it; a line reads key = "text".') from error
    if table.pop("version", FORMAT_VERSION) != FORMAT_VERSION:
        raise _unreadable(
            path,
            "its `version` is not one that this Recoil knows",
            f"Upgrade Recoil, or write version = {FORMAT_VERSION}.",
        )
    return table


def stamp(path: str) -> tuple[int, ...] | None:
    """A value that changes when the file does. Unlike mtime, ctime cannot be set back."""
    # Each call looks at several files that seldom exist, and would pay for those exceptions.
    if not os.access(path, os.F_OK):
        return None
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_ino, status.st_size, status.st_ctime_ns, status.st_mtime_ns


@contextmanager
def editing(path: Path) -> Iterator[None]:
    """Keep other commands from changing one of the user's files, so that no edit is lost."""
    import filelock

    try:
        lock = private_folder(path.parent) / f".{path.name}.lock"
        with filelock.FileLock(lock, timeout=LOCK_TIMEOUT_SECONDS):
            yield
    except OSError as error:
        raise RecoilError(
            ErrorCode.FILE_ERROR,
            f"Cannot change {path}: {error.strerror or error}.",
            "Run this in your own terminal, as a user who may write there.",
        ) from error


class StoredFile(Generic[Model]):
    """One of Recoil's own JSON files.

    If the file is damaged, the error advises deleting it, and `after_deleting` completes that
    advice.
    """

    def __init__(self, path: Path, model: type[Model], after_deleting: str) -> None:
        self._path = path
        self._model = model
        self._after_deleting = after_deleting

    def read(self) -> Model:
        content = read_file(self._path, limit=_MAX_STORED_BYTES)
        try:
            fields = {"version": FORMAT_VERSION} if content is None else json.loads(content)
            return self._model.model_validate(fields)
        except (ValueError, RecursionError):
            reason = "it is damaged, or was written by a newer Recoil"
            next_step = f"Upgrade Recoil, or delete the file{self._after_deleting}."
            raise _unreadable(self._path, reason, next_step) from None

    def write(self, content: Model) -> None:
        # Unlike pydantic's own writer, this keeps a path that is not UTF-8.
        text = json.dumps(content.model_dump(), indent=2, default=_for_json)
        atomic.write_text(self._path, text + "\n", private=True)

    @contextmanager
    def changing(self) -> Iterator[Model]:
        with editing(self._path):
            content = self.read()
            yield content
            self.write(content)


def _for_json(value: object) -> object:
    return str(value) if isinstance(value, Path) else to_jsonable_python(value)


def _unreadable(path: Path, reason: str | None, next_step: str) -> RecoilError:
    return RecoilError(ErrorCode.FILE_ERROR, f"Cannot read {path}: {reason}.", next_step)
