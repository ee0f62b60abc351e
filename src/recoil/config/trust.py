"""Which of a project's files the user has accepted.

Code can write to the project, so acceptance is tied to content and stored outside it.
"""

import hashlib
import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from pydantic import BaseModel

from recoil.base.paths import Paths
from recoil.config.files import StoredFile


@dataclass(frozen=True)
class Claim:
    """What one file asks for.

    `content` is what the trust is tied to: the whole file, or just the part that needs trust, so
    that other edits keep it. `shown` is what the user reads before accepting.
    """

    path: Path
    content: bytes
    shown: str


def index_claim(project: Path, indexes: Sequence[str]) -> Claim:
    """A claim on a project's package indexes alone. Other edits to its files keep the trust."""
    text = "\n".join(indexes)
    return Claim(project / "(package indexes)", text.encode(errors="backslashreplace"), text)


def trust_command(project: Path) -> str:
    return f"recoil trust --project {shlex.quote(str(project))}"


class _Stored(BaseModel):
    """The format of `trust.json`."""

    version: Literal[1]
    # The digest of what was accepted, by path.
    files: dict[str, str] = {}


class TrustStore:
    """The files that the user trusts.

    It is read at each check, so a running server sees changes.
    """

    def __init__(self, paths: Paths) -> None:
        self.file = paths.config / "trust.json"
        self._stored = StoredFile(self.file, _Stored, " and run `recoil trust` again")

    def is_trusted(self, path: Path, content: bytes) -> bool:
        return self._stored.read().files.get(_key(path)) == _digest(content)

    def accepts(self, claim: Claim) -> bool:
        return not claim.content or self.is_trusted(claim.path, claim.content)

    def accept(self, path: Path, content: bytes) -> None:
        with self._stored.changing() as stored:
            stored.files[_key(path)] = _digest(content)

    def withdraw(self, folder: Path) -> list[Path]:
        """Forget every accepted file under `folder`, and return them."""
        with self._stored.changing() as stored:
            inside = [Path(key) for key in stored.files if Path(key).is_relative_to(folder)]
            for path in inside:
                del stored.files[str(path)]
        return inside


def _key(path: Path) -> str:
    # The file itself is not resolved: a link to another project's file must not borrow its trust.
    return str(path.parent.resolve() / path.name)


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()
