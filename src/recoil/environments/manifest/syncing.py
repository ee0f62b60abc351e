"""What `sync` installs, for each way that a project can declare its dependencies."""

from contextlib import suppress
from pathlib import Path

from packaging.specifiers import SpecifierSet

from recoil.base import atomic
from recoil.environments.file_stamps import FileStamps
from recoil.environments.find import poetry
from recoil.environments.find.pythons import parse_versions
from recoil.environments.find.workspaces import members, workspace_root
from recoil.environments.indexes.project_indexes import poetry_urls
from recoil.environments.install.uv import UvCommand
from recoil.environments.manifest.declared import (
    DEVELOPMENT_FILES,
    DEVELOPMENT_GROUPS,
    DeclaredDependencies,
    conda_dependencies,
    name_in,
    poetry_dependencies,
    requirement_lines,
)
from recoil.environments.reading import Table, read_text, read_toml, read_yaml, strings, table
from recoil.errors import RecoilError


def python_versions(project: Path, declared: DeclaredDependencies) -> SpecifierSet:
    """What a new environment's Python must satisfy: requires-python, and .python-version."""
    required = parse_versions(declared.requires_python)
    with suppress(RecoilError):  # The file may name a pyenv environment, or `system`.
        pinned = requirement_lines(read_text(project / ".python-version", inside=project) or "")
        # Any patch release will do, since the very one is seldom installed.
        return required & parse_versions(".".join(pinned[0].split(".")[:2]) if pinned else None)
    return required


def conda_plan(project: Path, declared: DeclaredDependencies) -> tuple[list[str], tuple[str, ...]]:
    """The specifications and channels of an environment.yml."""
    stated = read_yaml(declared.file, inside=project)
    specifications, _ = conda_dependencies(stated)
    if "python" not in map(name_in, specifications):
        specifications.append("python")
    return specifications, tuple(strings(stated.get("channels")))


def uv_commands(project: Path, declared: DeclaredDependencies, scratch: Path) -> list[UvCommand]:
    """The commands that install the Python packages. They may refer to files in `scratch`."""
    if declared.file.suffix in (".yml", ".yaml"):
        _, lines = conda_dependencies(read_yaml(declared.file, inside=project))
        return [UvCommand.install(lines)] if lines else []
    if declared.file.name == "requirements.txt":
        names = (declared.file.name, *DEVELOPMENT_FILES)
        return [UvCommand.install([f"-r {name}" for name in names if (project / name).exists()])]
    root = workspace_root(project, FileStamps())
    # A workspace usually declares its test and lint tools once, at the root.
    shared = _groups(read_toml(root / "pyproject.toml", inside=root)) if root != project else []
    if (root / "uv.lock").exists():
        # Inexact: a package that was installed without `save` is not the sync's to remove.
        sync = UvCommand(("sync", "--frozen", "--inexact", "--no-compile-bytecode"))
        commands = [
            UvCommand(("lock",)),
            sync.adding("--all-packages") if root == project else sync,
        ]
        if shared:
            commands.append(
                sync.adding(f"--project={root}", *(f"--only-group={g}" for g in shared))
            )
        return commands
    pyproject = read_toml(project / "pyproject.toml", inside=project)
    lines = _project_lines(project, pyproject)
    lines += [f"-e {member.as_uri()}" for member in members(project)]
    options = [f"--group={name}" for name in _groups(pyproject)]
    options += [f"--group={root / 'pyproject.toml'}:{name}" for name in shared]
    options += [f"--index={url}" for url in poetry_urls(pyproject)]
    if locked := poetry.locked_versions(project):
        atomic.write_text(scratch / "locked.txt", "\n".join(locked))
        options.append(f"--constraints={scratch / 'locked.txt'}")
    if table(pyproject, "project") and not _is_package(project, pyproject):
        options += ["-r", "pyproject.toml", *(f"--extra={name}" for name in _extras(pyproject))]
    return [UvCommand.install(lines, *options)]


def _project_lines(project: Path, pyproject: Table) -> list[str]:
    lines = poetry_dependencies(project, pyproject)
    lines += strings(table(pyproject, "tool", "uv").get("dev-dependencies"))
    if _is_package(project, pyproject):
        extras = ",".join(_extras(pyproject))
        lines.append(f"-e {project.as_uri()}" + (f"[{extras}]" if extras else ""))
    return lines


def _groups(pyproject: Table) -> list[str]:
    return [name for name in DEVELOPMENT_GROUPS if name in table(pyproject, "dependency-groups")]


def _extras(pyproject: Table) -> list[str]:
    optional = table(pyproject, "project", "optional-dependencies")
    return [name for name in DEVELOPMENT_GROUPS if name in optional]


def _is_package(project: Path, pyproject: Table) -> bool:
    """Whether the project itself is installed, as opposed to only its dependencies."""
    of_poetry = table(pyproject, "tool", "poetry")
    if of_poetry.get("package-mode") is False:
        return False
    if of_poetry and "packages" not in of_poetry:
        # Many Poetry applications have no package to build, and Poetry installs around that.
        name = str(of_poetry.get("name") or table(pyproject, "project").get("name"))
        module = name.lower().replace("-", "_").replace(".", "_")
        places = (f"{folder}/{module}{end}" for folder in (".", "src") for end in ("", ".py"))
        return any((project / place).exists() for place in places)
    usual = "build-system" in pyproject or (project / "setup.py").exists()
    return bool(table(pyproject, "tool", "uv").get("package", usual))
