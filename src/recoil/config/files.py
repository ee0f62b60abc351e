"""Reading and editing settings files, some of which sandboxed code can write."""

import os
import stat
import tomllib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from recoil.errors import ErrorCode, RecoilError
from recoil.paths import private_folder

FILE_NAME = "recoil.toml"
FORMAT_VERSION = 1
MAX_FILE_BYTES = 1024 * 1024
# An edit takes milliseconds, so a longer wait means that its holder is stuck.
LOCK_TIMEOUT_SECONDS = 10

# Opening a named pipe would otherwise wait for a writer, and hang the server.
_SAFE_OPEN = getattr(os, "O_NONBLOCK", 0) | getattr(os, "O_NOFOLLOW", 0)


def read_file(
    path: Path, *, inside: Path | None = None, limit: int = MAX_FILE_BYTES
) -> bytes | None:
    """The content of a settings file, or None if there is none.

    With `inside`, a symlink that leads out of that folder is refused.
    """
    target = Path(os.path.realpath(path))
    if inside is not None and not target.is_relative_to(inside):
        raise _unreadable(path, f"it is a symlink that leads out of {inside}", "Copy the file in.")
    try:
        with open(
            target, "rb", opener=lambda name, flags: os.open(name, flags | _SAFE_OPEN)
        ) as file:
            if not stat.S_ISREG(os.fstat(file.fileno()).st_mode):
                raise _unreadable(path, "it is not a regular file", "Remove it.")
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
        table = tomllib.loads(content.decode("utf-8-sig"))
    except UnicodeDecodeError as error:
        raise _unreadable(path, "it is not UTF-8 text", "Save it as UTF-8.") from error
    except RecursionError as error:
        raise _unreadable(path, "its values are nested too deeply", "Flatten them.") from error
    except ValueError as error:
        raise _unreadable(
            path, f"it is not valid TOML: {error}", 'Correct it; a line reads key = "text".'
        ) from error
    if table.pop("version", FORMAT_VERSION) != FORMAT_VERSION:
        raise _unreadable(
            path,
            "its `version` is not one that this Recoil knows",
            f"Upgrade Recoil, or write version = {FORMAT_VERSION}.",
        )
    return table


def stamp(path: str) -> tuple[int, ...] | None:
    """A value that changes when the file does. Unlike mtime, ctime cannot be set back."""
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


def _unreadable(path: Path, reason: str | None, next_step: str) -> RecoilError:
    return RecoilError(ErrorCode.FILE_ERROR, f"Cannot read {path}: {reason}.", next_step)
