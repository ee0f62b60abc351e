"""Running uv in the sandbox, with or without the network."""

import os
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Self

import tomlkit
from uv import find_uv_bin

from recoil.base.paths import private_folder
from recoil.environments.file_stamps import FileStamps
from recoil.environments.find.workspaces import workspace_root
from recoil.environments.indexes.project_indexes import project_indexes
from recoil.environments.indexes.user_indexes import UserIndexes, read_user_indexes
from recoil.environments.reading import read_toml, table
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

    def adding(self, *arguments: str | Path) -> Self:
        return replace(self, arguments=(*self.arguments, *map(str, arguments)))


@contextmanager
def scratch_folder(services: EnvironmentServices) -> Iterator[Path]:
    """A folder for one installer process, which no other code can reach."""
    runs = services.installer_folder("runs")
    with tempfile.TemporaryDirectory(dir=runs, ignore_cleanup_errors=True) as folder:
        yield Path(folder)


def installer_variables(services: EnvironmentServices, scratch: Path) -> dict[str, str]:
    """The sandbox's variables, with no program or settings taken from where code can write."""
    folders = ("HOME", "TMPDIR", "XDG_CACHE_HOME", "XDG_DATA_HOME", "XDG_CONFIG_HOME", "APPDATA")
    own = dict.fromkeys(folders, str(scratch))
    own |= {"PATH": services.search_path(), "NO_COLOR": "1"}
    return services.access.inherited_variables() | own


class Uv:
    """With a `project`, uv also reads that project's settings: check their trust first."""

    def __init__(self, services: EnvironmentServices, project: Path | None = None) -> None:
        self._services = services
        self._project = project

    @cached_property
    def user_indexes(self) -> UserIndexes:
        indexes = read_user_indexes(
            project_has_index=bool(self._project and project_indexes(self._project))
        )
        secrets = {**indexes.variables, "UV_CONFIG": str(indexes.uv_settings)}
        self._services.masker.learn(secrets, withheld=True)
        return indexes

    async def run(
        self,
        command: UvCommand,
        *,
        online: bool,
        indexes: bool = True,
        read: Iterable[Path] = (),
        write: Iterable[Path] = (),
        variables: Mapping[str, str] = {},
        settings: Mapping[str, object] = {},
        on_output: Progress = None,
    ) -> Completed:
        """`online` turns the network on and brings the user's credentials.

        Otherwise uv keeps to its cache, and whatever it starts has the session's network policy.
        """
        services, program = self._services, Path(find_uv_bin())
        user = self.user_indexes if indexes else UserIndexes({}, {}, ())
        user = user if online else user.without_credentials()
        cache = services.installer_folder("uv")
        with scratch_folder(services) as scratch:
            file = private_folder(scratch / "uv") / "uv.toml"
            file.write_bytes(tomlkit.dumps({**user.uv_settings, **settings}).encode())
            policy = services.access.policy(
                read=(program, *user.files, *read), write=(cache, scratch, *write)
            )
            own = {
                "UV_CACHE_DIR": str(cache),
                # A hard link would let an edit in one environment reach the cache, and `clone`
                # falls back on one where the file system cannot clone.
                "UV_LINK_MODE": "copy",
                "UV_NO_WRAP": "1",
                **({} if self._has_own_settings() else {"UV_CONFIG_FILE": str(file)}),
            }
            return await services.launcher.run(
                (str(program), *([] if online else ["--offline"]), *command.arguments),
                policy=replace(policy, network="on") if online else policy,
                variables={
                    **installer_variables(services, scratch),
                    **user.variables,
                    **own,
                    **variables,
                },
                cwd=self._project or scratch,
                stdin=os.fsencode("\n".join(command.lines)),
                on_output=on_output,
            )

    def _has_own_settings(self) -> bool:
        """Without any, uv would search the folders above, which the sandbox may not read."""
        if self._project is None:
            return False
        root = workspace_root(self._project, FileStamps())
        pyproject = read_toml(root / "pyproject.toml", inside=root)
        return (root / "uv.toml").exists() or "uv" in table(pyproject, "tool")
