"""The dependencies that a project declares."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from recoil.environments.find import poetry
from recoil.environments.installed.distributions import canonical
from recoil.environments.manifest.requirement_files import read_lines, with_included
from recoil.environments.reading import (
    Table,
    items,
    read_pyproject,
    read_yaml,
    strings,
    table,
)

ENVIRONMENT_FILES = ("environment.yml", "environment.yaml")
# What it takes to work on a project, as opposed to its optional features.
DEVELOPMENT_GROUPS = ("dev", "test", "tests")
DEVELOPMENT_FILES = ("requirements-dev.txt", "dev-requirements.txt", "requirements-test.txt")
REQUIREMENTS_FILES = ("requirements.txt", *DEVELOPMENT_FILES)

_NAME = re.compile(r"\s*(?:\S+::)?([A-Za-z0-9][\w.-]*)\s*(?:$|[\[(<>=!~;@\s])")


@dataclass(frozen=True)
class EnvironmentFile:
    """An environment.yml. `specs` are conda's packages, and `pip` the lines of its pip section."""

    path: Path
    name: str
    prefix: str
    channels: list[str]
    specs: list[str]
    pip: list[str]

    @property
    def with_python(self) -> list[str]:
        return self.specs if "python" in map(name_in, self.specs) else [*self.specs, "python"]


@dataclass(frozen=True)
class Declared:
    """The file that `sync` installs from, what it lists, and the versions of Python it allows."""

    file: Path
    listed: list[str]
    python: str | None = None
    conda: EnvironmentFile | None = None

    @property
    def names(self) -> list[str]:
        return list(dict.fromkeys(filter(None, map(name_in, self.listed))))


def environment_files(project: Path) -> Iterator[EnvironmentFile]:
    for path in (project / name for name in ENVIRONMENT_FILES):
        if stated := read_yaml(path, inside=project):
            name, prefix = ("".join(strings([stated.get(key)])) for key in ("name", "prefix"))
            entries = items(stated.get("dependencies"))
            # A YAML alias can repeat a section any number of times; one is all that conda reads.
            pip = next(filter(None, (table(entry).get("pip") for entry in entries)), None)
            channels = strings(stated.get("channels"))
            yield EnvironmentFile(path, name, prefix, channels, strings(entries), strings(pip))


def read_declared(project: Path, *, for_venv: bool = False) -> Declared | None:
    """Read the project's dependencies. None if it declares nothing."""
    for conda in () if for_venv or (project / "uv.lock").exists() else environment_files(project):
        if conda.specs or conda.pip:
            return Declared(conda.path, [*conda.specs, *conda.pip], conda=conda)
    pyproject = read_pyproject(project)
    section, tools = table(pyproject, "project"), table(pyproject, "tool")
    of_poetry = poetry.specifier(table(tools, "poetry", "dependencies").get("python"))
    python = str(section.get("requires-python") or of_poetry) or None
    listed = strings(section.get("dependencies"))
    for group in DEVELOPMENT_GROUPS:
        listed += strings(table(pyproject, "dependency-groups").get(group))
        listed += strings(table(section, "optional-dependencies").get(group))
    listed += strings(table(tools, "uv").get("dev-dependencies"))
    listed += poetry.dependencies(project, pyproject)
    is_dynamic = "dependencies" in strings(section.get("dynamic"))
    if listed or is_dynamic or table(tools, "uv", "workspace"):
        listed += requirements_instead(project, pyproject)
        return Declared(project / "pyproject.toml", listed, python)
    if lines := _requirements(project):
        return Declared(project / "requirements.txt", lines, python)
    if (project / "setup.py").exists():
        return Declared(project / "setup.py", [], python)
    is_project = section or table(tools, "poetry")
    return Declared(project / "pyproject.toml", [], python) if is_project else None


def requirements_instead(project: Path, pyproject: Table) -> list[str]:
    """The lines of requirements.txt, if pyproject.toml has none of what the project runs on."""
    section = table(pyproject, "project")
    has_own = (
        section.get("dependencies")
        or "dependencies" in strings(section.get("dynamic"))
        or table(pyproject, "tool", "poetry", "dependencies").keys() - {"python"}
        or table(pyproject, "tool", "uv", "workspace")
        or (project / "uv.lock").exists()
    )
    return [] if has_own else _requirements(project)


def _requirements(project: Path) -> list[str]:
    """The lines of requirements.txt, and of the files that it includes."""
    main = project / "requirements.txt"
    included = with_included([main], project)[1:]
    return [line for file in (main, *included) for line in read_lines(file, project)]


def name_in(requirement: str) -> str | None:
    found = _NAME.match(requirement)
    return canonical(found[1]) if found else None
