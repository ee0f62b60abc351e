"""Which folders outside an environment its editable installs may open to the sandbox.

An environment names them in files that code can forge once it has write access, through the
project or through an install. So they are put on record just before that, and from then on only
the recorded ones count.
"""

import hashlib
import json
import os
from pathlib import Path

from recoil.base import atomic
from recoil.base.paths import private_folder
from recoil.environments.environment import Environment, holds_home
from recoil.environments.find.workspaces import members, workspace_root
from recoil.environments.installed.distributions import distributions, pth_lines
from recoil.environments.reading import read_json, strings
from recoil.environments.services import EnvironmentServices
from recoil.sandbox.layout import is_within

FORMAT_VERSION = 1
_PROJECT_FILES = ("pyproject.toml", "setup.py")


class Editables:
    """The record of the editable installs that the user made, and so the sandbox may read."""

    def __init__(self, services: EnvironmentServices) -> None:
        self._services = services
        self._folder = services.paths.data / "editables"

    def folders(self, environment: Environment) -> tuple[list[Path], list[Path]]:
        """The folders to open, and those that need `recoil allow read`."""
        services, project = self._services, self._services.settings.project
        claimed = self._claimed(environment)
        if services.code_can_write(environment.prefix):
            key = project  # Code can make any number of environments there.
            # The user installed nothing in Recoil's own workspace.
            self._record_once(key, [] if project == services.paths.workspace else claimed)
        else:
            key = environment.prefix
        if not (claimed and (record := read_json(self._file(key), inside=None))):
            return claimed, []
        root = workspace_root(project)
        recorded = map(Path, strings(record.get("folders")))
        granted = (*recorded, *([root, *members(root)] if root != project else []))
        opened = [folder for folder in claimed if folder in granted]
        readable = (*opened, *services.access.folders(write=False))
        return opened, [folder for folder in claimed if not is_within(folder, readable)]

    def close_project(self) -> None:
        """Close the project's record. Code may run from now on, and could forge an entry."""
        self._record_once(self._services.settings.project, [])

    def record_new(self, prefix: Path) -> None:
        """Record no folders for a new environment: only the agent will install into it."""
        self._file(prefix).unlink(missing_ok=True)
        self._record_once(prefix, [])

    def record_before_change(self, environment: Environment) -> None:
        if not self._services.code_can_write(environment.prefix):
            self._record_once(environment.prefix, self._claimed(environment))

    def _claimed(self, environment: Environment) -> list[Path]:
        origins = (each.origin for each in distributions(environment).values())
        found = [
            folder
            for folder, is_editable in filter(None, origins)
            if is_editable and any(os.path.isfile(folder / name) for name in _PROJECT_FILES)
        ]
        for site in environment.site_packages:
            if not self._services.code_can_write(site):
                found += _listed_folders(site)
        real = (folder.resolve() for folder in found if os.path.isdir(folder))
        return [
            folder
            for folder in dict.fromkeys(real)
            if not holds_home(folder)
            and not folder.is_relative_to(environment.prefix)
            and not self._services.code_can_write(folder)
        ]

    def _file(self, key: Path) -> Path:
        return self._folder / f"{hashlib.sha256(os.fsencode(key)).hexdigest()[:32]}.json"

    def _record_once(self, key: Path, folders: list[Path]) -> None:
        if not self._file(key).exists():
            record = {"version": FORMAT_VERSION, "of": str(key), "folders": list(map(str, folders))}
            private_folder(self._folder)
            atomic.write_text(self._file(key), json.dumps(record), private=True)


def _listed_folders(site: Path) -> list[Path]:
    lines = (line for file in site.glob("*.pth") for line in pth_lines(file))
    return [site / line for line in lines if not line.startswith(("#", "import ", "import\t"))]
