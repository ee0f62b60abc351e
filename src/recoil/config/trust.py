"""Which of a project's files the user has accepted.

Code can write to the project, so acceptance is tied to content and stored outside it.
"""

import hashlib
import json
import shlex
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from recoil.base import atomic
from recoil.base.paths import Paths
from recoil.config.files import FORMAT_VERSION, editing
from recoil.errors import ErrorCode, RecoilError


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
    """The package indexes that a project's files set, however those files otherwise change."""
    text = "\n".join(indexes)
    return Claim(project / "(package indexes)", text.encode(errors="backslashreplace"), text)


def trust_command(project: Path) -> str:
    return f"recoil trust --project {shlex.quote(str(project))}"


class TrustStore:
    """Reads the store on every question, so that `recoil trust` reaches a running server."""

    def __init__(self, paths: Paths) -> None:
        self.file = paths.config / "trust.json"

    def is_trusted(self, path: Path, content: bytes) -> bool:
        return self._digests().get(_key(path)) == _digest(content)

    def accepts(self, claim: Claim) -> bool:
        return not claim.content or self.is_trusted(claim.path, claim.content)

    def accept(self, path: Path, content: bytes) -> None:
        with self._changing() as digests:
            digests[_key(path)] = _digest(content)

    def withdraw(self, folder: Path) -> list[Path]:
        """Forget every accepted file under `folder`, and return them."""
        with self._changing() as digests:
            inside = [Path(key) for key in digests if Path(key).is_relative_to(folder)]
            for path in inside:
                del digests[str(path)]
        return inside

    @contextmanager
    def _changing(self) -> Iterator[dict[str, str]]:
        with editing(self.file):
            digests = self._digests()
            yield digests
            stored = {"version": FORMAT_VERSION, "files": digests}
            atomic.write_text(self.file, json.dumps(stored, indent=2) + "\n", private=True)

    def _digests(self) -> dict[str, str]:
        try:
            match json.loads(self.file.read_bytes()):
                case {"version": version, "files": dict(digests)} if version == FORMAT_VERSION:
                    return digests
            problem = "it is not in a format that this version of Recoil knows"
        except FileNotFoundError:
            return {}
        except (OSError, ValueError) as error:
            problem = str(error)
        raise RecoilError(
            ErrorCode.FILE_ERROR,
            f"Cannot read {self.file}: {problem}.",
            "Upgrade Recoil, or delete the file and run `recoil trust` again.",
        )


def _key(path: Path) -> str:
    # The file itself is not resolved: a link to another project's file must not borrow its trust.
    return str(path.parent.resolve() / path.name)


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()
