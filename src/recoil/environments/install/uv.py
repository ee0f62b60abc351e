"""Running uv in the sandbox, with or without the network."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Self

import tomlkit
from uv import find_uv_bin

from recoil.base.paths import private_folder
from recoil.environments.find.workspaces import workspace_root
from recoil.environments.indexes.project_indexes import project_indexes
from recoil.environments.indexes.user_indexes import UserIndexes, read_user_indexes
from recoil.environments.install.required_version import (
    merged_without_requirement,
    unmet_requirement,
)
from recoil.environments.reading import read_pyproject, table
from recoil.environments.services import EnvironmentServices, Progress
from recoil.processes.launch import Completed


@dataclass(frozen=True)
class UvCommand:
    """The arguments of a uv command, and the lines of the requirements file on its stdin."""

    arguments: tuple[str, ...]
    lines: tuple[str, ...] = ()

    @classmethod
    def install(cls, lines: Sequence[str], *options: str) -> Self:
        return cls(("pip", "install", "--no-compile-bytecode", "-r", "-", *options), tuple(lines))

    @property
    def is_pip(self) -> bool:
        return self.arguments[0] == "pip"

    @property
    def reads_project(self) -> bool:
        """Whether uv takes requirements from the project's pyproject.toml."""
        sources = ("pyproject.toml", "--group")
        return not self.is_pip or any(word.startswith(sources) for word in self.arguments)

    def adding(self, *arguments: str | Path) -> Self:
        return replace(self, arguments=(*self.arguments, *map(str, arguments)))


@dataclass(frozen=True)
class Uv:
    """Runs Recoil's own uv in the sandbox, with the user's index settings.

    With a `project`, uv also reads that project's settings: check their trust first.
    """

    services: EnvironmentServices
    project: Path | None = None

    async def run(
        self,
        command: UvCommand,
        *,
        online: bool = False,
        indexes: bool = True,
        read: Iterable[Path] = (),
        write: Iterable[Path] = (),
        variables: Mapping[str, str] = {},
        settings: Mapping[str, object] = {},
        on_output: Progress = None,
    ) -> Completed:
        """Run `command`. `online` gives it the network and the user's credentials.

        Otherwise uv keeps to its cache, and whatever it starts has the session's network policy.
        An empty value in `variables` unsets that variable.
        """
        services, program = self.services, Path(find_uv_bin())
        user = self.user_indexes if indexes else UserIndexes({}, {}, ())
        user = user if online else user.without_credentials()
        cache = services.installer_folder("uv")
        # A hard link would let an edit in one environment reach the cache, and `clone` falls back
        # on one where the file system cannot clone.
        own = {"UV_LINK_MODE": "copy", "UV_CACHE_DIR": str(cache), "UV_NO_WRAP": "1", **variables}
        in_file, finds_own = {**user.uv_settings, **settings}, self._has_own_settings()
        if finds_own and self.project and unmet_requirement(self.project):
            in_file, finds_own = merged_without_requirement(self.project, in_file), False
        with services.scratch_folder() as scratch:
            file = private_folder(scratch / "uv") / "uv.toml"
            file.write_bytes(tomlkit.dumps(in_file).encode())
            if not finds_own:
                own["UV_CONFIG_FILE"] = str(file)
            given = services.installer_variables(scratch) | user.variables | own
            return await services.run(
                (program, *([] if online else ["--offline"]), *command.arguments),
                read=(program, *user.files, *read),
                write=(cache, scratch, *write),
                online=online,
                variables={name: value for name, value in given.items() if value},
                cwd=self.project or scratch,
                stdin=os.fsencode("\n".join(command.lines)),
                on_output=on_output,
            )

    @cached_property
    def user_indexes(self) -> UserIndexes:
        has_index = bool(self.project and project_indexes(self.project))
        indexes = read_user_indexes(project_has_index=has_index)
        secrets = {**indexes.variables, "UV_CONFIG": str(indexes.uv_settings)}
        self.services.masker.learn(secrets, withheld=True)
        return indexes

    def _has_own_settings(self) -> bool:
        """Whether the project has settings for uv.

        Without any, uv would search the folders above, which the sandbox may not read.
        """
        if self.project is None:
            return False
        root = workspace_root(self.project)
        return (root / "uv.toml").exists() or "uv" in table(read_pyproject(root), "tool")
