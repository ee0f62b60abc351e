"""The user's own `recoil.toml`: settings for all projects, and a section for each one.

A section's `allow_*` and `pass_env` keys are grants, which `recoil allow` writes. They add to the
settings in force, whichever source those came from.
"""

import os
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

from recoil.config import layers
from recoil.config.files import parse_toml, read_file
from recoil.config.layers import Layer
from recoil.errors import ErrorCode, RecoilError

PROJECTS = "projects"
NETWORK_GRANT = "allow_net"
_LIST_GRANTS = (*layers.PATH_LISTS, "pass_env", "allow_tool")


@dataclass(frozen=True)
class UserFile:
    """The user's parsed `recoil.toml`."""

    path: Path
    table: Mapping[str, Any] = field(default_factory=dict)
    sections: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)

    @classmethod
    def read(cls, path: Path) -> Self:
        return cls.parse(path, read_file(path) or b"")

    @classmethod
    def parse(cls, path: Path, content: bytes) -> Self:
        table = parse_toml(path, content)
        sections = table.pop(PROJECTS, {})
        if not isinstance(sections, dict) or not all(
            isinstance(section, dict) and _folder(name).is_absolute()
            for name, section in sections.items()
        ):
            raise RecoilError(
                ErrorCode.INVALID_ARGUMENT,
                f"{path}: {PROJECTS} must hold one table for each project.",
                f'Head each with its full path: [{PROJECTS}."/path/to/project"].',
            )
        return cls(path, table, sections)

    def general(self, keys: Collection[str] | None = None) -> Layer:
        """The settings for all projects, or those of them in `keys`."""
        table = {key: value for key, value in self.table.items() if keys is None or key in keys}
        return layers.checked(table, lambda _: str(self.path), self.path.parent)

    def section_name(self, project: Path) -> str:
        """The name under which the project's section stands, or would stand."""
        # Not resolved: code that swaps its project for a symlink must not gain another's grants.
        return next((name for name in self.sections if _folder(name) == project), str(project))

    def spelling(self, project: Path, key: str) -> str:
        """`key` as it is written in the project's section."""
        section = self.sections.get(self.section_name(project), {})
        return next((written for written in section if layers.name_of(written) == key), key)

    def section(self, project: Path) -> tuple[Layer, Layer]:
        """The project's settings, and its grants."""
        name = self.section_name(project)
        origin = f'{self.path} [{PROJECTS}."{name}"]'
        table = dict(self.sections.get(name, {}))
        key = self.spelling(project, NETWORK_GRANT)
        hosts = {"network": table.pop(key)} if key in table else {}
        if isinstance(hosts.get("network"), list) and "on" in hosts["network"]:
            hosts["network"] = "on"  # The hosts beside it count again once it is taken back.
        written = layers.checked(table, lambda _: origin, project).without(["project"])
        granted = {
            **written.only(_LIST_GRANTS).values,
            **layers.checked(hosts, lambda _: f"{origin} {NETWORK_GRANT}").values,
        }
        return written.without(_LIST_GRANTS), replace(written, values=granted)


def _folder(name: str) -> Path:
    return Path(os.path.normpath(os.path.expanduser(name)))
