"""Recording installs and removals in pyproject.toml or requirements.txt, keeping all else."""

import json
import os
import re
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import tomlkit
from packaging.markers import Marker
from packaging.requirements import InvalidRequirement, Requirement
from tomlkit.items import Array, InlineTable

from recoil.base import atomic
from recoil.base.safe_files import load_toml
from recoil.config.files import read_file
from recoil.environments.environment import Environment
from recoil.environments.find import poetry
from recoil.environments.installed.distributions import canonical, local_origins, versions
from recoil.environments.manifest.declared import DEVELOPMENT_FILES, name_in, requirements_instead
from recoil.environments.manifest.requirement_files import read_lines, with_included
from recoil.environments.manifest.requirements import RequestedPackage
from recoil.environments.reading import items, read_pyproject, read_text, strings, table
from recoil.errors import ErrorCode, RecoilError
from recoil.sandbox.access import Access

_LINE_END = re.compile(r"\r\n?|\n")
_LOCAL = re.compile(r"(?:(?:-e|--editable)[ =]\s*)?([./][^#\[]*?)(?:\[.*\])?(?:\s#.*)?")
# The keys that say where Poetry gets a dependency.
_ORIGINS = ("version", "path", "develop", "git", "rev", "tag", "branch", "url", "subdirectory")


@dataclass(frozen=True)
class Dependency:
    """A dependency to record. `floor` is used when neither it nor the file limits the version."""

    requirement: Requirement
    floor: str | None = None
    path: Path | None = None
    editable: bool = False
    # The environment's Python version, which picks among a name's entries under several markers.
    python: str | None = None


def entries(
    wanted: list[RequestedPackage], environment: Environment, project: Path
) -> list[Dependency]:
    """The dependencies to record after an install, leaving out the project itself."""
    names, floors, found = local_origins(environment), versions(environment), []
    for one in wanted:
        if one.path is None and one.requirement:
            floor = floors.get(str(one.name))
            found.append(Dependency(one.requirement, floor, python=environment.version))
        elif one.path and one.path != project and (name := names.get(one.path)):
            found.append(Dependency(Requirement(name + one.extras), None, one.path, one.editable))
    return found


def file_to_save_in(project: Path, access: Access) -> Path:
    """The manifest that `save` will edit.

    Checked before an install, so that a file that cannot take the change stops it.
    """
    pyproject = read_pyproject(project)
    section = table(pyproject, "project")
    is_dynamic = "dependencies" in strings(section.get("dynamic"))
    lists_them = "dependencies" in section or table(pyproject, "tool", "poetry", "dependencies")
    has_requirements = read_text(project / "requirements.txt", inside=project) is not None
    if requirements_instead(project, pyproject) or (has_requirements and not lists_them):
        return access.resolve(project / "requirements.txt", write=True)
    if is_dynamic or ((project / "setup.py").exists() and not section and not lists_them):
        raise RecoilError(
            ErrorCode.PACKAGE_ERROR,
            "The project computes its dependencies, so save has nowhere to record them.",
            "Leave out save, and edit the file that lists them.",
        )
    return access.resolve(project / "pyproject.toml", write=True)


def save(
    file: Path, added: Sequence[Dependency], removed: Collection[str | Path]
) -> dict[Path, str]:
    """Record the change, and return each edited file's new text. `removed` has names and paths.

    An entry of requirements.txt is changed wherever it stands: in an included file, a file of
    constraints or a file for development.
    """
    project = file.parent
    if file.suffix == ".toml":
        return _rewrite(file, lambda text: _edit_pyproject(text, project, added, removed))
    roots = [file, *(project / name for name in DEVELOPMENT_FILES)]
    installing, at_run_time = with_included(roots, project), with_included([file], project)
    listed = {path: read_lines(path, project) for path in with_included(roots, project, pins=True)}
    edited: dict[Path, str] = {}
    for path, lines in listed.items():
        here = [entry for entry in added if _is_listed(entry, lines, project)]
        if path == file:
            here = [
                entry
                for entry in added
                if entry in here
                or not any(_is_listed(entry, listed[other], project) for other in at_run_time)
            ]
        if path not in installing:  # A constraint can have neither extras nor a path.
            here = [_without_extras(entry) for entry in here if not entry.path]
        gone = removed if path in installing else ()
        if here or any(_subject(line, project) in gone for line in lines):
            edit = partial(_edit_requirements, project=project, added=here, removed=gone)
            edited |= _rewrite(path, edit)
    return edited


def _rewrite(file: Path, edit: Callable[[str], str]) -> dict[Path, str]:
    """Apply `edit` to a file's text, keeping its encoding and line ends."""
    content = read_file(file, inside=file.parent) or b""
    encoding = json.detect_encoding(content)
    text = content.decode(encoding)
    before, line_end = _LINE_END.sub("\n", text), _LINE_END.search(text)
    if (after := edit(before)) == before:
        return {}
    with atomic.replacing(file) as output:
        output.write(after.replace("\n", line_end[0] if line_end else "\n").encode(encoding))
    return {file: after}


def _is_listed(entry: Dependency, lines: Sequence[str], project: Path) -> bool:
    if entry.path:
        subjects = (entry.path, canonical(entry.requirement.name))
        return any(_subject(line, project) in subjects for line in lines)
    return _position(lines, entry) is not None


def _without_extras(entry: Dependency) -> Dependency:
    requirement = Requirement(str(entry.requirement))
    requirement.extras = set()
    return replace(entry, requirement=requirement)


def _edit_requirements(
    text: str, project: Path, added: Sequence[Dependency], removed: Collection[str | Path]
) -> str:
    # An entry with hashes goes on over several lines.
    lines = re.findall(r"(?:[^#\n]*\\\n)*.*\n", text.removesuffix("\n") + "\n" if text else "")
    lines = [line for line in lines if _subject(line, project) not in removed]
    for entry in added:
        if entry.path:
            extras = ",".join(sorted(entry.requirement.extras))
            line = f"{'-e ' if entry.editable else ''}{_relative(entry.path, project)}"
            line += f"[{extras}]\n" if extras else "\n"
            subjects = (entry.path, canonical(entry.requirement.name))
            lines = [old for old in lines if _subject(old, project) not in subjects] + [line]
        elif (index := _position(lines, entry)) is None:
            lines.append(f"{_spelled(entry)}\n")
        elif not _is_bare(entry):
            # Its options and its comment stay, and the hashes of the old version go.
            old = re.sub(r"\s+--hash[= ]\S+", "", lines[index].replace("\\\n", " "))
            rest = re.search(r"\s+(?:#|--).*", old)
            lines[index] = f"{_spelled(entry, old)}{rest[0] if rest else ''}\n"
    return "".join(lines)


def _subject(line: str, project: Path) -> str | Path | None:
    """The local path that a line of a requirements file installs, or else the name."""
    local = _LOCAL.fullmatch(line.strip())
    return Path(os.path.normpath(project / local[1].strip())) if local else name_in(line)


def _edit_pyproject(
    text: str, project: Path, added: Sequence[Dependency], removed: Collection[str | Path]
) -> str:
    document: Any = tomlkit.parse(text)
    of_poetry = table(document, "tool", "poetry")
    for listed in _lists(document):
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
    for listed in _lists(document):
        # tomlkit misplaces items and commas around comments, unless each item has its own line.
        if not _reads_as(f"items = {listed.as_string()}", {"items": listed.unwrap()}):
            listed.multiline(True)
    if not _reads_as(after := tomlkit.dumps(document), document.unwrap()):
        cause = "The packages changed, but saving would damage pyproject.toml as it is laid out."
        raise RecoilError(ErrorCode.PACKAGE_ERROR, cause, "Edit the file yourself.")
    return after


def _lists(document: Any) -> list[Array]:
    """Every list of standard requirements."""
    lists = [
        table(document, "project").get("dependencies"),
        *table(document, "project", "optional-dependencies").values(),
        *table(document, "dependency-groups").values(),
        table(document, "tool", "uv").get("dev-dependencies"),
    ]
    return [listed for listed in lists if isinstance(listed, Array)]


def _reads_as(text: str, meant: object) -> bool:
    with suppress(ValueError):
        return load_toml(text) == meant
    return False


def _add(document: Any, project: Path, entry: Dependency) -> None:
    name = canonical(re.sub(r"[^A-Za-z0-9]+", "-", project.name).strip("-")) or "project"
    section = document.setdefault("project", {"name": name, "version": "0.1.0"})
    # A table that others interrupt would keep only a copy of a plain list.
    listed = section.setdefault("dependencies", tomlkit.array())
    index = _position(listed, entry)
    if index is None:
        listed.append(_spelled(entry))
    elif not _is_bare(entry) or entry.path:
        listed[index] = _spelled(entry, listed[index])
    if entry.path:
        sources = document
        for key in ("tool", "uv", "sources"):
            new = tomlkit.table(is_super_table=key != "sources")
            sources.setdefault(key, _inline() if isinstance(sources, InlineTable) else new)
            sources = sources[key]
        editable = {"editable": True} if entry.editable else {}
        sources[entry.requirement.name] = _inline(path=_relative(entry.path, project), **editable)


def _add_for_poetry(dependencies: Any, project: Path, entry: Dependency) -> None:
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


def _poetry_origin(project: Path, entry: Dependency) -> dict[str, Any]:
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


def _position(lines: Sequence[str], entry: Dependency) -> int | None:
    """The index of the line that has this entry. A line with another marker does not count."""
    name = canonical(entry.requirement.name)
    named = [index for index, line in enumerate(lines) if name_in(line) == name]
    markers = [str(_parsed(lines[index]).marker or "") for index in named]
    if not entry.requirement.marker:
        return named[_applying(markers, entry)] if named else None
    wanted = str(entry.requirement.marker)
    return named[markers.index(wanted)] if wanted in markers else None


def _applying(markers: Sequence[str], entry: Dependency) -> int:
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


def _is_bare(entry: Dependency) -> bool:
    return str(entry.requirement) == entry.requirement.name


def _spelled(entry: Dependency, replaced: str = "") -> str:
    """The entry as a requirement, with the `replaced` line's extras, marker and version as
    defaults.
    """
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
