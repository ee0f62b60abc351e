"""Choosing an environment: the one that was asked for, or the project's own."""

import hashlib
import os
import shutil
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
from recoil.environments.managed.store import Store, is_valid_name
from recoil.environments.manifest.declared import DeclaredDependencies
from recoil.environments.reading import Table, read_toml, read_yaml
from recoil.environments.services import EnvironmentServices
from recoil.errors import ErrorCode, RecoilError

LOCAL_FOLDERS = (".venv", "venv", ".conda", "env")


class Discovery:
    """One search. It adds to `watch` every file that could change its outcome."""

    def __init__(
        self, services: EnvironmentServices, store: Store, project: Path, watch: FileStamps
    ) -> None:
        self._services = services
        self._store = store
        self._project = project
        self._watch = watch

    def choose(self, argument: str | None) -> EnvironmentLayout | None:
        """Where code should run, or None if nothing names an environment."""
        if argument:
            return self._from_argument(argument)
        if setting := self._services.configuration.settings.python:
            return self.from_setting(setting)
        return self._of_project(self._project)

    def place_for_new(self, declared: DeclaredDependencies) -> EnvironmentLayout:
        """Where `sync` creates an environment, so that `choose` finds it."""
        if declared.file.name not in conda_folders.ENVIRONMENT_FILES:
            root = workspace_root(self._project, self._watch)
            return EnvironmentLayout(root / ".venv", ".venv", "the project's .venv")
        # Not in the project: conda's packages break at a prefix with quotes in it.
        name = self._name_for(read_yaml(declared.file, inside=self._project))
        return self._store.place(name, f"the conda environment that {declared.file.name} names")

    def from_setting(self, wanted: str) -> EnvironmentLayout:
        """The user chose this, so it may lie anywhere."""
        reason = "chosen by the python setting"
        if place := self._by_name(wanted, reason):
            return place
        path = self._services.configuration.settings.project / os.path.expanduser(wanted)
        if not _is_python(self._watch.add(path)) and (command := shutil.which(wanted)):
            path = Path(command)
        if not _is_python(path):
            raise self._not_found(wanted, "Correct --python, or the python setting")
        return EnvironmentLayout(Path(os.path.abspath(path)), wanted, reason)

    def _from_argument(self, wanted: str) -> EnvironmentLayout:
        """The agent chose this: it must be allowed, or be something that the user set up."""
        reason = "chosen by the environment argument"
        if place := self._by_name(wanted, reason):
            return place
        if wanted == self._services.configuration.settings.python:
            return self.from_setting(wanted)
        if not wanted.isprintable():
            raise self._not_found(wanted, "Give a name or a path")
        path = self._project / wanted
        if prefix_of(path) in self._users_prefixes():
            return EnvironmentLayout(prefix_of(path) or path, wanted, reason)
        # The last link is not followed: a venv's interpreter leads out of the allowed folders.
        is_file = os.path.isfile(path)
        folder = self._services.access.resolve(path.parent if is_file else path)
        path = self._watch.add(folder / path.name if is_file else folder)
        if not _is_python(path):
            raise self._not_found(wanted, "Create it with the environments tool")
        return EnvironmentLayout(
            path, wanted, reason, modifiable=self._services.code_can_write(path)
        )

    def _by_name(self, name: str, reason: str) -> EnvironmentLayout | None:
        if Path(name).name != name:
            return None
        self._watch.add(self._store.base)
        if name == self._store.default_name or self._store.exists(name):
            return self._store.place(name, reason)
        prefix = conda_folders.find(name, self._watch)
        return EnvironmentLayout(prefix, name, reason) if prefix else None

    def _users_prefixes(self) -> set[Path]:
        known = {prefix for _, prefix in conda_folders.environments(self._watch)}
        known.update(named.prefix for named in self._store.list())
        if (own := self.choose(None)) and own.modifiable and (prefix := prefix_of(own.path)):
            known.add(prefix)
        return known

    def _of_project(self, project: Path) -> EnvironmentLayout | None:
        if place := self._in_folder(project):
            return place
        root = workspace_root(project, self._watch)
        if root != project and self._is_environment(root / ".venv"):
            reason = f"the .venv of the uv workspace at {root}"
            return EnvironmentLayout(
                root / ".venv", ".venv", reason, not (root / ".venv").is_symlink()
            )
        try:
            return self._of_poetry(project) or self._of_conda(project)
        except RecoilError:  # The notice on the default environment names the file at fault.
            return None

    def _in_folder(self, project: Path) -> EnvironmentLayout | None:
        for name in LOCAL_FOLDERS:
            if self._is_environment(project / name):
                prefix = (project / name).resolve()
                modifiable = self._services.code_can_write(prefix)
                return EnvironmentLayout(project / name, name, f"the project's {name}", modifiable)
        return None

    def _of_poetry(self, project: Path) -> EnvironmentLayout | None:
        pyproject = read_toml(project / "pyproject.toml", inside=project)
        prefix = poetry.find_environment(project, pyproject, self._watch)
        return (
            EnvironmentLayout(prefix, prefix.name, "Poetry's environment of the project")
            if prefix
            else None
        )

    def _of_conda(self, project: Path) -> EnvironmentLayout | None:
        for file in conda_folders.ENVIRONMENT_FILES:
            stated = read_yaml(self._watch.add(project / file), inside=project)
            name, path = stated.get("name"), stated.get("prefix")
            reason = f"the conda environment that {file} names"
            if isinstance(name, str) and (prefix := conda_folders.find(name, self._watch)):
                return EnvironmentLayout(prefix, name, reason)
            if isinstance(path, str) and path.isprintable():
                prefix = (project / os.path.expanduser(path)).resolve()
                if self._is_environment(prefix) and kind_of(prefix) == "conda":
                    known = (prefix.name, prefix) in conda_folders.environments(self._watch)
                    modifiable = known or self._services.code_can_write(prefix)
                    return EnvironmentLayout(prefix, prefix.name, reason, modifiable)
            self._watch.add(self._store.base)
            if stated and self._store.exists(self._name_for(stated)):
                return self._store.place(self._name_for(stated), reason)
        return None

    def _name_for(self, environment_file: Table) -> str:
        name = str(environment_file.get("name", ""))
        if is_valid_name(name) and name != self._store.default_name:
            return name
        return f"conda-{hashlib.sha256(os.fsencode(self._project)).hexdigest()[:8]}"

    def _is_environment(self, folder: Path) -> bool:
        if not os.path.exists(self._watch.add(folder)):
            return False
        self._watch.add(unfinished_marker(folder))
        return kind_of(folder) is not None

    def _not_found(self, wanted: str, advice: str) -> RecoilError:
        names = [named.name for named in self._store.list()]
        names += [name for name, _ in conda_folders.environments(self._watch)]
        return RecoilError(
            ErrorCode.ENV_ERROR,
            f"No environment or interpreter {wanted[:200]!r} was found.",
            f"{advice}. Known environments: {', '.join(dict.fromkeys(names)) or 'none'}.",
        )


def _is_python(path: Path) -> bool:
    return os.path.isfile(path) or kind_of(path) is not None or interpreter_in(path) is not None
