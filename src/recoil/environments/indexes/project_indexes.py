"""The package sources that a project sets. Code can write them, so they need `recoil trust`."""

import json
import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from recoil.config import Configuration
from recoil.config.trust import index_claim, trust_command
from recoil.environments.file_stamps import FileStamps
from recoil.environments.find.conda_folders import ENVIRONMENT_FILES
from recoil.environments.find.workspaces import members, workspace_root
from recoil.environments.manifest.declared import (
    DEVELOPMENT_FILES,
    conda_dependencies,
    requirement_lines,
)
from recoil.environments.reading import (
    Table,
    items,
    read_text,
    read_toml,
    read_yaml,
    strings,
    table,
)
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
USUAL_CHANNELS = ("conda-forge", "defaults", "nodefaults")

_INDEX_OPTION = re.compile(r"(^|\s)(-i|--index|--extra-index|--default-index|--trusted-host)")
_FILE_OPTION = re.compile(r"(-[rcf]|--requirements?|--constraints?|--find-links)[\s=]*(.+)")
_REMOTE = re.compile(r"(?!file:)[a-z][a-z\d+]+:", re.IGNORECASE)


def project_indexes(project: Path) -> list[str]:
    """One line for each source, such as `uv.toml: index-url = "https://..."`."""
    root = workspace_root(project, FileStamps())
    found: set[tuple[Path, str]] = set()
    for folder in {project, root, *members(root)}:
        for name, keys in (("uv.toml", ()), ("pyproject.toml", ("tool", "uv"))):
            settings = table(read_toml(folder / name, inside=root), *keys)
            found.update((folder / name, line) for line in uv_sources(settings))
    pyproject = read_toml(project / "pyproject.toml", inside=root)
    found.update((project / "pyproject.toml", f"source = {url}") for url in poetry_urls(pyproject))
    includes = [f"-r {name}" for name in ("requirements.txt", *DEVELOPMENT_FILES)]
    found.update(_in_requirements(project / "requirements.txt", includes, project))
    for name in ENVIRONMENT_FILES:
        stated = read_yaml(project / name, inside=project)
        specifications, pip = conda_dependencies(stated)
        channels = strings(stated.get("channels"))
        channels += [s.rpartition("::")[0] or s for s in specifications if re.search("::|/", s)]
        found.update((project / name, f"channel {c}") for c in channels if c not in USUAL_CHANNELS)
        found.update(_in_requirements(project / name, requirement_lines("\n".join(pip)), project))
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


def poetry_urls(pyproject: Table) -> list[str]:
    sources = items(table(pyproject, "tool", "poetry").get("source"))
    return [str(source["url"]) for source in sources if "url" in table(source)]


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
                text = read_text(included, inside=project) or ""
                pending += [(included, line) for line in requirement_lines(text)]
