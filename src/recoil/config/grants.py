"""Editing a project's grants in the user's file, keeping everything else in it as it is."""

import codecs
import os
import re
from pathlib import Path
from typing import Any

import tomlkit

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


def canonical(kind: str, value: str) -> list[str]:
    """What to store for `value`: a path without symlinks, a variable's name, or hosts."""
    key = "network" if kind == "net" else KEYS[kind]
    layer = layers.checked({key: value}, lambda _: f"recoil allow {kind}").resolved()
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
    return list(map(str, values)) if isinstance(values, list) else [str(values)]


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
        if (value in before) != remove:
            return False
        text = content.decode("utf-8-sig")
        document = tomlkit.parse(text.replace("\r\n", "\n"))
        name, key = file.section_name(project), file.spelling(project, KEYS[kind])
        if PROJECTS not in document:
            document[PROJECTS] = tomlkit.table(is_super_table=True)
        sections: Any = document[PROJECTS]
        if name not in sections:
            sections[name] = {key: [value]}
        elif not isinstance(sections[name].get(key), list):
            sections[name][key] = [] if remove else [*before, value]
        elif remove:
            for _ in range(before.count(value)):
                sections[name][key].remove(value)
        else:
            sections[name][key].append(value)
        edited = tomlkit.dumps(document).replace("\n", "\r\n" if "\r\n" in text else "\n")
        mark = "\ufeff" if content.startswith(codecs.BOM_UTF8) else ""
        # Resolved, because users link this file from a repository of dotfiles.
        atomic.write_text(Path(os.path.realpath(path)), mark + edited, private=True)
    return True
