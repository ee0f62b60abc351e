"""What an environment is, and how one lies on disk."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from recoil.environments.reading import read_text

Kind = Literal["venv", "conda", "system"]

# Both families are tried on every platform: a project's folder may be shared between them.
_INTERPRETERS = ("bin/python", "bin/python3", "Scripts/python.exe", "Scripts/python", "python.exe")


@dataclass(frozen=True)
class EnvironmentLayout:
    """An interpreter or environment folder that was chosen, and not yet looked into."""

    path: Path
    name: str
    reason: str
    # False when only the project's files name it and it lies outside the allowed folders.
    modifiable: bool = True
    managed: bool = False


@dataclass(frozen=True)
class Environment:
    """An inspected Python environment: its interpreter, version and folders."""

    name: str
    kind: Kind
    version: str
    prefix: Path
    # Not resolved: a venv's interpreter is a link that leads out of it.
    python: Path
    site_packages: tuple[Path, ...]
    reason: str
    # The Python installations that must be readable for the interpreter to start.
    installations: tuple[Path, ...] = ()
    modifiable: bool = True
    managed: bool = False

    @property
    def minor(self) -> str:
        return ".".join(self.version.split(".")[:2])

    @property
    def readable(self) -> tuple[Path, ...]:
        """What the sandbox must let the interpreter read."""
        if self.kind == "system" or holds_home(self.prefix):
            return self.installations
        return (self.prefix, *self.installations)

    @property
    def program_folders(self) -> tuple[Path, ...]:
        if self.kind == "conda" and self.python.parent == self.prefix:
            return (self.prefix, self.prefix / "Library" / "bin", self.prefix / "Scripts")
        return (self.python.parent,)


def holds_home(folder: Path) -> bool:
    return Path.home().resolve().is_relative_to(folder.resolve())


def unfinished_marker(prefix: Path) -> Path:
    """The file that marks a conda environment as incomplete while it is built in place."""
    return prefix.parent / f".{prefix.name.lstrip('.')}.unfinished"


def kind_of(folder: Path) -> Kind | None:
    if os.path.isfile(folder / "pyvenv.cfg"):
        return "venv"
    if os.path.isdir(folder / "conda-meta") and not os.path.lexists(unfinished_marker(folder)):
        return "conda"
    return None


def prefix_of(path: Path) -> Path | None:
    """The venv or conda environment that `path` is, or is the interpreter of."""
    candidates = (path,) if os.path.isdir(path) else (path.parent.parent, path.parent)
    return next((folder.resolve() for folder in candidates if kind_of(folder)), None)


def interpreter_in(folder: Path) -> Path | None:
    return next((folder / name for name in _INTERPRETERS if os.path.isfile(folder / name)), None)


def venv_settings(prefix: Path) -> dict[str, str]:
    lines = (read_text(prefix / "pyvenv.cfg", inside=prefix) or "").splitlines()
    pairs = (line.partition("=") for line in lines)
    return {key.strip().lower(): value.strip() for key, _, value in pairs}
