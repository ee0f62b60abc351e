"""Reading and editing settings files, some of which sandboxed code can write."""

import os
import re
import stat
import tomllib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from recoil.base.paths import private_folder
from recoil.errors import ErrorCode, RecoilError

FILE_NAME = "recoil.toml"
FORMAT_VERSION = 1
MAX_FILE_BYTES = 1024 * 1024
# An edit takes milliseconds, so a longer wait means that its holder is stuck.
LOCK_TIMEOUT_SECONDS = 10

# Opening a named pipe would otherwise wait for a writer, and hang the server.
_SAFE_OPEN = getattr(os, "O_NONBLOCK", 0) | getattr(os, "O_NOFOLLOW", 0)
# tomllib's time and memory grow with the square of the number of parts in a dotted key.
_DEEP_KEY = re.compile(r"""(?:\.[ \t]*+(?:[\w-]++|"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+')[ \t]*+){32}""")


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


def load_toml(text: str) -> dict[str, Any]:
    """Parse TOML that code may have written. ValueError, with a short reason, if it is not fit."""
    if _DEEP_KEY.search(text):
        raise ValueError("its keys are nested too deeply")
    try:
        return tomllib.loads(text)
    except RecursionError:
        raise ValueError("its values are nested too deeply") from None
    except ValueError as error:
        raise ValueError(f"it is not valid TOML: {str(error)[-200:]}") from None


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
