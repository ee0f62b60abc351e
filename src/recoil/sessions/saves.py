"""Saved sessions on disk.

Format 1: the line `recoil-save`, a line of JSON (`format`, `python`, `env`), the kernel's pickles,
then the SHA-256 of all that. The server copies and checks the bytes; it never unpickles them.
"""

import hashlib
import json
import os
import re
import stat
from collections.abc import Mapping
from pathlib import Path
from typing import Any, BinaryIO

from recoil.base import atomic
from recoil.base.paths import Paths, private_folder, project_key
from recoil.errors import ErrorCode, RecoilError

FORMAT = 1
_MAGIC = b"recoil-save\n"
_SUFFIX = ".recoil"
_NAME = re.compile(r"\w[\w. -]{0,63}")
_CHUNK_BYTES = 1 << 20
_DIGEST_BYTES = hashlib.sha256().digest_size


class Saves:
    """One project's saves. Another project's code never gets to read them, or to supply them."""

    def __init__(self, paths: Paths, project: Path) -> None:
        self._root = paths.saves
        self._folder = paths.saves / project_key(project)

    def path(self, name: str) -> Path:
        if not _NAME.fullmatch(name):
            raise RecoilError(
                ErrorCode.INVALID_ARGUMENT,
                f"{name[:80]!r} cannot name a save.",
                "Use up to 64 letters, digits, spaces, dots, hyphens and underscores.",
            )
        return self._folder / (name + _SUFFIX)

    def store(self, name: str, pickles: Path, python: str, env: Mapping[str, str]) -> int:
        """Returns the size in bytes."""
        header = json.dumps({"format": FORMAT, "python": _minor(python), "env": dict(env)})
        start = _MAGIC + header.encode() + b"\n"
        digest = hashlib.sha256(start)
        private_folder(self._root)
        private_folder(self._folder)
        with (
            _open_transfer_file(pickles) as source,
            atomic.replacing(self.path(name), private=True) as file,
        ):
            file.write(start)
            while chunk := source.read(_CHUNK_BYTES):
                digest.update(chunk)
                file.write(chunk)
            file.write(digest.digest())
            return file.tell()

    def fetch(self, name: str, pickles: Path, python: str) -> dict[str, str]:
        """Write the pickles of a save to the new file `pickles`. Returns the session's `env`."""
        path = self.path(name)
        if not path.is_file():
            names = sorted(
                each.name.removesuffix(_SUFFIX) for each in self._folder.glob(f"*{_SUFFIX}")
            )
            known = f"Saves of this project: {', '.join(names)}." if names else "Save one first."
            raise RecoilError(ErrorCode.SESSION_ERROR, f"There is no save named {name!r}.", known)
        with path.open("rb") as file, pickles.open("xb") as target:
            start = file.read(len(_MAGIC)) + file.readline(_CHUNK_BYTES)
            header = _parse_header(name, start)
            digest = hashlib.sha256(start)
            left = os.fstat(file.fileno()).st_size - len(start) - _DIGEST_BYTES
            while left > 0 and (chunk := file.read(min(left, _CHUNK_BYTES))):
                digest.update(chunk)
                left -= target.write(chunk)
            if file.read() != digest.digest():
                raise _damaged(name)
        if header["python"] != _minor(python):
            raise RecoilError(
                ErrorCode.ENV_ERROR,
                f"Save {name!r} was made with Python {header['python']}, and this session has "
                f"{_minor(python)}; functions and classes do not carry across versions.",
                f"Resume it in a session whose environment has Python {header['python']}.",
            )
        return dict(header["env"])


def _parse_header(name: str, start: bytes) -> dict[str, Any]:
    try:
        header: dict[str, Any] = json.loads(start.removeprefix(_MAGIC))
        newer = header["format"] > FORMAT
    except (ValueError, LookupError, TypeError, RecursionError):
        raise _damaged(name) from None
    if newer:
        raise RecoilError(
            ErrorCode.FILE_ERROR,
            f"Save {name!r} has format {header['format']}, and this Recoil reads up to {FORMAT}.",
            "Upgrade Recoil.",
        )
    return header


def _damaged(name: str) -> RecoilError:
    return RecoilError(
        ErrorCode.FILE_ERROR,
        f"Save {name!r} is damaged, and nothing was loaded from it.",
        "Restore the file from a backup, or rebuild the state and save it again.",
    )


def _open_transfer_file(path: Path) -> BinaryIO:
    """The user's code can put anything at `path`, such as a link to a file that it cannot read."""
    flags = getattr(os, "O_NOFOLLOW", 0) | getattr(os, "O_NONBLOCK", 0)
    file = open(path, "rb", opener=lambda name, usual: os.open(name, usual | flags))  # noqa: SIM115
    if not stat.S_ISREG(os.fstat(file.fileno()).st_mode):
        file.close()
        raise OSError(f"{path} is not a regular file")
    return file


def _minor(version: str) -> str:
    return ".".join(version.split(".")[:2])
