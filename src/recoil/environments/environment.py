"""What an environment is, and how one lies on disk."""

import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from recoil.environments.reading import read_text
from recoil.errors import ErrorCode, RecoilError

OLDEST_PYTHON = (3, 9)
Kind = Literal["venv", "conda", "system"]

# Both families are tried on every platform: a project's folder may be shared between them.
_INTERPRETERS = ("bin/python", "bin/python3", "Scripts/python.exe", "Scripts/python", "python.exe")
_VERSION = re.compile(r"\d+\.\d+(\.\d+)?")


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
    def program_folders(self) -> tuple[Path, ...]:
        if self.kind == "conda" and self.python.parent == self.prefix:
            return (self.prefix, self.prefix / "Library" / "bin", self.prefix / "Scripts")
        return (self.python.parent,)


def unfinished_marker(prefix: Path) -> Path:
    """Exists while a conda environment is being made, since one cannot be moved into place."""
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


def recorded_version(prefix: Path) -> str | None:
    """The Python version that an environment's own files state."""
    if kind_of(prefix) == "venv":
        settings = venv_settings(prefix)
        stated = settings.get("version") or settings.get("version_info", "")
    else:
        records = (prefix / "conda-meta").glob("python-[0-9]*.json")
        stated = next((record.name.removeprefix("python-") for record in records), "")
    found = _VERSION.match(stated)
    return found[0] if found else None


def site_packages_in(prefix: Path, version: str) -> Path | None:
    minor = ".".join(version.split(".")[:2])
    parents = (f"lib/python{minor}", f"lib/python{minor}t", f"lib/pypy{minor}", "Lib")
    folders = (prefix / parent / "site-packages" for parent in parents)
    return next((f for f in folders if f.is_dir() and f.resolve().is_relative_to(prefix)), None)


def version_numbers(version: str) -> tuple[int, ...]:
    return tuple(map(int, version.split(".")))


def require_supported(version: str, what: object) -> None:
    if version_numbers(version) < OLDEST_PYTHON:
        raise RecoilError(
            ErrorCode.ENV_ERROR,
            f"{what} is Python {version}, and Recoil needs Python 3.9 or newer.",
            "Choose a newer interpreter.",
        )
