"""The dependencies that a project declares."""

import re
from dataclasses import dataclass
from pathlib import Path

from recoil.environments.find import poetry
from recoil.environments.find.conda_folders import ENVIRONMENT_FILES
from recoil.environments.installed.distributions import canonical
from recoil.environments.reading import (
    Table,
    items,
    read_text,
    read_toml,
    read_yaml,
    strings,
    table,
)

# What it takes to work on a project, as opposed to its optional features.
DEVELOPMENT_GROUPS = ("dev", "test", "tests")
DEVELOPMENT_FILES = ("requirements-dev.txt", "dev-requirements.txt", "requirements-test.txt")

_NAME = re.compile(r"\s*(?:\S+::)?([A-Za-z0-9][\w.-]*)\s*(?:$|[\[(<>=!~;@\s])")
_COMMENT = re.compile(r"(^|\s)#.*")


@dataclass(frozen=True)
class DeclaredDependencies:
    file: Path
    names: tuple[str, ...]
    requires_python: str | None = None


def read_declared(project: Path, *, for_venv: bool = False) -> DeclaredDependencies | None:
    """The file that `sync` would install from, or None if the project declares nothing."""
    for name in () if for_venv or (project / "uv.lock").exists() else ENVIRONMENT_FILES:
        conda, pip = conda_dependencies(read_yaml(project / name, inside=project))
        if conda or pip:
            return DeclaredDependencies(project / name, _names([*conda, *pip]))
    pyproject = read_toml(project / "pyproject.toml", inside=project)
    pythons = _requires_python(pyproject)
    listed = _pyproject_dependencies(project, pyproject)
    has_tables = "dependencies" in strings(table(pyproject, "project").get("dynamic")) or table(
        pyproject, "tool", "uv", "workspace"
    )
    if listed or has_tables:
        return DeclaredDependencies(project / "pyproject.toml", _names(listed), pythons)
    if lines := requirement_lines(read_text(project / "requirements.txt", inside=project) or ""):
        return DeclaredDependencies(project / "requirements.txt", _names(lines), pythons)
    if (project / "setup.py").exists():
        return DeclaredDependencies(project / "setup.py", (), pythons)
    if table(pyproject, "project") or table(pyproject, "tool", "poetry"):
        return DeclaredDependencies(project / "pyproject.toml", (), pythons)
    return None


def requirement_lines(text: str) -> list[str]:
    """The logical lines of a requirements file, without comments."""
    lines = (_COMMENT.sub("", line) for line in text.splitlines())
    joined = "\n".join(line.rstrip() for line in lines).replace("\\\n", " ")
    return [line.strip() for line in joined.splitlines() if line.strip()]


def name_in(requirement: str) -> str | None:
    found = _NAME.match(requirement)
    return canonical(found[1]) if found else None


def conda_dependencies(environment_file: Table) -> tuple[list[str], list[str]]:
    """The conda specifications of an environment.yml, and the lines of its pip section."""
    entries = items(environment_file.get("dependencies"))
    sections = [table(entry).get("pip") for entry in entries]
    # A YAML alias can repeat a section any number of times; one is all that conda reads.
    return strings(entries), strings(next(filter(None, sections), None))


def poetry_dependencies(project: Path, pyproject: Table) -> list[str]:
    section = table(pyproject, "tool", "poetry")
    groups = [table(group) for group in table(section, "group").values()]
    tables = [table(section, "dependencies"), table(section, "dev-dependencies")]
    tables += [table(group, "dependencies") for group in groups if not group.get("optional")]
    return [line for dependencies in tables for line in poetry.requirements(project, dependencies)]


def _pyproject_dependencies(project: Path, pyproject: Table) -> list[str]:
    listed = strings(table(pyproject, "project").get("dependencies"))
    for group in DEVELOPMENT_GROUPS:
        listed += strings(table(pyproject, "dependency-groups").get(group))
        listed += strings(table(pyproject, "project", "optional-dependencies").get(group))
    listed += strings(table(pyproject, "tool", "uv").get("dev-dependencies"))
    return listed + poetry_dependencies(project, pyproject)


def _requires_python(pyproject: Table) -> str | None:
    stated = table(pyproject, "project").get("requires-python")
    of_poetry = poetry.specifier(table(pyproject, "tool", "poetry", "dependencies").get("python"))
    return str(stated or of_poetry) or None


def _names(requirements: list[str]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(filter(None, map(name_in, requirements))))
