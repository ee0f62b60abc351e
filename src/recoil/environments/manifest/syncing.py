"""What `sync` installs, for each way that a project can declare its dependencies."""

from contextlib import suppress
from pathlib import Path

from packaging.specifiers import SpecifierSet

from recoil.environments.find import poetry
from recoil.environments.find.pythons import parse_versions
from recoil.environments.find.workspaces import members, workspace_root
from recoil.environments.install.uv import UvCommand
from recoil.environments.manifest.declared import (
    DEVELOPMENT_GROUPS,
    REQUIREMENTS_FILES,
    Declared,
    requirements_instead,
)
from recoil.environments.manifest.requirement_files import read_lines
from recoil.environments.reading import Table, read_pyproject, strings, table
from recoil.errors import RecoilError


def python_versions(declared: Declared) -> SpecifierSet:
    """What a new environment's Python must satisfy: requires-python, and .python-version."""
    required, project = parse_versions(declared.python), declared.file.parent
    with suppress(RecoilError):  # The file may name a pyenv environment, or `system`.
        if pinned := read_lines(project / ".python-version", project):
            # Any patch release will do, since the very one is seldom installed.
            required &= parse_versions(".".join(pinned[0].split(".")[:2]))
    return required


def uv_commands(declared: Declared, scratch: Path) -> list[UvCommand]:
    """The commands that install the Python packages. They may refer to files in `scratch`."""
    project = declared.file.parent
    if declared.conda:
        return [UvCommand.install(declared.conda.pip)] if declared.conda.pip else []
    includes = [f"-r {name}" for name in REQUIREMENTS_FILES if (project / name).exists()]
    if declared.file.name == "requirements.txt":
        return [UvCommand.install(includes)]
    root = workspace_root(project)
    # A workspace usually declares its test and lint tools once, at the root.
    shared = _development(read_pyproject(root), "dependency-groups") if root != project else []
    if (root / "uv.lock").exists():
        # Inexact: a package that was installed without `save` is not the sync's to remove.
        sync = UvCommand(("sync", "--frozen", "--inexact", "--no-compile-bytecode"))
        own = sync.adding("--all-packages") if root == project else sync
        of_root = sync.adding(f"--project={root}", *(f"--only-group={name}" for name in shared))
        return [UvCommand(("lock",)), own, *([of_root] if shared else [])]
    pyproject = read_pyproject(project)
    extras = _development(pyproject, "project", "optional-dependencies")
    lines = poetry.dependencies(project, pyproject)
    lines += strings(table(pyproject, "tool", "uv").get("dev-dependencies"))
    lines += includes if requirements_instead(project, pyproject) else []
    options = [f"--group={name}" for name in _development(pyproject, "dependency-groups")]
    options += [f"--group={root / 'pyproject.toml'}:{name}" for name in shared]
    options += [f"--index={url}" for url in poetry.index_urls(pyproject)]
    if locked := poetry.locked_versions(project):
        (scratch / "locked.txt").write_text("\n".join(locked), encoding="utf-8")
        options.append(f"--constraints={scratch / 'locked.txt'}")
    if _is_package(project, pyproject):
        lines.append(f"-e {project.as_uri()}" + (f"[{','.join(extras)}]" if extras else ""))
    elif table(pyproject, "project"):
        options += ["-r", "pyproject.toml", *(f"--extra={name}" for name in extras)]
    lines += [f"-e {member.as_uri()}" for member in members(project)]
    return [UvCommand.install(lines, *options)]


def _development(pyproject: Table, *keys: str) -> list[str]:
    """Which of the groups or extras under `keys` are for development."""
    return [name for name in DEVELOPMENT_GROUPS if name in table(pyproject, *keys)]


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
