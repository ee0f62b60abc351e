"""Saved sessions on disk.

Format 1: the line `recoil-save`, a line of JSON, the kernel's pickles, the cells as JSON, then the
SHA-256 of all that. The JSON line has `format`, `python` and `env`; `variables` and `cells_bytes`
are optional. The server copies and checks the pickles; it never loads them.
"""

import hashlib
import json
import os
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

from recoil.base import atomic
from recoil.base.paths import Paths, private_folder, project_key
from recoil.base.safe_files import open_regular
from recoil.base.scratch import locked_folder
from recoil.errors import ErrorCode, RecoilError
from recoil.model.results import SaveInfo

FORMAT = 1
_MAGIC = b"recoil-save\n"
_SUFFIX = ".recoil"
# Added to the name of a save that another has replaced. No save can be given such a name directly.
_PREVIOUS = "~previous"
_NAME = re.compile(rf"\w[\w. -]{{0,63}}({_PREVIOUS})?")
_CHUNK_BYTES = 1 << 20
_DIGEST_BYTES = hashlib.sha256().digest_size
_HEADER_BYTES = 16 << 20
_LISTED_VARIABLES = 1000


class Stored(NamedTuple):
    """A new save's size in bytes, and the name that the save which it replaced now has."""

    size: int
    previous: str | None


class Saves:
    """One project's saves. Code in another project can neither read nor supply them."""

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

    def check_new_name(self, name: str) -> None:
        self.path(name)
        if name.endswith(_PREVIOUS):
            cause = f"{name!r} is kept for the save that {name.removesuffix(_PREVIOUS)!r} replaces."
            raise RecoilError(ErrorCode.INVALID_ARGUMENT, cause, "Save under another name.")

    def listing(self) -> list[SaveInfo]:
        """The readable saves, newest first. Reads one line of each."""
        self._remove_abandoned_drafts()
        found = []
        for path in self._folder.glob(f"*{_SUFFIX}"):
            with suppress(OSError, RecoilError), path.open("rb") as file:
                header, _ = _read_header(path.stem, file)
                variables = tuple(header.get("variables", ()))
                found.append(SaveInfo(path.stem, variables, header["python"], path.stat().st_mtime))
        return sorted(found, key=lambda save: -save.saved_at)

    def store(
        self,
        name: str,
        pickles: Path,
        python: str,
        env: Mapping[str, str],
        variables: Sequence[str] = (),
        cells: Sequence[Any] = (),
    ) -> Stored:
        """Write a save, and keep the one that it replaces. `cells` is the history, as JSON data."""
        end = json.dumps(list(cells)).encode()
        header = {
            "format": FORMAT,
            "python": _minor(python),
            "env": dict(env),
            "variables": [variable[:64] for variable in variables[:_LISTED_VARIABLES]],
            "cells_bytes": len(end),
        }
        start = _MAGIC + json.dumps(header).encode() + b"\n"
        digest = hashlib.sha256(start)
        with atomic.naming_full_disk(self._folder):
            private_folder(self._root)
            private_folder(self._folder)
            self._remove_abandoned_drafts()
            with (
                locked_folder(self._folder.resolve(), wait=True),
                # The code can put anything there, such as a link to a file that it cannot read.
                open(open_regular(pickles), "rb") as source,
                atomic.replacing(self.path(name), private=True) as file,
            ):
                file.write(start)
                while chunk := source.read(_CHUNK_BYTES):
                    digest.update(chunk)
                    file.write(chunk)
                digest.update(end)
                file.write(end + digest.digest())
                file.flush()  # A full disk must show before the older saves move.
                os.fsync(file.fileno())
                return Stored(file.tell(), self._keep_previous(name))

    def _keep_previous(self, name: str) -> str | None:
        """Give the present save of this name a second name, and return that, if there is one."""
        current, previous = self.path(name), self.path(name + _PREVIOUS)
        if not current.is_file():
            return None
        link = self._folder / f".{current.name}.link.tmp"
        try:  # With a link, the name never lacks a save, even if the server is killed here.
            os.link(current, link)
        except OSError:
            link = current
        os.replace(link, previous)
        link.unlink(missing_ok=True)  # A rename onto another link of the same file does nothing.
        return previous.stem

    def cells(self, name: str) -> list[Any]:
        """The history in a save. Call `fetch` first, which checks the file."""
        with self.path(name).open("rb") as file:
            size = _read_header(name, file)[0].get("cells_bytes", 0)
            file.seek(-size - _DIGEST_BYTES, os.SEEK_END)
            return list(json.loads(file.read(size) or b"[]"))

    def fetch(self, name: str, pickles: Path, python: str) -> dict[str, str]:
        """Write the pickles of a save to the new file `pickles`. Returns the session's `env`."""
        path = self.path(name)
        self._remove_abandoned_drafts()
        if not path.is_file():
            names = sorted(save.name for save in self.listing())
            known = f"Saves of this project: {', '.join(names)}." if names else "Save one first."
            raise RecoilError(ErrorCode.SESSION_ERROR, f"There is no save named {name!r}.", known)
        with (
            atomic.naming_full_disk(pickles.parent),
            path.open("rb") as file,
            pickles.open("xb") as target,
        ):
            header, start = _read_header(name, file)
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

    def _remove_abandoned_drafts(self) -> None:
        """Remove the drafts of saves that were killed. A save under way holds the folder's lock."""
        with suppress(OSError), locked_folder(self._folder.resolve()):
            for draft in self._folder.glob(".*.tmp"):
                draft.unlink()


def _read_header(name: str, file: BinaryIO) -> tuple[dict[str, Any], bytes]:
    """The JSON line's content, and all the bytes that were read."""
    start = file.read(len(_MAGIC)) + file.readline(_HEADER_BYTES)
    try:
        header: dict[str, Any] = json.loads(start.removeprefix(_MAGIC))
        newer = header["format"] > FORMAT
        header["python"] = str(header.get("python"))
    except (ValueError, LookupError, TypeError, RecursionError):
        raise _damaged(name) from None
    if newer:
        raise RecoilError(
            ErrorCode.FILE_ERROR,
            f"Save {name!r} has format {header['format']}, and this Recoil reads up to {FORMAT}.",
            "Upgrade Recoil.",
        )
    return header, start


def _damaged(name: str) -> RecoilError:
    return RecoilError(
        ErrorCode.FILE_ERROR,
        f"Save {name!r} is damaged, and nothing was loaded from it.",
        "Restore the file from a backup, or rebuild the state and save it again.",
    )


def _minor(version: str) -> str:
    return ".".join(version.split(".")[:2])
