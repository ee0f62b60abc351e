"""Recording installs and removals in pyproject.toml or requirements.txt, keeping all else."""

import json
import os
import re
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import tomlkit
from packaging.markers import Marker
from packaging.requirements import InvalidRequirement, Requirement

from recoil.base import atomic
from recoil.config.files import read_file
from recoil.environments.environment import Environment
from recoil.environments.find import poetry
from recoil.environments.installed.distributions import canonical, distributions, versions
from recoil.environments.manifest.declared import name_in
from recoil.environments.manifest.requirements import RequestedPackage
from recoil.environments.reading import items, read_pyproject, read_text, strings, table
from recoil.errors import ErrorCode, RecoilError
from recoil.sandbox.access import Access

# The keys that say where Poetry gets a dependency.
_ORIGINS = ("version", "path", "develop", "git", "rev", "tag", "branch", "url", "subdirectory")


@dataclass(frozen=True)
class Entry:
    """A dependency to record. `floor` is used when neither it nor the file limits the version."""

    requirement: Requirement
    floor: str | None = None
    path: Path | None = None
    editable: bool = False
    # Of the environment. It tells apart the entries that a name has under several markers.
    python: str | None = None


def entries(wanted: list[RequestedPackage], environment: Environment, project: Path) -> list[Entry]:
    """What to record of an install. A project does not depend on itself."""
    installed = distributions(environment).values()
    names = {origin[0]: each.name for each in installed if (origin := each.origin)}
    floors, found = versions(environment), []
    for one in wanted:
        if one.path is None and one.requirement:
            floor = floors.get(str(one.name))
            found.append(Entry(one.requirement, floor, python=environment.version))
        elif one.path and one.path != project and (name := names.get(one.path)):
            found.append(Entry(Requirement(name + one.extras), None, one.path, one.editable))
    return found


def file_to_save_in(project: Path, access: Access) -> Path:
    """Checked before an install, so that a file that cannot take the change stops it."""
    pyproject = read_pyproject(project)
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


def save(file: Path, added: Sequence[Entry], removed: Collection[str]) -> bool:
    """False if the file needed no change."""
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
    return after != before


def _edit_requirements(
    text: str, project: Path, added: Sequence[Entry], removed: Collection[str]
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
            lines[index] = f"{_spelled(entry, lines[index])}{comment[0] if comment else ''}\n"
    return "".join(lines)


def _edit_pyproject(
    text: str, project: Path, added: Sequence[Entry], removed: Collection[str]
) -> str:
    document: Any = tomlkit.parse(text)
    of_poetry = table(document, "tool", "poetry")
    lists = [table(document, "project").get("dependencies", [])]
    lists += table(document, "project", "optional-dependencies").values()
    lists += table(document, "dependency-groups").values()
    lists += [table(document, "tool", "uv").get("dev-dependencies", [])]
    for listed in lists:
        for index in reversed(range(len(listed))):
            if isinstance(listed[index], str) and name_in(listed[index]) in removed:
                del listed[index]
    groups = [of_poetry, *table(of_poetry, "group").values()]
    tables = [table(group, key) for group in groups for key in ("dependencies", "dev-dependencies")]
    for each in (*tables, table(document, "tool", "uv", "sources")):
        for key in [key for key in each if canonical(key) in removed]:
            del each[key]
    for entry in added:
        if table(of_poetry, "dependencies") and "dependencies" not in table(document, "project"):
            _add_for_poetry(of_poetry["dependencies"], project, entry)
        else:
            _add(document, project, entry)
    return tomlkit.dumps(document)


def _add(document: Any, project: Path, entry: Entry) -> None:
    name = canonical(re.sub(r"[^A-Za-z0-9]+", "-", project.name).strip("-")) or "project"
    section = document.setdefault("project", {"name": name, "version": "0.1.0"})
    listed = section.setdefault("dependencies", [])
    index = _position(listed, entry)
    if index is None:
        listed.append(_spelled(entry))
    elif not _is_bare(entry) or entry.path:
        listed[index] = _spelled(entry, listed[index])
    if entry.path:
        sources = document
        for key in ("tool", "uv", "sources"):
            sources = sources.setdefault(key, tomlkit.table(is_super_table=key != "sources"))
        editable = {"editable": True} if entry.editable else {}
        sources[entry.requirement.name] = _inline(path=_relative(entry.path, project), **editable)


def _add_for_poetry(dependencies: Any, project: Path, entry: Entry) -> None:
    wanted = entry.requirement
    key = next((k for k in dependencies if canonical(k) == canonical(wanted.name)), wanted.name)
    if key in dependencies and _is_bare(entry) and not entry.path:
        return
    holder, place = dependencies, key
    if variants := items(dependencies.get(key)):
        holder = dependencies[key]
        place = _applying([poetry.marker(table(each)) for each in variants], entry)
    before = holder[place] if key in dependencies else {}
    details = dict(before) if isinstance(before, dict) else {"version": before}
    if entry.path or wanted.url or wanted.specifier or not details:
        details = {k: v for k, v in details.items() if k not in _ORIGINS}
        details = _poetry_origin(project, entry) | details
    if wanted.extras:
        details["extras"] = sorted({*strings(details.get("extras")), *wanted.extras})
    if wanted.marker:
        details["markers"] = str(wanted.marker)
    holder[place] = details["version"] if details.keys() == {"version"} else _inline(**details)


def _poetry_origin(project: Path, entry: Entry) -> dict[str, Any]:
    url, _, inner = (entry.requirement.url or "").partition("#subdirectory=")
    git = re.fullmatch(r"git\+(\w+://[^/]*/[^@]*)(?:@(.+))?", url)
    stated = {
        "path": entry.path and _relative(entry.path, project),
        "develop": entry.editable,
        **({"git": git[1], "rev": git[2]} if git else {"url": url}),
        "subdirectory": inner,
    }
    version = {"version": str(Requirement(_spelled(entry)).specifier) or "*"}
    return {key: value for key, value in stated.items() if value} or version


def _position(lines: Sequence[str], entry: Entry) -> int | None:
    """Where the entry already stands. Under another marker it is another entry."""
    named = [index for index, line in enumerate(lines) if _names(line, entry)]
    markers = [str(_parsed(lines[index]).marker or "") for index in named]
    if not entry.requirement.marker:
        return named[_applying(markers, entry)] if named else None
    wanted = str(entry.requirement.marker)
    return named[markers.index(wanted)] if wanted in markers else None


def _applying(markers: Sequence[str], entry: Entry) -> int:
    """Which of `markers` holds where the package was installed; else the first."""
    here = {}
    if entry.python:
        minor = ".".join(entry.python.split(".")[:2])
        here = {"python_full_version": entry.python, "python_version": minor}
    for index, marker in enumerate(markers):
        with suppress(ValueError, KeyError):
            if not marker or Marker(marker).evaluate(here):
                return index
    return 0


def _parsed(line: str) -> Requirement:
    try:
        return Requirement(re.split(r"\s(?:#|\\|--)", line)[0].strip())
    except InvalidRequirement:
        return Requirement(name_in(line) or "none")


def _names(line: str, entry: Entry) -> bool:
    return name_in(line) == canonical(entry.requirement.name)


def _is_bare(entry: Entry) -> bool:
    return str(entry.requirement) == entry.requirement.name


def _spelled(entry: Entry, replaced: str = "") -> str:
    """What the entry leaves unsaid stays as the `replaced` line had it."""
    requirement, old = Requirement(str(entry.requirement)), _parsed(replaced)
    requirement.extras |= old.extras
    requirement.marker = requirement.marker or old.marker
    if not (requirement.specifier or requirement.url or entry.path):
        requirement.specifier, requirement.url = old.specifier, old.url
        if entry.floor and not (old.specifier or old.url):
            requirement.specifier &= f">={entry.floor.partition('+')[0]}"
    return str(requirement)


def _relative(path: Path, project: Path) -> str:
    relative = Path(os.path.relpath(path, project)).as_posix()
    return relative if relative.startswith(".") else f"./{relative}"


def _inline(**values: object) -> Any:
    inline = tomlkit.inline_table()
    inline.update(values)
    return inline
