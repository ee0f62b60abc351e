"""The bearer tokens of a hosted server, and the owners that they stand for.

A token is 256 random bits, so its SHA-256 cannot be reversed and needs no salt. A name outlives
its token, because the owner's files do.
"""

import hashlib
import re
import secrets
import shutil
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated, Literal

from pydantic import AfterValidator, BaseModel

from recoil.base.paths import Paths
from recoil.config.files import StoredFile
from recoil.errors import ErrorCode, RecoilError

# Lets secret scanners recognise a leaked token.
_PREFIX = "recoil_"
# A name is a folder's, on any system: Windows keeps some for devices, and drops a final dot.
_NAME = re.compile(
    r"(?!(?:con|prn|aux|nul|com\d|lpt\d)(?:\.|$))\w[\w.@-]{0,63}(?<!\.)", re.ASCII | re.IGNORECASE
)


def digest_of(token: str) -> str:
    return hashlib.sha256(token.encode()).hexdigest()


def _folder_name(name: str) -> str:
    if not _NAME.fullmatch(name):
        raise ValueError("not usable as a folder's name")
    return name


class Token(BaseModel):
    """An owner's token, as stored. `sha256` is None once it is revoked.

    `projects` are the folders that this owner alone is given.
    """

    name: Annotated[str, AfterValidator(_folder_name)]
    sha256: str | None
    created: datetime
    metrics_only: bool = False
    projects: list[Path] = []

    @property
    def runs_code(self) -> bool:
        return self.sha256 is not None and not self.metrics_only


class _Stored(BaseModel):
    """The format of `tokens.json`."""

    version: Literal[1]
    tokens: list[Token] = []


class TokenStore:
    """Reads and edits `tokens.json`."""

    def __init__(self, paths: Paths) -> None:
        self.file = paths.config / "tokens.json"
        self._stored = StoredFile(self.file, _Stored, " and add the tokens again")
        self._paths = paths

    def read(self) -> list[Token]:
        """All tokens, oldest first, the revoked ones included."""
        return self._stored.read().tokens

    def add(self, name: str, *, metrics_only: bool = False) -> str:
        """Make and return a token, of which only the hash is stored.

        A revoked owner regains their files.
        """
        if not _NAME.fullmatch(name):
            raise _refusal(
                f"{name[:80]!r} cannot name an owner, since it also names their folder.",
                "Use up to 64 of A-Z, a-z, 0-9 and _ . @ -, such as ada or ada@example.com.",
            )
        secret = _PREFIX + secrets.token_urlsafe(32)
        now = datetime.now(UTC).replace(microsecond=0)
        token = Token(name=name, sha256=digest_of(secret), created=now, metrics_only=metrics_only)
        with self._stored.changing() as stored:
            for former in [each for each in stored.tokens if each.name.lower() == name.lower()]:
                _require_reusable(former, name)
                token.projects = former.projects
                stored.tokens.remove(former)
            stored.tokens.append(token)
        return secret

    def revoke(self, name: str) -> bool:
        """Revoke the owner's token. Returns False if it was revoked already."""
        with self._stored.changing() as stored:
            token = _named(stored.tokens, name)
            before, token.sha256 = token.sha256, None
        return before is not None

    def purge(self, name: str) -> None:
        """Delete a revoked owner's folders, and free their name and projects for others."""
        with self._stored.changing() as stored:
            token = _named(stored.tokens, name)
            if token.sha256:
                raise _refusal(f"{name} still has a token.", f"Run: recoil token revoke {name}")
            own = self._paths.for_owner(name)
            for folder in filter(Path.exists, (own.data, own.cache)):
                shutil.rmtree(folder)
            stored.tokens.remove(token)

    def owner_of(self, project: Path) -> str | None:
        """Who has been given `project`, or a folder above or below it."""
        return next((token.name for token in self.read() if _overlaps(token, project)), None)

    def offer_project(self, name: str, project: Path) -> None:
        """Assign `project` to `name` permanently, if they are the only owner and have no files."""
        workspace = self._paths.for_owner(name).workspace
        if self._may_take(self.read(), name, project) and not any(workspace.glob("*")):
            with self._stored.changing() as stored:
                if self._may_take(stored.tokens, name, project):
                    _named(stored.tokens, name).projects.append(project)

    def _may_take(self, tokens: list[Token], name: str, project: Path) -> bool:
        return (
            [token.name for token in tokens if token.runs_code] == [name]
            and not any(_overlaps(token, project) for token in tokens)
            and not project.is_relative_to(self._paths.data)
        )


def _overlaps(token: Token, project: Path) -> bool:
    return any(project.is_relative_to(own) or own.is_relative_to(project) for own in token.projects)


def _require_reusable(former: Token, name: str) -> None:
    if former.name != name:
        cause = f"{name} differs from the owner {former.name} only in case."
        raise _refusal(cause, f"Write {former.name}, or choose another name.")
    if former.sha256:
        advice = f"To replace it, first run: recoil token revoke {name}"
        raise _refusal(f"{name} already has a token.", advice)


def _named(tokens: list[Token], name: str) -> Token:
    if found := next((token for token in tokens if token.name == name), None):
        return found
    raise _refusal(f"There is no token named {name[:80]!r}.", "See: recoil token list --all")


def _refusal(cause: str, next_step: str) -> RecoilError:
    return RecoilError(ErrorCode.INVALID_ARGUMENT, cause, next_step)
