"""Named environments: one folder each under a base folder, with their descriptions beside them."""

import asyncio
import json
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

from recoil.base import atomic
from recoil.environments.environment import Environment, EnvironmentLayout, kind_of
from recoil.environments.find.interpreters import inspect
from recoil.environments.managed.staging import changing, discard, sweep
from recoil.environments.reading import Table, read_json, table
from recoil.environments.services import EnvironmentServices, Progress
from recoil.errors import ErrorCode, RecoilError

FORMAT_VERSION = 1
MAX_DESCRIPTION_CHARS = 1000
NAME_RULE = "1 to 64 of A-Z a-z 0-9 _ -"
RESERVED_NAMES = ("node_modules", "temp", "tmp")
_NAME = re.compile(r"[A-Za-z0-9_-]{1,64}")


class ConfirmationRequired(RecoilError):
    """The deletion would go ahead with `confirm`."""


class EnvironmentStore:
    """Creates, lists and deletes the named environments under `base`.

    The layout is that of mcp-python-executor, so that its folders open as they are.
    """

    def __init__(self, services: EnvironmentServices, base: Path, default: str = "default") -> None:
        self._services = services
        self.base = base.resolve()
        self.default_name = default
        self._metadata_file = self.base / "venv_metadata.json"

    def exists(self, name: str) -> bool:
        return is_valid_name(name) and kind_of(self.base / name) is not None

    def list(self) -> dict[str, str]:
        """The description of each environment, by its name."""
        sweep(self._services, self.base)
        metadata: Table = {}
        with suppress(RecoilError):  # The environments are still usable; `describe` reports it.
            metadata = self._metadata()
        names = sorted(folder.name for folder in self.base.glob("*") if self.exists(folder.name))
        return {name: str(table(metadata, name).get("description") or "") for name in names}

    def place(self, name: str, reason: str = "a named environment") -> EnvironmentLayout:
        if not is_valid_name(name):
            raise RecoilError(
                ErrorCode.INVALID_ARGUMENT,
                f"{name[:80]!r} cannot be the name of an environment.",
                f"Use {NAME_RULE}, other than {', '.join(RESERVED_NAMES)}.",
            )
        prefix = self.base / name
        return EnvironmentLayout(prefix, name, reason, not prefix.is_symlink(), managed=True)

    def require(self, name: str) -> None:
        if kind_of(self.place(name).path) is None:
            raise RecoilError(
                ErrorCode.ENV_ERROR,
                f"There is no named environment {name}.",
                f"Create it, or use one that exists: {', '.join(self.list()) or 'none'}.",
            )

    async def open(self, name: str) -> Environment:
        self.require(name)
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
        from recoil.environments.managed import creation

        services, prefix = self._services.reporting(on_output), self.place(name).path
        if description is not None:
            self._check_description(description)
        if not (exist_ok and self.exists(name)):
            sweep(services, self.base)
            async with changing(services, prefix):
                if not self.exists(name):
                    await creation.create(services, prefix, kind, python)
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
        self._check_description(description)
        if name == self.default_name:  # It exists as far as the user can tell.
            await self.create(name, exist_ok=True)
        self.require(name)
        async with changing(self._services, self._metadata_file):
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
        """Delete an environment. The default one, or one in use, needs `confirm`.

        `in_use` names the sessions that run in the environment at a prefix.
        """
        prefix, is_default = self.place(name).path, name == self.default_name
        async with changing(self._services, prefix):
            if not confirm and (is_default or in_use(prefix)):
                used = f"in use by session {', '.join(in_use(prefix))}"
                raise ConfirmationRequired(
                    ErrorCode.ENV_ERROR,
                    f"{name} is {'the default environment' if is_default else used}.",
                    "Call again with confirm=true to delete it.",
                )
            self.require(name)
            self._metadata()  # A fault in it must stop the deletion before it starts.
            await asyncio.to_thread(discard, prefix)
            async with changing(self._services, self._metadata_file):
                metadata = self._metadata()
                if metadata.pop(name, None) is not None:
                    self._write_metadata(metadata)

    def _check_description(self, description: str) -> None:
        """Raise, before anything is changed, if the description could not be stored."""
        if len(description) > MAX_DESCRIPTION_CHARS:
            raise RecoilError(
                ErrorCode.INVALID_ARGUMENT,
                f"The description has {len(description):,} characters.",
                f"Shorten it to {MAX_DESCRIPTION_CHARS:,}.",
            )
        self._metadata()

    def _metadata(self) -> Table:
        return read_json(self._metadata_file, inside=self.base)

    def _write_metadata(self, metadata: Table) -> None:
        atomic.write_text(self._metadata_file, json.dumps(metadata, indent=2) + "\n")


def is_valid_name(name: str) -> bool:
    return bool(_NAME.fullmatch(name)) and name.lower() not in RESERVED_NAMES
