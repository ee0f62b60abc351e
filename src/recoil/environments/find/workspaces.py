"""uv workspaces: several projects that share one lock file and one environment."""

from contextlib import suppress
from pathlib import Path

from recoil.environments.file_stamps import FileStamps
from recoil.environments.reading import read_pyproject, strings, table
from recoil.errors import RecoilError


def workspace_root(project: Path, watch: FileStamps | None = None) -> Path:
    """The root of the workspace that `project` is a member of, else `project` itself."""
    watch = watch or FileStamps()
    if watch.add(project / "pyproject.toml").exists():
        for folder in project.parents:
            if watch.add(folder / "pyproject.toml").exists() and project in members(folder):
                return folder
    return project


def members(root: Path) -> list[Path]:
    """The projects of the workspace at `root`, apart from the root's own."""
    with suppress(RecoilError):  # A broken file above the project is not the project's concern.
        workspace = table(read_pyproject(root), "tool", "uv", "workspace")
        chosen = _matches(root, workspace.get("members")) - _matches(root, workspace.get("exclude"))
        return sorted(folder for folder in chosen if (folder / "pyproject.toml").is_file())
    return []


def _matches(root: Path, patterns: object) -> set[Path]:
    below = (Path(pattern) for pattern in strings(patterns))
    usable = (p for p in below if p.parts and not p.is_absolute() and ".." not in p.parts)
    found: set[Path] = set()
    for pattern in usable:
        with suppress(ValueError):  # uv reports a malformed pattern when it runs.
            found.update(folder.resolve() for folder in root.glob(str(pattern)))
    return {folder for folder in found if folder.is_relative_to(root)}
