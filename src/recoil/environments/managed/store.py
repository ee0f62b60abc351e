"""Named environments: one folder each under a base folder, with their descriptions beside them."""

import asyncio
import json
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from recoil.base import atomic
from recoil.environments.environment import Environment, EnvironmentLayout, kind_of
from recoil.environments.find.interpreters import inspect
from recoil.environments.managed.locks import changing, try_changing
from recoil.environments.managed.staging import discard, remove_leftovers, targets_with_leftovers
from recoil.environments.reading import Table, read_json, table
from recoil.environments.services import EnvironmentServices, Progress
from recoil.errors import ErrorCode, RecoilError

FORMAT_VERSION = 1
MAX_DESCRIPTION_CHARS = 1000
RESERVED_NAMES = ("node_modules", "temp", "tmp")
_NAME = re.compile(r"[A-Za-z0-9_-]{1,64}")


class ConfirmationRequired(RecoilError):
    """The deletion would go ahead with `confirm`."""


@dataclass(frozen=True)
class ManagedEnvironment:
    name: str
    prefix: Path
    description: str
    is_default: bool


class Store:
    """The layout is that of mcp-python-executor, so that its folders open as they are."""

    def __init__(
        self, services: EnvironmentServices, base: Path, default_name: str = "default"
    ) -> None:
        self._services = services
        self.base = base.resolve()
        self.default_name = default_name
        self._metadata_file = self.base / "venv_metadata.json"

    def exists(self, name: str) -> bool:
        return is_valid_name(name) and kind_of(self.base / name) is not None

    def list(self) -> Sequence[ManagedEnvironment]:
        self._sweep()
        names = sorted(folder.name for folder in self.base.glob("*") if self.exists(folder.name))
        return self._named(names)

    def get(self, name: str) -> ManagedEnvironment:
        self._require(name)
        return self._named([name])[0]

    def place(self, name: str, reason: str = "a named environment") -> EnvironmentLayout:
        prefix = self._prefix(name)
        return EnvironmentLayout(
            prefix, name, reason, modifiable=not prefix.is_symlink(), managed=True
        )

    async def open(self, name: str) -> Environment:
        self._require(name)
        return await inspect(self._services, self.place(name))

    async def create(
        self,
        name: str,
        *,
        python: str | None = None,
        kind: str = "venv",
        description: str | None = None,
        exist_ok: bool = False,
        on_output: Progress = None,
    ) -> Environment:
        from recoil.environments.managed.creation import create_environment

        prefix = self._prefix(name)
        if description is not None:
            _check_description(description)
            self._metadata()
        if not (exist_ok and self.exists(name)):
            self._sweep()
            async with changing(self._services.paths, prefix, on_output):
                if not self.exists(name):
                    await create_environment(self._services, prefix, kind, python, on_output)
                elif not exist_ok:
                    raise RecoilError(
                        ErrorCode.ENV_ERROR,
                        f"The environment {name} already exists.",
                        "Use it, delete it first, or choose another name.",
                    )
        if description is not None:
            await self.describe(name, description)
        return await self.open(name)

    async def describe(self, name: str, description: str) -> None:
        _check_description(description)
        if name == self.default_name:  # It exists as far as the user can tell.
            await self.create(name, exist_ok=True)
        self._require(name)
        async with changing(self._services.paths, self._metadata_file):
            metadata = self._metadata()
            entry = {"description": description, "version": FORMAT_VERSION}
            self._write_metadata({**metadata, name: table(metadata, name) | entry})

    async def delete(
        self,
        name: str,
        *,
        confirm: bool = False,
        in_use: Callable[[Path], Sequence[str]] = lambda prefix: (),
    ) -> None:
        """`in_use` names the sessions that run in the environment at a prefix."""
        prefix = self._prefix(name)
        async with changing(self._services.paths, prefix):
            if not confirm:
                self._require_dispensable(name, in_use(prefix))
            self._require(name)
            self._metadata()  # A fault in it must stop the deletion before it starts.
            await asyncio.to_thread(discard, prefix)
            async with changing(self._services.paths, self._metadata_file):
                metadata = self._metadata()
                if metadata.pop(name, None) is not None:
                    self._write_metadata(metadata)

    def _named(self, names: Sequence[str]) -> Sequence[ManagedEnvironment]:
        try:
            metadata = self._metadata()
        except RecoilError:  # The environments are still usable; `describe` reports the fault.
            metadata = {}
        descriptions = (str(table(metadata, name).get("description") or "") for name in names)
        return [
            ManagedEnvironment(name, self.base / name, description, name == self.default_name)
            for name, description in zip(names, descriptions, strict=True)
        ]

    def _require_dispensable(self, name: str, sessions: Sequence[str]) -> None:
        if name == self.default_name:
            cause = f"{name} is the default environment."
        elif sessions:
            cause = f"{name} is in use by session {', '.join(sessions)}."
        else:
            return
        raise ConfirmationRequired(
            ErrorCode.ENV_ERROR, cause, "Call again with confirm=true to delete it."
        )

    def _prefix(self, name: str) -> Path:
        if not is_valid_name(name):
            raise RecoilError(
                ErrorCode.INVALID_ARGUMENT,
                f"{name[:80]!r} cannot be the name of an environment.",
                f"Use 1 to 64 of A-Z a-z 0-9 _ -, other than {', '.join(RESERVED_NAMES)}.",
            )
        return self.base / name

    def _require(self, name: str) -> None:
        if kind_of(self._prefix(name)) is None:
            known = ", ".join(named.name for named in self.list()) or "none"
            raise RecoilError(
                ErrorCode.ENV_ERROR,
                f"There is no named environment {name}.",
                f"Create it, or use one that exists: {known}.",
            )

    def _sweep(self) -> None:
        """Remove what a killed server left unfinished."""
        for target in targets_with_leftovers(self.base):
            with try_changing(self._services.paths, target) as held:
                if held:
                    remove_leftovers(target)

    def _metadata(self) -> Table:
        return read_json(self._metadata_file, inside=self.base)

    def _write_metadata(self, metadata: Table) -> None:
        atomic.write_text(self._metadata_file, json.dumps(metadata, indent=2) + "\n")


def is_valid_name(name: str) -> bool:
    return bool(_NAME.fullmatch(name)) and name.lower() not in RESERVED_NAMES


def _check_description(description: str) -> None:
    if len(description) > MAX_DESCRIPTION_CHARS:
        raise RecoilError(
            ErrorCode.INVALID_ARGUMENT,
            f"The description has {len(description):,} characters.",
            f"Shorten it to {MAX_DESCRIPTION_CHARS:,}.",
        )
