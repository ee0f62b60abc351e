"""Editing a project's grants in the user's file, keeping everything else in it as it is."""

import os
import re
from contextlib import suppress
from pathlib import Path

from recoil.base import atomic
from recoil.config import layers
from recoil.config.files import FORMAT_VERSION, editing, read_file
from recoil.config.user_file import NETWORK_GRANT, PROJECTS, UserFile
from recoil.errors import ErrorCode, RecoilError

KEYS = {
    "read": "allow_read",
    "write": "allow_write",
    "socket": "allow_socket",
    "net": NETWORK_GRANT,
    "env": "pass_env",
}


def canonical(kind: str, value: str, folder: Path | None = None) -> list[str]:
    """What to store for `value`: a path without symlinks, a variable's name, or hosts."""
    key = "network" if kind == "net" else KEYS[kind]
    layer = layers.checked({key: value}, lambda _: f"recoil allow {kind}", folder).resolved()
    if layer.values[key] == "off":
        raise RecoilError(
            ErrorCode.INVALID_ARGUMENT,
            f"{value!r} names no host to allow.",
            "To take a grant back, run: recoil allow net HOST --remove",
        )
    return layer.values[key].split(",") if kind == "net" else list(map(str, layer.values[key]))


def granted(file: UserFile, project: Path, kind: str) -> list[str]:
    section = file.sections.get(file.section_name(project), {})
    values = section.get(file.spelling(project, KEYS[kind]), [])
    if isinstance(values, list):
        return list(map(str, values))
    return ["on"] if values is True else [] if values in (False, "off") else [str(values)]


def change(path: Path, project: Path, kind: str, value: str, *, remove: bool = False) -> bool:
    """Add or remove one grant. False if there was nothing to do."""
    if re.search(r"[\ud800-\udfff]", f"{project}{value}"):
        raise RecoilError(
            ErrorCode.INVALID_ARGUMENT,
            f"TOML cannot hold {value!a} for {str(project)!a}: one of them is not UTF-8 text.",
            "Rename the folder, or allow it with a flag of `recoil serve`.",
        )
    with editing(path):
        content = read_file(path) or f"version = {FORMAT_VERSION}\n".encode()
        file = UserFile.parse(path, content)
        before = granted(file, project, kind)
        after = _without(before, kind, value, project) if remove else [*before, value]
        if after == before or (value in before and not remove):
            return False
        name = file.section_name(project)
        section = {**file.sections.get(name, {}), file.spelling(project, KEYS[kind]): after}
        from recoil.config.documents import Document  # Slow to load, and seldom needed.

        edited = Document(path, content).with_value((PROJECTS, name), section)
        # Resolved, because users link this file from a repository of dotfiles.
        with atomic.replacing(Path(os.path.realpath(path)), private=True) as target:
            target.write(edited.content or b"")
    return True


def _without(grants: list[str], kind: str, value: str, project: Path) -> list[str]:
    """`grants` without `value`, however it is spelled: as `~/data`, or as one of several hosts."""
    kept, rest = [], []
    for written in grants:
        meant = [written]
        with suppress(RecoilError):
            meant = canonical(kind, written, project)
        if value not in meant:
            kept.append(written)
        else:
            rest += [each for each in meant if each != value]
    return kept + [each for each in dict.fromkeys(rest) if each not in kept]
