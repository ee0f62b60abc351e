"""Recording installs and removals in pyproject.toml or requirements.txt, keeping all else."""

import json
import os
import re
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import tomlkit
from packaging.requirements import Requirement

from recoil.base import atomic
from recoil.config.files import read_file
from recoil.environments.installed.distributions import canonical
from recoil.environments.manifest.declared import name_in
from recoil.environments.reading import read_text, read_toml, strings, table
from recoil.errors import ErrorCode, RecoilError
from recoil.sandbox.access import Access


@dataclass(frozen=True)
class ManifestEntry:
    """A dependency to record. `floor` is used when neither it nor the file limits the version."""

    requirement: Requirement
    floor: str | None = None
    path: Path | None = None
    editable: bool = False


def file_to_save_in(project: Path, access: Access) -> Path:
    """Checked before an install, so that a file that cannot take the change stops it."""
    pyproject = read_toml(project / "pyproject.toml", inside=project)
    section = table(pyproject, "project")
    is_dynamic = "dependencies" in strings(section.get("dynamic"))
    lists_them = "dependencies" in section or table(pyproject, "tool", "poetry", "dependencies")
    has_requirements = read_text(project / "requirements.txt", inside=project) is not None
    if has_requirements and not lists_them:
        return access.resolve(project / "requirements.txt", write=True)
    if is_dynamic or ((project / "setup.py").exists() and not section and not lists_them):
        raise RecoilError(
            ErrorCode.PACKAGE_ERROR,
            "The project computes its dependencies, so save has nowhere to record them.",
            "Leave out save, and edit the file that lists them.",
        )
    return access.resolve(project / "pyproject.toml", write=True)


def save(file: Path, added: Sequence[ManifestEntry], removed: Collection[str]) -> None:
    edit: Callable[[str, Path, Sequence[ManifestEntry], Collection[str]], str]
    edit = _edit_pyproject if file.suffix == ".toml" else _edit_requirements
    content = read_file(file, inside=file.parent) or b""
    encoding = json.detect_encoding(content)
    before = content.decode(encoding)
    after = edit(before.replace("\r\n", "\n"), file.parent, added, removed)
    if "\r\n" in before:
        after = after.replace("\n", "\r\n")
    if after != before:
        with atomic.replacing(file) as output:
            output.write(after.encode(encoding))


def _edit_requirements(
    text: str, project: Path, added: Sequence[ManifestEntry], removed: Collection[str]
) -> str:
    # An entry with hashes goes on over several lines.
    lines = re.findall(r"(?:.*\\\n)*.*\n", text if text.endswith("\n") or not text else text + "\n")
    lines = [line for line in lines if name_in(line) not in removed]
    for entry in added:
        if entry.path:
            extras = ",".join(sorted(entry.requirement.extras))
            line = f"{'-e ' if entry.editable else ''}{_relative(entry.path, project)}"
            line += f"[{extras}]\n" if extras else "\n"
            lines = [old for old in lines if old != line and not _names(old, entry)] + [line]
        elif (index := _position(lines, entry)) is None:
            lines.append(f"{_spelled(entry)}\n")
        elif not _is_bare(entry):
            comment = re.search(r"\s+#.*", lines[index])
            lines[index] = f"{_spelled(entry)}{comment[0] if comment else ''}\n"
    return "".join(lines)


def _edit_pyproject(
    text: str, project: Path, added: Sequence[ManifestEntry], removed: Collection[str]
) -> str:
    document: Any = tomlkit.parse(text)
    of_poetry = table(document, "tool", "poetry", "dependencies")
    if of_poetry and "dependencies" not in table(document, "project"):
        _edit_poetry(of_poetry, project, added, removed)
        return tomlkit.dumps(document)
    lists = [table(document, "project").get("dependencies", [])]
    lists += table(document, "dependency-groups").values()
    for listed in lists:
        for index in reversed(range(len(listed))):
            if isinstance(listed[index], str) and name_in(listed[index]) in removed:
                del listed[index]
    _drop(table(document, "tool", "uv", "sources"), removed)
    for entry in added:
        _add(document, project, entry)
    return tomlkit.dumps(document)


def _add(document: Any, project: Path, entry: ManifestEntry) -> None:
    name = canonical(re.sub(r"[^A-Za-z0-9]+", "-", project.name).strip("-")) or "project"
    section = document.setdefault("project", {"name": name, "version": "0.1.0"})
    listed = section.setdefault("dependencies", [])
    index = _position(listed, entry)
    if index is None:
        listed.append(_spelled(entry))
    elif not _is_bare(entry) or entry.path:
        listed[index] = _spelled(entry)
    if entry.path:
        sources = document
        for key in ("tool", "uv", "sources"):
            sources = sources.setdefault(key, tomlkit.table(is_super_table=key != "sources"))
        editable = {"editable": True} if entry.editable else {}
        sources[entry.requirement.name] = _inline(path=_relative(entry.path, project), **editable)


def _edit_poetry(
    dependencies: dict[str, Any],
    project: Path,
    added: Sequence[ManifestEntry],
    removed: Collection[str],
) -> None:
    _drop(dependencies, removed)
    for entry in added:
        wanted = entry.requirement
        known = [key for key in dependencies if canonical(key) == canonical(wanted.name)]
        if known and _is_bare(entry) and not entry.path:
            continue
        version = str(Requirement(_spelled(entry)).specifier) or "*"
        details = {
            "path": entry.path and _relative(entry.path, project),
            "develop": entry.editable,
            "git" if str(wanted.url).startswith("git+") else "url": (
                wanted.url and wanted.url.removeprefix("git+")
            ),
            "version": None if entry.path or wanted.url else version,
            "extras": sorted(wanted.extras),
            "markers": wanted.marker and str(wanted.marker),
        }
        stated = {key: value for key, value in details.items() if value}
        key = known[0] if known else wanted.name
        dependencies[key] = version if stated.keys() == {"version"} else _inline(**stated)


def _position(lines: Sequence[str], entry: ManifestEntry) -> int | None:
    """Where the entry already stands. Under another marker it is another entry."""
    marker = _plain(str(entry.requirement.marker or ""))
    for index, line in enumerate(lines):
        stated = _plain(re.split(r"\s(?:#|\\|--)", line)[0].partition(";")[2])
        if _names(line, entry) and (not marker or marker == stated):
            return index
    return None


def _plain(marker: str) -> str:
    return re.sub(r"[\s'\"]", "", marker)


def _names(line: str, entry: ManifestEntry) -> bool:
    return name_in(line) == canonical(entry.requirement.name)


def _is_bare(entry: ManifestEntry) -> bool:
    return str(entry.requirement) == entry.requirement.name


def _spelled(entry: ManifestEntry) -> str:
    requirement = Requirement(str(entry.requirement))
    if entry.floor and not (requirement.specifier or requirement.url or entry.path):
        requirement.specifier &= f">={entry.floor.partition('+')[0]}"
    return str(requirement)


def _drop(entries: dict[str, Any], names: Collection[str]) -> None:
    for key in [key for key in entries if canonical(key) in names]:
        del entries[key]


def _relative(path: Path, project: Path) -> str:
    relative = Path(os.path.relpath(path, project)).as_posix()
    return relative if relative.startswith(".") else f"./{relative}"


def _inline(**values: object) -> Any:
    inline = tomlkit.inline_table()
    inline.update(values)
    return inline
