"""Lets Recoil's own uv work in a project whose `required-version` asks for another."""

from importlib.metadata import version
from pathlib import Path

from packaging.specifiers import InvalidSpecifier, SpecifierSet

from recoil.environments.find.workspaces import workspace_root
from recoil.environments.reading import Table, items, read_pyproject, read_toml, table

KEY = "required-version"

# uv reads these from pyproject.toml whatever its settings file is, and refuses them in that file.
_OF_THE_PROJECT = {
    *("build-backend", "conflicts", "default-groups", "dependency-groups", "dev-dependencies"),
    *("environments", "managed", "package", "required-environments", "sources", "workspace"),
}


def unmet_requirement(project: Path) -> str | None:
    """The project's `required-version`, if Recoil's uv does not satisfy it."""
    required = str(_own_settings(workspace_root(project)).get(KEY, "")).strip()
    try:
        wanted = SpecifierSet(f"=={required}" if required[:1].isdigit() else required)
    except InvalidSpecifier:
        return None  # uv reports it.
    return None if version("uv") in wanted else required


def merged_without_requirement(project: Path, user: Table) -> Table:
    """The project's settings over the user's, as uv merges them, for a file in another folder."""
    root = workspace_root(project)
    own = {k: v for k, v in _own_settings(root).items() if k not in {KEY, *_OF_THE_PROJECT}}
    merged = _merge(_with_absolute_paths(own, root), user)
    # In one file, uv refuses a second default index or a repeated name.
    indexes: list[Table] = []
    for index in map(table, items(merged.get("index"))):
        keys = [key for key in ("name", "default") if index.get(key)]
        if not any(index[key] == kept.get(key) for kept in indexes for key in keys):
            indexes.append(index)
    return merged | {"index": indexes}


def _own_settings(root: Path) -> Table:
    return read_toml(root / "uv.toml", inside=root) or table(read_pyproject(root), "tool", "uv")


def _merge(strong: Table, weak: Table) -> Table:
    merged = weak | strong
    for key in strong.keys() & weak.keys():
        if isinstance(strong[key], dict) and isinstance(weak[key], dict):
            merged[key] = _merge(strong[key], weak[key])
        elif isinstance(strong[key], list) and isinstance(weak[key], list):
            merged[key] = strong[key] + weak[key]
    return merged


def _with_absolute_paths(settings: Table, root: Path) -> Table:
    def absolute(value: object) -> object:
        if isinstance(value, list):
            return list(map(absolute, value))
        if isinstance(value, dict):
            return value | {"url": absolute(value.get("url", ""))}
        return value if ":" in str(value) else str(root / str(value))

    locations = {"index", "index-url", "extra-index-url", "find-links"} & settings.keys()
    changed = {key: absolute(settings[key]) for key in locations}
    if pip := table(settings, "pip"):
        changed["pip"] = _with_absolute_paths(pip, root)
    return settings | changed
