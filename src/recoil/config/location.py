"""Finding the project."""

import os
from collections.abc import Mapping
from pathlib import Path

from recoil.base.paths import Paths, private_folder
from recoil.config import layers
from recoil.config.files import FILE_NAME
from recoil.config.layers import Layer
from recoil.config.user_file import UserFile
from recoil.errors import ErrorCode, RecoilError

WORKSPACE_ORIGIN = "the workspace"
_WINDOWS_FOLDERS = ("SYSTEMROOT", "PROGRAMFILES", "PROGRAMFILES(X86)")


def locate_project(paths: Paths, given: Mapping[str, object]) -> Layer:
    """A layer with only the project's folder. Mistakes in other settings are not raised here."""
    named = (
        layers.from_given({"project": given.get("project")})
        or layers.from_variables(["project"])
        or UserFile.read(paths.config / FILE_NAME).general(["project"])
    )
    if named:
        place = named.resolved()
        check_project(place.values["project"], place.origin("project"))
        return place
    try:
        folder = Path.cwd().resolve()
    except OSError as error:
        raise RecoilError(
            ErrorCode.FILE_ERROR,
            f"The current folder cannot be the project: {error.strerror}.",
            "Change to another folder, or name one with --project.",
        ) from error
    # Desktop clients start their servers in one of these, and code must not get to write all of it.
    home = Path(os.path.realpath(os.path.expanduser("~")))
    if folder == folder.parent or home.is_relative_to(folder) or _belongs_to_windows(folder):
        return workspace(paths)
    return Layer(lambda _: "the current folder", {"project": folder})


def _belongs_to_windows(folder: Path) -> bool:
    """Whether `folder` is a Windows folder such as System32, where clients start servers."""
    places = (os.environ.get(name) for name in _WINDOWS_FOLDERS)
    return any(place and folder.is_relative_to(os.path.realpath(place)) for place in places)


def project_folder(paths: Paths, named: str | None) -> Path:
    """The project that a command with this `--project` means."""
    return Path(locate_project(paths, {"project": named}).values["project"])


def workspace(paths: Paths) -> Layer:
    try:
        folder = private_folder(paths.workspace).resolve()
    except OSError as error:
        raise RecoilError(
            ErrorCode.FILE_ERROR,
            f"Cannot create the workspace {paths.workspace}: {error.strerror}.",
            "Set RECOIL_HOME to a folder that you may write, or name a project with --project.",
        ) from error
    return Layer(lambda _: WORKSPACE_ORIGIN, {"project": folder})


def check_project(folder: Path, origin: str) -> None:
    if not os.path.isdir(folder):
        raise RecoilError(
            ErrorCode.INVALID_ARGUMENT,
            f"{origin}: project is {folder}, which is not a folder.",
            "Create it, or name one that exists.",
        )
