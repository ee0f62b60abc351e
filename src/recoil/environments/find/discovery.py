"""Choosing an environment: the one that was asked for, or the project's own."""

import hashlib
import os
import shutil
from dataclasses import dataclass
from pathlib import Path

from recoil.environments.environment import (
    EnvironmentLayout,
    interpreter_in,
    kind_of,
    prefix_of,
    unfinished_marker,
)
from recoil.environments.file_stamps import FileStamps
from recoil.environments.find import conda_folders, poetry
from recoil.environments.find.workspaces import workspace_root
from recoil.environments.managed.store import EnvironmentStore, is_valid_name
from recoil.environments.manifest.declared import ENVIRONMENT_FILES, Declared, environment_files
from recoil.environments.services import EnvironmentServices
from recoil.errors import ErrorCode, RecoilError
from recoil.model.notices import environments as environment_notices
from recoil.render.errors import AdvisedError

LOCAL_FOLDERS = (".venv", "venv", ".conda", "env")


@dataclass(frozen=True)
class Discovery:
    """One search for an environment. It adds every file that could change the result to `watch`."""

    services: EnvironmentServices
    store: EnvironmentStore
    project: Path
    watch: FileStamps

    def choose(self, argument: str | None) -> EnvironmentLayout | None:
        """Where code should run, or None if nothing names an environment."""
        if argument:
            return self._from_argument(argument)
        if setting := self.services.settings.python:
            return self._from_setting(setting)
        return self._of_project()

    def place_for_new(self, declared: Declared) -> EnvironmentLayout:
        """Where `sync` creates an environment, so that `choose` finds it."""
        if declared.conda:  # Not in the project: its packages break at a prefix with quotes in it.
            reason = f"the conda environment that {declared.file.name} names"
            return self.store.place(self._managed_name(declared.conda.name), reason)
        root = workspace_root(self.project)
        return EnvironmentLayout(root / ".venv", ".venv", "the project's .venv")

    def _from_setting(self, wanted: str) -> EnvironmentLayout:
        """Find the environment of the `python` setting.

        The user chose it, so it may lie anywhere.
        """
        reason = "chosen by the python setting"
        if place := self._by_name(wanted, reason):
            return place
        path = self.services.settings.project / os.path.expanduser(wanted)
        if not _is_python(self.watch.add(path)) and (command := shutil.which(wanted)):
            path = Path(command)
        if not _is_python(path):
            raise self._not_found(wanted, "Correct --python, or the python setting")
        return EnvironmentLayout(Path(os.path.abspath(path)), wanted, reason)

    def _from_argument(self, wanted: str) -> EnvironmentLayout:
        """Find the environment that the agent named, which must be allowed or one of the user's."""
        reason = "chosen by the environment argument"
        if place := self._by_name(wanted, reason):
            return place
        if wanted == self.services.settings.python:
            return self._from_setting(wanted)
        if not wanted.isprintable():
            raise self._not_found(wanted, "Give a name or a path")
        path = self.project / wanted
        if (prefix := prefix_of(path)) and prefix in self._users_prefixes():
            return EnvironmentLayout(prefix, wanted, reason)
        # The last link is not followed: a venv's interpreter leads out of the allowed folders.
        is_file = os.path.isfile(path)
        folder = self.services.access.resolve(path.parent if is_file else path)
        path = self.watch.add(folder / path.name if is_file else folder)
        if not _is_python(path):
            raise self._not_found(wanted)
        return EnvironmentLayout(path, wanted, reason, self.services.code_can_write(path))

    def _by_name(self, name: str, reason: str) -> EnvironmentLayout | None:
        if Path(name).name != name:
            return None
        self.watch.add(self.store.base)
        if name == self.store.default_name or self.store.exists(name):
            return self.store.place(name, reason)
        prefix = conda_folders.find(name, self.watch)
        return EnvironmentLayout(prefix, name, reason) if prefix else None

    def _users_prefixes(self) -> set[Path | None]:
        own = self.choose(None)
        return {
            *(prefix for _, prefix in conda_folders.environments(self.watch)),
            *(self.store.base / name for name in self.store.list()),
            prefix_of(own.path) if own and own.modifiable else None,
        }

    def _of_project(self) -> EnvironmentLayout | None:
        for name in LOCAL_FOLDERS:
            if self._is_environment(folder := self.project / name):
                modifiable = self.services.code_can_write(folder.resolve())
                return EnvironmentLayout(folder, name, f"the project's {name}", modifiable)
        root = workspace_root(self.project, self.watch)
        if root != self.project and self._is_environment(folder := root / ".venv"):
            reason = f"the .venv of the uv workspace at {root}"
            return EnvironmentLayout(folder, ".venv", reason, not folder.is_symlink())
        try:
            if prefix := poetry.find_environment(self.project, self.watch):
                return EnvironmentLayout(prefix, prefix.name, "Poetry's environment of the project")
            return self._of_conda()
        except RecoilError:  # The notice on the default environment names the file at fault.
            return None

    def _of_conda(self) -> EnvironmentLayout | None:
        for path in (self.store.base, *(self.project / name for name in ENVIRONMENT_FILES)):
            self.watch.add(path)
        for file in environment_files(self.project):
            reason = f"the conda environment that {file.path.name} names"
            if file.name and (prefix := conda_folders.find(file.name, self.watch)):
                return EnvironmentLayout(prefix, file.name, reason)
            if file.prefix and file.prefix.isprintable():
                prefix = (self.project / os.path.expanduser(file.prefix)).resolve()
                if self._is_environment(prefix) and kind_of(prefix) == "conda":
                    known = (prefix.name, prefix) in conda_folders.environments(self.watch)
                    modifiable = known or self.services.code_can_write(prefix)
                    return EnvironmentLayout(prefix, prefix.name, reason, modifiable)
            if self.store.exists(name := self._managed_name(file.name)):
                return self.store.place(name, reason)
        return None

    def _managed_name(self, stated: str) -> str:
        if is_valid_name(stated) and stated != self.store.default_name:
            return stated
        return f"conda-{hashlib.sha256(os.fsencode(self.project)).hexdigest()[:8]}"

    def _is_environment(self, folder: Path) -> bool:
        if not os.path.exists(self.watch.add(folder)):
            return False
        self.watch.add(unfinished_marker(folder))
        return kind_of(folder) is not None

    def _not_found(self, wanted: str, advice: str | None = None) -> RecoilError:
        names = [*self.store.list(), *(name for name, _ in conda_folders.environments(self.watch))]
        cause = f"No environment or interpreter {wanted[:200]!r} was found."
        next_step = environment_notices.choose_environment(
            advice=advice, known=list(dict.fromkeys(names))
        )
        return AdvisedError(ErrorCode.ENV_ERROR, cause, next_step)


def _is_python(path: Path) -> bool:
    return bool(os.path.isfile(path) or kind_of(path) or interpreter_in(path))
