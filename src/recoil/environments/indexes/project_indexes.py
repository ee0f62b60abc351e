"""The package sources that a project sets. Code can write them, so they need `recoil trust`."""

import json
import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from recoil.config import Configuration
from recoil.config.trust import index_claim, trust_command
from recoil.environments.find import poetry
from recoil.environments.find.workspaces import members, workspace_root
from recoil.environments.manifest import declared
from recoil.environments.manifest.requirement_files import read_lines, requirement_lines
from recoil.environments.reading import Table, items, read_toml, table
from recoil.errors import ErrorCode, RecoilError

# Each chooses where downloads come from, or what runs while the network is on.
UV_SOURCE_KEYS = (
    "index",
    "index-url",
    "extra-index-url",
    "find-links",
    "index-strategy",
    "allow-insecure-host",
    "trusted-host",
    "http-proxy",
    "https-proxy",
    "keyring-provider",
    "extra-build-variables",
)
USUAL_CHANNELS = {"conda-forge", "defaults", "nodefaults"}

_INDEX_OPTION = re.compile(r"(^|\s)(-i|--index|--extra-index|--default-index|--trusted-host)")
_FILE_OPTION = re.compile(r"(-[rcf]|--requirements?|--constraints?|--find-links)[\s=]*(.+)")
_REMOTE = re.compile(r"(?!file:)[a-z][a-z\d+]+:", re.IGNORECASE)


def project_indexes(project: Path) -> list[str]:
    """One line for each source, such as `uv.toml: index-url = "https://..."`."""
    root = workspace_root(project)
    found: set[tuple[Path, str]] = set()
    for folder in {project, root, *members(root)}:
        for name, keys in (("uv.toml", ()), ("pyproject.toml", ("tool", "uv"))):
            settings = table(read_toml(folder / name, inside=root), *keys)
            found.update((folder / name, line) for line in uv_sources(settings))
    urls = poetry.index_urls(read_toml(project / "pyproject.toml", inside=root))
    found.update((project / "pyproject.toml", f"source = {url}") for url in urls)
    includes = [f"-r {name}" for name in declared.REQUIREMENTS_FILES]
    found.update(_in_requirements(project / "requirements.txt", includes, project))
    for conda in declared.environment_files(project):
        named = [s.rpartition("::")[0] or s for s in conda.specs if re.search("::|/", s)]
        channels = {*conda.channels, *named} - USUAL_CHANNELS
        found.update((conda.path, f"channel {channel}") for channel in channels)
        lines = requirement_lines("\n".join(conda.pip))
        found.update(_in_requirements(conda.path, lines, project))
    return sorted(f"{os.path.relpath(file, project)}: {line}" for file, line in found)


def require_trusted(configuration: Configuration, project: Path) -> None:
    lines = project_indexes(project)
    if not configuration.trust.accepts(index_claim(project, lines)):
        raise RecoilError(
            ErrorCode.PACKAGE_ERROR,
            f"The project sets its own package index ({'; '.join(lines)[:400]}).",
            f"Ask the user to review it and run: {trust_command(project)}",
        )


def uv_sources(settings: Table) -> Iterator[str]:
    for section in (settings, table(settings, "pip")):
        for key in UV_SOURCE_KEYS:
            value = section.get(key)
            is_local = key == "find-links" and not any(map(_is_remote, items(value)))
            if value and not is_local:
                yield f"{key} = {json.dumps(value, sort_keys=True, default=str)}"


def _is_remote(location: object) -> bool:
    return bool(_REMOTE.match(str(location).strip("'\" "))) or "${" in str(location)


def _in_requirements(file: Path, lines: Iterable[str], project: Path) -> Iterator[tuple[Path, str]]:
    """The sources among `lines` of `file`, and in the files that they include."""
    pending, seen = [(file, line) for line in lines], set()
    while pending:
        file, line = pending.pop()
        option = _FILE_OPTION.match(line)
        if _INDEX_OPTION.search(line) or "${" in line or (option and _is_remote(option[2])):
            yield file, line
        elif option and option[1] not in ("-f", "--find-links"):
            included = Path(os.path.realpath(file.parent / option[2].strip("'\"")))
            if not included.is_relative_to(project) or re.search(r"^file:|\s-|\\", option[2]):
                yield file, line  # What it includes cannot be checked.
            elif included not in seen:
                seen.add(included)
                pending += [(included, line) for line in read_lines(included, project)]
