"""The settings files of a project's tools, which may lie above it where the sandbox hides them."""

import os
import re
from contextlib import suppress
from pathlib import Path

from recoil.environments.find.workspaces import workspace_root
from recoil.environments.reading import read_text
from recoil.errors import RecoilError
from recoil.model.notices import Notice
from recoil.model.notices import projects as project_notices
from recoil.sandbox.access import Access
from recoil.sandbox.layout import is_within

_PYPROJECT = "pyproject.toml"
# By tool, its files in order of precedence, each with the section that makes the file count.
SETTINGS_FILES = {
    "pytest": {
        **dict.fromkeys(("pytest.toml", ".pytest.toml", "pytest.ini", ".pytest.ini"), ""),
        _PYPROJECT: "tool.pytest",
        "tox.ini": "pytest",
        "setup.cfg": "tool:pytest",
    },
    "ruff": {".ruff.toml": "", "ruff.toml": "", _PYPROJECT: "tool.ruff"},
    "black": {_PYPROJECT: "tool.black"},
    "mypy": {"mypy.ini": "", ".mypy.ini": "", _PYPROJECT: "tool.mypy", "setup.cfg": "mypy"},
    "pyright": {"pyrightconfig.json": "", _PYPROJECT: "tool.pyright"},
    "basedpyright": {"pyrightconfig.json": "", _PYPROJECT: "tool.(based)?pyright"},
    "ty": {"ty.toml": "", _PYPROJECT: "tool.ty"},
}


class SettingsFiles:
    """Finds the settings file that each tool uses in a project."""

    def __init__(self, project: Path, access: Access) -> None:
        self.project, self.access, self.root = project, access, workspace_root(project)

    def of_workspace(self) -> tuple[Path, ...]:
        """The workspace root's settings files, which a member's tools may read."""
        names = {name for files in SETTINGS_FILES.values() for name in files}
        files = (self.root / name for name in sorted(names) if not self.can_read(self.root))
        return tuple(file for file in files if os.path.isfile(file) and not file.is_symlink())

    def find(self, tool: str) -> Path | None:
        """The tool's settings file, unless the sandbox hides it."""
        file = self._nearest(tool)
        return file if file and (file.parent == self.root or self.can_read(file)) else None

    def notices(self, tool: str) -> list[Notice]:
        """A notice of a settings file that the tool would use in a shell, and that is hidden."""
        file = self._nearest(tool)
        if file and self.find(tool):
            file = file.with_name("conftest.py") if tool == "pytest" else None
        if file is None or self.can_read(file) or not os.path.exists(file):
            return []
        return [project_notices.settings_hidden(file=str(file), folder=str(file.parent))]

    def can_read(self, path: Path) -> bool:
        return is_within(path, self.access.folders(write=False))

    def _nearest(self, tool: str) -> Path | None:
        root = self.access.root
        for folder in (self.project, *self.project.parents):
            for name, section in SETTINGS_FILES[tool].items():
                with suppress(RecoilError):  # The tool itself says what is wrong with a file.
                    text = read_text(folder / name, inside=folder, errors="replace", root=root)
                    # A table may be given only through its sub-tables.
                    heading = rf"(?m)(^|\r)[ \t]*\[\[? *{section}\b" if section else ""
                    if text is not None and re.search(heading, text):
                        return folder / name
            if os.path.exists(folder / ".git"):
                break
        return None
