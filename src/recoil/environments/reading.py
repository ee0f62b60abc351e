"""Reading the files of projects and environments, which sandboxed code may have written."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

from recoil.base.safe_files import load_toml
from recoil.config.files import MAX_FILE_BYTES, read_file
from recoil.errors import ErrorCode, RecoilError

# Lock files and lists of installed files outgrow the limit on hand-written ones.
MAX_GENERATED_BYTES = 32 * 1024 * 1024

Table = dict[str, Any]


def read_text(
    path: Path,
    *,
    inside: Path | None,
    limit: int = MAX_FILE_BYTES,
    errors: str = "strict",
    root: int | None = None,
) -> str | None:
    """The text of a file, or None if there is none. No symlink leads out of `inside`."""
    content = read_file(path, inside=inside, limit=limit, root=root)
    if content is None:
        return None
    try:
        # PowerShell saves `pip freeze > requirements.txt` as UTF-16.
        return content.decode(json.detect_encoding(content), errors)
    except UnicodeDecodeError as error:
        raise unreadable(path, "it is not UTF-8 text", "Save it as UTF-8.") from error


def read_toml(path: Path, *, inside: Path | None, limit: int = MAX_FILE_BYTES) -> Table:
    """The keys of a TOML file; none if there is no file."""
    return _parse(path, read_text(path, inside=inside, limit=limit), load_toml, ValueError)


def read_pyproject(project: Path) -> Table:
    return read_toml(project / "pyproject.toml", inside=project)


def read_json(path: Path, *, inside: Path | None) -> Table:
    return _parse(path, read_text(path, inside=inside), json.loads, ValueError)


def read_yaml(path: Path, *, inside: Path | None) -> Table:
    text = read_text(path, inside=inside)
    if text is None:
        return {}
    import yaml

    # The base loader leaves every value as text, so `name: 3.10` stays "3.10".
    return _parse(path, text, lambda text: yaml.load(text, yaml.BaseLoader), yaml.YAMLError)


def table(parent: object, *keys: str) -> Table:
    """The table under `keys`; an empty one where the file holds anything else."""
    for key in keys:
        parent = parent.get(key) if isinstance(parent, dict) else None
    return parent if isinstance(parent, dict) else {}


def items(value: object) -> list[Any]:
    return list(value) if isinstance(value, list) else []


def strings(value: object) -> list[str]:
    return [item for item in items(value) if isinstance(item, str)]


def path_of_url(url: str) -> Path:
    from urllib.parse import urlsplit
    from urllib.request import url2pathname

    return Path(url2pathname(urlsplit(url).path))


def unreadable(path: Path, reason: str, next_step: str) -> RecoilError:
    return RecoilError(ErrorCode.FILE_ERROR, f"Cannot read {path}: {reason}.", next_step)


def _parse(
    path: Path, text: str | None, loads: Callable[[str], object], fault: type[Exception]
) -> Table:
    try:
        return table(loads(text)) if text else {}
    except (fault, RecursionError) as error:
        raise unreadable(path, " ".join(str(error).split()), "Correct the file.") from error
