"""Which folders outside an environment its editable installs may open to the sandbox.

An environment names them in files that code can forge once it has write access, through the
project or through an install. So they are put on record just before that, and from then on only
the recorded ones count.
"""

import hashlib
import json
import os
from contextlib import suppress
from pathlib import Path

from recoil.base import atomic
from recoil.base.paths import private_folder
from recoil.environments.environment import Environment
from recoil.environments.file_stamps import FileStamps
from recoil.environments.find.interpreters import holds_home
from recoil.environments.find.workspaces import members, workspace_root
from recoil.environments.reading import read_json, read_text, strings, table
from recoil.environments.services import EnvironmentServices
from recoil.errors import RecoilError
from recoil.sandbox.layout import is_within

FORMAT_VERSION = 1


class Editables:
    def __init__(self, services: EnvironmentServices) -> None:
        self._services = services
        self._folder = services.paths.data / "editables"

    def folders(self, environment: Environment) -> tuple[list[Path], list[Path]]:
        """The folders to open, and those that need `recoil allow read`."""
        services = self._services
        project = services.configuration.settings.project
        claimed = self._claimed(environment)
        if services.code_can_write(environment.prefix):
            key = project  # Code can make any number of environments there.
            # Nothing in Recoil's own workspace is the user's doing.
            self._record_once(key, [] if project == services.paths.workspace else claimed)
        else:
            key = environment.prefix
        recorded = self._recorded(key)
        if recorded is None or not claimed:
            return claimed, []
        root = workspace_root(project, FileStamps())
        granted = (*recorded, *([root, *members(root)] if root != project else []))
        opened = [folder for folder in claimed if folder in granted]
        readable = (*opened, *services.access.folders(write=False))
        return opened, [folder for folder in claimed if not is_within(folder, readable)]

    def close_project(self) -> None:
        """Code may run from now on, so no later claim from inside the project counts."""
        self._record_once(self._services.configuration.settings.project, [])

    def record_new(self, prefix: Path) -> None:
        """Whatever an environment that Recoil creates comes to hold, the agent put there."""
        self._file(prefix).unlink(missing_ok=True)
        self._record_once(prefix, [])

    def record_before_change(self, environment: Environment) -> None:
        if not self._services.code_can_write(environment.prefix):
            self._record_once(environment.prefix, self._claimed(environment))

    def _claimed(self, environment: Environment) -> list[Path]:
        found: list[Path] = []
        for site in environment.site_packages:
            found += _editable_projects(site)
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

    def _recorded(self, key: Path) -> list[Path] | None:
        record = read_json(self._file(key), inside=None)
        return [Path(folder) for folder in strings(record.get("folders"))] if record else None

    def _record_once(self, key: Path, folders: list[Path]) -> None:
        if not self._file(key).exists():
            record = {"version": FORMAT_VERSION, "of": str(key), "folders": list(map(str, folders))}
            private_folder(self._folder)
            atomic.write_text(self._file(key), json.dumps(record), private=True)


def _editable_projects(site: Path) -> list[Path]:
    found = []
    for file in site.glob("*.dist-info/direct_url.json"):
        with suppress(RecoilError, ValueError):
            origin = read_json(file, inside=site)
            if table(origin, "dir_info").get("editable"):
                folder = path_of_url(str(origin.get("url")))
                if any(os.path.isfile(folder / name) for name in ("pyproject.toml", "setup.py")):
                    found.append(folder)
    return found


def _listed_folders(site: Path) -> list[Path]:
    found = []
    for file in site.glob("*.pth"):
        with suppress(RecoilError):
            lines = (line.strip() for line in (read_text(file, inside=site) or "").splitlines())
            found += [site / line for line in lines if line and not line.startswith(_NOT_FOLDERS)]
    return found


_NOT_FOLDERS = ("#", "import ", "import\t")


def path_of_url(url: str) -> Path:
    from urllib.parse import urlsplit
    from urllib.request import url2pathname

    return Path(url2pathname(urlsplit(url).path))
